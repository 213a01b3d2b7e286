"""The Spark job of `label local`, which corrects weak labels step by step and augments them with translations.

The column `weak_label` has an article's current label, `after_STEP` its label after each step, and `label` its trusted
label. Trusted articles pass through the same steps, to measure precision and recall, and are then excluded.
"""

from functools import partial
from typing import NotRequired, TypedDict

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from broadsheet.annotation import selections
from broadsheet.errors import BroadsheetError
from broadsheet.local_news.ground_truth.config import (
    ALL_STEPS,
    TRANSLATION_STEPS,
    TranslationDryRunSummary,
    WeakLabelConfig,
    WeakLabelSummary,
)
from broadsheet.local_news.ground_truth.publisher_settings import LOCAL, NON_LOCAL
from broadsheet.local_news.ground_truth.rule_labels import compute_rule_labels
from broadsheet.local_news.text import gazetteer
from broadsheet.progress import ProgressCallback, discard_progress
from broadsheet.tasks import LOCAL_NEWS
from broadsheet.workspace import parquet
from broadsheet.workspace.records import PublisherRecord
from broadsheet.workspace.schemas import (
    ARTICLE_GROUND_TRUTH_TABLE,
    ARTICLES_TABLE,
    PUBLISHERS_TABLE,
    STORIES_TABLE,
    TRANSLATED_ARTICLES_TABLE,
)
from broadsheet.workspace.workspace import Workspace
from spark_etl.dataframes import checkpoint_dataframe
from spark_etl.local_news.label_summary import summarize_labels
from spark_etl.local_news.stories import assign_stories, is_syndicated
from spark_etl.local_news.translations import TranslationPlan
from spark_etl.session import open_spark_session, report_stage_progress
from spark_etl.workspace_io import read_table, write_shards

METADATA_COLUMNS = (
    "article_id",
    "publisher",
    "canonical_url",
    "title_key",
    "language",
    "market",
    "in_catalog",
    "raw_label",
    "label",
)
LOCATED_PUBLISHER_SCHEMA = pa.schema(
    {
        "publisher": pa.string(),
        "verdict": pa.string(),
        "home_area": pa.string(),
        "latitude": pa.float64(),
        "longitude": pa.float64(),
    }
)


class LocatedPublisher(TypedDict):
    """A publisher's verdict and, if it is local, the location of its top city."""

    publisher: str
    verdict: str
    home_area: NotRequired[str]  # "COUNTRY/REGION", or "COUNTRY/CITY" if the region is unknown.
    latitude: NotRequired[float]
    longitude: NotRequired[float]


def label_articles(
    workspace: Workspace, config: WeakLabelConfig, progress: ProgressCallback = discard_progress
) -> WeakLabelSummary | TranslationDryRunSummary:
    """Compute the training labels of all articles, and replace truth/local/, stories/ and translated/.

    Returns:
        A `TranslationDryRunSummary`, without any change to the workspace, if `should_translate` returns False.

    Raises:
        BroadsheetError: If there is no article, or the labels do not have both classes.
    """
    if not workspace.list_file_names(ARTICLES_TABLE):
        raise BroadsheetError("the workspace has no articles; run `broadsheet ingest articles` first")
    skip_reasons = _get_skip_reasons(workspace, config)
    with workspace.acquire_lease("tables"), open_spark_session() as spark, workspace.open_scratch("tables") as scratch:
        with report_stage_progress(spark, "Labelling articles", progress):
            articles = assign_stories(_read_articles(spark, workspace, use_rule="rule" not in skip_reasons))
            articles = _apply_correction(articles, "rule", F.col("rule_label")).drop("rule_label")
            publishers = read_table(spark, workspace, PUBLISHERS_TABLE, transform=_locate_publishers).drop("shard")
            articles = _correct_by_publisher(articles, publishers, is_enabled="publisher" not in skip_reasons)
            articles = checkpoint_dataframe(_flag_trusted_stories(articles))

        plan = None
        english_scores = None
        call_count = 0
        untranslated_count = 0
        if config.translation:
            steps = [step for step in TRANSLATION_STEPS if step not in skip_reasons]
            plan = TranslationPlan(articles, workspace, scratch, config.translation, config, steps)
            call_count = plan.count_max_calls()
            if not config.translation.should_translate(call_count):
                return TranslationDryRunSummary(call_count)
            untranslated_count = plan.translate_missing()
            if config.score_english and "cross_lingual" in steps:
                english_scores = plan.score_english_translations(config.score_english)

        with report_stage_progress(spark, "Writing labels", progress):
            articles = _correct_by_english_scores(articles, english_scores, config)
            articles = _correct_by_distant_supervision(articles, is_enabled="distant" not in skip_reasons)
            articles = checkpoint_dataframe(articles)
            ground_truth = _select_ground_truth(articles)
            translations = _label_translations(plan, ground_truth)
            measured_articles = _drop_uncertain_labels(articles, workspace)
            summary = summarize_labels(measured_articles, translations, skip_reasons, call_count, untranslated_count)
            _check_both_classes(summary)
            write_shards(articles.where("story != title_key"), workspace, STORIES_TABLE)
            write_shards(translations, workspace, TRANSLATED_ARTICLES_TABLE)
            all_labels = ground_truth.unionByName(translations, allowMissingColumns=True)
            write_shards(all_labels, workspace, ARTICLE_GROUND_TRUTH_TABLE)
    return summary


def _get_skip_reasons(workspace: Workspace, config: WeakLabelConfig) -> dict[str, str]:
    """Return the reason for each step that does not run."""
    reasons = {}
    if not workspace.list_file_names(PUBLISHERS_TABLE):
        reasons["publisher"] = "there are no clicks"
    if not config.translation:
        reasons |= dict.fromkeys(TRANSLATION_STEPS, "--translator is not set")
    if not config.score_english:
        reasons["cross_lingual"] = "--english-model is not set"
    return reasons | dict.fromkeys(config.skipped_steps.intersection(ALL_STEPS), "disabled by --skip")


def _read_articles(spark: SparkSession, workspace: Workspace, use_rule: bool) -> DataFrame:
    """Return the articles without their texts, and with `rule_label`, `url_hash`, `weak_label` and `origin`."""
    table = ARTICLES_TABLE.select(*METADATA_COLUMNS, "title", "snippet", "body")
    articles = read_table(spark, workspace, table, transform=partial(_add_rule_labels, use_rule=use_rule))
    has_article_url = F.col("canonical_url").rlike("[/?]")  # The URL of a front page identifies no article.
    columns = {
        "url_hash": F.when(has_article_url, F.xxhash64("canonical_url")),
        "weak_label": F.col("raw_label"),
        "origin": F.when(F.col("raw_label").isNotNull(), "raw"),
    }
    return checkpoint_dataframe(articles.withColumns(columns).drop("canonical_url"))


def _add_rule_labels(articles: pa.Table, use_rule: bool) -> pa.Table:
    """Return the `METADATA_COLUMNS` and `rule_label`, which is set only for catalogue articles without a raw label."""
    rule_labels = pa.nulls(len(articles), pa.int8())
    if use_rule:
        needs_label = pc.and_(articles["raw_label"].is_null(), articles["in_catalog"]).combine_chunks()
        rule_labels = pc.replace_with_mask(rule_labels, needs_label, compute_rule_labels(articles.filter(needs_label)))
    return articles.select(METADATA_COLUMNS).append_column("rule_label", rule_labels)


def _locate_publishers(publishers: pa.Table) -> pa.Table:
    return parquet.build_table(map(_locate_publisher, publishers.to_pylist()), LOCATED_PUBLISHER_SCHEMA)


def _locate_publisher(publisher: PublisherRecord) -> LocatedPublisher:
    result: LocatedPublisher = {"publisher": publisher["publisher"], "verdict": publisher["verdict"]}
    if publisher["verdict"] != LOCAL or not publisher["top_cities"]:
        return result
    top_city = publisher["top_cities"][0]
    result["home_area"] = f"{publisher['country']}/{top_city['region'] or top_city['city']}"
    country = top_city["country"] or publisher["country"]
    city = gazetteer.locate_city(top_city["city"] or "", top_city["region"], country)
    if city:
        result["latitude"] = city.latitude
        result["longitude"] = city.longitude
    return result


def _apply_correction(articles: DataFrame, step: str, proposed_label: Column) -> DataFrame:
    """Replace `weak_label` where `proposed_label` is not null, and set `origin` to `step` where that changes it."""
    label = F.coalesce(proposed_label, "weak_label").cast("byte")
    origin = F.when(label.eqNullSafe(F.col("weak_label")), F.col("origin")).otherwise(step)
    articles = articles.withColumns({"origin": origin, f"after_{step}": label})
    return articles.withColumn("weak_label", F.col(f"after_{step}"))


def _correct_by_publisher(articles: DataFrame, publishers: DataFrame, is_enabled: bool) -> DataFrame:
    """Label each catalogue article by its publisher's verdict, and add `syndicated`.

    A syndicated article of a local publisher keeps its label.
    """
    is_correctable = F.col("in_catalog") & F.lit(is_enabled)
    has_local_publisher = is_correctable & (F.col("verdict") == LOCAL)
    has_non_local_publisher = is_correctable & (F.col("verdict") == NON_LOCAL)
    articles = articles.join(F.broadcast(publishers), "publisher", "left")
    articles = articles.withColumn("syndicated", has_local_publisher & is_syndicated())
    proposed_label = F.when(has_local_publisher & ~F.col("syndicated"), 1).when(has_non_local_publisher, 0)
    return _apply_correction(articles, "publisher", proposed_label).drop(*LOCATED_PUBLISHER_SCHEMA.names)


def _flag_trusted_stories(articles: DataFrame) -> DataFrame:
    """Add `in_trusted_story`, which is true for trusted articles and their copies. These are never trained on."""
    return articles.withColumn("in_trusted_story", F.count("label").over(Window.partitionBy("story")) > 0)


def _correct_by_english_scores(articles: DataFrame, scores: DataFrame | None, config: WeakLabelConfig) -> DataFrame:
    """Label the articles whose English translation has a score below `flip_below` or above `flip_above`."""
    if scores is None:
        return _apply_correction(articles, "cross_lingual", F.lit(None))
    proposed_label = F.when(F.col("score") < config.flip_below, 0).when(F.col("score") > config.flip_above, 1)
    return _apply_correction(articles.join(scores, "article_id", "left"), "cross_lingual", proposed_label)


def _correct_by_distant_supervision(articles: DataFrame, is_enabled: bool) -> DataFrame:
    """Give each article outside the catalogue the majority label of catalogue articles with its URL, or else title."""
    if not is_enabled or articles.where("not in_catalog").isEmpty():
        return _apply_correction(articles, "distant", F.lit(None))
    majority_labels = []
    for key in ("url_hash", "title_key"):
        catalog_label = F.when(F.col("in_catalog") & F.col(key).isNotNull(), F.col("weak_label"))
        local_fraction = F.avg(catalog_label).over(Window.partitionBy("story", key))
        majority_labels.append(F.when(local_fraction > 0.5, 1).when(local_fraction < 0.5, 0))
    articles = articles.withColumn("majority_label", F.when(~F.col("in_catalog"), F.coalesce(*majority_labels)))
    return _apply_correction(articles, "distant", F.col("majority_label"))


def _select_ground_truth(articles: DataFrame) -> DataFrame:
    """Return the training labels as rows of `ARTICLE_GROUND_TRUTH_TABLE`, with `shard`, `language` and `market`."""
    return articles.where("weak_label is not null and not in_trusted_story").select(
        "article_id",
        F.col("article_id").alias("source_id"),
        F.col("weak_label").alias("label"),
        "origin",
        "story",
        "shard",
        "language",
        "market",
    )


def _label_translations(plan: TranslationPlan | None, ground_truth: DataFrame) -> DataFrame:
    """Return the translations of the articles in `ground_truth`, each with its source's label and story."""
    if plan is None:
        return ground_truth.limit(0).withColumns({"title": F.lit(""), "snippet": F.lit("")})
    sources = ground_truth.select("source_id", "label", "story", "market")
    translations = plan.build_augmented_articles().withColumnRenamed("step", "origin").join(sources, "source_id")
    # A front translation is in another language than its source's market.
    market = F.when(F.col("origin") == "back_translation", F.col("market"))
    return translations.withColumn("market", market).localCheckpoint()


def _drop_uncertain_labels(articles: DataFrame, workspace: Workspace) -> DataFrame:
    """Clear the trusted `label` of articles that were selected as uncertain, which would bias the error rates."""
    uncertain_ids = selections.read_selected_ids(workspace, LOCAL_NEWS.name, selections.UNCERTAIN)
    return articles.withColumn("label", F.when(~F.col("article_id").isin(list(uncertain_ids)), F.col("label")))


def _check_both_classes(summary: WeakLabelSummary) -> None:
    """Raise `BroadsheetError` unless there are both local and non-local training labels."""
    if summary.local + summary.non_local == 0 and summary.trusted:
        raise BroadsheetError(
            "every labelled article has a trusted label, and trusted articles are excluded from training; "
            "to train on a file's labels, ingest it into a new workspace with --column raw_label=label"
        )
    if summary.local == 0 or summary.non_local == 0:
        raise BroadsheetError(
            f"the labels have only one class ({summary.local:,} local, {summary.non_local:,} non-local articles); "
            "a classifier needs both"
        )
