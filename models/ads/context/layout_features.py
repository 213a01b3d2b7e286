"""Features of the boxes' positions: on the feature map's grid, on the page, and relative to each other.

Stored models depend on the order and the scale of these features.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from models.ads.box_gaps import compute_box_gaps

GEOMETRY_FEATURE_COUNT = 8
RELATION_COUNT = 16
DISTANCE_RELATION = 0  # The index of the relation that is the distance to the other box.
SMALLER_AREA_RELATION = 1  # The index of the relation that is negative if the other box is smaller, and else 0.
BOX_MARGIN = 0.25  # In cells. Each box is widened by it, so that a box of zero area still covers a cell.


@dataclass(frozen=True)
class LayoutFeatures:
    """The layout of several pages, each padded to the same box count."""

    cell_coverage: Tensor  # [pages, boxes, cells]: the fraction of each cell that lies in the box.
    # `cell_coverage` with rows that sum to 1. It is RoIAlign to one bin, with exact areas in place of samples.
    pooling_weights: Tensor
    geometry: Tensor  # [pages, boxes, GEOMETRY_FEATURE_COUNT]
    relations: Tensor  # [RELATION_COUNT, pages, boxes, boxes]

    @classmethod
    def from_positions(cls, position: Tensor, column_count: int, row_count: int) -> Self:
        """Compute the features of `position`, [pages, boxes, 4], on a grid of `column_count` by `row_count` cells."""
        x, y, width, height = position.unbind(-1)
        row_overlaps = compute_cell_overlaps(y, height, row_count)
        column_overlaps = compute_cell_overlaps(x, width, column_count)
        cell_coverage = (row_overlaps[..., None] * column_overlaps[..., None, :]).flatten(-2)
        pooling_weights = cell_coverage / cell_coverage.sum(dim=-1, keepdim=True)
        return cls(cell_coverage, pooling_weights, _compute_geometry(position), _compute_relations(position))


def compute_cell_overlaps(start: Tensor, length: Tensor, cell_count: int, margin: float = BOX_MARGIN) -> Tensor:
    """Return the fraction of each of `cell_count` cells of an axis that an interval covers, widened by `margin`."""
    edges = torch.arange(cell_count, device=start.device)
    low = start[..., None] * cell_count - margin
    high = (start + length)[..., None] * cell_count + margin
    return (torch.minimum(high, edges + 1) - torch.maximum(low, edges)).clamp(min=0)


def _compute_geometry(position: Tensor) -> Tensor:
    """Return the location and size features of each box, scaled to a range of about 1."""
    x, y, width, height = position.unbind(-1)
    features = [
        3 * (x + width / 2 - 0.5).abs(),  # The horizontal distance from the page's centre.
        3 * (y + height / 2 - 0.5),  # The vertical offset from the page's centre.
        2 * y,  # The distance from the top edge.
        2 * (1 - y - height),  # The distance from the bottom edge.
        3 * width,
        3 * height,
        (width + 1e-3).log() / 2 + 1,
        (height + 1e-3).log() / 2 + 2,
    ]
    return torch.stack(features, dim=-1)


def _compute_relations(position: Tensor) -> Tensor:
    """Return the features of each pair of boxes.

    The order in the OCR file is not a feature. It would leak labels, because many deliveries list their ads together.
    """
    low, size = position.movedim(-1, 0).split(2)
    gaps = compute_box_gaps(position).movedim(-1, 0).contiguous()
    distances = gaps.clamp(min=0)
    overlaps = (-gaps).clamp(min=0) / (size[..., None] + 1e-4)  # As fractions of the first box's size.
    log_area_ratios = _compute_pairwise_differences((size[0] * size[1] + 1e-4).log()) / 2
    scalar_relations = [
        _scale_logarithmically(distances[0].hypot(distances[1])),  # DISTANCE_RELATION
        -log_area_ratios.clamp(min=0),  # SMALLER_AREA_RELATION
        -log_area_ratios.clamp(max=0),
        overlaps[0] * overlaps[1],
        _compute_pairwise_differences(2 * low[1] + size[1]).sign(),  # Which centre is lower.
        torch.eye(position.shape[-2], device=position.device).expand_as(log_area_ratios),
    ]
    per_axis_relations = [
        _scale_logarithmically(distances),
        overlaps,
        overlaps.mT,
        _scale_logarithmically(_compute_pairwise_differences(low)),  # The misalignment of the left and the top edges.
        _scale_logarithmically(_compute_pairwise_differences(low + size)),  # That of the right and the bottom edges.
    ]
    return torch.cat([torch.stack(scalar_relations), *per_axis_relations])


def _compute_pairwise_differences(values: Tensor) -> Tensor:
    return values[..., :, None] - values[..., None, :]


def _scale_logarithmically(page_fractions: Tensor) -> Tensor:
    return (100 * page_fractions).abs().log1p()
