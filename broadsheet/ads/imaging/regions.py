"""Merging of neighbouring advertisement boxes into regions."""

import math
from dataclasses import dataclass

import numpy as np

from broadsheet.ads.imaging.geometry import Rectangle, to_corners

MAX_BOX_GAP = 0.02  # Between neighbouring boxes of a region, as a fraction of the page.
# A rectangle covers an editorial box if it overlaps this fraction of it. A merge must not cover any additional one.
MAX_EDITORIAL_OVERLAP = 0.25
MAX_NEIGHBOURS = 64  # Per box, among the earlier boxes. It bounds the pair count where thousands of boxes overlap.
MIN_LEAF_SIZE = 128

Corners = tuple[float, float, float, float]  # Left, top, right and bottom.


@dataclass(frozen=True)
class Region:
    """A group of neighbouring advertisement boxes."""

    rectangle: Rectangle
    box_indices: list[int]  # Indices into the page's boxes, in ascending order.
    score: float  # The mean score of those boxes.


class _BoxIndex:
    """A two-level R-tree with Sort-Tile-Recursive packing. A query scans about sqrt(box count) rows."""

    def __init__(self, corners: np.ndarray) -> None:
        self._indices = np.arange(len(corners))
        self._leaves = [self._indices]
        leaf_count = min(math.isqrt(len(corners)), len(corners) // MIN_LEAF_SIZE)
        if leaf_count > 1:
            side = math.isqrt(leaf_count - 1) + 1
            slabs = np.array_split(np.argsort(corners[:, 0]), side)
            self._leaves = [leaf for slab in slabs for leaf in np.array_split(slab[np.argsort(corners[slab, 1])], side)]
            bounds = [(*corners[leaf, :2].min(axis=0), *corners[leaf, 2:].max(axis=0)) for leaf in self._leaves]
            self._left, self._top, self._right, self._bottom = np.array(bounds).T.copy()

    def find_candidates(self, left: float, top: float, right: float, bottom: float) -> np.ndarray:
        """Return a superset of the indices of the boxes that touch the rectangle."""
        if len(self._leaves) == 1:
            return self._indices
        touches = (self._left <= right) & (self._right >= left) & (self._top <= bottom) & (self._bottom >= top)
        return np.concatenate([self._indices[:0], *(self._leaves[index] for index in touches.nonzero()[0])])


@dataclass
class _BoxCluster:
    bounds: Corners
    members: list[int]  # Indices into the advertisement boxes.
    covered_boxes: set[int]  # Indices of the editorial boxes that `bounds` covers.


def merge_ad_boxes(boxes: np.ndarray, scores: np.ndarray, is_ad: np.ndarray) -> list[Region]:
    """Return the regions of a page, ordered by their first box.

    The closest boxes merge first. Separate advertisements that touch become one region.

    Args:
        boxes: The rectangle of each box of the page, in fractions of the page.
        scores: The score of each box.
        is_ad: A Boolean mask that selects the advertisement boxes.
    """
    corners = to_corners(boxes)
    ad_indices = np.flatnonzero(is_ad)
    ad_corners = corners[ad_indices]
    editorial_corners = corners[~is_ad]
    editorial_index = _BoxIndex(editorial_corners)
    overlap_limits = MAX_EDITORIAL_OVERLAP * boxes[~is_ad, 2:].prod(axis=1)

    def find_covered_boxes(bounds: Corners) -> set[int]:
        indices = editorial_index.find_candidates(*bounds)
        candidates = editorial_corners[indices]
        widths = np.minimum(candidates[:, 2], bounds[2]) - np.maximum(candidates[:, 0], bounds[0])
        heights = np.minimum(candidates[:, 3], bounds[3]) - np.maximum(candidates[:, 1], bounds[1])
        is_covered = (widths >= 0) & (heights >= 0) & (widths * heights >= overlap_limits[indices])
        return set(indices[is_covered].tolist())

    clusters = {
        index: _BoxCluster(bounds, [index], find_covered_boxes(bounds))
        for index, bounds in enumerate(map(tuple, ad_corners.tolist()))
    }
    cluster_ids = list(range(len(ad_corners)))
    # Clusters only grow, so an editorial box that blocks a merge does so until one of the two clusters covers it.
    blockers: dict[tuple[int, int], int] = {}
    for first_index, second_index in _list_neighbour_pairs(ad_corners):
        first_id, second_id = cluster_ids[first_index], cluster_ids[second_index]
        if first_id == second_id:
            continue
        if (len(clusters[first_id].members), first_id) < (len(clusters[second_id].members), second_id):
            first_id, second_id = second_id, first_id
        larger, smaller = clusters[first_id], clusters[second_id]
        blocker = blockers.get((first_id, second_id))
        if blocker is not None and blocker not in larger.covered_boxes and blocker not in smaller.covered_boxes:
            continue
        bounds = _merge_bounds(larger.bounds, smaller.bounds)
        if bounds != larger.bounds:
            covered_boxes = find_covered_boxes(bounds)
            if newly_covered := covered_boxes - larger.covered_boxes - smaller.covered_boxes:
                blockers[first_id, second_id] = newly_covered.pop()
                continue
            larger.bounds = bounds
            larger.covered_boxes = covered_boxes
        larger.members += clusters.pop(second_id).members
        for member in smaller.members:
            cluster_ids[member] = first_id
    regions = []
    for cluster in clusters.values():
        left, top, right, bottom = cluster.bounds
        indices = ad_indices[sorted(cluster.members)]
        regions.append(Region((left, top, right - left, bottom - top), indices.tolist(), float(scores[indices].mean())))
    return sorted(regions, key=lambda region: region.box_indices[0])


def _merge_bounds(first: Corners, second: Corners) -> Corners:
    return min(first[0], second[0]), min(first[1], second[1]), max(first[2], second[2]), max(first[3], second[3])


def _list_neighbour_pairs(corners: np.ndarray) -> list[list[int]]:
    """Return the index pairs of the boxes that are less than `MAX_BOX_GAP` apart, the closest pair first."""
    box_index = _BoxIndex(corners)
    gaps_by_box = []
    neighbours_by_box = []
    lefts, tops, rights, bottoms = corners.T.copy()
    for index, (left, top, right, bottom) in enumerate(corners.tolist()):
        candidates = box_index.find_candidates(
            left - MAX_BOX_GAP, top - MAX_BOX_GAP, right + MAX_BOX_GAP, bottom + MAX_BOX_GAP
        )
        candidates = candidates[candidates < index]
        gaps = np.maximum(
            np.maximum(lefts[candidates], left) - np.minimum(rights[candidates], right),
            np.maximum(tops[candidates], top) - np.minimum(bottoms[candidates], bottom),
        )
        nearest = (gaps < MAX_BOX_GAP).nonzero()[0]
        if len(nearest) > MAX_NEIGHBOURS:
            nearest = np.argpartition(gaps, MAX_NEIGHBOURS)[:MAX_NEIGHBOURS]
        gaps_by_box.append(gaps[nearest])
        neighbours_by_box.append(candidates[nearest])
    if not gaps_by_box:
        return []
    first_indices = np.concatenate(neighbours_by_box)
    second_indices = np.repeat(np.arange(len(corners)), list(map(len, gaps_by_box)))
    order = np.lexsort((second_indices, first_indices, np.concatenate(gaps_by_box)))
    return np.column_stack([first_indices, second_indices])[order].tolist()
