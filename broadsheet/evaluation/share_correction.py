"""Corrects a share that was computed from predictions, with the errors on a stratified random sample.

This is the difference estimator of survey sampling, or prediction-powered inference with a weight of 1. The weighted
error of the share on the sample is added to the predicted share, and only that error has sampling variance.
"""

from typing import NamedTuple

import numpy as np

from broadsheet.evaluation.intervals import MIN_VARIANCE, TAIL_PROBABILITY

MIN_SAMPLE_SIZE = 10
# The variance includes one assumed error of this fraction of an average item, as small samples underestimate it.
PSEUDO_ERROR = 0.3


class SampledErrors(NamedTuple):
    """Arrays with one element for each sampled item, such as a page, that belongs to the share's population."""

    errors: np.ndarray  # The true numerator of the item, minus the predicted one.
    amounts: np.ndarray  # The denominator of the item, such as its word count.
    strata: np.ndarray  # The index of its stratum.
    sample_sizes: np.ndarray  # The sampled items in its stratum, including those outside the share's population.
    stratum_sizes: np.ndarray  # All items in its stratum.


class ShareEstimate(NamedTuple):
    """A share with its 95% interval."""

    value: float
    low: float
    high: float


class ShareCorrection(NamedTuple):
    """The amount to add to a predicted share, with its 95% interval."""

    offset: float
    low: float
    high: float

    def apply_to(self, predicted_share: float) -> ShareEstimate:
        """Return the corrected share and its interval, each clipped to [0, 1]."""
        value = min(max(predicted_share + self.offset, 0.0), 1.0)
        shift = value - self.offset  # A clipped share keeps the margin on its other side.
        return ShareEstimate(value, max(shift + self.low, 0.0), min(shift + self.high, 1.0))


def estimate_correction(sample: SampledErrors) -> ShareCorrection | None:
    """Return the correction, or None if fewer than `MIN_SAMPLE_SIZE` items have an amount.

    Each margin is at least the weight of one average item, so that a sample without errors does not give an interval
    of zero width.
    """
    if np.count_nonzero(sample.amounts) < MIN_SAMPLE_SIZE:
        return None
    weights = sample.stratum_sizes / sample.sample_sizes
    total_amount = weights @ sample.amounts
    offset = weights @ sample.errors / total_amount
    influences = weights * (sample.errors - offset * sample.amounts) / total_amount
    variances, degrees_of_freedom = np.array(
        [_estimate_variance(sample, influences, sample.strata == stratum) for stratum in np.unique(sample.strata)]
    ).T
    item_weight = np.square(weights).sum() / weights.sum() ** 2
    standard_error = np.sqrt(variances.sum() + (PSEUDO_ERROR * item_weight) ** 2)
    margins = standard_error * _compute_quantiles(influences, variances, degrees_of_freedom)
    lower_margin, upper_margin = np.maximum(margins, item_weight)
    return ShareCorrection(float(offset), float(offset - lower_margin), float(offset + upper_margin))


def _compute_quantiles(influences: np.ndarray, variances: np.ndarray, degrees_of_freedom: np.ndarray) -> np.ndarray:
    """Return the lower and upper margin in standard errors: t quantiles at Satterthwaite's degrees of freedom.

    A few items usually have most of the error, and a sample that misses them also underestimates the variance. The
    margin on their side is therefore extended by the Cornish-Fisher term for skewness.
    """
    from scipy import special

    if variances.sum() < MIN_VARIANCE:
        return np.zeros(2)
    pooled_degrees = variances.sum() ** 2 / (np.square(variances) / degrees_of_freedom).sum()
    skewness = (influences**3).sum() / np.square(influences).sum() ** 1.5
    extension = skewness * (2 * special.ndtri(TAIL_PROBABILITY) ** 2 + 1) / 6
    return special.stdtrit(pooled_degrees, 1 - TAIL_PROBABILITY) + np.maximum([-extension, extension], 0)


def _estimate_variance(sample: SampledErrors, influences: np.ndarray, is_in_stratum: np.ndarray) -> tuple[float, int]:
    """Return one stratum's contribution to the variance of the offset, and its degrees of freedom."""
    values = influences[is_in_stratum]
    sample_size = sample.sample_sizes[is_in_stratum][0]
    unsampled_fraction = max(1 - sample_size / sample.stratum_sizes[is_in_stratum][0], 0)
    if len(values) == 1:  # A single item is compared with the mean of all strata, which is 0.
        return unsampled_fraction * values[0] ** 2, 1
    sum_of_squares = max(np.square(values).sum() - values.sum() ** 2 / sample_size, 0)
    return unsampled_fraction * sum_of_squares * len(values) / (len(values) - 1), len(values) - 1
