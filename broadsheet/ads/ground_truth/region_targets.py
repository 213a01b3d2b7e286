"""Converts a page's areas to ground truth for the detector."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from broadsheet.ads.ground_truth.areas import AreaRow, get_rectangle, group_rows_by_page
from broadsheet.ads.imaging.geometry import get_rectangles
from broadsheet.ads.shards import PageShard
from broadsheet.workspace import hashing
from broadsheet.workspace.schemas import AD, AD_CATEGORY, AREAS_TABLE, REGION_CATEGORIES

ADVERTISEMENT_INDEX = REGION_CATEGORIES.index(AD_CATEGORY)
EDITORIAL_BACKGROUND = (-1, -1, 2, 2, 0)  # Covers the page, and the margin of a view that is larger than the page.


@dataclass(frozen=True)
class RegionGroundTruth:
    """The detector's targets for one page. Coordinates are in fractions of the page.

    Attributes:
        regions: Rows of left, top, right, bottom and the index in `REGION_CATEGORIES`.
        is_annotated: For each category, whether `regions` contains all of the page's regions of that category.
        mask_rectangles: Rows of left, top, right, bottom and a label: 1 for an advertisement, 0 for editorial.
            Where rectangles overlap, advertisements take precedence.
    """

    regions: np.ndarray
    is_annotated: np.ndarray
    mask_rectangles: np.ndarray

    @classmethod
    def from_areas(cls, areas: Sequence[AreaRow]) -> Self:
        """Build the targets from a finished page's rows of the areas table."""
        regions = []
        annotated_categories = {REGION_CATEGORIES[ADVERTISEMENT_INDEX]}
        for area in areas:
            annotated_categories.update(area.get("annotated_categories") or ())
            if area["label"] == AD:
                category_index = ADVERTISEMENT_INDEX
            elif category := area.get("category"):
                category_index = REGION_CATEGORIES.index(category)
            else:
                continue
            x, y, width, height = get_rectangle(area)
            regions.append((x, y, x + width, y + height, category_index))
        ad_rectangles = [(*corners, 1) for *corners, category_index in regions if category_index == ADVERTISEMENT_INDEX]
        return cls(
            regions=np.array(regions, float).reshape(-1, 5),
            is_annotated=np.isin(REGION_CATEGORIES, list(annotated_categories)),
            mask_rectangles=np.array([EDITORIAL_BACKGROUND, *ad_rectangles], float),
        )

    @classmethod
    def from_boxes(cls, boxes: pa.Table) -> Self:
        """Build the targets from boxes with a `label` column. Boxes are not regions, so they train only the mask."""
        labelled_boxes = boxes.filter(pc.field("label").is_valid())
        rectangles = get_rectangles(labelled_boxes)
        top_left = rectangles[:, :2]
        bottom_right = top_left + rectangles[:, 2:]
        return cls(
            regions=np.empty((0, 5)),
            is_annotated=np.zeros(len(REGION_CATEGORIES), bool),
            mask_rectangles=np.column_stack([top_left, bottom_right, labelled_boxes["label"].to_numpy()]),
        )

    @property
    def has_advertisements(self) -> bool:
        """Whether any of `mask_rectangles` is an advertisement."""
        return bool(self.mask_rectangles[:, 4].any())

    def compute_digest(self) -> str:
        """Return a digest of `regions` and `is_annotated` that is stable across processes."""
        return hashing.compute_digest(self.regions.tolist(), self.is_annotated.tolist())


def read_region_ground_truth(shard: PageShard) -> dict[str, RegionGroundTruth]:
    """Return the ground truth of each finished page of `shard`, by page id in ascending order."""
    finished_areas = shard.read(AREAS_TABLE).filter(pc.field("finished")).sort_by("page_id")
    return {page_id: RegionGroundTruth.from_areas(rows) for page_id, rows in group_rows_by_page(finished_areas).items()}
