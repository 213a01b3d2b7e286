"""The Spark job of `ingest articles`. It writes new and changed articles to new shards, then removes old versions."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import TypedDict, cast

import pyarrow as pa
import pyarrow.compute as pc
from pyspark import TaskContext
from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from broadsheet import storage
from broadsheet.annotation import selections
from broadsheet.local_news import shards
from broadsheet.local_news.ingest.articles import COLUMN_SPEC, INPUT_ROW_SCHEMA, ROUNDED_ID_PATTERN, read_articles
from broadsheet.local_news.ingest.merging import FLAG_COLUMNS
from broadsheet.progress import ProgressCallback, discard_progress
from broadsheet.tabular.column_mapping import ReadOptions
from broadsheet.tasks import LOCAL_NEWS
from broadsheet.workspace import parquet
from broadsheet.workspace.hashing import compute_digest
from broadsheet.workspace.records import RejectRecord
from broadsheet.workspace.schemas import ARTICLES_TABLE, INGEST_REJECTS_TABLE
from broadsheet.workspace.workspace import Workspace
from spark_etl.dataframes import checkpoint_dataframe, group_batches
from spark_etl.local_news.article_plan import compute_title_key, compute_version, plan_articles
from spark_etl.local_news.publishers import refresh_ratings
from spark_etl.session import open_spark_session, report_stage_progress
from spark_etl.tabular_io import read_files
from spark_etl.workspace_io import read_table

WRITTEN_STATES = ("new", "replaced", "updated")
LEGACY_ID_CONFLICT_REASON = "its id is that of another publisher's article or of a trusted one"  # As 0.6.0 stored it.


@dataclass(frozen=True)
class ArticleIngestSummary:
    """The outcome of `ingest articles`. The field names are the keys of `--json`.

    `rows` equals `articles + unchanged + repeated + rejected_rows`.
    """

    files: int  # Excludes `rejected_files`.
    rows: int
    articles: int  # Written by this run, new or replaced.
    replaced: int
    metadata_updates: int  # Replaced articles whose model inputs are unchanged. They keep their scores.
    unchanged: int
    repeated: int  # Rows that were merged into a later row of the same article.
    retitled: int
    kept_apart: int  # New articles whose derived id belongs to a different article.
    rounded_ids: int
    inferred_sites: int
    trusted: int
    relabelled: int
    review_labels_kept: int
    without_language: int
    rejected_rows: int
    rejected_files: int
    first_reject: str | None
    columns: list[str]
    unread_columns: list[str]
    nulled_values: dict[str, int]
    skipped_files: list[str] = field(default_factory=list)  # Files in a directory that lack a table file's extension.


class DecisionCounts(TypedDict):
    """The fields of `ArticleIngestSummary` that are counted in the plan."""

    articles: int
    replaced: int
    metadata_updates: int
    unchanged: int
    trusted: int
    without_language: int
    retitled: int
    kept_apart: int
    relabelled: int
    review_labels_kept: int


def ingest_articles(
    workspace: Workspace,
    files: list[str],
    options: ReadOptions,
    progress: ProgressCallback = discard_progress,
    id_prefix: str = "",
    trust_ids: bool = False,
) -> ArticleIngestSummary:
    """Read the articles in `files` into `workspace`. `plan_articles` describes `id_prefix` and `trust_ids`."""
    options.validate(COLUMN_SPEC)
    workspace.create()
    with workspace.acquire_lease("tables"), open_spark_session() as spark:
        with report_stage_progress(spark, "Reading articles", progress):
            file_options = dict.fromkeys(files, options)
            rows, read_summary = read_files(
                spark, workspace, file_options, COLUMN_SPEC, read_articles, INPUT_ROW_SCHEMA
            )
        with report_stage_progress(spark, "Writing articles", progress):
            stored_articles = _list_stored_articles(spark, workspace)
            plan = plan_articles(workspace, rows, stored_articles, id_prefix, trust_ids)
            counts, conflict_count = _count_decisions(plan)
            rounded_id_count, inferred_site_count = _count_inferences(rows)
            _apply_plan(workspace, plan, counts)
            _remove_legacy_conflicts(workspace, files)
            first_conflict = _append_conflicts(workspace, files, plan) if conflict_count else None
        refresh_ratings(spark, workspace, progress)
    return ArticleIngestSummary(
        files=read_summary.files,
        rows=read_summary.rows + read_summary.rejected_rows,
        repeated=read_summary.rows - counts["articles"] - counts["unchanged"] - conflict_count,
        rounded_ids=rounded_id_count,
        inferred_sites=inferred_site_count,
        rejected_rows=read_summary.rejected_rows + conflict_count,
        rejected_files=read_summary.rejected_files,
        first_reject=read_summary.first_reject or first_conflict,
        columns=read_summary.columns,
        unread_columns=read_summary.unread_columns,
        nulled_values=read_summary.nulled_values,
        **counts,
    )


def _list_stored_articles(spark: SparkSession, workspace: Workspace) -> DataFrame | None:
    """Return each stored article's `article_id`, `version` and `shard`, or None if there is no article.

    An interrupted ingest may have left two versions of an article. This removes the earlier one.
    """
    if not workspace.list_file_names(ARTICLES_TABLE):
        return None
    articles = read_table(spark, workspace, ARTICLES_TABLE.select("article_id", "version"))
    is_latest = F.col("shard") == F.max("shard").over(Window.partitionBy("article_id"))
    articles = checkpoint_dataframe(articles.withColumn("is_latest", is_latest))
    duplicates = articles.where("not is_latest")
    if not duplicates.isEmpty():
        _remove_articles(workspace, duplicates)
    return articles.where("is_latest").drop("is_latest")


def _apply_plan(workspace: Workspace, plan: DataFrame, counts: DecisionCounts) -> None:
    """Write the articles of `plan`. A step is skipped if `counts` has no article for it."""
    version = compute_version(F.col("article_id"), F.col("source_label"))
    plan = plan.withColumns({"title_key": compute_title_key(), "version": version})
    if counts["articles"] > counts["metadata_updates"]:
        _write_new_shards(workspace, plan.where("state in ('new', 'replaced')"))
    if counts["replaced"] > counts["metadata_updates"]:
        _remove_articles(workspace, plan.where("state = 'replaced'"))
    if counts["metadata_updates"]:
        _update_articles(workspace, plan.where("state = 'updated'"))


def _write_new_shards(workspace: Workspace, articles: DataFrame) -> None:
    """Write `articles` to shards whose names sort after all existing ones."""
    ingest_number = shards.compute_next_ingest_number(workspace)

    def write_partition(is_trusted: bool, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        context = TaskContext.get()
        assert context
        tables = group_batches(batches, shards.MAX_ARTICLES_PER_SHARD, shards.MAX_SHARD_BYTES)
        for shard_index, table in enumerate(tables):
            shard = str(shards.ShardName(ingest_number, is_trusted, context.partitionId(), shard_index))
            workspace.write_table(ARTICLES_TABLE, shard, table.cast(ARTICLES_TABLE.schema))
            yield pa.record_batch({"shard": [shard]})

    # Trusted articles get separate shards, so that `evaluate` scores only those.
    for is_trusted, condition in ((True, "label is not null"), (False, "label is null")):
        rows = articles.where(condition).select(*ARTICLES_TABLE.schema.names)
        rows.mapInArrow(partial(write_partition, is_trusted), "shard string").collect()


def _remove_articles(workspace: Workspace, articles: DataFrame) -> None:
    """Remove `articles`, which are identified by `shard` and `article_id`."""

    def remove_from_shard(rows: pa.Table) -> pa.Table:
        shards.remove_articles(workspace, rows["shard"][0].as_py(), rows["article_id"].to_pylist())
        return rows.select(["shard"]).slice(0, 1)

    articles.select("shard", "article_id").groupBy("shard").applyInArrow(remove_from_shard, "shard string").collect()


def _update_articles(workspace: Workspace, articles: DataFrame) -> None:
    """Overwrite `articles` in their shards."""
    # The review app finds a trusted label outside the trusted shards only through the article's selection.
    is_in_trusted_shard = F.col("shard").isin(shards.list_trusted_shards(workspace))
    labelled = articles.where(F.col("label").isNotNull() & ~is_in_trusted_shard)
    new_selections = labelled.select(F.col("article_id").alias("id"), "shard").toArrow().to_pylist()
    if new_selections:
        selections.add_selections(workspace, LOCAL_NEWS.name, selections.PLAIN, new_selections)
    schema = ARTICLES_TABLE.schema

    def update_shard(rows: pa.Table) -> pa.Table:
        shards.update_metadata(workspace, rows["shard"][0].as_py(), rows.select(schema.names).cast(schema))
        return rows.select(["shard"]).slice(0, 1)

    articles.select("shard", *schema.names).groupBy("shard").applyInArrow(update_shard, "shard string").collect()


def _count_decisions(plan: DataFrame) -> tuple[DecisionCounts, int]:
    """Return the counts of the articles in `plan`, and the number of its rejected rows."""
    state = F.col("state")
    is_written = state.isin(*WRITTEN_STATES)
    conditions = {
        "articles": is_written,
        "replaced": state.isin("replaced", "updated"),
        "metadata_updates": state == "updated",
        "unchanged": state == "unchanged",
        "conflicts": state == "rejected",
        "trusted": is_written & F.col("label").isNotNull(),
        "without_language": is_written & F.col("language").isNull(),
        **{name: F.col(name) for name in FLAG_COLUMNS},
    }
    (totals,) = plan.agg(*(F.count_if(condition).alias(name) for name, condition in conditions.items())).collect()
    counts = totals.asDict()
    conflict_count = counts.pop("conflicts")
    return cast(DecisionCounts, counts), conflict_count


def _count_inferences(rows: DataFrame) -> tuple[int, int]:
    """Return the number of input rows with a rounded id, and the number with an inferred site."""
    (totals,) = rows.agg(
        F.count_if(F.col("article_id").rlike(ROUNDED_ID_PATTERN)).alias("rounded_ids"),
        F.count_if("is_site_inferred").alias("inferred_sites"),
    ).collect()
    return totals["rounded_ids"], totals["inferred_sites"]


def _append_conflicts(workspace: Workspace, files: list[str], plan: DataFrame) -> str:
    """Append the rejected rows of `plan` to the rejects of their `files`, and return the first one's message.

    The next ingest of a file replaces its rejects.
    """

    def append_to_file(conflicts: pa.Table) -> pa.Table:
        uri = files[conflicts["file"][0].as_py()]
        reasons = [f"row {conflict['row']}: {conflict['reason']}" for conflict in conflicts.sort_by("row").to_pylist()]
        records = [RejectRecord(uri=uri, stage="ingest", reason=reason) for reason in reasons]
        new_rejects = parquet.build_table(records, INGEST_REJECTS_TABLE.schema)
        file_name = compute_digest(uri)
        # An upsert is idempotent, so a retried task adds no duplicates.
        rejects = parquet.upsert_rows(workspace.read_table(INGEST_REJECTS_TABLE, file_name), new_rejects, "reason")
        workspace.write_table(INGEST_REJECTS_TABLE, file_name, rejects)
        return pa.table({"message": [f"{uri}: {reasons[0]}"]})

    conflicts = plan.where("state = 'rejected'").select("file", "row", "reason")
    messages = conflicts.groupBy("file").applyInArrow(append_to_file, "message string").collect()
    return min(row["message"] for row in messages)


def _remove_legacy_conflicts(workspace: Workspace, files: list[str]) -> None:
    """Remove the id conflicts of `files` that 0.6.0 stored under the digest of a whole run's file list."""
    uris = pa.array(files, pa.string())

    def remove_from_file(file_name: str) -> None:
        rejects = workspace.read_table(INGEST_REJECTS_TABLE, file_name)
        is_legacy_conflict = pc.match_substring(rejects["reason"], LEGACY_ID_CONFLICT_REASON)
        is_stale = pc.and_(pc.is_in(rejects["uri"], uris), is_legacy_conflict)
        if pc.any(is_stale).as_py():
            workspace.write_table(INGEST_REJECTS_TABLE, file_name, rejects.filter(pc.invert(is_stale)))

    list(storage.map_concurrently(remove_from_file, workspace.list_file_names(INGEST_REJECTS_TABLE)))
