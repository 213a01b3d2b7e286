"""The context network: one tower pass per page, and an ensemble that classifies the page's boxes jointly."""

from collections.abc import Iterable, Mapping
from itertools import accumulate, pairwise
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from models.ads.context.ensemble_member import EnsembleMember, MemberLogits, PageFeatures
from models.ads.context.layout_features import LayoutFeatures
from models.ads.preprocessing import NO_IMAGE, collate_page_inputs
from models.ads.recipe import ContextConfig
from models.core.backbones import TowerSpec
from models.core.inputs import Inputs
from models.core.network import Batch, Network, OptimizedTowers, compute_log_loss
from models.core.towers import MAP_STRIDES, MapTower, Tower, fetch_map_tower
from models.devices import create_torch_thread_pool

LABEL_SMOOTHING = 0.02  # Targets stay this far from 0 and 1.
AUXILIARY_LOSS_WEIGHT = 0.5  # For a member's logits before attention and before smoothing.
# The maximum number of box pairs in a `PageGroup` of several pages, including padding, by device type. A CPU is
# fastest on a single page, which stays in its cache. A GPU would be limited by kernel launches.
MAX_BOX_PAIRS_PER_GROUP = {"cpu": 0, "cuda": 4_000_000}


class PageGroup(NamedTuple):
    """Consecutive pages of a batch, which the members process in one pass."""

    box_indices: Tensor  # [pages, boxes]: the index of each box in the batch. Padding repeats the last box of a page.
    box_mask: Tensor  # [pages, boxes]: false for padding.
    ngrams: Tensor  # The pages' part of the batch's `ngrams`.


class ContextNetwork(Network):
    """Pools the page tower's feature map by box, and classifies the boxes with `config.members` ensemble members."""

    config: ContextConfig
    # The feature map's normalization: the mean and the (regularized) standard deviation of each channel.
    mean: Tensor
    spread: Tensor

    collate = staticmethod(collate_page_inputs)

    def __init__(self, config: ContextConfig, towers: Mapping[str, Tower]) -> None:
        super().__init__(config, towers)
        tower_width = self.tower_specs["page"]["width"] if towers else 1
        self.members = nn.ModuleList(EnsembleMember(config, tower_width) for _ in range(config.members))
        self.register_buffer("mean", torch.zeros(tower_width, 1, 1))
        self.register_buffer("spread", torch.ones(tower_width, 1, 1))

    @classmethod
    def create_for_training(cls, config: ContextConfig) -> tuple[Self, None]:
        if not config.page:
            return cls(config, {}), None
        tower = fetch_map_tower(config.page, config.canvas_size, config.pretrained, MapTower)
        return cls(config, {"page": tower}), None

    @staticmethod
    def build_towers(specs: Mapping[str, TowerSpec]) -> Mapping[str, Tower]:
        return {name: MapTower(spec) for name, spec in specs.items()}

    @property
    def can_precompute_features(self) -> bool:
        return bool(self.towers and self.config.freeze)

    @torch.no_grad()
    def fit_feature_normalization(self, samples: Iterable[Inputs]) -> None:
        """Set `mean` and `spread`. On print, the features of a tower pretrained on photographs have a narrow range."""
        images = (torch.from_numpy(sample["pages"]) for sample in samples if len(sample["pages"]))
        feature_maps = [self.towers["page"](image) for image in images]
        if feature_maps:
            std, mean = torch.std_mean(torch.cat(feature_maps), dim=(0, 2, 3), keepdim=True)
            self.mean = mean[0]
            self.spread = std[0] + std.mean() / 10 + 1e-6

    def forward(self, batch: Batch) -> Tensor:
        feature_maps = self._compute_feature_maps(batch, None)
        losses = []
        for group in _group_pages(batch):
            pages = self._gather_page_features(batch, feature_maps, group)
            labels = batch["labels"][group.box_indices].clamp(LABEL_SMOOTHING, 1 - LABEL_SMOOTHING)
            weights = batch["weights"][group.box_indices].movedim(-1, 0) * pages.box_mask
            for member_logits, member_weights in zip(self._run_members(pages), weights, strict=True):
                losses.append(_compute_member_loss(member_logits, pages, labels, member_weights))
        return torch.stack(losses).sum()

    def compute_logits(self, batch: Batch, towers: OptimizedTowers | None = None) -> Tensor:
        logits, _ = self._classify_boxes(batch, towers)
        return logits

    def get_output_layers(self) -> Iterable[nn.Module]:
        return [member.get_submodule("verdict.1") for member in self.members]

    def classify_group(self, batch: Batch, feature_maps: Tensor, group: PageGroup) -> Tensor:
        """Return the logits of `group`, [pages, boxes, members]. The last of `feature_maps` is `get_blank_map()`."""
        pages = self._gather_page_features(batch, feature_maps, group)
        return torch.stack([logits.final for logits in self._run_members(pages)], dim=-1)

    def _classify_boxes(self, batch: Batch, towers: OptimizedTowers | None) -> tuple[Tensor, Tensor]:
        """Return the logits, [boxes, members], without gradients, and the result of `_compute_feature_maps`."""
        groups = _group_pages(batch)  # It synchronizes with a GPU, so it precedes the tower's kernels.
        feature_maps = self._compute_feature_maps(batch, towers)
        if not groups:
            return feature_maps.new_zeros(0, len(self.members)), feature_maps

        @torch.no_grad()
        def compute_group_logits(group: PageGroup) -> Tensor:
            return self.classify_group(batch, feature_maps, group)[group.box_mask]

        thread_count = min(torch.get_num_threads(), len(groups))
        if feature_maps.is_cuda or thread_count == 1:
            return torch.cat([compute_group_logits(group) for group in groups]), feature_maps
        # One group per thread: threads that share a small operation all wait whenever one of them is preempted.
        with create_torch_thread_pool(thread_count, 1) as pool:
            return torch.cat(list(pool.map(compute_group_logits, groups))), feature_maps

    def _run_members(self, pages: PageFeatures) -> list[MemberLogits]:
        with torch.autocast(pages.cells.device.type, enabled=False):  # Half precision does not speed up small layers.
            return [member(pages) for member in self.members]

    def _compute_feature_maps(self, batch: Batch, towers: OptimizedTowers | None) -> Tensor:
        """Return the feature map of each scan, followed by a blank one, which the index `NO_IMAGE` selects."""
        blank_map = self.get_blank_map()
        if not self.towers:
            return blank_map
        return torch.cat([self.compute_tower_features("page", batch, towers), blank_map])

    def get_blank_map(self) -> Tensor:
        """Return a feature map that is zero after normalization."""
        column_count, row_count = (pixels // MAP_STRIDES[-1] for pixels in self.config.canvas_size)
        return self.mean.expand(1, -1, row_count, column_count)

    def _gather_page_features(self, batch: Batch, feature_maps: Tensor, group: PageGroup) -> PageFeatures:
        """Return the members' input for `group`."""
        box_indices, box_mask, ngrams = group
        map_indices = batch["page_indices"][box_indices[:, 0]]
        cells = (feature_maps[map_indices] - self.mean) / self.spread
        row_count, column_count = feature_maps.shape[2:]
        return PageFeatures(
            box_mask=box_mask,
            cells=cells.contiguous(memory_format=torch.channels_last),
            has_scan=map_indices[:, None] != NO_IMAGE,
            layout=LayoutFeatures.from_positions(batch["position"][box_indices], column_count, row_count),
            ngrams=ngrams,
            ngram_counts=batch["ngram_counts"][box_indices] * box_mask[..., None],
            text_statistics=batch["text_statistics"][box_indices],
            weekday=batch["weekday"][box_indices],
        )


def _group_pages(batch: Batch) -> list[PageGroup]:
    """Divide the pages of `batch` that have boxes into groups of at most `MAX_BOX_PAIRS_PER_GROUP` box pairs."""
    max_pair_count = MAX_BOX_PAIRS_PER_GROUP[batch["counts"].device.type]
    grouped_counts: list[list[int]] = []
    for box_count in filter(None, batch["counts"].tolist()):
        if grouped_counts and _count_padded_pairs([*grouped_counts[-1], box_count]) <= max_pair_count:
            grouped_counts[-1].append(box_count)
        else:
            grouped_counts.append([box_count])
    box_offsets = accumulate(map(sum, grouped_counts), initial=0)
    ngram_offsets = [0, *batch["ngram_counts"].sum(1).cumsum(0).tolist()]
    return [
        _build_group(box_counts, start, batch["ngrams"][ngram_offsets[start] : ngram_offsets[end]])
        for box_counts, (start, end) in zip(grouped_counts, pairwise(box_offsets), strict=True)
    ]


def _build_group(box_counts: list[int], first_box_index: int, ngrams: Tensor) -> PageGroup:
    counts = torch.tensor(box_counts, device=ngrams.device)[:, None]
    offsets = torch.arange(max(box_counts), device=ngrams.device)
    page_starts = first_box_index + counts.cumsum(0) - counts
    return PageGroup(page_starts + offsets.minimum(counts - 1), offsets < counts, ngrams)


def _count_padded_pairs(box_counts: list[int]) -> int:
    return len(box_counts) * max(box_counts) ** 2


def _compute_member_loss(logits: MemberLogits, pages: PageFeatures, labels: Tensor, weights: Tensor) -> Tensor:
    """Return the sum of one member's box losses and cell loss. `labels` and `weights` are [pages, boxes]."""
    final_loss = compute_log_loss(logits.final, labels, weights)
    loss_before_attention = compute_log_loss(logits.before_attention, labels, weights)
    loss_after_attention = compute_log_loss(logits.after_attention, labels, weights)
    box_loss = final_loss + AUXILIARY_LOSS_WEIGHT * (loss_before_attention + loss_after_attention)

    # Each cell also learns the label of its boxes, which is independent of how an OCR engine segments the page.
    coverage = pages.layout.cell_coverage * (weights > 0)[..., None]
    total_coverage = coverage.sum(dim=1)
    cell_count = total_coverage.shape[1]
    cell_targets = (coverage * labels[..., None]).sum(dim=1) / total_coverage.clamp(min=1e-6)
    cell_weights = pages.has_scan * weights.sum(dim=1, keepdim=True) * total_coverage.clamp(max=1) / cell_count
    return box_loss + compute_log_loss(logits.cells, cell_targets, cell_weights)
