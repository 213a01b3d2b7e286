"""The steps of `ingest pages` that withdraw pages whose files are missing, and restore those whose files return."""

import posixpath
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from functools import reduce
from typing import TypedDict, cast

import pyarrow as pa
from pyspark.sql import DataFrame, Row, SparkSession
from pyspark.sql import functions as F

from broadsheet import storage
from broadsheet.ads.identity import content_hashes, withdrawn
from broadsheet.ads.identity.restoration import Candidate, RestoredPages, restore_annotations
from broadsheet.ads.identity.withdrawn import WITHDRAWN_PAGES_TABLE, WithdrawnRecord
from broadsheet.ads.ingest.sources import Source
from broadsheet.ads.shards import PageShard
from broadsheet.errors import BroadsheetError
from broadsheet.workspace.fencing import FencingToken
from broadsheet.workspace.records import PageRecord
from broadsheet.workspace.schemas import PAGES_TABLE
from broadsheet.workspace.workspace import Workspace
from spark_etl.ads.discovery import URL_PATTERN, get_file_uri, get_scan_file_uri
from spark_etl.ads.page_tables import map_shards, read_pages
from spark_etl.dataframes import (
    checkpoint_dataframe,
    create_dataframe,
    create_empty_dataframe,
    flat_map_items,
    flat_map_rows,
    repartition_for_tasks,
)

MAX_UNCONFIRMED_PAGES = 20
MAX_UNCONFIRMED_FRACTION = 0.1
FILE_CHECKS_PER_TASK = 1000
UNIX_EPOCH = datetime.fromtimestamp(0, UTC)

SOURCE_OVERLAP_SCHEMA = pa.schema(dict.fromkeys(("source", "listed_source", "prefix"), pa.string()))
MISSING_PAGE_SCHEMA = pa.schema(dict.fromkeys(("page_id", "shard", "listed_source", "file_uri"), pa.string()))
NO_RESULT_SCHEMA = pa.schema({"unused": pa.int64()})  # For tasks that only write files.


class ShardPageIds(TypedDict):
    """A subset of the pages of one shard."""

    shard: str
    page_ids: list[str]


class _SourceOverlap(TypedDict):
    """States that this run's `listed_source` contains the files of the stored `source` that start with `prefix`."""

    source: str
    listed_source: str
    prefix: str


class _ShardVersions(TypedDict):
    shard: str
    versions: list[str]


def read_stored_pages(spark: SparkSession, workspace: Workspace) -> tuple[DataFrame, list[Source]]:
    """Return the pages of `workspace`, and the collection and URI of each of their sources."""
    if not workspace.list_file_names(PAGES_TABLE):
        return create_empty_dataframe(spark, PAGES_TABLE.schema), []
    stored_pages = checkpoint_dataframe(read_pages(spark, workspace))
    source_rows = stored_pages.select("collection", "source").distinct().collect()
    return stored_pages, [Source(row["collection"], row["source"]) for row in source_rows]


def has_unmatched_pages(
    stored_pages: DataFrame, stored_sources: list[Source], discovered_pages: DataFrame, sources: list[Source]
) -> bool:
    """Return whether a stored page of `sources` is not among `discovered_pages` with the same file and id."""
    source_uris = sorted({overlap["source"] for overlap in _find_source_overlaps(stored_sources, sources)})
    if not source_uris:
        return False
    covered_pages = stored_pages.where(F.col("source").isin(source_uris))
    covered_keys = covered_pages.select(get_file_uri().alias("ocr_uri"), "page_id")
    return not covered_keys.join(discovered_pages, ["ocr_uri", "page_id"], "left_anti").isEmpty()


def find_missing_pages(
    stored_pages: DataFrame,
    stored_sources: list[Source],
    discovery_records: DataFrame,
    sources: list[Source],
    *,
    is_confirmed: bool,
) -> list[ShardPageIds]:
    """Return the stored pages whose files are no longer in `sources`.

    Args:
        discovery_records: All pages and rejects of `sources`, not a sample.
        is_confirmed: Whether the user has passed --confirm-withdrawal.

    Raises:
        BroadsheetError: Unless `is_confirmed`, if a source would lose more than `MAX_UNCONFIRMED_PAGES` pages and more
            than `MAX_UNCONFIRMED_FRACTION` of its pages.
    """
    overlap_rows = _find_source_overlaps(stored_sources, sources)
    overlaps = create_dataframe(stored_pages.sparkSession, overlap_rows, SOURCE_OVERLAP_SCHEMA)
    covered_pages = stored_pages.withColumn("file_uri", get_file_uri()).join(F.broadcast(overlaps), "source")
    covered_pages = covered_pages.where(F.col("file_uri").startswith(F.col("prefix")))
    is_page = F.col("reason").isNull()
    # A path may be rejected because the file is absent, whereas a rejected URL shows that the source still names it.
    present_records = discovery_records.where(is_page | F.col("ocr_uri").rlike(URL_PATTERN))
    present_uris = present_records.select(F.col("ocr_uri").alias("file_uri"))
    candidates = covered_pages.join(present_uris, "file_uri", "left_anti")
    candidates = candidates.join(discovery_records.where(is_page), ["page_id", "source"], "left_anti")
    candidates = checkpoint_dataframe(candidates)
    candidate_count = candidates.count()
    if not candidate_count:
        return []

    def select_if_missing(page: PageRecord) -> list[PageRecord]:
        return [page] if withdrawn.has_left_source(page) else []

    candidates = repartition_for_tasks(candidates, candidate_count, FILE_CHECKS_PER_TASK, "file_uri")
    missing_pages = checkpoint_dataframe(flat_map_rows(candidates, select_if_missing, MISSING_PAGE_SCHEMA))
    if not is_confirmed:
        _check_missing_fraction(missing_pages, covered_pages)
    return _group_by_shard(missing_pages)


def _find_source_overlaps(stored_sources: list[Source], sources: list[Source]) -> list[_SourceOverlap]:
    overlaps = []
    for stored_uri in {source.uri for source in stored_sources}:
        for source in sources:
            if is_inside(stored_uri, source.uri):
                overlaps.append(_SourceOverlap(source=stored_uri, listed_source=source.uri, prefix=""))
            elif is_inside(source.uri, stored_uri):
                overlaps.append(_SourceOverlap(source=stored_uri, listed_source=source.uri, prefix=f"{source.uri}/"))
    return overlaps


def is_inside(inner_uri: str, outer_uri: str) -> bool:
    """Return whether `inner_uri` is `outer_uri` or a path below it."""
    return f"{inner_uri}/".startswith(f"{outer_uri}/")


def _check_missing_fraction(missing_pages: DataFrame, covered_pages: DataFrame) -> None:
    missing_counts = missing_pages.groupBy("listed_source").agg(
        F.count("*").alias("missing_count"), F.min("file_uri").alias("example_uri")
    )
    page_counts = covered_pages.groupBy("listed_source").agg(F.count("*").alias("page_count"))
    for row in missing_counts.join(page_counts, "listed_source").orderBy("listed_source").collect():
        if row["missing_count"] > max(MAX_UNCONFIRMED_PAGES, MAX_UNCONFIRMED_FRACTION * row["page_count"]):
            raise BroadsheetError(
                f"the files of {row['missing_count']:,} of the {row['page_count']:,} pages of "
                f"{row['listed_source'].removesuffix('!')} are missing, such as {row['example_uri']}; nothing was "
                "changed, because a file system may be unmounted. Restore the files, or pass --confirm-withdrawal to "
                "move these pages to withdrawn/"
            )


def _group_by_shard(pages: DataFrame) -> list[ShardPageIds]:
    rows = pages.groupBy("shard").agg(F.collect_set("page_id").alias("page_ids")).collect()
    return [ShardPageIds(shard=row["shard"], page_ids=row["page_ids"]) for row in rows]


def find_interrupted_pages(workspace: Workspace, stored_pages: DataFrame) -> list[ShardPageIds]:
    """Return the stored pages that an interrupted job has left partly withdrawn or restored."""
    if not workspace.list_file_names(WITHDRAWN_PAGES_TABLE):
        return []
    records = read_pages(stored_pages.sparkSession, workspace, WITHDRAWN_PAGES_TABLE)
    missing_records = records.where(F.col("reason") == withdrawn.MISSING)
    return _group_by_shard(stored_pages.join(missing_records, "version", "left_semi"))


def withdraw_pages(
    workspace: Workspace, stored_pages: DataFrame, groups: list[ShardPageIds], fencing_token: FencingToken
) -> DataFrame:
    """Withdraw the pages in `groups`, and return the rest of `stored_pages`."""
    if not groups:
        return stored_pages

    def withdraw_group(group: ShardPageIds) -> list[pa.Table]:
        shard = PageShard(workspace, group["shard"])
        page_ids = {page["page_id"] for page in shard.read_pages("page_id")}.intersection(group["page_ids"])
        if page_ids:  # A retried task finds none.
            fencing_token.check_current()
            withdrawn.withdraw_pages(shard, page_ids)
        return []

    spark = stored_pages.sparkSession
    flat_map_items(spark, groups, withdraw_group, NO_RESULT_SCHEMA).collect()
    return checkpoint_dataframe(read_pages(spark, workspace))


def find_absent_sources(stored_sources: list[Source], sources: list[Source]) -> list[str]:
    """Return the stored sources that no longer exist and share a collection or a directory with one of `sources`."""
    listed_uris = {source.uri for source in sources}
    collections = {source.collection for source in sources}
    parent_directories = {posixpath.dirname(uri) for uri in listed_uris}
    related_uris = {
        source.uri
        for source in stored_sources
        if source.collection in collections or posixpath.dirname(source.uri) in parent_directories
    }
    unlisted_uris = sorted(related_uris - listed_uris)
    absent_flags = storage.map_concurrently(_is_absent, unlisted_uris)
    return [uri for uri, is_absent in zip(unlisted_uris, absent_flags, strict=True) if is_absent]


def _is_absent(source_uri: str) -> bool:
    try:
        return not storage.list_directory(source_uri)
    except BroadsheetError:
        return False  # This job may lack the credentials for another source.


def find_moved_pages(
    workspace: Workspace, stored_pages: DataFrame, sources: list[Source], absent_source_uris: list[str]
) -> list[ShardPageIds]:
    """Return the pages of `absent_source_uris` whose file is now in `sources` under another id.

    The other pages of an absent source are kept, because it may only be unmounted.
    """
    absent_pages = stored_pages.where(F.col("source").isin(absent_source_uris))
    if not absent_source_uris or absent_pages.isEmpty():
        return []
    listed_pages = stored_pages.where(F.col("source").isin([source.uri for source in sources]))
    # Equal content implies an equal box count, so the hashes of the other pages are not read.
    candidates = _add_content_hash(workspace, listed_pages.join(absent_pages, "box_count", "left_semi"))
    return _group_by_shard(_add_content_hash(workspace, absent_pages).join(candidates, "content_hash", "left_semi"))


def restore_pages(
    workspace: Workspace, stored_pages: DataFrame, files: DataFrame, written_ids: DataFrame
) -> tuple[int, RestoredPages]:
    """Restore the withdrawn pages that are in the workspace again, under their own id or another.

    Args:
        stored_pages: The pages of the workspace after this run.
        files: The listing of this run's sources.
        written_ids: The `page_id` of each page that this run wrote.

    Returns:
        The number of pages that have returned under their own id, and the pages that received areas.
    """
    if not workspace.list_file_names(WITHDRAWN_PAGES_TABLE):
        return 0, RestoredPages(set(), set())
    records = checkpoint_dataframe(read_pages(files.sparkSession, workspace, WITHDRAWN_PAGES_TABLE))
    pages = checkpoint_dataframe(stored_pages.join(written_ids.withColumn("is_new", F.lit(True)), "page_id", "left"))
    is_annotated = F.col("has_areas") | F.col("pick_reason").isNotNull()
    candidates = _find_candidates(workspace, records.where(is_annotated), pages, files)
    restored_pages = restore_annotations(workspace, candidates)

    returned_records = checkpoint_dataframe(records.join(pages, "page_id", "left_semi"))
    _delete_records(workspace, returned_records.where(~is_annotated))
    returned_ids = returned_records.where(F.col("reason") == withdrawn.MISSING).select("page_id").distinct()
    return returned_ids.count(), restored_pages


def _delete_records(workspace: Workspace, records: DataFrame) -> None:
    def delete_shard_records(row: _ShardVersions) -> list[Mapping[str, object]]:
        withdrawn.update_records(PageShard(workspace, row["shard"]), dict.fromkeys(row["versions"], None))
        return []

    shards = records.groupBy("shard").agg(F.collect_list("version").alias("versions"))
    flat_map_rows(shards, delete_shard_records, NO_RESULT_SCHEMA).collect()


def _find_candidates(workspace: Workspace, records: DataFrame, pages: DataFrame, files: DataFrame) -> list[Candidate]:
    """Pair `records` with the `pages` that have their id, content hash, scan version, or title, date and number."""
    if records.isEmpty():
        return []
    pairs = [_join_records(records, pages, "page_id")]
    unresolved_records = records.where(F.col("successor_id").isNull())
    if not unresolved_records.isEmpty():
        hashed_pages = _add_content_hash(workspace, pages.join(unresolved_records, "box_count", "left_semi"))
        scan_versions = files.select(F.col("uri").alias("scan_uri"), F.col("version").alias("scan_version"))
        scanned_pages = pages.withColumn("scan_uri", get_scan_file_uri()).join(scan_versions, "scan_uri")
        pairs += [
            _join_records(unresolved_records, hashed_pages, "content_hash"),
            _join_records(unresolved_records, scanned_pages, "scan_version"),
            _join_records(unresolved_records, pages, "title", "issue_date", "page_number"),
        ]
    return [_build_candidate(row) for row in reduce(DataFrame.unionByName, pairs).distinct().collect()]


def _join_records(records: DataFrame, pages: DataFrame, *key_columns: str) -> DataFrame:
    """Return the structs `record` and `page`, and `is_new`, for each pair with equal `key_columns`."""
    # PySpark converts a timestamp to naive local time, whose order is ambiguous when daylight saving time ends.
    records = records.withColumn("withdrawn_at", F.unix_micros("withdrawn_at"))
    keyed_records = records.select(*key_columns, F.struct(*WITHDRAWN_PAGES_TABLE.schema.names).alias("record"))
    keyed_pages = pages.select(*key_columns, F.struct(*PAGES_TABLE.schema.names).alias("page"), "is_new")
    return keyed_records.join(keyed_pages, list(key_columns)).drop(*key_columns)


def _build_candidate(row: Row) -> Candidate:
    """Convert a row of `_join_records`."""
    record = row["record"].asDict()
    record["withdrawn_at"] = UNIX_EPOCH + timedelta(microseconds=record["withdrawn_at"])
    return Candidate(cast(WithdrawnRecord, record), cast(PageRecord, row["page"].asDict()), bool(row["is_new"]))


def _add_content_hash(workspace: Workspace, pages: DataFrame) -> DataFrame:
    """Return `pages` with the column `content_hash`."""

    def read_hash_rows(shard: PageShard) -> Iterator[Mapping[str, str | None]]:
        for version, content_hash in content_hashes.read_hashes(shard).items():
            yield {"version": version, "content_hash": content_hash}

    shard_names = [row["shard"] for row in pages.select("shard").distinct().collect()]
    schema = content_hashes.CONTENT_HASHES_TABLE.schema
    hashes = map_shards(pages.sparkSession, workspace, shard_names, read_hash_rows, schema)
    return pages.join(checkpoint_dataframe(hashes), "version")
