import numpy as np
import pytest
from sklearn import metrics as sklearn_metrics

from broadsheet.evaluation.metrics import RATE_NAMES, BoxMetrics, RateEstimate, compute_box_metrics, estimate_rates


def test_sensitivity_covers_ads_and_specificity_covers_editorial_boxes():
    metrics = compute_box_metrics(np.array([1, 1, 0, 0, 0, 0]), np.array([0.9, 0.5, 0.1, 0.2, 0.3, 0.8]))
    assert metrics == BoxMetrics(boxes=6, ads=2, accuracy=4 / 6, sensitivity=0.5, specificity=0.75)


def test_rate_with_a_zero_denominator_is_formatted_as_unknown():
    metrics = compute_box_metrics(np.array([0]), np.array([0.1]))
    assert str(metrics) == "accuracy 100.0%, sensitivity unknown, specificity 100.0%"


def test_weighted_rates_with_tied_scores_match_scikit_learn():
    rng = np.random.default_rng(0)
    ground_truth = rng.integers(2, size=300)
    weights = rng.integers(9, size=300)
    scores = (0.3 * ground_truth + 0.7 * rng.random(300)).round(1)
    predictions = scores > 0.4
    expected_values = {
        "accuracy": sklearn_metrics.accuracy_score(ground_truth, predictions, sample_weight=weights),
        "sensitivity": sklearn_metrics.recall_score(ground_truth, predictions, sample_weight=weights),
        "specificity": sklearn_metrics.recall_score(ground_truth, predictions, sample_weight=weights, pos_label=0),
        "precision": sklearn_metrics.precision_score(ground_truth, predictions, sample_weight=weights),
        "f1": sklearn_metrics.f1_score(ground_truth, predictions, sample_weight=weights),
        "auc": sklearn_metrics.roc_auc_score(ground_truth, scores, sample_weight=weights),
    }
    rates = estimate_rates(ground_truth, scores, np.arange(300) // 10, weights, 0.4)
    assert list(rates) == list(expected_values)
    assert {name: rate.value for name, rate in rates.items()} == pytest.approx(expected_values)
    assert all(rate.low < rate.value < rate.high for rate in rates.values())


def estimate_unweighted_rates(ground_truth, scores, page_indices):
    weights = np.ones(len(ground_truth))
    return estimate_rates(np.array(ground_truth), np.array(scores, float), np.array(page_indices), weights, 0.5)


def test_errors_clustered_on_one_page_widen_the_interval():
    ground_truth = np.zeros(1000)
    scores = np.repeat([1, 0], [100, 900])
    row_indices = np.arange(1000)
    uniform_accuracy = estimate_unweighted_rates(ground_truth, scores, row_indices % 10)["accuracy"]
    clustered_accuracy = estimate_unweighted_rates(ground_truth, scores, row_indices // 100)["accuracy"]
    assert 0.7 < uniform_accuracy.low < 0.89
    assert clustered_accuracy.low < 0.7


def test_rate_whose_cases_are_on_one_page_has_no_interval():
    rates = estimate_unweighted_rates([1, 1, 0, 0, 0], [1, 0, 0, 0, 0], [0, 0, 0, 1, 2])
    assert rates["sensitivity"] == RateEstimate(0.5, None, None)
    assert rates["auc"] == RateEstimate(0.75, None, None)


def test_interval_without_errors_is_clopper_pearson_for_independent_rows():
    ground_truth = np.arange(40) % 2
    rates = estimate_unweighted_rates(ground_truth, ground_truth, np.arange(40))
    assert rates["accuracy"] == RateEstimate(1, pytest.approx(0.025 ** (1 / 40)), 1)
    assert rates["auc"] == RateEstimate(1, pytest.approx(0.025 ** (1 / 20)), 1)


@pytest.mark.parametrize("rate_name", RATE_NAMES)
def test_two_pages_with_equal_rates_give_a_wide_interval(rate_name):
    rate = estimate_unweighted_rates([1, 1, 0, 0] * 50, [1, 0, 1, 0] * 50, np.arange(200) // 100)[rate_name]
    assert rate.high - rate.low > 0.3


@pytest.mark.parametrize("page_count", [2, 5, 30])
def test_intervals_cover_the_true_rates_in_simulation(page_count):
    rng = np.random.default_rng(0)
    trial_count = 100
    page_indices = np.arange(100 * page_count) // 100
    coverage_counts = dict.fromkeys(RATE_NAMES, 0)
    for _ in range(trial_count):
        ground_truth = rng.integers(2, size=len(page_indices))
        # The pages' error rates have the mean 0.05, so every true rate is 0.95.
        is_error = rng.random(len(page_indices)) < rng.beta(1, 19, page_count)[page_indices]
        for name, rate in estimate_unweighted_rates(ground_truth, ground_truth ^ is_error, page_indices).items():
            coverage_counts[name] += rate.low <= 0.95 <= rate.high
    assert min(coverage_counts.values()) / trial_count >= 0.9
