"""Selects the score threshold of an ads model for a target fraction of editorial or advertisement words."""

from dataclasses import dataclass

import numpy as np

from broadsheet.errors import BroadsheetError
from broadsheet.evaluation.calibration import THRESHOLD_GRID, THRESHOLD_STEP_COUNT


def count_words(text: str | None) -> int:
    """Return the number of whitespace-separated words in `text`, or 0 if it is None."""
    return len((text or "").split())


@dataclass(frozen=True)
class ThresholdCurve:
    """The effect of each threshold in `THRESHOLD_GRID`. The field names are keys in a model's stored thresholds.

    Attributes:
        pages: The number of pages on which the curve was measured.
        keep_editorial: For each threshold, the fraction of editorial words whose score does not exceed it.
        remove_ads: For each threshold, the fraction of advertisement words whose score exceeds it.
    """

    pages: int
    keep_editorial: list[float]
    remove_ads: list[float]

    @classmethod
    def from_scores(
        cls, page_count: int, ground_truth: np.ndarray, scores: np.ndarray, word_counts: np.ndarray
    ) -> ThresholdCurve | None:
        """Return the curve for arrays with one element per box, or None unless both classes have words."""
        grid_indices = np.searchsorted(THRESHOLD_GRID, scores)  # Of the lowest threshold that keeps each box.

        def count_kept_words(label: int) -> np.ndarray:
            class_word_counts = np.where(ground_truth == label, word_counts, 0)
            return np.bincount(grid_indices, class_word_counts, len(THRESHOLD_GRID)).cumsum()

        kept_editorial_words = count_kept_words(0)
        kept_ad_words = count_kept_words(1)
        if kept_editorial_words[-1] == 0 or kept_ad_words[-1] == 0:
            return None
        keep_editorial = kept_editorial_words / kept_editorial_words[-1]
        remove_ads = 1 - kept_ad_words / kept_ad_words[-1]
        return cls(page_count, keep_editorial.round(6).tolist(), remove_ads.round(6).tolist())

    def select_threshold(self, keep_editorial: float | None = None, remove_ads: float | None = None) -> float:
        """Return the score threshold that meets one target at the least cost to the other class.

        Args:
            keep_editorial: Minimum fraction of editorial words to keep. Selects the lowest such threshold.
            remove_ads: Minimum fraction of advertisement words to remove. Selects the highest such threshold.

        Raises:
            BroadsheetError: Unless exactly one target is given and it is in [0.5, 1].
        """
        targets = [target for target in (keep_editorial, remove_ads) if target is not None]
        if len(targets) != 1 or not 0.5 <= targets[0] <= 1:
            raise BroadsheetError(
                "expected exactly one of keep_editorial and remove_ads, in [0.5, 1]; "
                f"got keep_editorial={keep_editorial}, remove_ads={remove_ads}"
            )
        if keep_editorial is not None:
            return float(THRESHOLD_GRID[np.array(self.keep_editorial) >= keep_editorial][0])
        return float(THRESHOLD_GRID[np.array(self.remove_ads) >= remove_ads].max(initial=0))

    def get_rates(self, threshold: float) -> tuple[float, float]:
        """Return the fractions of editorial words kept and of advertisement words removed at `threshold`."""
        index = round(threshold * THRESHOLD_STEP_COUNT)
        return self.keep_editorial[index], self.remove_ads[index]
