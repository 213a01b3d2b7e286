"""Rates publishers as local, non-local or ambiguous from the stored click counts."""

from dataclasses import dataclass
from datetime import date

from pyspark.sql import DataFrame, Row, SparkSession, Window
from pyspark.sql import functions as F

from broadsheet import storage
from broadsheet.errors import BroadsheetError
from broadsheet.local_news.ground_truth.publisher_settings import AMBIGUOUS, LOCAL, NON_LOCAL, VERDICTS, RatingSettings
from broadsheet.local_news.ingest import click_store
from broadsheet.local_news.ingest.clicks import LOCATION_COLUMNS, SUM_COLUMNS
from broadsheet.local_news.text.gazetteer import format_city_name
from broadsheet.progress import ProgressCallback
from broadsheet.reports import renderer
from broadsheet.workspace.schemas import ARTICLES_TABLE, GAP_RATIOS_TABLE, PUBLISHERS_TABLE
from broadsheet.workspace.workspace import Workspace
from spark_etl.dataframes import flat_map_items
from spark_etl.local_news.audience_divergence import classify_publishers
from spark_etl.session import report_stage_progress
from spark_etl.workspace_io import read_table, write_single_file

TOP_CITY_COUNT = 5
MAX_REPORTED_PUBLISHER_COUNT = 2000
TABLE_FILE_NAME = "all"  # gap_ratios/ and publishers/ each have one file.
REPORT_FILE = "publishers.html"


@dataclass(frozen=True)
class RatingSummary:
    """The outcome of rating the publishers. The field names are keys of `--json`."""

    rule: str
    since: date | None
    until: date | None
    clicks: int
    publishers: int
    verdicts: dict[str, int]  # The number of publishers with each verdict.
    paper_verdicts: dict[str, int]
    clicks_outside_window: int
    clicks_awaiting_articles: int  # Their publisher is unknown until their articles are ingested.
    repeated_days: int
    overlaps: int
    first_overlap: str | None
    report: str  # The URI of the HTML report.


def refresh_ratings(spark: SparkSession, workspace: Workspace, progress: ProgressCallback) -> None:
    """Rate the publishers again with the stored settings, if the publisher of any click depends on the articles."""
    if any(record["by_article"] for record in click_store.read_log_days(workspace)):
        rate_publishers(spark, workspace, RatingSettings.load(workspace), progress)


def rate_publishers(
    spark: SparkSession, workspace: Workspace, settings: RatingSettings, progress: ProgressCallback
) -> RatingSummary:
    """Rate the publishers on all stored logs. Write gap_ratios/, publishers/, the HTML report and `settings`.

    Raises:
        BroadsheetError: If no click is in the window of `settings`.
    """
    log_days = click_store.read_log_days(workspace)
    click_store.delete_unreferenced_counts(workspace, log_days)
    days = [record["day"] for record in log_days if record["day"]]
    since, until = settings.resolve_window(max(days, default=None))
    coverage = click_store.compute_coverage(log_days, since, until)
    if not coverage.days_by_log:
        log_range = f"they run from {min(days)} to {max(days)}" if days else "they have no times"
        raise BroadsheetError(f"the logs are stored, but no click is in the window: {log_range}")
    settings.save(workspace)

    with report_stage_progress(spark, "Rating publishers", progress):
        city_counts = compute_gap_ratios(_read_counts(spark, workspace, coverage)).localCheckpoint()
        unattributed_click_count = _count_unattributed_clicks(city_counts) if coverage.has_article_keys else 0
        city_counts = city_counts.where("publisher is not null")
        write_single_file(
            city_counts, workspace.get_file_uri(GAP_RATIOS_TABLE, TABLE_FILE_NAME), GAP_RATIOS_TABLE.schema
        )
        ratings = _compute_ratings(city_counts, settings).localCheckpoint()
        write_single_file(ratings, workspace.get_file_uri(PUBLISHERS_TABLE, TABLE_FILE_NAME), PUBLISHERS_TABLE.schema)
        verdict_totals = (
            ratings.groupBy("verdict", "paper_verdict")
            .agg(F.count("*").alias("publisher_count"), F.sum("clicks").alias("clicks"))
            .collect()
        )
        top_ratings = ratings.orderBy(F.desc("clicks"), "publisher").limit(MAX_REPORTED_PUBLISHER_COUNT).toArrow()

    summary = RatingSummary(
        rule=settings.rule,
        since=since,
        until=until,
        clicks=sum(row["clicks"] for row in verdict_totals),
        publishers=sum(row["publisher_count"] for row in verdict_totals),
        verdicts=_count_verdicts(verdict_totals, "verdict"),
        paper_verdicts=_count_verdicts(verdict_totals, "paper_verdict"),
        clicks_outside_window=coverage.clicks_outside_window,
        clicks_awaiting_articles=unattributed_click_count,
        repeated_days=coverage.repeated_day_count,
        overlaps=len(coverage.overlaps),
        first_overlap=min(coverage.overlaps, default=None),
        report=workspace.get_uri(REPORT_FILE),
    )
    html = renderer.render_template(
        "publishers", rating=summary, settings=settings, rows=top_ratings.to_pylist(), format_city_name=format_city_name
    )
    storage.write_file(summary.report, html.encode())
    return summary


def compute_gap_ratios(counts: DataFrame) -> DataFrame:
    """Sum `counts` by publisher and city, and add the city's `gap_ratio` and its `rank` by clicks.

    The gap ratio is 1 minus the city's clicks divided by those of the publisher's top city. It is null for a publisher
    without clicks.
    """
    sums = [F.sum(name).alias(name) for name in SUM_COLUMNS]
    city_counts = counts.groupBy("publisher", *LOCATION_COLUMNS).agg(*sums)
    by_clicks = Window.partitionBy("publisher").orderBy(F.desc("clicks"), *LOCATION_COLUMNS)
    max_clicks = F.first("clicks").over(by_clicks.rowsBetween(Window.unboundedPreceding, 0))
    # The subtraction comes first, because 1 - 9 / 10 is slightly below 0.1 in floating point.
    gap_ratio = F.try_divide(max_clicks - F.col("clicks"), max_clicks)
    return city_counts.withColumns({"gap_ratio": gap_ratio, "rank": F.row_number().over(by_clicks)})


def compute_paper_verdicts(city_counts: DataFrame, settings: RatingSettings) -> DataFrame:
    """Return each publisher's totals, `focus_cities` and `paper_verdict`, from the result of `compute_gap_ratios`."""
    publishers = city_counts.groupBy("publisher").agg(
        *(F.sum(name).alias(name) for name in SUM_COLUMNS),
        F.count_if(F.col("gap_ratio") < settings.gap).alias("focus_cities"),
    )
    focus_city_count = F.col("focus_cities")
    verdict = (
        F.when(focus_city_count == 0, AMBIGUOUS)
        .when(focus_city_count < settings.local_below, LOCAL)
        .when(focus_city_count > settings.non_local_above, NON_LOCAL)
        .otherwise(AMBIGUOUS)
    )
    return publishers.withColumn("paper_verdict", verdict)


def _read_counts(spark: SparkSession, workspace: Workspace, coverage: click_store.Coverage) -> DataFrame:
    """Return the counts of the days in `coverage`, with each row's publisher if it is known."""
    logs = list(coverage.days_by_log.items())
    counts = flat_map_items(
        spark, logs, lambda log: click_store.read_totals(workspace, *log), click_store.TOTALS_SCHEMA
    )
    return _resolve_publishers(counts, workspace) if coverage.has_article_keys else counts


def _resolve_publishers(counts: DataFrame, workspace: Workspace) -> DataFrame:
    """Set `publisher` to that of the stored article with the row's id or URL, if there is one.

    The article's publisher takes precedence over the URL's site, which may be an aggregator's.
    """
    table = ARTICLES_TABLE.select("article_id", "publisher", "url", "canonical_url")
    articles = read_table(counts.sparkSession, workspace, table, transform=click_store.replace_urls_with_keys)
    by_id = articles.groupBy("article_id").agg(F.max_by("publisher", "shard").alias("publisher_by_id"))
    url_keys = articles.select("publisher", F.explode(F.array("url", "canonical_url")).alias("url_key"))
    unique_publisher = F.when(F.min("publisher") == F.max("publisher"), F.min("publisher"))
    by_url = url_keys.groupBy("url_key").agg(unique_publisher.alias("publisher_by_url"))
    joined = counts.join(by_id, "article_id", "left").join(by_url, "url_key", "left")
    return joined.withColumn("publisher", F.coalesce("publisher_by_id", "publisher_by_url", "publisher"))


def _compute_ratings(city_counts: DataFrame, settings: RatingSettings) -> DataFrame:
    """Return the rows of `PUBLISHERS_TABLE`, from the result of `compute_gap_ratios`."""
    city_list = F.sort_array(F.collect_list(F.struct("clicks", *LOCATION_COLUMNS)), asc=False)
    is_top_city = (F.col("rank") <= TOP_CITY_COUNT) & (F.col("clicks") > 0)
    top_cities = city_counts.where(is_top_city).groupBy("publisher").agg(city_list.alias("top_cities"))
    ratings = (
        compute_paper_verdicts(city_counts, settings)
        .join(top_cities, "publisher", "left")
        .join(classify_publishers(city_counts), "publisher", "left")
    )
    if settings.rule == "paper":
        return ratings.withColumns({"verdict": F.col("paper_verdict"), "reason": F.lit("the paper's rule")})
    return ratings


def _count_unattributed_clicks(city_counts: DataFrame) -> int:
    (totals,) = city_counts.where("publisher is null").agg(F.sum("clicks").alias("clicks")).collect()
    return totals["clicks"] or 0


def _count_verdicts(verdict_totals: list[Row], column: str) -> dict[str, int]:
    """Return the number of publishers with each of `VERDICTS` in `column`."""
    return {
        verdict: sum(row["publisher_count"] for row in verdict_totals if row[column] == verdict) for verdict in VERDICTS
    }
