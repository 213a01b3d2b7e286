"""Selects a page's regions among the detector's candidates, with NumPy or with torch.

No shape depends on the data, so a CUDA graph can process a whole batch of pages. torchvision's `nms` would need several
synchronizations for each page, and an import of torch on a CPU.
"""

from types import ModuleType
from typing import Any

MIN_SCORE = 0.05
MAX_CANDIDATES, MAX_REGIONS = 3000, 100  # Per page.
SUPPRESSION_IOU, VOTING_IOU = 0.5, 0.6
MIN_DIVISOR = 1e-30

Array = Any  # A NumPy array or a torch tensor.


def select_regions(candidates: Array, xp: ModuleType) -> Array:
    """Return the regions of each page by descending score, [pages, MAX_REGIONS, 6]. Padding has the score 0.

    A row has the category's index, then x, y, width and height as fractions of the page, and the score.

    Non-maximum suppression selects the regions. Each edge is then the weighted mean over all candidates for the same
    region, so that the cells next to an edge decide its position.

    Args:
        candidates: The result of `compute_candidates`.
        xp: The module of `candidates`: `numpy` or `torch`.
    """
    page_indices = xp.arange(len(candidates), device=candidates.device)[:, None]
    candidates = candidates[page_indices, xp.argsort(-candidates[..., 1])[:, :MAX_CANDIDATES]]
    is_confident = candidates[..., 1] >= MIN_SCORE
    indices, scores, ious = _suppress_overlaps(candidates, candidates[..., 1] * is_confident, xp)

    weights = candidates[..., 6:] * is_confident[..., None]
    votes = xp.asarray(ious > VOTING_IOU, dtype=weights.dtype)
    edges = ((votes @ (weights * candidates[..., 2:6])) / (votes @ weights).clip(min=MIN_DIVISOR)).clip(0, 1)
    sizes = edges[..., 2:] - edges[..., :2]
    scores = scores * (sizes[..., 0] > 0) * (sizes[..., 1] > 0)
    return xp.concatenate([candidates[page_indices, indices, :1], edges[..., :2], sizes, scores[..., None]], axis=-1)


def _suppress_overlaps(candidates: Array, scores: Array, xp: ModuleType) -> tuple[Array, Array, Array]:
    """Select the candidate with the highest score and suppress those that overlap it, `MAX_REGIONS` times.

    Returns:
        The index and the score of each selection, [pages, MAX_REGIONS], and its IoU with each candidate, [pages,
        MAX_REGIONS, candidates]. The IoU of different categories is 0, and so is the score once no candidate is left.
    """
    page_indices = xp.arange(len(candidates), device=candidates.device)[:, None]
    candidate_indices = xp.arange(candidates.shape[1], device=candidates.device)
    category, _, left, top, right, bottom = (candidates[..., column] for column in range(6))
    area = (right - left).clip(min=0) * (bottom - top).clip(min=0)
    fields = xp.stack([left, top, right, bottom, area + MIN_DIVISOR, category])  # Contiguous, unlike the columns.
    indices, selected_scores, ious = [], [], []
    for _ in range(MAX_REGIONS):
        index = scores.argmax(1)[:, None]
        selected = fields[:, page_indices, index]
        width, height = (xp.minimum(fields[2:4], selected[2:4]) - xp.maximum(fields[:2], selected[:2])).clip(min=0)
        intersection = width * height * (fields[5] == selected[5])
        iou = intersection / (fields[4] + selected[4] - intersection)
        indices.append(index)
        selected_scores.append(scores[page_indices, index])
        ious.append(iou)
        scores = scores * ((iou <= SUPPRESSION_IOU) & (candidate_indices != index))
    return xp.hstack(indices), xp.hstack(selected_scores), xp.stack(ious, 1)
