import numpy as np
import pytest

from broadsheet.ads.thresholds import ThresholdCurve
from broadsheet.errors import BroadsheetError
from broadsheet.evaluation.metrics import is_positive

GROUND_TRUTH = np.array([0, 0, 0, 1, 1])
SCORES = np.array([0.1, 0.6204, 0.9, 0.3, 0.8])
WORD_COUNTS = np.array([90, 9, 1, 5, 95])


@pytest.fixture
def curve():
    return ThresholdCurve.from_scores(1, GROUND_TRUTH, SCORES, WORD_COUNTS)


@pytest.mark.parametrize(("fraction", "expected"), [(0.9, 0.1), (0.99, 0.621), (1, 0.9)])
def test_keep_editorial_selects_the_lowest_sufficient_threshold(curve, fraction, expected):
    assert curve.select_threshold(keep_editorial=fraction) == expected


@pytest.mark.parametrize(("fraction", "expected"), [(0.95, 0.799), (0.96, 0.299)])
def test_remove_ads_selects_the_highest_sufficient_threshold(curve, fraction, expected):
    assert curve.select_threshold(remove_ads=fraction) == expected


def test_rates_at_a_threshold_agree_with_the_predictions(curve):
    assert is_positive(SCORES, 0.621).tolist() == [False, False, True, False, True]
    assert curve.get_rates(0.621) == (0.99, 0.95)


def test_curve_is_none_if_a_class_has_no_words():
    ad_word_counts = np.where(GROUND_TRUTH == 1, WORD_COUNTS, 0)
    assert ThresholdCurve.from_scores(1, GROUND_TRUTH, SCORES, ad_word_counts) is None


@pytest.mark.parametrize(("keep_editorial", "remove_ads"), [(None, None), (0.9, 0.9), (99, None), (None, float("nan"))])
def test_exactly_one_valid_target_is_required(curve, keep_editorial, remove_ads):
    with pytest.raises(BroadsheetError, match=r"exactly one of keep_editorial and remove_ads, in \[0\.5, 1\]"):
        curve.select_threshold(keep_editorial, remove_ads)
