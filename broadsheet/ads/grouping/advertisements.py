"""Divides the advertisement boxes of a page into single advertisements."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from broadsheet.ads.grouping.detections import MIN_OVERLAP, Detection
from broadsheet.ads.imaging.geometry import compute_bounding_box, compute_covered_fractions, get_rectangles
from broadsheet.ads.imaging.regions import Region, merge_ad_boxes
from broadsheet.workspace.schemas import AD

# A delivery's group is split if other boxes cover more than this fraction of its bounding box.
MAX_FOREIGN_COVERAGE = 0.25


class GroupedRegion(NamedTuple):
    """A region, and what determined its extent. "boxes" stands for the distance between the boxes."""

    region: Region
    origin: Literal["delivery", "detector", "boxes"]


def group_advertisements(boxes: pa.Table, is_ad: np.ndarray, detections: Sequence[Detection]) -> list[GroupedRegion]:
    """Return the advertisements of a page, ordered by their first box. Each advertisement box is in exactly one.

    The delivery's groups take precedence over `detections`, which are sorted best first. The remaining boxes are merged
    with their neighbours. A detection is also an advertisement if the OCR has no boxes for it.

    Args:
        boxes: The page's rows of `boxes/`, with a column `score`.
    """
    rectangles = get_rectangles(boxes)
    scores = boxes["score"].to_numpy()
    is_pending = is_ad.copy()
    results = []
    for region in _iter_delivered_regions(boxes, is_ad):
        results.append(GroupedRegion(region, "delivery"))
        is_pending[region.box_indices] = False
    for detection in detections:
        is_matching = detection.find_matching_boxes(rectangles)
        indices = np.flatnonzero(is_matching & is_pending)
        occupied_areas = np.array([*rectangles, *(result.region.rectangle for result in results)])
        (occupied_fraction,) = compute_covered_fractions(np.array([detection.rectangle]), occupied_areas)
        if len(indices) or (not is_matching.any() and occupied_fraction < MIN_OVERLAP):
            bounds = compute_bounding_box([detection.rectangle, *rectangles[indices].tolist()])
            results.append(GroupedRegion(Region(bounds, indices.tolist(), detection.score), "detector"))
            is_pending[indices] = False
    results += [GroupedRegion(region, "boxes") for region in merge_ad_boxes(rectangles, scores, is_pending)]
    return sorted(results, key=lambda result: min(result.region.box_indices, default=len(boxes)))


def _iter_delivered_regions(boxes: pa.Table, is_ad: np.ndarray) -> Iterator[Region]:
    """Yield the advertisement boxes that the delivery assigns to one advertisement, as regions.

    Some deliveries have a single division for all advertisements of an issue. Its boxes are merged by distance.
    """
    rectangles = get_rectangles(boxes)
    scores = boxes["score"].to_numpy()
    indices_by_article = defaultdict(list)
    for index, box in enumerate(boxes.select(["source_label", "article"]).to_pylist()):
        if is_ad[index] and box["source_label"] == AD and box["article"]:
            indices_by_article[box["article"]].append(index)
    for indices in indices_by_article.values():
        is_member = np.isin(np.arange(len(boxes)), indices)
        bounds = compute_bounding_box(rectangles[indices].tolist())
        if compute_covered_fractions(np.array([bounds]), rectangles[~is_member])[0] > MAX_FOREIGN_COVERAGE:
            yield from merge_ad_boxes(rectangles, scores, is_member)
        else:
            yield Region(bounds, indices, float(scores[indices].mean()))
