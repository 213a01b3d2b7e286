"""Temperature scaling, which fits scores to the frequencies on held-out rows, and the grid of candidate thresholds."""

import numpy as np

CANDIDATE_SCALES = np.geomspace(0.1, 10, 201)
THRESHOLD_STEP_COUNT = 1000  # Thresholds have three decimals.
THRESHOLD_GRID = np.arange(THRESHOLD_STEP_COUNT + 1) / THRESHOLD_STEP_COUNT


def compute_sigmoid(logits: np.ndarray) -> np.ndarray:
    """Return the probabilities for `logits`, without overflow for large magnitudes."""
    return np.exp(-np.logaddexp(0, -logits))


def fit_temperature_scale(ground_truth: np.ndarray, logits: np.ndarray) -> tuple[float, float]:
    """Return the factor for `logits` that minimizes the log loss, and that loss.

    The targets are Platt's smoothed labels instead of 0 and 1, so that a few rows without an error do not produce
    extreme probabilities.
    """
    positive_count = ground_truth.sum()
    negative_count = len(ground_truth) - positive_count
    targets = np.where(ground_truth, (positive_count + 1) / (positive_count + 2), 1 / (negative_count + 2))
    losses = [np.mean(np.logaddexp(0, scale * logits) - targets * scale * logits) for scale in CANDIDATE_SCALES]
    return float(CANDIDATE_SCALES[np.argmin(losses)]), float(min(losses))
