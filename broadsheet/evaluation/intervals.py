"""95% confidence intervals for rates measured on weighted rows whose errors are correlated within a cluster.

The method is Korn and Graubard's: a Clopper-Pearson interval at the effective sample size, which is derived from the
variance between clusters and reduced for few clusters. Unlike a bootstrap, it never has zero width.
"""

from typing import NamedTuple

import numpy as np

TAIL_PROBABILITY = 0.025
MIN_CLUSTER_COUNT = 2
MIN_VARIANCE = 1e-24  # A smaller one is a rounding error.

type Interval = tuple[float, float] | tuple[None, None]


class SampleSize(NamedTuple):
    """Kish's effective counts, which equal the plain counts if all weights are equal."""

    row_count: float
    cluster_count: float


def compute_proportion_interval(weights: np.ndarray, is_success: np.ndarray, clusters: np.ndarray) -> Interval:
    """Return the interval of the weighted mean of `is_success`, or (None, None) if fewer than 2 clusters have weight.

    Args:
        weights: The weight of each row, which is 0 for rows outside the proportion's denominator.
        is_success: Whether each row counts in the numerator.
        clusters: The cluster index of each row.
    """
    size = _compute_sample_size(weights, clusters)
    if size is None:
        return None, None
    proportion = weights[is_success].sum() / weights.sum()
    influences = weights * (is_success - proportion) / weights.sum()
    return _compute_rate_interval(proportion, np.bincount(clusters, influences), size)


def compute_auc_interval(
    weights: np.ndarray, ground_truth: np.ndarray, ranks: np.ndarray, clusters: np.ndarray
) -> Interval:
    """Return the interval of the AUC, or (None, None) if either class is in fewer than 2 clusters.

    The variance is DeLong's, summed by cluster.

    Args:
        ground_truth: A boolean array.
        ranks: The dense rank of each row's score.
    """
    positive_size = _compute_sample_size(weights * ground_truth, clusters)
    negative_size = _compute_sample_size(weights * ~ground_truth, clusters)
    if positive_size is None or negative_size is None:
        return None, None
    positive_weights = weights * ground_truth / weights[ground_truth].sum()
    negative_weights = weights * ~ground_truth / weights[~ground_truth].sum()
    negatives_below = _compute_fraction_below(negative_weights, ranks)
    positives_above = 1 - _compute_fraction_below(positive_weights, ranks)
    auc = positive_weights @ negatives_below
    influences = positive_weights * (negatives_below - auc) + negative_weights * (positives_above - auc)
    size = SampleSize(*map(min, positive_size, negative_size, strict=True))
    independent_variance = np.square(influences).sum()
    if independent_variance > MIN_VARIANCE:
        size = size._replace(row_count=auc * (1 - auc) / independent_variance)
    return _compute_rate_interval(auc, np.bincount(clusters, influences), size)


def _compute_fraction_below(weights: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Return for each row the weight of the rows of lower rank, plus half the weight of those of equal rank."""
    rank_weights = np.bincount(ranks, weights)
    return (rank_weights.cumsum() - rank_weights / 2)[ranks]


def _compute_sample_size(weights: np.ndarray, clusters: np.ndarray) -> SampleSize | None:
    """Return the effective counts, or None if fewer than `MIN_CLUSTER_COUNT` clusters have weight."""
    cluster_weights = np.bincount(clusters, weights)
    if np.count_nonzero(cluster_weights) < MIN_CLUSTER_COUNT:
        return None
    squared_total = cluster_weights.sum() ** 2
    cluster_count = max(squared_total / np.square(cluster_weights).sum(), MIN_CLUSTER_COUNT)
    return SampleSize(squared_total / np.square(weights, dtype=float).sum(), cluster_count)


def _compute_rate_interval(rate: float, cluster_influences: np.ndarray, size: SampleSize) -> Interval:
    """Return the interval of `rate`, given each cluster's additive contribution to its sampling error."""
    from scipy import special

    rate = float(np.clip(round(rate, 12), 0, 1))  # Summing weights may miss 0 or 1 by a rounding error.
    variance = np.square(cluster_influences).sum() * size.cluster_count / (size.cluster_count - 1)
    row_count = size.row_count
    if 0 < rate < 1 and variance > MIN_VARIANCE:  # Clustering can only reduce the sample size.
        row_count = min(rate * (1 - rate) / variance, size.row_count)
    row_quantile = special.stdtrit(max(size.row_count, size.cluster_count) - 1, TAIL_PROBABILITY)
    cluster_quantile = special.stdtrit(size.cluster_count - 1, TAIL_PROBABILITY)
    row_count *= (row_quantile / cluster_quantile) ** 2
    successes = rate * row_count
    failures = (1 - rate) * row_count
    low = special.betaincinv(successes, failures + 1, TAIL_PROBABILITY) if successes else 0
    high = special.betaincinv(successes + 1, failures, 1 - TAIL_PROBABILITY) if failures else 1
    return float(low), float(high)
