"""Towers: modules that wrap a timm or transformers backbone, and map images or tokens to features.

A constructor that gets no `backbone` builds one with random weights from `spec`, without the hub.
"""

import inspect
from typing import Any

import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from models.core import backbones
from models.core.backbones import TowerSpec
from models.core.inputs import NO_TOKEN

MAP_STRIDES = (8, 16)  # In pixels. Coarser features encode objects, and overfit to the training titles.
# cuDNN's backend is excluded, because it builds a new plan for each batch shape.
ATTENTION_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class ImageTower(nn.Module):
    """Maps uint8 images, [count, height, width, channels], to one feature vector each."""

    mean: Tensor
    std: Tensor

    def __init__(self, spec: TowerSpec, backbone: nn.Module | None = None) -> None:
        super().__init__()
        self.spec = spec
        self.backbone = backbone or self._create_backbone()
        self.register_buffer("mean", 255 * torch.tensor(spec["mean"]), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(spec["std"]), persistent=False)
        can_interpolate = "interpolate_pos_encoding" in inspect.signature(self.backbone.forward).parameters
        self._forward_options = {"interpolate_pos_encoding": True} if can_interpolate else {}

    def _create_backbone(self) -> nn.Module:
        if "timm" not in self.spec:
            return backbones.create_transformers_backbone(self.spec)
        return backbones.create_timm_backbone(self.spec["timm"], self.spec["size"], **self.spec.get("arguments", {}))

    def create_example_input(self) -> Tensor:
        """Return a batch of one black image, on the tower's device."""
        size = self.spec["size"]
        return torch.zeros(1, size, size, 3, dtype=torch.uint8, device=self.mean.device)

    def create_verification_input(self) -> Tensor:
        """Return two images that resemble print, on which to compare an optimized tower with this one."""
        images = self.create_example_input().repeat(2, 1, 1, 1) + 230
        images[:, 4::9, 3:-3] = 40
        images[0, :, 2::7] = 200
        images[1, 8:20, 8:20] = 90
        return images

    def get_feature_shape(self) -> tuple[int, ...]:
        """Return the shape of the output for one image."""
        return (self.spec["width"],)

    def forward(self, images: Tensor) -> Tensor:
        pixels = self._normalize_images(images)
        if "timm" in self.spec:
            return self.backbone(pixels)
        states = self.backbone(pixel_values=pixels, **self._forward_options).last_hidden_state
        return states.mean(dim=(2, 3) if states.dim() == 4 else 1)

    def _normalize_images(self, images: Tensor) -> Tensor:
        """Return `images` as normalized floats, [count, 3, height, width], in channels-last memory format."""
        return ((images.to(self.mean.dtype) - self.mean) / self.std).permute(0, 3, 1, 2)


class MapTower(ImageTower):
    """Maps greyscale pages to the backbone's feature maps at `MAP_STRIDES`, concatenated on the coarsest grid."""

    STRIDES: tuple[int, ...] = MAP_STRIDES  # The strides at which the backbone must output feature maps.

    def _create_backbone(self) -> nn.Module:
        arguments = self.spec.get("arguments", {})
        return backbones.create_timm_feature_extractor(self.spec["timm"], self.STRIDES, **arguments)

    def create_example_input(self) -> Tensor:
        width, height = self.spec["size"]
        return torch.zeros(1, height, width, 1, dtype=torch.uint8, device=self.mean.device)

    def get_feature_shape(self) -> tuple[int, ...]:
        width, height = self.spec["size"]
        return self.spec["width"], height // MAP_STRIDES[-1], width // MAP_STRIDES[-1]

    def forward(self, images: Tensor) -> Tensor:
        feature_maps = self.backbone(self._normalize_images(images))
        pooled_maps = [
            nn.functional.avg_pool2d(feature_map, MAP_STRIDES[-1] // stride)
            for feature_map, stride in zip(feature_maps, MAP_STRIDES, strict=True)
        ]
        return torch.cat(pooled_maps, dim=1)


class TextTower(nn.Module):
    """Maps token ids, [count, length] and padded with `NO_TOKEN`, to one feature vector per text."""

    def __init__(self, spec: TowerSpec, backbone: nn.Module | None = None) -> None:
        super().__init__()
        self.spec = spec
        model: Any = backbone or backbones.create_transformers_backbone(spec)
        self.backbone = model.get_encoder() if model.config.is_encoder_decoder else model

    def create_example_input(self) -> Tensor:
        """Return two texts on the tower's device. One is padded, so that an export keeps the attention mask."""
        tokens = torch.full((2, self.spec["size"]), 5, device=next(self.parameters()).device)
        tokens[1, 2:] = NO_TOKEN
        return tokens

    def create_verification_input(self) -> Tensor:
        """Return texts on which to compare an optimized tower with this one.

        Their shape differs from the example input's, to detect an export that is correct for one shape only.
        """
        tokens = torch.arange(3 * (self.spec["size"] - 1)).view(3, -1) % 90 + 5
        tokens[1, 1:] = NO_TOKEN
        tokens[2, -1] = NO_TOKEN
        return tokens.to(next(self.parameters()).device)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.pool_states(self.compute_hidden_states(tokens), (tokens != NO_TOKEN).long())

    def compute_hidden_states(self, tokens: Tensor) -> Tensor:
        """Return the backbone's last hidden states, [count, length, hidden size]."""
        mask = (tokens != NO_TOKEN).long()
        with sdpa_kernel(ATTENTION_BACKENDS):
            return self.backbone(input_ids=tokens * mask, attention_mask=mask).last_hidden_state

    def pool_states(self, states: Tensor, mask: Tensor) -> Tensor:
        """Reduce `states` to one vector per text. `mask` is 1 for a token and 0 for padding."""
        if self.spec["pooling"] == "cls":
            return states[:, 0]
        return (states * mask[..., None]).sum(dim=1) / mask.sum(dim=1, keepdim=True)


Tower = ImageTower | TextTower


def fetch_image_tower(name: str, size: int, pretrained: bool) -> ImageTower:
    """Return a tower for square images of side `size`, with the timm or transformers backbone `name`."""
    with backbones.wrap_backbone_errors(name):
        backbone, spec = backbones.fetch_image_backbone(name, size, pretrained)
        return _record_output_width(ImageTower({**spec, "size": size}, backbone))


def fetch_map_tower[T: MapTower](name: str, size: tuple[int, int], pretrained: bool, tower_class: type[T]) -> T:
    """Return a `tower_class` for pages of `size` (width and height), with the timm backbone `name`."""
    with backbones.wrap_backbone_errors(name):
        backbone = backbones.create_timm_feature_extractor(name.removeprefix("timm/"), tower_class.STRIDES, pretrained)
        return _record_output_width(tower_class({**backbones.build_timm_spec(backbone), "size": size}, backbone))


def fetch_text_tower(name: str, max_tokens: int, pretrained: bool) -> tuple[TextTower, Tokenizer]:
    """Return a tower with the transformers backbone `name`, and its tokenizer."""
    with backbones.wrap_backbone_errors(name):
        if name == backbones.TINY_BERT:
            backbone = None
            spec = backbones.build_tiny_bert_spec(max_tokens)
            tokenizer = backbones.create_byte_tokenizer()
        else:
            backbone, spec = backbones.fetch_transformers_backbone(name, pretrained)
            transformers_tokenizer = backbones.fetch_transformers_tokenizer(name)
            spec["pooling"] = "cls" if transformers_tokenizer.cls_token else "mean"
            tokenizer = transformers_tokenizer.backend_tokenizer
        return _record_output_width(TextTower({**spec, "size": max_tokens}, backbone)), tokenizer


@torch.no_grad()
def _record_output_width[T: Tower](tower: T) -> T:
    """Run `tower` once to set `tower.spec["width"]`, and return it in evaluation mode."""
    tower.eval()
    tower.spec["width"] = tower(tower.create_example_input()).shape[1]
    return tower
