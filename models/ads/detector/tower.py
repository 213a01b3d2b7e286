"""The detector's tower: a timm backbone, a neck that merges three strides, and dense heads."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from broadsheet.workspace.schemas import REGION_CATEGORIES
from models.ads.context.ensemble_member import TransformerLayer
from models.core.backbones import TowerSpec
from models.core.towers import MapTower

MASK_SUBDIVISIONS = 2  # Mask cells per output cell, along each axis.
CATEGORY_COUNT = len(REGION_CATEGORIES)
FEATURE_CHANNELS, ATTENTION_CHANNELS = 128, 192
# The channel count of each head: mask logits, score logits, offsets and log errors.
HEAD_CHANNELS = (MASK_SUBDIVISIONS**2, CATEGORY_COUNT, 4 * CATEGORY_COUNT, 4 * CATEGORY_COUNT)
ATTENTION_LAYER_COUNT, ATTENTION_DROPOUT = 3, 0.1
# For each attention head, the logit penalty per cell of horizontal and of vertical distance. The heads attend to
# the neighbourhood, the column, the row and the whole page.
ATTENTION_SLOPES = ((0.5, 0.5), (1.0, 0.1), (0.1, 1.0), (0.05, 0.05))
DILATIONS = (1, 2, 4, 1)
INITIAL_SCORE_LOGIT, INITIAL_OFFSET = -4.0, 2.0


@dataclass(frozen=True)
class DetectorOutput:
    """The heads' channels of a `DetectorTower`'s output. Cells are in row-major order."""

    mask_logits: Tensor  # [pages, rows * MASK_SUBDIVISIONS, columns * MASK_SUBDIVISIONS]
    score_logits: Tensor  # [pages, categories, cells]. The target is the IoU of the cell's rectangle with its region.
    # [pages, categories, cells, 4]: asinh of the distance in cells to the left, top, right and bottom edge.
    offsets: Tensor
    log_errors: Tensor  # The logarithm of each offset's expected absolute error.
    centres: Tensor  # [cells, 2]: x and y, in cells.
    grid_size: tuple[int, int]  # Columns and rows.

    @classmethod
    def from_maps(cls, maps: Tensor) -> Self:
        """Split `maps`, of shape [pages, channels, rows, columns]."""
        mask, scores, offsets, log_errors = maps[:, FEATURE_CHANNELS:].float().split(list(HEAD_CHANNELS), dim=1)
        rows, columns = maps.shape[2:]
        return cls(
            mask_logits=functional.pixel_shuffle(mask, MASK_SUBDIVISIONS)[:, 0],
            score_logits=scores.flatten(2),
            offsets=offsets.flatten(2).unflatten(1, (CATEGORY_COUNT, 4)).mT,
            log_errors=log_errors.flatten(2).unflatten(1, (CATEGORY_COUNT, 4)).mT,
            centres=compute_cell_centres(columns, rows, maps.device),
            grid_size=(columns, rows),
        )


def compute_cell_centres(columns: int, rows: int, device: torch.device) -> Tensor:
    """Return the x and y of each cell's centre, in cells, with shape [rows * columns, 2]."""
    y, x = torch.meshgrid(torch.arange(rows, device=device), torch.arange(columns, device=device), indexing="ij")
    return torch.stack([x, y], dim=-1).flatten(0, 1) + 0.5


class DetectorTower(MapTower):
    """Maps greyscale pages to `FEATURE_CHANNELS` features and the channels of `DetectorOutput`, at stride 16."""

    STRIDES = (8, 16, 32)

    def __init__(self, spec: TowerSpec, backbone: nn.Module | None = None) -> None:
        super().__init__(spec, backbone)
        fine, middle, coarse = self.backbone.feature_info.channels()  # type: ignore[union-attr, operator]
        self.fine_projection = _build_convolution(fine, FEATURE_CHANNELS, kernel_size=3, stride=2)
        self.middle_projection = _build_convolution(middle, FEATURE_CHANNELS)
        self.coarse_projection = _build_convolution(coarse, ATTENTION_CHANNELS)
        self.position_encoding = _build_convolution(ATTENTION_CHANNELS, ATTENTION_CHANNELS, 5, depthwise=True)
        self.attention_layers = nn.ModuleList(
            TransformerLayer(ATTENTION_CHANNELS, ATTENTION_DROPOUT) for _ in range(ATTENTION_LAYER_COUNT)
        )
        self.attention_projection = _build_convolution(ATTENTION_CHANNELS, FEATURE_CHANNELS)
        self.blocks = nn.ModuleList(_build_residual_branch(dilation) for dilation in DILATIONS)
        self.heads = nn.Conv2d(FEATURE_CHANNELS, sum(HEAD_CHANNELS), 1)
        nn.init.normal_(self.heads.weight, std=0.01)
        initial_biases = torch.tensor([0, INITIAL_SCORE_LOGIT, INITIAL_OFFSET, 0])
        self.heads.bias = nn.Parameter(initial_biases.repeat_interleave(torch.tensor(HEAD_CHANNELS)))

    def forward(self, images: Tensor) -> Tensor:
        fine, middle, coarse = self.backbone(self._normalize_images(images))
        context = functional.interpolate(self.attention_projection(self._apply_attention(coarse)), scale_factor=2)
        features = self.fine_projection(fine) + self.middle_projection(middle) + context
        for block in self.blocks:
            features = features + block(features)
        if not self.training:
            return torch.cat([features, self.heads(features)], dim=1)
        with torch.autocast(images.device.type, enabled=False):  # bf16 would round a distant edge by several pixels.
            return torch.cat([features.float(), self.heads(features.float())], dim=1)

    def _apply_attention(self, coarse: Tensor) -> Tensor:
        """Return the coarsest feature map after self-attention between all its cells."""
        maps = self.coarse_projection(coarse)
        maps = maps + self.position_encoding(maps)
        rows, columns = maps.shape[2:]
        centres = compute_cell_centres(columns, rows, maps.device)
        distances = (centres[:, None] - centres).abs().permute(2, 0, 1)
        bias = torch.stack([-x_slope * distances[0] - y_slope * distances[1] for x_slope, y_slope in ATTENTION_SLOPES])
        tokens = maps.flatten(2).transpose(1, 2)
        for layer in self.attention_layers:
            tokens = layer(tokens, bias[None].to(maps.dtype))
        return tokens.transpose(1, 2).reshape(maps.shape)


def _build_convolution(
    input_channels: int,
    output_channels: int,
    kernel_size: int = 1,
    stride: int = 1,
    dilation: int = 1,
    depthwise: bool = False,
) -> nn.Sequential:
    """Return a padded convolution followed by BatchNorm."""
    padding = dilation * (kernel_size // 2)
    groups = input_channels if depthwise else 1
    convolution = nn.Conv2d(input_channels, output_channels, kernel_size, stride, padding, dilation, groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(output_channels))


def _build_residual_branch(dilation: int) -> nn.Sequential:
    return nn.Sequential(
        _build_convolution(FEATURE_CHANNELS, FEATURE_CHANNELS, 5, dilation=dilation, depthwise=True),
        _build_convolution(FEATURE_CHANNELS, 2 * FEATURE_CHANNELS),
        nn.ReLU(),
        _build_convolution(2 * FEATURE_CHANNELS, FEATURE_CHANNELS),
    )
