"""Operations on rectangles, each of which is x, y, width and height, as a tuple or as a row of an array."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from broadsheet.workspace.schemas import RECTANGLE_COLUMNS

Rectangle = tuple[float, float, float, float]

MAX_GRID_AREAS = 64  # The grid's memory is quadratic in the area count.
MIN_BOX_SIDE = 1e-7  # Fraction of the page.


def get_rectangles(table: pa.Table) -> np.ndarray:
    """Return the `RECTANGLE_COLUMNS` of `table` as an array of shape (row count, 4)."""
    return np.stack([table[column].to_numpy() for column in RECTANGLE_COLUMNS], axis=1)


def has_area(rectangle: Rectangle) -> bool:
    """Return whether both the width and the height of `rectangle` are positive."""
    return rectangle[2] > 0 and rectangle[3] > 0


def normalize_rectangle(rectangle: Sequence[float], page_width: float, page_height: float) -> Rectangle:
    """Return `rectangle` clipped to the page, in fractions of `page_width` and `page_height`."""
    x, y, width, height = rectangle
    left, right = sorted(min(max(edge / page_width, 0.0), 1.0) for edge in (x, x + width))
    top, bottom = sorted(min(max(edge / page_height, 0.0), 1.0) for edge in (y, y + height))
    return left, top, right - left, bottom - top


def scale_to_pixels(rectangle: Sequence[float], image_size: tuple[int, int]) -> Rectangle:
    """Convert `rectangle` from fractions of the page to pixels of an image of `image_size`, without rounding."""
    x, y, width, height = rectangle
    image_width, image_height = image_size
    return x * image_width, y * image_height, width * image_width, height * image_height


def round_to_pixels(rectangle: Sequence[float], image_size: tuple[int, int]) -> tuple[int, int, int, int]:
    """Convert `rectangle` from fractions of the page to whole pixels, covering at least 1 pixel of the image."""
    x, y, width, height = scale_to_pixels(rectangle, image_size)
    left = min(round(x), image_size[0] - 1)
    top = min(round(y), image_size[1] - 1)
    return left, top, max(round(x + width) - left, 1), max(round(y + height) - top, 1)


def compute_bounding_box(rectangles: Sequence[Rectangle]) -> Rectangle:
    """Return the smallest rectangle that contains all `rectangles`, of which there must be at least one."""
    left = min(x for x, _, _, _ in rectangles)
    top = min(y for _, y, _, _ in rectangles)
    right = max(x + width for x, _, width, _ in rectangles)
    bottom = max(y + height for _, y, _, height in rectangles)
    return left, top, right - left, bottom - top


def compute_covered_fractions(boxes: np.ndarray, areas: np.ndarray) -> np.ndarray:
    """Return the fraction of each of `boxes` that lies in the union of `areas`. Both are in fractions of the page.

    A box of zero width or height is widened to `MIN_BOX_SIDE`.
    """
    if not len(areas):
        return np.zeros(len(boxes))
    sizes = np.maximum(boxes[:, 2:], MIN_BOX_SIDE)
    origins = np.minimum(boxes[:, :2], 1 - sizes)
    return _compute_covered_areas(np.hstack([origins, origins + sizes]), to_corners(areas)) / sizes.prod(axis=1)


def to_corners(boxes: np.ndarray) -> np.ndarray:
    """Convert rows of x, y, width and height to rows of left, top, right and bottom."""
    return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])


def _compute_covered_areas(boxes: np.ndarray, areas: np.ndarray) -> np.ndarray:
    """Return the surface of each box that lies in the union of `areas`. Both arrays hold corners.

    The plane is halved at the median edge until a partition has at most `MAX_GRID_AREAS` areas.
    """
    if not len(boxes):
        return np.zeros(0)
    if len(areas) <= MAX_GRID_AREAS:
        return _compute_covered_areas_on_grid(boxes, areas)
    low, high = boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)
    areas = np.clip(areas, np.tile(low, 2), np.tile(high, 2))
    areas = areas[(areas[:, :2] < areas[:, 2:]).all(axis=1)]
    is_fully_covered = (areas == np.hstack([low, high])).all(axis=1).any()
    if is_fully_covered:
        return (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
    if len(areas) <= MAX_GRID_AREAS:
        return _compute_covered_areas_on_grid(boxes, areas)
    inner_edges = [
        edges[(low[axis] < edges) & (edges < high[axis])] for axis, edges in enumerate((areas[:, ::2], areas[:, 1::2]))
    ]
    axis = int(len(inner_edges[1]) > len(inner_edges[0]))
    median = np.quantile(inner_edges[axis], 0.5, method="lower")
    covered = np.zeros(len(boxes))
    for start, end in ((low[axis], median), (median, high[axis])):
        clipped_boxes = boxes.copy()
        clipped_boxes[:, axis::2] = np.clip(clipped_boxes[:, axis::2], start, end)
        mask = clipped_boxes[:, axis] < clipped_boxes[:, axis + 2]
        covered[mask] += _compute_covered_areas(clipped_boxes[mask], areas)
    return covered


def _compute_covered_areas_on_grid(boxes: np.ndarray, areas: np.ndarray) -> np.ndarray:
    """Return `_compute_covered_areas` on the grid that the edges of `areas` form.

    Each cell of that grid lies entirely inside the union of `areas` or entirely outside it.
    """
    box_overlaps = []
    area_spans = []
    for axis in (0, 1):
        start, end = areas[:, axis, None], areas[:, axis + 2, None]
        edges = np.unique([start, end])
        low, high = edges[:-1], edges[1:]
        area_spans.append(((start <= low) & (high <= end)).astype(float))
        overlaps = np.minimum(boxes[:, axis + 2, None], high) - np.maximum(boxes[:, axis, None], low)
        box_overlaps.append(np.maximum(overlaps, 0))
    is_covered = (area_spans[0].T @ area_spans[1]) > 0
    return ((box_overlaps[0] @ is_covered) * box_overlaps[1]).sum(axis=1)
