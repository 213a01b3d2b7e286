"""`ingest pages`: runs discovery, withdrawal and planning, and then parses and writes the changed pages."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TypedDict

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from broadsheet import storage
from broadsheet.ads.identity.replacement import ReplacementGuard
from broadsheet.ads.ingest.discovery_records import DiscoveredPage
from broadsheet.ads.ingest.dry_run import summarize_manifests
from broadsheet.ads.ingest.shard_writer import write_pages
from broadsheet.ads.ingest.sources import Source, save_source
from broadsheet.ads.page_cache import delete_partial_cache_files
from broadsheet.ads.shards import PageShard
from broadsheet.errors import BroadsheetError
from broadsheet.progress import ProgressCallback, discard_progress
from broadsheet.workspace import hashing
from broadsheet.workspace.fencing import FencingToken
from broadsheet.workspace.schemas import BOXES_TABLE, INGEST_REJECTS_TABLE, PAGES_TABLE
from broadsheet.workspace.workspace import Workspace
from spark_etl.ads import discovery, withdrawal
from spark_etl.ads.ingest_summary import (
    IngestCounts,
    IngestSummary,
    build_summary,
    classify_files,
    count_results,
    format_reject,
    is_written,
)
from spark_etl.ads.page_tables import read_pages
from spark_etl.ads.recognition import recognize_pages
from spark_etl.ads.shard_plan import (
    apply_stored_ids,
    group_changed_pages_by_shard,
    mark_changed_remote_pages,
    plan_shards,
)
from spark_etl.ads.withdrawal import is_inside
from spark_etl.dataframes import checkpoint_dataframe, create_empty_dataframe, flat_map_rows
from spark_etl.session import open_spark_session, report_stage_progress

# The keys of `shard_writer.PageOutcome`, and whether the page's areas were marked unfinished.
OUTCOME_SCHEMA = pa.schema(
    {
        "page_id": pa.string(),
        "reason": pa.string(),
        "format": pa.string(),
        "text_boxes": pa.int32(),
        "image_boxes": pa.int32(),
        "warnings": pa.list_(pa.string()),
        "is_requeued": pa.bool_(),
    }
)


@dataclass(frozen=True)
class IngestOptions:
    """The flags of `ingest pages` that control how stored pages change."""

    confirm_withdrawal: bool = False  # Withdraw any number of pages.
    replace_conflicts: bool = False  # A page may take the id of a different page from another source.
    refetch: bool = False  # Fetch OCR and scans on a web server again, to find changes.


DEFAULT_OPTIONS = IngestOptions()


class _ChangedShard(TypedDict):
    """A row of `group_changed_pages_by_shard`."""

    shard: str
    pages: list[DiscoveredPage]


def ingest_pages(
    workspace: Workspace,
    sources: list[Source],
    sample: int | None = None,
    progress: ProgressCallback = discard_progress,
    options: IngestOptions = DEFAULT_OPTIONS,
) -> IngestSummary:
    """Bring `workspace` up to date with `sources`. With `sample`, ingest that many pages and withdraw none.

    Raises:
        BroadsheetError: If no page can be read, or if a withdrawal needs `options.confirm_withdrawal`.
    """
    with open_spark_session(is_python_bound=True) as spark:
        with report_stage_progress(spark, "Listing files", progress):
            file_listing = discovery.list_files(spark, sources)
        with report_stage_progress(spark, "Finding pages", progress):
            has_stored_pages = bool(workspace.list_file_names(PAGES_TABLE))
            stored_pages = read_pages(spark, workspace, PAGES_TABLE.select("ocr_uri")) if has_stored_pages else None
            files = discovery.detect_file_formats(file_listing, stored_pages)
            records = discovery.find_pages(files, sources, file_listing)
            run = _IngestRun(workspace, sources, file_listing, files, records, sample, options)
        if not has_stored_pages:
            run.check_has_pages()  # Before the workspace is created.
        workspace.create()
        with workspace.acquire_lease("tables"), report_stage_progress(spark, "Reading pages", progress):
            return run.update_workspace()


class _IngestRun:
    """The steps of one ingest that follow discovery.

    Args:
        files: The result of `discovery.detect_file_formats`.
        records: The result of `discovery.find_pages`.
    """

    def __init__(
        self,
        workspace: Workspace,
        sources: list[Source],
        file_listing: discovery.Listing,
        files: DataFrame,
        records: DataFrame,
        sample_size: int | None,
        options: IngestOptions,
    ) -> None:
        self._workspace = workspace
        self._sources = sources
        self._listing = file_listing
        self._files = files
        self._records = records
        self._sample_size = sample_size
        self._options = options
        self._pages = records.where(F.col("reason").isNull())
        self._discovery_rejects = records.where(F.col("reason").isNotNull())
        uris_with_pages = [row["source"] for row in self._pages.select("source").distinct().collect()]
        # If one source is inside another, its pages may have either of the two as their `source`.
        self._empty_sources = [
            source
            for source in sources
            if not any(is_inside(uri, source.uri) or is_inside(source.uri, uri) for uri in uris_with_pages)
        ]

    def check_has_pages(self) -> None:
        """Raise `BroadsheetError` if no source has a page."""
        if len(self._empty_sources) < len(self._sources):
            return
        first_source = self._sources[0]
        if len(self._sources) > 1:
            message = f"none of the {len(self._sources):,} sources contains a page"
        elif storage.list_directory(first_source.uri):
            message = f"the source {_format_source(first_source)} contains no pages"
        else:
            message = f"the source {_format_source(first_source)} is empty"
        first_reject = self._discovery_rejects.agg(F.min(format_reject())).collect()[0][0]
        raise BroadsheetError(f"{message} ({first_reject})" if first_reject else message)

    def update_workspace(self) -> IngestSummary:
        """Withdraw, write and restore pages. The caller must hold the `tables` lease."""
        workspace = self._workspace
        sources = self._sources
        spark = self._records.sparkSession

        # The checks that can fail the job come before the first write.
        stored_pages, stored_sources = withdrawal.read_stored_pages(spark, workspace)
        has_unmatched_pages = withdrawal.has_unmatched_pages(stored_pages, stored_sources, self._pages, sources)
        missing_pages = []
        if has_unmatched_pages and not self._sample_size:
            missing_pages = withdrawal.find_missing_pages(
                stored_pages, stored_sources, self._records, sources, is_confirmed=self._options.confirm_withdrawal
            )
        if not missing_pages:
            self.check_has_pages()
        manifest_summary = summarize_manifests([source for source in sources if storage.list_directory(source.uri)])

        fencing_token = workspace.issue_fencing_token()
        for source in sources:
            if source not in self._empty_sources:
                save_source(workspace, source)
        _delete_uncommitted_boxes(workspace)
        delete_partial_cache_files(workspace)
        interrupted_pages = withdrawal.find_interrupted_pages(workspace, stored_pages)
        stored_pages = withdrawal.withdraw_pages(workspace, stored_pages, interrupted_pages, fencing_token)
        stored_pages = withdrawal.withdraw_pages(workspace, stored_pages, missing_pages, fencing_token)

        plan = self._build_plan(stored_pages, has_unmatched_pages)
        plan = recognize_pages(workspace, plan, sources, self._listing)
        results, changed_shard_count = self._write_shards(plan, fencing_token)
        rejects = self._combine_rejects(results)
        _write_rejects(workspace, sources, rejects)

        absent_source_uris = withdrawal.find_absent_sources(stored_sources, sources)
        if changed_shard_count:
            stored_pages = checkpoint_dataframe(read_pages(spark, workspace))
        moved_pages = withdrawal.find_moved_pages(workspace, stored_pages, sources, absent_source_uris)
        stored_pages = withdrawal.withdraw_pages(workspace, stored_pages, moved_pages, fencing_token)
        fencing_token.check_current()
        written_ids = results.where(is_written()).select("page_id")
        returned_count, restored_pages = withdrawal.restore_pages(workspace, stored_pages, self._files, written_ids)

        counts = self._count_results(results, rejects, stored_pages, absent_source_uris)
        summary = build_summary(
            counts,
            manifest_summary,
            restored_pages,
            listed_kind_counts=self._listing.kind_counts,
            withdrawn_count=sum(len(group["page_ids"]) for group in missing_pages + moved_pages),
            returned_count=returned_count,
            empty_source_uris=[_format_source(source) for source in self._empty_sources],
            is_refetched=self._options.refetch,
        )
        if not (summary.pages or summary.unchanged_pages or summary.withdrawn_pages or counts.get_total("conflicts")):
            raise BroadsheetError(f"no page could be read; rejects/ lists the reasons ({summary.first_reject})")
        return summary

    def _build_plan(self, stored_pages: DataFrame, has_unmatched_pages: bool) -> DataFrame:
        """Return the result of `plan_shards` for the discovered pages, or for a sample of them."""
        pages = self._pages
        if self._sample_size:
            pages = pages.orderBy(F.xxhash64("page_id"), "page_id").limit(self._sample_size)
        if has_unmatched_pages:
            pages = apply_stored_ids(pages, stored_pages)
        plan = checkpoint_dataframe(plan_shards(pages, stored_pages))
        if self._options.refetch:
            plan = checkpoint_dataframe(mark_changed_remote_pages(self._workspace, plan))
        return plan

    def _write_shards(self, plan: DataFrame, fencing_token: FencingToken) -> tuple[DataFrame, int]:
        """Parse and write the changed pages. Return `plan` with each page's outcome, and the changed shard count."""
        # The task function must not capture `self`, whose DataFrames cannot be pickled.
        workspace = self._workspace
        replace_conflicts = self._options.replace_conflicts

        def write_shard(row: _ChangedShard) -> Iterator[Mapping[str, object]]:
            shard = PageShard(workspace, row["shard"])
            guard = ReplacementGuard(shard, replace_conflicts=replace_conflicts)
            for outcome in write_pages(shard, sorted(row["pages"], key=_get_page_sort_key), fencing_token, guard):
                yield {**outcome, "is_requeued": outcome["page_id"] in guard.requeued_ids}

        changed_shards = group_changed_pages_by_shard(plan)
        shard_count = changed_shards.count()
        pages = plan.drop("reason", "warnings")
        if not shard_count:
            return pages.join(create_empty_dataframe(plan.sparkSession, OUTCOME_SCHEMA), "page_id", "left"), 0
        changed_shards = self._listing.repartition(changed_shards, shard_count, items_per_task=1, uri_column="ocr_uri")
        outcomes = checkpoint_dataframe(flat_map_rows(changed_shards, write_shard, OUTCOME_SCHEMA))
        return checkpoint_dataframe(pages.join(outcomes, "page_id", "left")), shard_count

    def _combine_rejects(self, results: DataFrame) -> DataFrame:
        """Return the rejects of discovery and those among `results`."""
        columns = ("source", "ocr_uri", "page_id", "reason")
        parse_rejects = results.where(F.col("reason").isNotNull())
        return self._discovery_rejects.select(*columns).union(parse_rejects.select(*columns))

    def _count_results(
        self, results: DataFrame, rejects: DataFrame, stored_pages: DataFrame, absent_source_uris: list[str]
    ) -> IngestCounts:
        if self._sample_size:
            unsampled_pages = self._pages.join(results, "ocr_uri", "left_anti")
        else:
            unsampled_pages = self._pages.limit(0)
        file_uses = classify_files(self._files, self._sources, results, rejects, stored_pages, unsampled_pages)
        return count_results(results, rejects, stored_pages, file_uses, absent_source_uris)


def _format_source(source: Source) -> str:
    """Return the URI of `source` without the "!" that marks a container."""
    return source.uri.removesuffix("!")


def _delete_uncommitted_boxes(workspace: Workspace) -> None:
    """Delete the box files of the shards that an interrupted job did not commit."""
    for shard_name in set(workspace.list_file_names(BOXES_TABLE)) - set(workspace.list_file_names(PAGES_TABLE)):
        workspace.delete_table_file(BOXES_TABLE, shard_name)


def _get_page_sort_key(page: DiscoveredPage) -> tuple[str, int, str]:
    return str(page["issue_date"]), page["page_number"] or 0, page["page_id"]


def _write_rejects(workspace: Workspace, sources: list[Source], rejects: DataFrame) -> None:
    """Replace the rejects file of each of `sources`, because every run retries all rejects of its sources."""
    schema = INGEST_REJECTS_TABLE.schema

    def write_source_rejects(rows: pa.Table) -> pa.Table:
        file_name = hashing.compute_digest(rows["source"][0].as_py())
        workspace.write_table(INGEST_REJECTS_TABLE, file_name, rows.select(schema.names).cast(schema).sort_by("uri"))
        return rows.select(["source"]).slice(0, 1)

    rejects = rejects.withColumns(
        {"uri": F.col("ocr_uri"), "stage": F.lit("ingest"), "model_id": F.lit(None).cast("string")}
    )
    written_rows = rejects.groupBy("source").applyInArrow(write_source_rejects, "source string").collect()
    uris_with_rejects = {row["source"] for row in written_rows}
    for source in sources:
        if source.uri not in uris_with_rejects:
            workspace.delete_table_file(INGEST_REJECTS_TABLE, hashing.compute_digest(source.uri))
