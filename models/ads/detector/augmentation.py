"""Pixel augmentation of a batch of scans, on the training device."""

import torch
from torch import Tensor
from torch.nn import functional

MAX_SKEW = 0.01  # Radians. Rectangles are not rotated with the scan.
BITONAL_PROBABILITY, BITONAL_STEEPNESS = 0.12, 14
MAX_LOG_GAMMA, MAX_PAPER_DARKNESS, MAX_NOISE = 0.6, 0.1, 0.04


@torch.no_grad()
def augment_scans(scans: Tensor, windows: Tensor) -> Tensor:
    """Return the windows of `scans` with random skew, sharpness, tone and noise, in levels from 0 to 255.

    Args:
        scans: [pages, height, width, 1], uint8.
        windows: [pages, 4]: x, y, width and height, as fractions of the page. A negative width mirrors the window.
            Pixels outside the page are white.
    """

    def draw_uniform(low: float, high: float) -> Tensor:
        return torch.empty(len(scans), 1, 1, 1, device=scans.device).uniform_(low, high)

    ink = 1 - scans.permute(0, 3, 1, 2).float() / 255
    x, y, width, height = windows.unbind(dim=1)
    skew = draw_uniform(-MAX_SKEW, MAX_SKEW).flatten()
    transforms = torch.stack([width, skew, 2 * x + width - 1, -skew, height, 2 * y + height - 1], dim=1)
    grid = functional.affine_grid(transforms.view(-1, 2, 3), list(ink.shape), align_corners=False)
    ink = functional.grid_sample(ink, grid, align_corners=False)

    blurred = functional.avg_pool2d(ink, 3, stride=1, padding=1)
    ink = ink.lerp(blurred, draw_uniform(-1.2, 0.7)).clamp(0, 1)  # A negative weight sharpens.
    bitonal = (BITONAL_STEEPNESS * (ink - draw_uniform(0.25, 0.55))).sigmoid()
    toned = ink ** draw_uniform(-MAX_LOG_GAMMA, MAX_LOG_GAMMA).exp() * draw_uniform(0.75, 1.25)
    ink = torch.where(draw_uniform(0, 1) < BITONAL_PROBABILITY, bitonal, toned)
    ink += draw_uniform(-MAX_PAPER_DARKNESS, MAX_PAPER_DARKNESS).clamp(min=0)
    ink += draw_uniform(-MAX_NOISE, MAX_NOISE).clamp(min=0) * torch.randn_like(ink)
    return (255 * (1 - ink.clamp(0, 1))).permute(0, 2, 3, 1)
