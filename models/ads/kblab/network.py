"""KBLab's network: towers for the crop, the page and the text, whose features feed one classifier."""

from collections.abc import Iterable, Mapping
from typing import Self

import torch
from tokenizers import Tokenizer
from torch import Tensor, nn

from models.ads.box_gaps import compute_box_gaps
from models.ads.preprocessing import NO_WEEKDAY, collate_page_inputs
from models.ads.recipe import KblabConfig
from models.core.backbones import TowerSpec
from models.core.network import Batch, Network, OptimizedTowers, compute_log_loss
from models.core.towers import ImageTower, TextTower, Tower, fetch_image_tower, fetch_text_tower

POSITION_WIDTH = 4
WEEKDAY_EMBEDDING_WIDTH = 3
SMOOTHING_DISTANCE = 0.01  # The gap, as a fraction of the page, over which a neighbour's weight falls by a factor of e.


class KblabClassifier(nn.Module):
    """The layers above the towers. It is a base class, not a submodule, so that its weight keys have no prefix."""

    config: KblabConfig

    def init_classifier(self, tower_width: int) -> None:
        """Create the layers, for towers whose features have `tower_width` dimensions in total."""
        config = self.config
        input_width = tower_width
        if config.position:
            input_width += POSITION_WIDTH
        if config.weekday:
            input_width += WEEKDAY_EMBEDDING_WIDTH
        # An undated page embeds as zeros, whether or not the training set had such pages.
        self.weekday = nn.Embedding(NO_WEEKDAY + 1, WEEKDAY_EMBEDDING_WIDTH, NO_WEEKDAY) if config.weekday else None
        self.head = nn.Sequential(
            nn.Linear(input_width, config.hidden), nn.ReLU(), nn.Dropout(config.dropout), nn.Linear(config.hidden, 1)
        )

    def classify_boxes(self, tower_features: list[Tensor], batch: Batch) -> Tensor:
        """Return the logits, [boxes, 1], from `tower_features` and the position and weekday in `batch`."""
        features = list(tower_features)
        if self.config.position:
            features.append(batch["position"])
        if self.weekday is not None:
            features.append(self.weekday(batch["weekday"]))
        return self.head(torch.cat(features, dim=1)).float()


class KblabNetwork(Network, KblabClassifier):
    """Classifies each box independently. At inference, `config.smoothing` then averages neighbouring logits."""

    collate = staticmethod(collate_page_inputs)

    def __init__(self, config: KblabConfig, towers: Mapping[str, Tower]) -> None:
        super().__init__(config, towers)
        self.init_classifier(sum(spec["width"] for spec in self.tower_specs.values()))

    @classmethod
    def create_for_training(cls, config: KblabConfig) -> tuple[Self, Tokenizer | None]:
        towers: dict[str, Tower] = {}
        if config.crop:
            towers["crop"] = fetch_image_tower(config.crop, config.image_size, config.pretrained)
        if config.page:
            towers["page"] = fetch_image_tower(config.page, config.image_size, config.pretrained)
        tokenizer = None
        if config.text:
            towers["text"], tokenizer = fetch_text_tower(config.text, config.max_tokens, config.pretrained)
        return cls(config, towers), tokenizer

    @staticmethod
    def build_towers(specs: Mapping[str, TowerSpec]) -> Mapping[str, Tower]:
        from transformers.initialization import no_init_weights

        # The classifier's weights depend on this order.
        tower_classes: dict[str, type[Tower]] = {"crop": ImageTower, "page": ImageTower, "text": TextTower}
        with no_init_weights():
            return {name: tower_class(specs[name]) for name, tower_class in tower_classes.items() if name in specs}

    def forward(self, batch: Batch) -> Tensor:
        logits = self.classify_boxes(self.compute_box_features(batch), batch)
        return compute_log_loss(logits, batch["labels"][:, None], batch["weights"])

    def compute_logits(self, batch: Batch, towers: OptimizedTowers | None = None) -> Tensor:
        logits = self.classify_boxes(self.compute_box_features(batch, towers), batch)
        return smooth_logits(logits, batch, self.config.smoothing)

    def get_output_layers(self) -> Iterable[nn.Module]:
        return [self.head[-1]]

    def compute_box_features(self, batch: Batch, towers: OptimizedTowers | None = None) -> list[Tensor]:
        """Return each tower's features, [boxes, width]. The image features of a box without a scan are zeros."""
        box_features = []
        for name in self.towers:
            features = self.compute_tower_features(name, batch, towers)
            if name != "text":
                padded_features = nn.functional.pad(features, (0, 0, 0, 1))  # The index NO_IMAGE selects this row.
                features = padded_features[batch[f"{name}_indices"]]
            box_features.append(features.float())
        return box_features


def smooth_logits(logits: Tensor, batch: Batch, strength: float) -> Tensor:
    """Move each logit by the fraction `strength` towards the distance-weighted mean logit of its part's boxes."""
    if not strength:
        return logits
    box_counts = batch["counts"].tolist()
    local_means = []
    for part_logits, position in zip(logits.split(box_counts), batch["position"].split(box_counts), strict=True):
        distances = compute_box_gaps(position).clamp(min=0).norm(dim=2)
        local_means.append((distances / -SMOOTHING_DISTANCE).softmax(dim=1) @ part_logits)
    return logits.lerp(torch.cat(local_means).float(), strength)
