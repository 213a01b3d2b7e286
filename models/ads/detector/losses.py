"""The detector's training losses. No function here synchronizes with the GPU."""

import torch
from torch import Tensor
from torch.nn import functional

from models.ads.context.layout_features import compute_cell_overlaps
from models.ads.detector.tower import CATEGORY_COUNT, DetectorOutput

MASK_LABEL_SMOOTHING = 0.01  # Mask targets stay this far from 0 and 1.
MASK_WEIGHT, SCORE_WEIGHT, RECTANGLE_WEIGHT, ERROR_WEIGHT = 2.0, 0.005, 0.15, 0.02
ADVERTISEMENT_WEIGHT = 2.0  # Relative to the other categories.
MIN_REGION_WEIGHT = 24.0  # In cells. A smaller region's scores are weighted up to this total.
MAX_OFFSET = 7.0  # Bounds sinh: 548 cells.
MIN_ERROR = 0.005  # Annotations are no more precise than this.


def compute_mask_loss(output: DetectorOutput, rectangles: Tensor) -> Tensor:
    """Return each page's mask loss.

    Args:
        output: The tower's output.
        rectangles: [pages, count, 5]: left, top, right and bottom as fractions, then 1 for an advertisement or 0
            for editorial content. Cells outside all rectangles have no label.
    """
    rows, columns = output.mask_logits.shape[1:]
    left, top, right, bottom, is_ad = rectangles.unbind(-1)
    row_overlaps = compute_cell_overlaps(top, bottom - top, rows, margin=0).mT
    column_overlaps = compute_cell_overlaps(left, right - left, columns, margin=0)
    labelled_fractions = (row_overlaps @ column_overlaps).clamp(max=1)
    targets = (row_overlaps @ (is_ad[..., None] * column_overlaps)) / labelled_fractions.clamp(min=1e-6)
    targets = targets.clamp(MASK_LABEL_SMOOTHING, 1 - MASK_LABEL_SMOOTHING)
    losses = functional.binary_cross_entropy_with_logits(
        output.mask_logits, targets, labelled_fractions, reduction="none"
    )
    return MASK_WEIGHT * losses.mean(dim=(1, 2))


def compute_detection_loss(output: DetectorOutput, regions: Tensor, is_annotated: Tensor) -> Tensor:
    """Return each page's detection loss. Every cell of a region learns its four edges and their uncertainty.

    Args:
        output: The tower's output.
        regions: [pages, count, 5]: left, top, right and bottom as fractions, then the category's index.
            Regions are in order of descending area, and padded with zeros.
        is_annotated: [pages, categories]: whether the page lists all its regions of the category.
    """
    distances, cell_counts = _assign_cells(output, regions)
    is_positive = cell_counts > 0
    cell_weights = is_positive / cell_counts.clamp(min=1)  # They sum to 1 over each region.

    iou = _compute_iou(output.offsets.clamp(-MAX_OFFSET, MAX_OFFSET).sinh(), distances)
    errors = (output.offsets - distances.asinh()).abs()
    rectangle_losses = 1 - iou + errors.mean(dim=-1)
    # The negative log-likelihood of the errors under a Laplace distribution with the predicted scale.
    inverse_scales = (-output.log_errors.clamp(min=-8)).exp()
    error_losses = ((errors.detach() + MIN_ERROR) * inverse_scales + output.log_errors).mean(dim=-1)

    # Quality focal loss, with linear modulation.
    targets = iou.detach() * is_positive
    score_losses = functional.binary_cross_entropy_with_logits(output.score_logits, targets, reduction="none")
    score_losses = score_losses * (output.score_logits.sigmoid() - targets).abs()
    score_weights = (MIN_REGION_WEIGHT * cell_weights).clamp(min=1)

    losses = SCORE_WEIGHT * score_weights * score_losses
    losses = losses + cell_weights * (RECTANGLE_WEIGHT * rectangle_losses + ERROR_WEIGHT * error_losses)
    category_losses = losses.sum(dim=-1) * is_annotated
    return ADVERTISEMENT_WEIGHT * category_losses[:, 0] + category_losses[:, 1:].sum(dim=1)


def _assign_cells(output: DetectorOutput, regions: Tensor) -> tuple[Tensor, Tensor]:
    """Assign each cell, for each category, to the smallest region that contains its centre.

    Returns:
        The distances in cells to that region's edges, [pages, categories, cells, 4], and the number of cells that
        are assigned to it, [pages, categories, cells], which is 0 for a cell outside all regions.
    """
    columns, rows = output.grid_size
    low = torch.stack([regions[..., 0] * columns, regions[..., 1] * rows], dim=-1)
    high = torch.stack([regions[..., 2] * columns, regions[..., 3] * rows], dim=-1)
    # A region that is thinner than a cell, such as a headline, still gets the nearest row of cells.
    radius = ((high - low) / 2).clamp(min=0.5)[:, :, None]
    contains = ((output.centres - (low + high)[:, :, None] / 2).abs() <= radius).all(dim=-1)
    contains &= (high > low).all(dim=-1, keepdim=True)

    page_count, region_count, cell_count = contains.shape
    # Region numbers start at 1. The highest one that contains a cell is the smallest region.
    region_numbers = contains * torch.arange(1, region_count + 1, device=regions.device)[:, None]
    categories = regions[..., 4:].long().expand_as(region_numbers)
    assigned = region_numbers.new_zeros(page_count, CATEGORY_COUNT, cell_count)
    assigned = assigned.scatter_reduce(1, categories, region_numbers, "amax")
    is_assigned = (assigned > 0).flatten(1).float()
    indices = (assigned - 1).clamp(min=0).flatten(1)

    cell_counts = regions.new_zeros(page_count, region_count).scatter_add(1, indices, is_assigned).gather(1, indices)
    corners = torch.cat([low, high], dim=-1).gather(1, indices[..., None].expand(-1, -1, 4)).view(*assigned.shape, 4)
    distances = torch.cat([output.centres - corners[..., :2], corners[..., 2:] - output.centres], dim=-1)
    return distances, (cell_counts * is_assigned).view_as(assigned)


def _compute_iou(first: Tensor, second: Tensor) -> Tensor:
    """Return the IoU of rectangles that are given as distances from one point to their four edges."""

    def compute_area(distances: Tensor) -> Tensor:
        size = (distances[..., :2] + distances[..., 2:]).clamp(min=0)
        return size[..., 0] * size[..., 1]

    intersection = compute_area(torch.minimum(first, second))
    return intersection / (compute_area(first) + compute_area(second) - intersection + 1e-6)
