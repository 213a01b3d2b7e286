"""Counts the weak labels that each step changed, and compares the weak labels with trusted labels."""

from collections import defaultdict
from itertools import pairwise
from typing import TypedDict, cast

from pyspark.sql import DataFrame

from broadsheet.local_news.ground_truth.config import (
    AUGMENTATION_STEPS,
    CORRECTION_STEPS,
    ENGLISH,
    GroupStatistics,
    StepOutcome,
    WeakLabelSummary,
)

# The weak label before the first correction step and after each one.
LABEL_COLUMNS = ("raw_label", *(f"after_{step}" for step in CORRECTION_STEPS))


class Bucket(TypedDict):
    """The number of rows that have one combination of values."""

    language: str | None
    market: str | None
    count: int


class ArticleBucket(Bucket):
    """A bucket of articles."""

    label: int | None  # The trusted label.
    in_trusted_story: bool
    syndicated: bool | None
    raw_label: int | None
    after_rule: int | None
    after_publisher: int | None
    after_cross_lingual: int | None
    after_distant: int | None  # The final weak label.


class TranslationBucket(Bucket):
    """A bucket of translations."""

    label: int  # The source's weak label.
    origin: str


def summarize_labels(
    articles: DataFrame, translations: DataFrame, skip_reasons: dict[str, str], call_count: int, untranslated_count: int
) -> WeakLabelSummary:
    """Return the summary of `label local`. The driver collects only one row for each bucket.

    Args:
        articles: Rows with the columns of `ArticleBucket`, except `count`.
        translations: Rows with the columns of `TranslationBucket`, except `count`.
        skip_reasons: The reason for each step that did not run.
    """
    article_counts = articles.groupBy("language", "market", "label", "in_trusted_story", "syndicated", *LABEL_COLUMNS)
    article_buckets = [cast(ArticleBucket, row.asDict()) for row in article_counts.count().collect()]
    translation_counts = translations.groupBy("language", "market", "origin", "label")
    translation_buckets = [cast(TranslationBucket, row.asDict()) for row in translation_counts.count().collect()]
    training_buckets = [bucket for bucket in article_buckets if not bucket["in_trusted_story"]]

    steps = []
    for step, (before, after) in zip(CORRECTION_STEPS, pairwise(LABEL_COLUMNS), strict=True):
        # A step never removes a label.
        added_count = _count_rows(training_buckets, **{before: None}) - _count_rows(training_buckets, **{after: None})
        to_local_count = _count_rows(training_buckets, **{before: 0, after: 1})
        to_non_local_count = _count_rows(training_buckets, **{before: 1, after: 0})
        steps.append(StepOutcome(step, skip_reasons.get(step), added_count, to_local_count, to_non_local_count))
    for step in AUGMENTATION_STEPS:
        steps.append(StepOutcome(step, skip_reasons.get(step), added=_count_rows(translation_buckets, origin=step)))

    article_groups = _group_buckets(article_buckets)
    translation_groups = _group_buckets(translation_buckets)
    group_keys = sorted(article_groups | translation_groups, key=lambda key: (key[0], key[1].lower()))
    return WeakLabelSummary(
        local=_count_rows(training_buckets, after_distant=1) + _count_rows(translation_buckets, label=1),
        non_local=_count_rows(training_buckets, after_distant=0) + _count_rows(translation_buckets, label=0),
        unlabelled=_count_rows(training_buckets, after_distant=None),
        trusted=_count_trusted(article_buckets),
        copies_of_trusted=_count_rows(article_buckets, label=None, in_trusted_story=True),
        syndicated=_count_rows(training_buckets, syndicated=True),
        translation_calls=call_count,
        untranslated=untranslated_count,
        steps=steps,
        groups=[_compute_statistics(*key, article_groups[key], translation_groups[key]) for key in group_keys],
    )


def _group_buckets[T: Bucket](buckets: list[T]) -> defaultdict[tuple[str, str], list[T]]:
    """Return the buckets of each group, keyed by `by` and `group` of `GroupStatistics`. The groups overlap."""
    groups = defaultdict(list)
    for bucket in buckets:
        groups["all", "all"].append(bucket)
        groups["language", bucket["language"] or "unknown"].append(bucket)
        if bucket["language"] not in (None, ENGLISH):
            groups["all", "non-English"].append(bucket)
        if bucket["market"]:
            groups["market", bucket["market"]].append(bucket)
    return groups


def _compute_statistics(
    dimension: str, group: str, articles: list[ArticleBucket], translations: list[TranslationBucket]
) -> GroupStatistics:
    local_count = _count_rows(articles, in_trusted_story=False, after_distant=1)
    labelled_count = local_count + _count_rows(articles, in_trusted_story=False, after_distant=0)
    augmented_count = labelled_count + _count_rows(translations)
    augmented_local_count = local_count + _count_rows(translations, label=1)
    trusted_count = _count_trusted(articles)
    precision_before, recall_before = _compute_precision_and_recall(articles, "after_rule")
    precision_after, recall_after = _compute_precision_and_recall(articles, "after_distant")
    return {
        "by": dimension,
        "group": group,
        "articles": labelled_count,
        "local_share": _compute_fraction(local_count, labelled_count),
        "with_translations": augmented_count,
        "local_share_with_translations": _compute_fraction(augmented_local_count, augmented_count),
        "trusted": trusted_count,
        "trusted_local_share": _compute_fraction(_count_rows(articles, label=1), trusted_count),
        "precision_before": precision_before,
        "recall_before": recall_before,
        "precision_after": precision_after,
        "recall_after": recall_after,
    }


def _compute_precision_and_recall(articles: list[ArticleBucket], column: str) -> tuple[float | None, float | None]:
    """Compare the weak labels in `column` with the trusted labels."""
    true_positive_count = _count_rows(articles, label=1, **{column: 1})
    false_positive_count = _count_rows(articles, label=0, **{column: 1})
    precision = _compute_fraction(true_positive_count, true_positive_count + false_positive_count)
    recall = _compute_fraction(true_positive_count, _count_rows(articles, label=1))
    return precision, recall


def _count_trusted(articles: list[ArticleBucket]) -> int:
    return _count_rows(articles) - _count_rows(articles, label=None)


def _count_rows[T: Bucket](buckets: list[T], **expected_values: object) -> int:
    """Return the total `count` of the `buckets` that have all of `expected_values`."""
    return sum(bucket["count"] for bucket in buckets if expected_values.items() <= bucket.items())


def _compute_fraction(numerator: int, denominator: int) -> float | None:
    return numerator / denominator if denominator else None
