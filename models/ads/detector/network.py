"""The context network with a detector as its page tower."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Self, cast

import torch
from torch import Tensor, nn

from broadsheet.predictions.pretrained import ADS_BASE
from models.ads.context.ensemble_member import MemberLogits, PageFeatures
from models.ads.context.layout_features import compute_cell_overlaps
from models.ads.context.network import ContextNetwork, PageGroup
from models.ads.detector.augmentation import augment_scans
from models.ads.detector.decoding import compute_candidates
from models.ads.detector.losses import compute_detection_loss, compute_mask_loss
from models.ads.detector.suppression import select_regions
from models.ads.detector.tower import DetectorOutput, DetectorTower
from models.ads.recipe import ContextConfig
from models.artifacts.directory import ModelDirectory
from models.artifacts.weights import load_network
from models.core.backbones import TowerSpec
from models.core.network import Batch, OptimizedTowers
from models.core.towers import Tower, fetch_map_tower

# The weight of a member's logit relative to the mask's. Text generalizes to new titles less well than the scan.
MEMBER_WEIGHT = 0.5


class DetectorNetwork(ContextNetwork):
    """Detects regions, and classifies boxes with the detector's advertisement mask.

    A box's logit is the logit of the mask's mean over the box, plus `MEMBER_WEIGHT` times a member's logit.
    Without a scan, it is the member's logit alone.
    """

    def __init__(self, config: ContextConfig, towers: Mapping[str, Tower]) -> None:
        super().__init__(config, towers)
        # A member that sees no box in training must not change the mask's logit.
        for layer in super().get_output_layers():
            for parameter in layer.parameters():
                nn.init.zeros_(parameter)
        self.mask_scale = nn.Linear(1, 1, bias=False).requires_grad_(False)  # Only `scale_logits` changes it.
        nn.init.ones_(self.mask_scale.weight)

    @classmethod
    def create_for_training(cls, config: ContextConfig) -> tuple[Self, None]:
        assert config.page is not None
        if config.page == ADS_BASE:
            return cls._create_from_ads_base(config), None
        tower = fetch_map_tower(config.page, config.canvas_size, config.pretrained, DetectorTower)
        return cls(config, {"page": tower}), None

    @classmethod
    def _create_from_ads_base(cls, config: ContextConfig) -> Self:
        """Return a network with the tower of ads-base, and with copies of its member if `config` has the same shape."""
        base = cast(DetectorNetwork, load_network(ModelDirectory.open_pretrained(ADS_BASE)))
        tower = DetectorTower({**base.tower_specs["page"], "size": config.canvas_size})
        network = cls(config, {"page": tower.eval()})
        if not config.pretrained:
            return network
        network.towers.load_state_dict(base.towers.state_dict())
        if (config.hidden, config.layers) == (base.config.hidden, base.config.layers):
            for member in network.members:
                member.load_state_dict(base.members[0].state_dict())
        return network

    @staticmethod
    def build_towers(specs: Mapping[str, TowerSpec]) -> Mapping[str, Tower]:
        return {name: DetectorTower(spec) for name, spec in specs.items()}

    def forward(self, batch: Batch) -> Tensor:
        """Return the members' loss, plus the tower's loss if `batch` has the arrays of `collate_views`."""
        member_loss = super().forward(batch)
        if "scans" not in batch:
            return member_loss
        full_precision = torch.autocast(member_loss.device.type, enabled=False)
        with full_precision:
            views = augment_scans(batch["scans"], batch["windows"])
        output = DetectorOutput.from_maps(self.towers["page"](views))
        with full_precision:
            mask_losses = compute_mask_loss(output, batch["mask_rectangles"])
            detection_losses = compute_detection_loss(output, batch["regions"], batch["is_annotated"])
        return member_loss + ((mask_losses + detection_losses) * batch["scan_weights"]).sum()

    def predict(self, batch: Batch, towers: OptimizedTowers | None = None) -> tuple[Tensor, Tensor]:
        logits, feature_maps = self._classify_boxes(batch, towers)
        return logits, feature_maps[:-1]  # Without the blank map.

    @staticmethod
    def decode_regions(feature_maps: Tensor) -> Tensor:
        return select_regions(compute_candidates(DetectorOutput.from_maps(feature_maps)), torch)

    def get_output_layers(self) -> Iterable[nn.Module]:
        return [*super().get_output_layers(), self.mask_scale]

    def _compute_feature_maps(self, batch: Batch, towers: OptimizedTowers | None) -> Tensor:
        if "scans" in batch:  # The members' pages have no scans, and `forward` runs the tower.
            return self.get_blank_map()
        return super()._compute_feature_maps(batch, towers)

    def _gather_page_features(self, batch: Batch, feature_maps: Tensor, group: PageGroup) -> PageFeatures:
        pages = super()._gather_page_features(batch, feature_maps, group)
        map_indices = batch["page_indices"][group.box_indices[:, 0]]
        with torch.autocast(feature_maps.device.type, enabled=False):
            mask = DetectorOutput.from_maps(feature_maps[map_indices]).mask_logits.sigmoid()
            ad_fractions = _average_mask_over_boxes(mask, batch["position"][group.box_indices])
            mask_logits = self.mask_scale(ad_fractions.logit(eps=1e-4)[..., None])[..., 0]
        return replace(pages, mask_logits=mask_logits)

    def _run_members(self, pages: PageFeatures) -> list[MemberLogits]:
        assert pages.mask_logits is not None
        outputs = []
        for logits in super()._run_members(pages):
            logits_with_mask = pages.mask_logits + MEMBER_WEIGHT * logits.final
            outputs.append(replace(logits, final=torch.where(pages.has_scan, logits_with_mask, logits.final)))
        return outputs


def _average_mask_over_boxes(mask: Tensor, position: Tensor) -> Tensor:
    """Return the mean of `mask`, [pages, rows, columns], over each box of `position`, [pages, boxes, 4]."""
    x, y, width, height = position.unbind(-1)
    row_weights = compute_cell_overlaps(y, height, mask.shape[1])
    column_weights = compute_cell_overlaps(x, width, mask.shape[2])
    sums = ((row_weights @ mask) * column_weights).sum(dim=-1)
    return sums / (row_weights.sum(dim=-1) * column_weights.sum(dim=-1))
