"""Selects, for each language, the score threshold that reaches a target precision on held-out articles."""

from dataclasses import dataclass
from typing import Self, TypedDict

import numpy as np

from broadsheet.errors import BroadsheetError
from broadsheet.evaluation.calibration import THRESHOLD_GRID

ALL_LANGUAGES = "all"
MIN_ARTICLES_PER_CLASS = 20  # A language with fewer has no entry, and uses that of `ALL_LANGUAGES`.
MIN_PREDICTED_LOCAL_COUNT = 10  # A precision that is measured on fewer articles counts as 0.


class OperatingPoint(TypedDict):
    """A score threshold, and its precision and recall on the held-out articles."""

    threshold: float
    precision: float
    recall: float


@dataclass(frozen=True)
class LanguageThresholds:
    """The score distribution of a model's held-out articles. The field names are keys in a stored file.

    Attributes:
        local: By language, the number of local articles that scored above each threshold of `THRESHOLD_GRID`.
        other: The same for non-local articles.
    """

    local: dict[str, list[int]]
    other: dict[str, list[int]]

    @classmethod
    def from_scores(cls, ground_truth: np.ndarray, scores: np.ndarray, languages: np.ndarray) -> Self:
        """Count the articles above each threshold. Each array has one element per article."""

        def count_above_thresholds(mask: np.ndarray) -> list[int]:
            counts_at_or_below = np.searchsorted(np.sort(scores[mask]), THRESHOLD_GRID, side="right")
            return (mask.sum() - counts_at_or_below).tolist()

        is_local = ground_truth == 1
        masks = {}
        for language in filter(None, np.unique(languages)):
            mask = languages == language
            if min(np.count_nonzero(mask & is_local), np.count_nonzero(mask & ~is_local)) >= MIN_ARTICLES_PER_CLASS:
                masks[str(language)] = mask
        masks[ALL_LANGUAGES] = np.ones(len(ground_truth), bool)
        return cls(
            local={language: count_above_thresholds(mask & is_local) for language, mask in masks.items()},
            other={language: count_above_thresholds(mask & ~is_local) for language, mask in masks.items()},
        )

    def select_thresholds(self, precision: float) -> dict[str, OperatingPoint]:
        """Return, by language, the lowest threshold that reaches `precision`, or else the most precise threshold.

        Raises:
            BroadsheetError: If `precision` is not in (0, 1].
        """
        if not 0 < precision <= 1:
            raise BroadsheetError(f"the target precision must be in (0, 1]; got {precision}")
        return {language: self._select_threshold(language, precision) for language in self.local}

    def _select_threshold(self, language: str, target_precision: float) -> OperatingPoint:
        true_positives = np.array(self.local[language])
        predicted_positives = true_positives + self.other[language]
        is_measurable = predicted_positives >= min(MIN_PREDICTED_LOCAL_COUNT, predicted_positives[0])
        precisions = np.where(is_measurable, true_positives / predicted_positives.clip(1), 0)
        index = int(np.argmax(np.minimum(precisions, target_precision)))
        return {
            "threshold": float(THRESHOLD_GRID[index]),
            "precision": float(precisions[index]),
            "recall": float(true_positives[index] / max(true_positives[0], 1)),
        }
