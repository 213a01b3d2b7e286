"""The statistical tests of an A/B test, with the user as the unit of analysis."""

import math
from dataclasses import dataclass

from scipy import stats

from broadsheet.errors import BroadsheetError

METRIC_TITLES = {"overall_dau": "Overall DAU", "local_users": "Local users", "local_dau": "Local DAU"}
CONTROL_NAMES = ("control", "ctrl", "baseline")
SHORT_CONTROL_NAMES = ("c", "a", "0")
MAX_LISTED_GROUPS = 20  # In an error message.
# The significance level of the check for sample ratio mismatch. It is strict, because every experiment is checked.
SAMPLE_RATIO_ALPHA = 0.001


@dataclass(frozen=True)
class SampleStatistics:
    """The distribution of one metric over the users of one group."""

    user_count: int
    mean: float
    standard_deviation: float


@dataclass(frozen=True)
class Comparison:
    """One metric of a treatment group against the control group. The field names are keys of `--json`.

    Attributes:
        control: The control group's mean: active days per user and day, or a fraction of the users.
        treatment: The same mean for `group`.
        lift: `treatment / control - 1`, or None if `control` is 0.
        low: The lower bound of the 95% confidence interval of `lift`, or None if a mean is 0 or there is no `p_value`.
        high: The upper bound of that interval.
        p_value: Two-sided. None if a group has only one user, or if neither group has any variance.
    """

    group: str
    metric: str
    control: float
    treatment: float
    lift: float | None
    low: float | None
    high: float | None
    p_value: float | None


def select_control_group(group_names: list[str], control_name: str | None) -> str:
    """Return the name of the control group: `control_name`, or else the first conventional name in `group_names`.

    The `SHORT_CONTROL_NAMES` count only if there are two groups, and "c" only beside "t" or "treatment".

    Raises:
        BroadsheetError: If there are fewer than two groups, or no control group is found.
    """
    listed_names = group_names[:MAX_LISTED_GROUPS]
    if len(group_names) < 2:
        raise BroadsheetError(f"an experiment needs at least 2 groups; the group column has {listed_names}")
    if control_name:
        if control_name.lower() not in group_names:
            raise BroadsheetError(f"--control={control_name!r} is not one of the groups {listed_names}")
        return control_name.lower()
    candidates = CONTROL_NAMES + SHORT_CONTROL_NAMES if len(group_names) == 2 else CONTROL_NAMES
    match = next((name for name in candidates if name in group_names), None)
    is_ambiguous = match == "c" and {"t", "treatment"}.isdisjoint(group_names)
    if match is None or is_ambiguous:
        raise BroadsheetError(f"cannot infer the control group from {listed_names}; pass --control GROUP")
    return match


def compare_samples(group: str, metric: str, control: SampleStatistics, treatment: SampleStatistics) -> Comparison:
    """Return the lift of `treatment` over `control`, with its confidence interval and Welch's p-value."""
    p_value = _compute_welch_p_value(control, treatment)
    lift = treatment.mean / control.mean - 1 if control.mean else None
    low = high = None
    if lift is not None and treatment.mean and p_value is not None:
        margin = _compute_log_ratio_margin(control, treatment)
        low = (lift + 1) * math.exp(-margin) - 1
        high = (lift + 1) * math.exp(margin) - 1
    return Comparison(group, metric, control.mean, treatment.mean, lift, low, high, p_value)


def compute_split_p_value(user_counts: dict[str, int], control_name: str, control_fraction: float | None) -> float:
    """Return the p-value of a chi-squared test that `user_counts` matches the planned group sizes.

    Args:
        control_fraction: The planned fraction of users in the control group. The treatment groups divide the rest
            equally. If None, all groups are planned to be equal.
    """
    control_fraction = control_fraction or 1 / len(user_counts)
    treatment_fraction = (1 - control_fraction) / (len(user_counts) - 1)
    fractions = [control_fraction if group == control_name else treatment_fraction for group in user_counts]
    total_count = sum(user_counts.values())
    expected_counts = [total_count * fraction for fraction in fractions]
    return float(stats.chisquare(list(user_counts.values()), expected_counts).pvalue)


def _compute_welch_p_value(control: SampleStatistics, treatment: SampleStatistics) -> float | None:
    if min(control.user_count, treatment.user_count) < 2:
        return None
    if not control.standard_deviation and not treatment.standard_deviation:
        return None
    result = stats.ttest_ind_from_stats(
        mean1=control.mean,
        std1=control.standard_deviation,
        nobs1=control.user_count,
        mean2=treatment.mean,
        std2=treatment.standard_deviation,
        nobs2=treatment.user_count,
        equal_var=False,
    )
    return float(result.pvalue)


def _compute_log_ratio_margin(control: SampleStatistics, treatment: SampleStatistics) -> float:
    """Return the 95% margin of error of the logarithm of the ratio of the means, by the delta method."""
    samples = (control, treatment)
    variance = sum((sample.standard_deviation / sample.mean) ** 2 / sample.user_count for sample in samples)
    degrees_of_freedom = min(control.user_count, treatment.user_count) - 1
    return stats.t.ppf(0.975, degrees_of_freedom) * math.sqrt(variance)
