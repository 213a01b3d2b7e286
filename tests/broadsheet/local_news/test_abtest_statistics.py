import numpy as np
import pytest

from broadsheet.errors import BroadsheetError
from broadsheet.local_news.abtest_statistics import (
    SampleStatistics,
    compare_samples,
    compute_split_p_value,
    select_control_group,
)


def simulate_comparisons(true_lift):
    """Return the comparisons of 2,000 experiments, each with two groups of 1,500 users over 14 days."""
    rng = np.random.default_rng(0)
    activity_rates = rng.beta(0.3, 3, (2000, 2, 1500))  # Skewed: a few users are active on nearly every day.
    experiments = rng.binomial(14, activity_rates) / 14
    return [
        compare_samples("b", "metric", compute_statistics(control), compute_statistics((1 + true_lift) * treatment))
        for control, treatment in experiments
    ]


def compute_statistics(values):
    return SampleStatistics(len(values), values.mean(), values.std(ddof=1))


def test_false_positive_rate_is_five_percent():
    is_significant = [comparison.p_value < 0.05 for comparison in simulate_comparisons(true_lift=0)]
    assert np.mean(is_significant) == pytest.approx(0.05, abs=0.012)


def test_confidence_interval_has_95_percent_coverage():
    is_covered = [comparison.low < 0.5 < comparison.high for comparison in simulate_comparisons(true_lift=0.5)]
    assert np.mean(is_covered) == pytest.approx(0.95, abs=0.012)


def test_control_mean_of_zero_gives_p_value_but_no_lift():
    comparison = compare_samples("b", "metric", SampleStatistics(50, 0, 0), SampleStatistics(50, 0.5, 0.5))
    assert comparison.lift is None
    assert comparison.low is None
    assert comparison.p_value < 0.001


def test_samples_without_variance_have_no_p_value():
    assert compare_samples("b", "metric", SampleStatistics(50, 0, 0), SampleStatistics(50, 0, 0)).p_value is None


def test_group_sizes_are_tested_against_planned_control_fraction():
    user_counts = {"a": 9000, "b": 1000}
    assert compute_split_p_value(user_counts, "a", None) < 1e-6
    assert compute_split_p_value(user_counts, "a", 0.9) > 0.9


@pytest.mark.parametrize(
    ("group_names", "control_name", "expected"),
    [(["c", "t"], None, "c"), (["a", "b"], None, "a"), (["a", "control"], None, "control"), (["b", "c"], "C", "c")],
)
def test_control_group_is_explicit_or_has_conventional_name(group_names, control_name, expected):
    assert select_control_group(group_names, control_name) == expected


@pytest.mark.parametrize(
    ("group_names", "control_name", "expected_message"),
    [
        (["old", "new"], None, "pass --control GROUP"),
        (["a", "b", "c"], None, "pass --control GROUP"),
        (["b", "c"], None, "pass --control GROUP"),
        (["control"], None, "at least 2 groups"),
        (["a", "b"], "old", "--control='old' is not one of the groups"),
    ],
)
def test_missing_or_ambiguous_control_group_is_an_error(group_names, control_name, expected_message):
    with pytest.raises(BroadsheetError, match=expected_message):
        select_control_group(group_names, control_name)
