"""Binary classification metrics, with confidence intervals."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from broadsheet.errors import BroadsheetError
from broadsheet.evaluation.intervals import Interval, compute_auc_interval, compute_proportion_interval

DEFAULT_THRESHOLD = 0.5
LABEL_ERROR_CONFIDENCE = 0.9  # A label is a likely error if the model gives the other class this probability or more.


class _Rates(NamedTuple):
    """Each rate is None if its denominator is 0."""

    accuracy: float | None
    sensitivity: float | None
    specificity: float | None
    precision: float | None
    f1: float | None
    auc: float | None


RATE_NAMES: tuple[str, ...] = _Rates._fields


@dataclass(frozen=True)
class BoxMetrics:
    """The metrics of an ads model. The field names are keys in `metrics.json`. An undefined rate is None."""

    boxes: int
    ads: int  # The count of boxes whose ground truth is advertisement.
    accuracy: float | None
    sensitivity: float | None  # The fraction of advertisement boxes that were predicted as such.
    specificity: float | None  # The fraction of editorial boxes that were predicted as such.

    def __str__(self) -> str:
        return _format_rates(accuracy=self.accuracy, sensitivity=self.sensitivity, specificity=self.specificity)


@dataclass(frozen=True)
class ArticleMetrics:
    """The metrics of a local-news model. The field names are keys in `metrics.json`. An undefined rate is None."""

    articles: int
    local: int  # The count of articles whose ground truth is local.
    accuracy: float | None
    precision: float | None
    recall: float | None
    f1: float | None
    auc: float | None

    def __str__(self) -> str:
        return _format_rates(precision=self.precision, recall=self.recall, f1=self.f1, auc=self.auc)


@dataclass(frozen=True)
class RateEstimate:
    """A rate and the bounds of its 95% confidence interval. Each is None if the data does not determine it."""

    value: float | None
    low: float | None
    high: float | None


def validate_threshold(threshold: float) -> None:
    """Raise `BroadsheetError` unless `threshold` is in [0, 1]."""
    if not 0 <= threshold <= 1:
        raise BroadsheetError(f"the threshold must be between 0 and 1; got {threshold}")


def is_positive(scores: np.ndarray, threshold: float = DEFAULT_THRESHOLD) -> np.ndarray:
    """Return the predicted class of each score. A score that equals `threshold` is negative."""
    return scores > threshold


def format_percent(rate: float | None) -> str:
    """Return `rate` as a percentage with one decimal, or "unknown" if it is None."""
    return "unknown" if rate is None else f"{rate:.1%}"


def compute_box_metrics(
    ground_truth: np.ndarray, scores: np.ndarray, threshold: float = DEFAULT_THRESHOLD
) -> BoxMetrics:
    """Return the unweighted metrics for arrays with one element per box."""
    rates = _compute_rates(ground_truth, scores, threshold)
    return BoxMetrics(
        boxes=len(ground_truth),
        ads=int(ground_truth.sum()),
        accuracy=rates.accuracy,
        sensitivity=rates.sensitivity,
        specificity=rates.specificity,
    )


def compute_article_metrics(ground_truth: np.ndarray, scores: np.ndarray) -> ArticleMetrics:
    """Return the unweighted metrics at `DEFAULT_THRESHOLD` for arrays with one element per article."""
    rates = _compute_rates(ground_truth, scores, DEFAULT_THRESHOLD)
    return ArticleMetrics(
        articles=len(ground_truth),
        local=int(ground_truth.sum()),
        accuracy=rates.accuracy,
        precision=rates.precision,
        recall=rates.sensitivity,
        f1=rates.f1,
        auc=rates.auc,
    )


def estimate_rates(
    ground_truth: np.ndarray, scores: np.ndarray, cluster_ids: np.ndarray, weights: np.ndarray, threshold: float
) -> dict[str, RateEstimate]:
    """Return each of `RATE_NAMES` with its 95% confidence interval.

    Args:
        cluster_ids: For each row, the group within which errors are correlated, such as its page.
        weights: For each row, its weight in the rates, such as its word count.
    """
    _, cluster_indices = np.unique(cluster_ids, return_inverse=True)
    _, score_ranks = np.unique(scores, return_inverse=True)
    actual = ground_truth.astype(bool)
    predicted = is_positive(scores, threshold)

    def compute_interval(in_denominator: np.ndarray | bool) -> Interval:
        return compute_proportion_interval(weights * in_denominator, actual == predicted, cluster_indices)

    intervals = {
        "accuracy": compute_interval(True),
        "sensitivity": compute_interval(actual),
        "specificity": compute_interval(~actual),
        "precision": compute_interval(predicted),
        "f1": _convert_jaccard_to_f1(compute_interval(actual | predicted)),
        "auc": compute_auc_interval(weights, actual, score_ranks, cluster_indices),
    }
    rates = _compute_rates(ground_truth, scores, threshold, weights)
    return {name: RateEstimate(value, *intervals[name]) for name, value in rates._asdict().items()}


def _convert_jaccard_to_f1(interval: Interval) -> Interval:
    """Convert an interval of TP / (TP + FP + FN). F1 is not a proportion, but an increasing function of that one."""
    low, high = interval
    if low is None or high is None:
        return None, None
    return 2 * low / (1 + low), 2 * high / (1 + high)


def _compute_rates(
    ground_truth: np.ndarray, scores: np.ndarray, threshold: float, weights: np.ndarray | None = None
) -> _Rates:
    """Compute every rate from the total weight of each class at each distinct score."""
    distinct_scores, score_ranks = np.unique(scores, return_inverse=True)
    bin_indices = 2 * score_ranks + ground_truth.astype(int)
    negative_weights, positive_weights = np.bincount(bin_indices, weights, 2 * len(distinct_scores)).reshape(-1, 2).T
    is_above_threshold = is_positive(distinct_scores, threshold)
    positives = positive_weights.sum()
    negatives = negative_weights.sum()
    true_positives = positive_weights[is_above_threshold].sum()
    false_positives = negative_weights[is_above_threshold].sum()
    negatives_below = negative_weights.cumsum() - negative_weights / 2  # A tie counts half.
    return _Rates(
        accuracy=_divide_or_none(true_positives + negatives - false_positives, positives + negatives),
        sensitivity=_divide_or_none(true_positives, positives),
        specificity=_divide_or_none(negatives - false_positives, negatives),
        precision=_divide_or_none(true_positives, true_positives + false_positives),
        f1=_divide_or_none(2 * true_positives, true_positives + false_positives + positives),
        auc=_divide_or_none((positive_weights * negatives_below).sum(), positives * negatives),
    )


def _divide_or_none(numerator: float | np.number, denominator: float | np.number) -> float | None:
    return float(numerator / denominator) if denominator else None


def _format_rates(**rates: float | None) -> str:
    return ", ".join(f"{name} {format_percent(rate)}" for name, rate in rates.items())
