"""Discovers the pages in a list of sources. Directories are listed and files are opened in Spark tasks."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import TypedDict

import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from broadsheet import storage
from broadsheet.ads.ingest import listing, pairing
from broadsheet.ads.ingest.discovery_records import (
    DISCOVERY_SCHEMA,
    LISTABLE_KINDS,
    PDF,
    SOURCE_FILE_SCHEMA,
    ListingRoot,
    SourceFile,
)
from broadsheet.ads.ingest.ocr_versions import separate_different_pages
from broadsheet.ads.ingest.precedence import (
    DUPLICATE_ID_REASON,
    OTHER_SOURCE_REMEDY,
    SAME_FILE_ORDER,
    SAME_SOURCE_REMEDY,
    SHARED_FILE_ORDER,
    SortKey,
)
from broadsheet.ads.ingest.sources import Source
from broadsheet.ads.ingest.tesseract import RESULT_URI_PATTERN
from spark_etl.dataframes import checkpoint_dataframe, create_dataframe, flat_map_rows, repartition_for_tasks

DIRECTORIES_PER_TASK = 50
FILES_PER_TASK = 5000
IGNORED_KINDS = ("other", "hidden")
URL_PATTERN = "^https?://"
# `is_ingested` is whether `ocr_uri` is the OCR file of a stored page.
PAIRING_SCHEMA = DISCOVERY_SCHEMA.append(pa.field("is_ingested", pa.bool_()))


@dataclass(frozen=True)
class Listing:
    """The result of `list_files`.

    Attributes:
        files: Rows in `SOURCE_FILE_SCHEMA`, without directories, containers and the files of `IGNORED_KINDS`.
        kind_counts: The number of entries by `kind`, including those that `files` omits.
    """

    files: DataFrame
    kind_counts: Counter[str]

    def repartition(self, dataframe: DataFrame, item_count: int, items_per_task: int, uri_column: str) -> DataFrame:
        """Apply `repartition_for_tasks`. If there are containers, sort by `uri_column`, so that a task opens few."""
        sort_column = uri_column if self.kind_counts["container"] else None
        return repartition_for_tasks(dataframe, item_count, items_per_task, sort_column)


class _IssueDirectoryRow(TypedDict):
    source: str
    files: list[SourceFile]


def list_files(spark: SparkSession, sources: list[Source]) -> Listing:
    """List `sources` recursively. Each round distributes the directories that the previous round left unlisted."""
    sources_by_uri = {source.uri: source for source in sources if storage.list_directory(source.uri)}
    roots = [listing.build_root_entry(uri) for uri in sources_by_uri]
    roots += [
        ListingRoot(source=source.uri, uri=source.manifest, kind="manifest")
        for source in sources_by_uri.values()
        if source.manifest
    ]

    def list_entries(root: ListingRoot) -> Iterator[SourceFile]:
        if root["kind"] != "manifest":
            return listing.list_files(root)
        from broadsheet.ads.ingest.manifest import read_manifest_rows  # Deferred, because it imports pandas.

        return read_manifest_rows(sources_by_uri[root["source"]])

    pending_roots = create_dataframe(spark, roots, SOURCE_FILE_SCHEMA)
    pending_count = len(roots)
    kind_counts = Counter(root["kind"] for root in roots)
    files_by_round = []
    while pending_count:
        pending_roots = repartition_for_tasks(pending_roots, pending_count, DIRECTORIES_PER_TASK)
        entries = checkpoint_dataframe(flat_map_rows(pending_roots, list_entries, SOURCE_FILE_SCHEMA))
        round_counts = Counter({row["kind"]: row["count"] for row in entries.groupBy("kind").count().collect()})
        kind_counts += round_counts
        pending_roots = entries.where(F.col("kind").isin(*LISTABLE_KINDS))
        pending_count = sum(round_counts[kind] for kind in LISTABLE_KINDS)
        files_by_round.append(entries.where(~F.col("kind").isin(*LISTABLE_KINDS, *IGNORED_KINDS)))
    # Without a round there was no root, so `pending_roots` is empty and has the right schema.
    files = reduce(DataFrame.unionByName, files_by_round) if files_by_round else pending_roots
    return Listing(files, kind_counts)


def detect_file_formats(file_listing: Listing, stored_pages: DataFrame | None) -> DataFrame:
    """Return the listed files with their format as `kind`. The OCR files of `stored_pages` are not opened."""
    files = file_listing.files
    if stored_pages is not None:
        ingested_files = stored_pages.select(F.col("ocr_uri").alias("uri"), F.lit("ingested").alias("stored_kind"))
        is_final_kind = F.col("kind").isin("manifest_row", "invalid", PDF)
        kind = F.when(is_final_kind, F.col("kind")).otherwise(F.coalesce("stored_kind", "kind"))
        files = files.join(ingested_files.distinct(), "uri", "left").withColumn("kind", kind).drop("stored_kind")

    def detect_format(file: SourceFile) -> list[SourceFile]:
        return [listing.detect_file_format(file)]

    files = file_listing.repartition(files, file_listing.kind_counts.total(), FILES_PER_TASK, "uri")
    return checkpoint_dataframe(flat_map_rows(files, detect_format, SOURCE_FILE_SCHEMA))


def find_pages(files: DataFrame, sources: list[Source], file_listing: Listing) -> DataFrame:
    """Return one row in `DISCOVERY_SCHEMA` for each page and each reject. `files` is from `detect_file_formats`."""
    sources_by_uri = {source.uri: source for source in sources}

    def pair_files(directory: _IssueDirectoryRow) -> Iterator[Mapping[str, object]]:
        ingested_uris = {file["uri"] for file in directory["files"] if file["kind"] == "ingested"}
        records = pairing.find_pages(sources_by_uri[directory["source"]], directory["files"])
        for record in separate_different_pages(records):
            yield {**record, "is_ingested": record["ocr_uri"] in ingested_uris}

    directories = files.groupBy("source", "issue_directory").agg(
        F.collect_list(F.struct("*")).alias("files"), F.min("uri").alias("uri")
    )
    directories = file_listing.repartition(directories, file_listing.kind_counts.total(), FILES_PER_TASK, "uri")
    records = checkpoint_dataframe(flat_map_rows(directories, pair_files, PAIRING_SCHEMA))
    return checkpoint_dataframe(deduplicate_records(records).drop("is_ingested"))


def get_file_uri() -> Column:
    """Return the `ocr_uri` that a stored page had when it was discovered: its delivered OCR, or else its scan."""
    delivered_ocr_uri = F.when(~F.col("ocr_uri").rlike(RESULT_URI_PATTERN), F.col("ocr_uri"))
    return F.coalesce(delivered_ocr_uri, F.regexp_replace("image_uri", "#orientation=(exif|stored)$", ""))


def get_scan_file_uri() -> Column:
    """Return the file of `image_uri`."""
    return strip_fragment("image_uri")


def strip_fragment(uri_column: str) -> Column:
    """Return the URI in `uri_column` without the fragment that selects a frame or an orientation."""
    return F.regexp_replace(uri_column, "#(frame=[0-9]+|orientation=(exif|stored))$", "")


def has_ocr() -> Column:
    """Return whether a discovered page has an OCR file."""
    return ~F.col("ocr_uri").eqNullSafe(F.col("image_uri"))


def has_remote_file() -> Column:
    """Return whether a discovered page has an OCR file or a scan on a web server."""
    return F.col("ocr_uri").rlike(URL_PATTERN) | F.coalesce("image_uri", F.lit("")).rlike(URL_PATTERN)


def deduplicate_records(records: DataFrame) -> DataFrame:
    """Apply the rules of `precedence.deduplicate_records` to `PAIRING_SCHEMA` rows."""
    same_file = Window.partitionBy("ocr_uri").orderBy(*_build_sort_columns(SAME_FILE_ORDER))
    best_records = records.withColumn("rank", F.row_number().over(same_file)).where(F.col("rank") == 1).drop("rank")
    dropped_uris = _find_paired_scans(records).union(_find_superseded_pages(records))
    return _reject_duplicate_ids(best_records.join(dropped_uris, "ocr_uri", "left_anti"))


def _build_sort_columns(order: Sequence[SortKey]) -> list[Column]:
    return [F.desc_nulls_last(key.column) if key.descending else F.asc_nulls_last(key.column) for key in order]


def _reject_duplicate_ids(records: DataFrame) -> DataFrame:
    """Set a `reason` on all but one of the files with the same `page_id`. An ingested file keeps its id."""
    same_id = Window.partitionBy("page_id").orderBy(
        F.col("reason").isNotNull(), F.col("is_ingested").desc(), *_build_sort_columns(SHARED_FILE_ORDER)
    )
    owner_uri = F.first("ocr_uri").over(same_id)
    is_same_source = F.first("source").over(same_id) == F.col("source")
    advice = F.when(is_same_source, SAME_SOURCE_REMEDY).otherwise(OTHER_SOURCE_REMEDY)
    reason = F.format_string(DUPLICATE_ID_REASON, owner_uri, advice)
    return records.withColumn("reason", F.coalesce("reason", F.when(owner_uri != F.col("ocr_uri"), reason)))


def _find_paired_scans(records: DataFrame) -> DataFrame:
    """Return, as `ocr_uri`, the scans that belong to a page. Their own directory may have reported them as unpaired."""
    all_scan_uris = F.array_append("alternate_scan_uris", get_scan_file_uri())
    ocr_pages = records.where(F.col("ocr_uri") != F.col("image_uri"))
    scan_only_pages = records.where(F.col("ocr_uri") == F.col("image_uri"))
    return ocr_pages.select(F.explode(all_scan_uris).alias("ocr_uri")).union(
        scan_only_pages.select(F.explode("alternate_scan_uris"))
    )


def _find_superseded_pages(records: DataFrame) -> DataFrame:
    """Return the `ocr_uri` of each page that shares an OCR file with a page before it in `SHARED_FILE_ORDER`."""
    file_uri = F.explode(F.array_append("alternate_ocr_uris", F.col("ocr_uri"))).alias("file_uri")
    same_file = Window.partitionBy("file_uri").orderBy(*_build_sort_columns(SHARED_FILE_ORDER))
    page_files = records.select("*", file_uri).withColumn("owner_uri", F.first("ocr_uri").over(same_file))
    return page_files.where(F.col("owner_uri") != F.col("ocr_uri")).select("ocr_uri")
