import numpy as np
import pytest

from broadsheet.local_news.thresholds import ALL_LANGUAGES, LanguageThresholds


@pytest.fixture
def operating_points():
    """The thresholds for a precision of 0.9. Japanese scores are a fifth of English ones, and Italian has 1 article."""
    english_scores = np.linspace(0.005, 0.995, 100)
    is_local = english_scores > 0.55
    scores = np.concatenate([english_scores, english_scores / 5, [0.5]])
    ground_truth = np.concatenate([is_local, is_local, [True]])
    languages = np.array(["en"] * 100 + ["ja"] * 100 + ["it"])
    return LanguageThresholds.from_scores(ground_truth, scores, languages).select_thresholds(0.9)


def test_each_language_gets_lowest_threshold_that_reaches_precision(operating_points):
    assert operating_points["en"]["threshold"] == pytest.approx(0.495, abs=0.0011)
    assert operating_points["ja"]["threshold"] == pytest.approx(0.099, abs=0.0011)
    assert operating_points["ja"]["precision"] == 0.9


def test_language_threshold_has_higher_recall_than_shared_threshold(operating_points):
    assert operating_points["ja"]["recall"] == 1
    assert operating_points[ALL_LANGUAGES]["recall"] < 0.6


def test_language_with_too_few_articles_has_no_threshold(operating_points):
    assert set(operating_points) == {"en", "ja", ALL_LANGUAGES}
