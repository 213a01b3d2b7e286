"""The Spark job of `abtest`. It aggregates events by user and users by group, so no user id reaches the driver."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pyspark.sql import DataFrame, Row, Window
from pyspark.sql import functions as F

from broadsheet.errors import BroadsheetError
from broadsheet.local_news.abtest_events import COLUMN_SPEC, EVENT_SCHEMA, list_null_groups, read_events
from broadsheet.local_news.abtest_statistics import (
    METRIC_TITLES,
    SAMPLE_RATIO_ALPHA,
    Comparison,
    SampleStatistics,
    compare_samples,
    compute_split_p_value,
    select_control_group,
)
from broadsheet.progress import ProgressCallback, discard_progress
from broadsheet.tabular.column_mapping import ReadOptions
from spark_etl.session import open_spark_session, report_stage_progress
from spark_etl.tabular_io import read_files

MAX_GROUP_COUNT = 100


@dataclass(frozen=True)
class AbTestSummary:
    """The outcome of `abtest`. The field names are the keys of `--json`."""

    days: int
    control: str
    users: dict[str, int]  # By group.
    comparisons: list[Comparison]
    split_p_value: float
    split_is_sound: bool  # False if the group sizes differ significantly from the planned ones.
    users_in_several_groups: int  # Excluded from the analysis.
    users_without_group: int  # Excluded from the analysis.
    clicks_without_label: int  # No row says whether their article is local. They count as non-local.
    rejected_rows: int
    first_reject: str | None
    rows: int
    columns: list[str]
    unread_columns: list[str]
    nulled_values: dict[str, int]
    skipped_files: Sequence[str] = ()


def evaluate_experiment(
    files: Mapping[str, ReadOptions],
    control_name: str | None = None,
    control_fraction: float | None = None,
    progress: ProgressCallback = discard_progress,
) -> AbTestSummary:
    """Compare each treatment group with the control group on each metric of `METRIC_TITLES`.

    Args:
        files: The options for reading each log, by URI.
        control_name: The control group. By default, it is inferred from the group names.
        control_fraction: The planned fraction of users in the control group. By default, all groups are equal.

    Raises:
        BroadsheetError: If a file cannot be read, or the logs lack clicks, labels or a control group.
    """
    with open_spark_session() as spark, report_stage_progress(spark, "Reading the experiment", progress):
        events, read_summary = read_files(spark, None, files, COLUMN_SPEC, read_events, EVENT_SCHEMA)
        if read_summary.rejected_files:
            raise BroadsheetError(f"every file of an experiment must be readable ({read_summary.first_reject})")
        day_count, group_names = _validate_events(events)
        null_groups = list_null_groups(group_names, control_name)
        events = events.withColumn("group", F.when(~F.col("group").isin(null_groups), F.col("group")))
        group_rows = _collect_group_statistics(_aggregate_by_user(events, day_count))

    rows_by_group = {row["group"]: row for row in group_rows if row["group"]}
    control_name = select_control_group(list(rows_by_group), control_name)
    control_row = rows_by_group[control_name]
    comparisons = [
        compare_samples(group, metric, _get_statistics(control_row, metric), _get_statistics(row, metric))
        for group, row in rows_by_group.items()
        if group != control_name
        for metric in METRIC_TITLES
    ]
    user_counts = {group: row["user_count"] for group, row in rows_by_group.items()}
    split_p_value = compute_split_p_value(user_counts, control_name, control_fraction)
    return AbTestSummary(
        days=day_count,
        control=control_name,
        users=user_counts,
        comparisons=comparisons,
        split_p_value=split_p_value,
        split_is_sound=split_p_value >= SAMPLE_RATIO_ALPHA,
        users_in_several_groups=sum(row["user_count"] for row in group_rows if row["has_several_groups"]),
        users_without_group=sum(row["user_count"] for row in group_rows if row["has_several_groups"] is None),
        clicks_without_label=sum(row["clicks_without_label"] for row in rows_by_group.values()),
        rejected_rows=read_summary.rejected_rows,
        first_reject=read_summary.first_reject,
        rows=read_summary.rows,
        columns=read_summary.columns,
        unread_columns=read_summary.unread_columns,
        nulled_values=read_summary.nulled_values,
    )


def _validate_events(events: DataFrame) -> tuple[int, list[str]]:
    """Return the number of days that `events` span, and up to `MAX_GROUP_COUNT + 1` group names.

    Raises:
        BroadsheetError: If no event is a click, or none has a value for `local`.
    """
    (totals,) = events.agg(
        F.min("day").alias("first_day"),
        F.max("day").alias("last_day"),
        F.count_if("clicked").alias("click_count"),
        F.count("local").alias("label_count"),
        F.slice(F.sort_array(F.collect_set("group")), 1, MAX_GROUP_COUNT + 1).alias("group_names"),
    ).collect()
    if totals["click_count"] == 0:
        raise BroadsheetError("the logs contain no click; add an event column, or pass the click log with --clicks")
    if totals["label_count"] == 0:
        raise BroadsheetError("no row says whether its article is local; pass that column with --column local=NAME")
    return (totals["last_day"] - totals["first_day"]).days + 1, totals["group_names"]


def _aggregate_by_user(events: DataFrame, day_count: int) -> DataFrame:
    """Return a row for each user, with the metrics of `METRIC_TITLES`.

    `group` is null unless the user has exactly one group, and `has_several_groups` is null if the user has none. An
    event without a value for `local` takes it from the user's other events for the same article.
    """
    by_user_and_article = Window.partitionBy("user", "article_id")
    is_local_article = F.when(F.col("article_id").isNotNull(), F.max("local").over(by_user_and_article))
    events = events.repartition("user").withColumn("local", F.coalesce("local", is_local_article))
    is_click = F.col("clicked") & F.col("day").isNotNull()
    local_click_day = F.when(F.col("local") & is_click, F.col("day"))
    has_several_groups = F.min("group") != F.max("group")
    return events.groupBy("user").agg(
        F.when(~has_several_groups, F.min("group")).alias("group"),
        has_several_groups.alias("has_several_groups"),
        F.count_if(is_click & F.col("local").isNull()).alias("clicks_without_label"),
        (F.size(F.collect_set("day")) / day_count).alias("overall_dau"),
        F.coalesce(F.max("local"), F.lit(False)).cast("double").alias("local_users"),
        (F.size(F.collect_set(local_click_day)) / day_count).alias("local_dau"),
    )


def _collect_group_statistics(users: DataFrame) -> list[Row]:
    """Return a row for each group, and up to two rows with a null `group` for the excluded users."""
    groups = users.groupBy("group", "has_several_groups").agg(
        F.count("*").alias("user_count"),
        F.sum("clicks_without_label").alias("clicks_without_label"),
        *(F.avg(metric).alias(f"{metric}_mean") for metric in METRIC_TITLES),
        *(F.std(metric).alias(f"{metric}_std") for metric in METRIC_TITLES),
    )
    rows = groups.orderBy("group").limit(MAX_GROUP_COUNT + 1).collect()
    if len(rows) > MAX_GROUP_COUNT:
        raise BroadsheetError(
            f"the group column has over {MAX_GROUP_COUNT} values; pass the right column with --column group=NAME"
        )
    return rows


def _get_statistics(group_row: Row, metric: str) -> SampleStatistics:
    return SampleStatistics(group_row["user_count"], group_row[f"{metric}_mean"], group_row[f"{metric}_std"] or 0)
