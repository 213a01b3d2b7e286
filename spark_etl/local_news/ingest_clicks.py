"""The Spark job of `ingest clicks`: one task aggregates each new or changed log, and then all publishers are rated."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import cast

import pyarrow as pa
from pyspark.sql import SparkSession

from broadsheet.errors import BroadsheetError
from broadsheet.local_news.ground_truth.publisher_settings import RatingSettings
from broadsheet.local_news.ingest import click_store
from broadsheet.local_news.ingest.clicks import COLUMN_SPEC
from broadsheet.progress import ProgressCallback, discard_progress
from broadsheet.tabular.column_mapping import ReadOptions
from broadsheet.tabular.reader import TableFile
from broadsheet.workspace import parquet
from broadsheet.workspace.schemas import CLICK_LOGS_TABLE
from broadsheet.workspace.workspace import Workspace
from spark_etl.dataframes import flat_map_items
from spark_etl.local_news.publishers import RatingSummary, rate_publishers
from spark_etl.session import open_spark_session, report_stage_progress
from spark_etl.tabular_io import FILE_OUTCOME_SCHEMA, FileOutcome, ReadSummary, record_file_outcome


@dataclass(frozen=True)
class ClickIngestSummary:
    """The outcome of `ingest clicks`. The field names are the keys of `--json`."""

    files: int  # Read by this run.
    rows: int
    replaced_files: int
    removed_days: int  # Days that only the earlier versions of the replaced files had.
    unchanged_files: int
    rejected_rows: int
    rejected_files: int
    first_reject: str | None
    columns: list[str]
    unread_columns: list[str]
    nulled_values: dict[str, int]
    rating: RatingSummary
    skipped_files: Sequence[str] = ()


def ingest_clicks(
    workspace: Workspace,
    files: list[str],
    options: ReadOptions,
    settings: RatingSettings,
    progress: ProgressCallback = discard_progress,
) -> ClickIngestSummary:
    """Store the click logs in `files` that are new or changed, and rate the publishers on all stored logs.

    Raises:
        BroadsheetError: If there is no log at all, none of `files` can be read, or no click is in the window.
    """
    options.validate(COLUMN_SPEC)
    if not files and not workspace.list_file_names(CLICK_LOGS_TABLE):
        raise BroadsheetError("the workspace has no click logs; pass at least one FILE")
    workspace.create()
    with workspace.acquire_lease("tables"), open_spark_session() as spark:
        days_before = click_store.read_log_days(workspace)
        stored_versions = {record["uri"]: record["version"] for record in days_before}
        versions = {uri: click_store.compute_log_version(uri, options) for uri in files}
        changed_logs = [(uri, versions[uri]) for uri in files if stored_versions.get(uri) != versions[uri]]
        unchanged_count = len(files) - len(changed_logs)
        with report_stage_progress(spark, "Counting clicks", progress):
            outcomes = _store_logs(spark, workspace, changed_logs, options) if changed_logs else []
        read_summary = ReadSummary.from_outcomes(outcomes, has_stored_files=unchanged_count > 0)
        replaced_count = sum(outcome["uri"] in stored_versions and not outcome["failed"] for outcome in outcomes)
        removed_day_count = 0
        if replaced_count:
            removed_day_count = click_store.count_removed_days(days_before, click_store.read_log_days(workspace))
        rating = rate_publishers(spark, workspace, settings, progress)
    return ClickIngestSummary(
        **vars(read_summary),
        replaced_files=replaced_count,
        removed_days=removed_day_count,
        unchanged_files=unchanged_count,
        rating=rating,
    )


def _store_logs(
    spark: SparkSession, workspace: Workspace, logs: list[tuple[str, str]], options: ReadOptions
) -> list[FileOutcome]:
    """Store each of `logs`, a URI and its version, in a Spark task."""

    def store_log(log: tuple[str, str]) -> Iterator[pa.Table]:
        uri, version = log
        file = TableFile(uri, COLUMN_SPEC, options)
        with record_file_outcome(workspace, file) as outcome:
            outcome["rows"] = click_store.store_log(workspace, file, version)
        yield parquet.build_table([outcome], FILE_OUTCOME_SCHEMA)

    return [
        cast(FileOutcome, row.asDict()) for row in flat_map_items(spark, logs, store_log, FILE_OUTCOME_SCHEMA).collect()
    ]
