"""Relates the detected regions of a page to its boxes."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from broadsheet.ads.ground_truth.areas import get_rectangle
from broadsheet.ads.imaging.geometry import Rectangle, compute_covered_fractions
from broadsheet.evaluation.metrics import is_positive

MIN_OVERLAP = 0.5


class Detection(NamedTuple):
    """A detected region of a known category."""

    rectangle: Rectangle
    score: float

    def find_contained_boxes(self, boxes: np.ndarray) -> np.ndarray:
        """Return a mask of the rectangles in `boxes` of which at least `MIN_OVERLAP` lies in this region."""
        return compute_covered_fractions(boxes, np.array([self.rectangle])) >= MIN_OVERLAP

    def find_matching_boxes(self, boxes: np.ndarray) -> np.ndarray:
        """Return a mask of the contained `boxes`, and of those that cover at least `MIN_OVERLAP` of this region."""
        overlaps = compute_covered_fractions(boxes, np.array([self.rectangle])) * boxes[:, 2:].prod(axis=1)
        _, _, width, height = self.rectangle
        return self.find_contained_boxes(boxes) | (overlaps > MIN_OVERLAP * width * height)


def select_detections(regions: pa.Table, category: str, threshold: float) -> list[Detection]:
    """Return the `regions` of `category` that score above `threshold`, best first. They are rows of `regions/`."""
    rows = regions.filter(is_positive(regions["score"].to_numpy(), threshold)).to_pylist()
    detections = [Detection(get_rectangle(row), row["score"]) for row in rows if row["category"] == category]
    return sorted(detections, key=lambda detection: -detection.score)
