import numpy as np
import pytest

from broadsheet.evaluation.share_correction import MIN_SAMPLE_SIZE, SampledErrors, ShareCorrection, estimate_correction

BOXES_PER_PAGE = 40
ARCHIVE_COUNT = 5
SAMPLES_PER_ARCHIVE = 300


def simulate_archive(rng, strata):
    """Return the words, true ad words and predicted ad words of each page.

    The model misses 10% to 30% of the advertisement boxes, depending on the stratum, and its errors cluster by page.
    """
    shape = len(strata), BOXES_PER_PAGE
    words = rng.lognormal(3, 1, shape) * (rng.random(shape) < rng.uniform(0.2, 1, (len(strata), 1)))
    is_ad = rng.random(shape) < rng.beta(0.6, 1, (len(strata), 1))
    mean_miss_rates = np.linspace(0.3, 0.1, strata.max() + 1)[strata, None]
    miss_rates = rng.beta(0.5, 0.5 / mean_miss_rates - 0.5)
    false_alarm_rates = rng.beta(0.3, 9, (len(strata), 1))
    is_predicted_ad = is_ad ^ (rng.random(shape) < np.where(is_ad, miss_rates, false_alarm_rates))
    return words.sum(axis=1), (words * is_ad).sum(axis=1), (words * is_predicted_ad).sum(axis=1)


def measure_coverage(seed, stratum_sizes, sample_size):
    """Return the fraction of the samples of one archive whose interval contains the true share."""
    rng = np.random.default_rng(seed)
    strata = np.repeat(np.arange(len(stratum_sizes)), stratum_sizes)
    words, true_words, predicted_words = simulate_archive(rng, strata)
    errors = true_words - predicted_words
    true_share = true_words.sum() / words.sum()
    predicted_share = predicted_words.sum() / words.sum()
    assert true_share - predicted_share > 0.03
    pages_by_stratum = np.split(np.arange(len(strata)), np.cumsum(stratum_sizes)[:-1])
    covered_count = 0
    for _ in range(SAMPLES_PER_ARCHIVE):
        pages = np.concatenate([rng.choice(pages, sample_size, replace=False) for pages in pages_by_stratum])
        sizes = np.full(len(pages), sample_size), np.take(stratum_sizes, strata[pages])
        correction = estimate_correction(SampledErrors(errors[pages], words[pages], strata[pages], *sizes))
        estimate = correction.apply_to(predicted_share)
        covered_count += estimate.low <= true_share <= estimate.high
    return covered_count / SAMPLES_PER_ARCHIVE


@pytest.mark.parametrize(
    ("stratum_sizes", "sample_size"), [([3000], 50), ([2000, 600, 400, 300, 200], 10), ([300] * 10, 10)]
)
def test_interval_covers_the_true_share_of_a_biased_model(stratum_sizes, sample_size):
    coverage = np.mean([measure_coverage(seed, stratum_sizes, sample_size) for seed in range(ARCHIVE_COUNT)])
    assert 0.93 <= coverage <= 0.97


def build_faultless_sample(size):
    return SampledErrors(np.zeros(size), np.ones(size), np.zeros(size), np.full(size, size), np.full(size, 1000))


def test_sample_without_errors_has_the_margin_of_one_item():
    assert estimate_correction(build_faultless_sample(20)) == pytest.approx((0, -0.05, 0.05))


def test_small_sample_gives_no_correction():
    assert estimate_correction(build_faultless_sample(MIN_SAMPLE_SIZE - 1)) is None


def test_estimate_is_clipped_to_a_valid_share():
    assert ShareCorrection(-0.2, -0.25, -0.15).apply_to(0.1) == pytest.approx((0, 0, 0.05))
