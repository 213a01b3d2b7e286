"""Pairwise distances between the boxes of a page."""

import torch
from torch import Tensor


def compute_box_gaps(position: Tensor) -> Tensor:
    """Return the horizontal and vertical gap of each pair of boxes, [..., boxes, boxes, 2]. An overlap is negative.

    Args:
        position: [..., boxes, 4]: x, y, width and height.
    """
    low = position[..., None, :2]
    high = low + position[..., None, 2:]
    return torch.maximum(low, low.transpose(-3, -2)) - torch.minimum(high, high.transpose(-3, -2))
