import numpy as np
import pytest

from broadsheet.evaluation.calibration import compute_sigmoid, fit_temperature_scale


def test_overconfident_logits_are_scaled_to_the_true_probabilities():
    rng = np.random.default_rng(0)
    true_logits = rng.normal(0, 2, 20_000)
    ground_truth = rng.random(20_000) < compute_sigmoid(true_logits)
    scale, _ = fit_temperature_scale(ground_truth, 3 * true_logits)
    assert scale == pytest.approx(1 / 3, rel=0.05)


def test_few_rows_without_an_error_do_not_give_extreme_probabilities():
    scale, _ = fit_temperature_scale(np.repeat([1, 0], 8), np.repeat([5.0, -5], 8))
    assert compute_sigmoid(5 * scale) == pytest.approx(0.9, abs=0.01)
