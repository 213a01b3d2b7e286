"""The local-news network: a multilingual encoder, mean or convolutional pooling, and a linear classifier."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

import torch
from tokenizers import Tokenizer
from torch import Tensor, nn

from broadsheet.errors import BroadsheetError
from models.core.backbones import TowerSpec
from models.core.inputs import NO_TOKEN
from models.core.network import Batch, Network, OptimizedTowers, compute_log_loss
from models.core.towers import TextTower, Tower, fetch_text_tower
from models.local_news.article.preprocessing import collate_article_inputs
from models.local_news.recipe import ArticleConfig

KERNEL_SIZES = (3, 4, 5)


class ConvolutionalTextTower(TextTower):
    """Pools as in the paper: each filter's maximum response over the windows that start at a token."""

    def __init__(self, spec: TowerSpec, backbone: nn.Module | None = None) -> None:
        super().__init__(spec, backbone)
        self.convolutions = nn.ModuleList(
            nn.Conv1d(spec["state_width"], spec["filters"], kernel_size) for kernel_size in KERNEL_SIZES
        )

    def pool_states(self, states: Tensor, mask: Tensor) -> Tensor:
        # Zeros follow every text, so that its features do not depend on the length of the batch's longest text.
        channels = (states * mask[..., None]).transpose(1, 2)
        maxima = []
        for convolution, kernel_size in zip(self.convolutions, KERNEL_SIZES, strict=True):
            responses = convolution(nn.functional.pad(channels, (0, kernel_size - 1))).relu()
            maxima.append((responses * mask[:, None]).amax(dim=2))
        return torch.cat(maxima, dim=1)


class ArticleNetwork(Network):
    """Classifies articles with the encoder and, if `config.lexicon` is true, the lexicon's logits in `evidence`."""

    collate = staticmethod(collate_article_inputs)

    def __init__(self, config: ArticleConfig, towers: Mapping[str, Tower]) -> None:
        super().__init__(config, towers)
        self.text_tower.requires_grad_(True)  # `config.freeze` applies to the backbone, but not to the convolutions.
        _freeze_backbone_layers(self.text_tower.backbone, config)
        classifier = nn.Linear(self.tower_specs["text"]["width"], 1)
        nn.init.zeros_(classifier.weight)
        nn.init.zeros_(classifier.bias)
        self.head = nn.Sequential(nn.Dropout(config.dropout), classifier)
        # The factor on the lexicon's logits. Only `scale_logits` changes it.
        self.calibration = nn.ParameterList([torch.ones(1)]).requires_grad_(False)

    @property
    def text_tower(self) -> TextTower:
        """The only tower."""
        tower = self.towers["text"]
        assert isinstance(tower, TextTower)
        return tower

    @classmethod
    def create_for_training(cls, config: ArticleConfig) -> tuple[Self, Tokenizer | None]:
        tower, tokenizer = fetch_text_tower(config.text, config.max_tokens, config.pretrained)
        tower.spec["pooling"] = config.pooling
        if config.pooling == "convolutions":
            spec: TowerSpec = {
                **tower.spec,
                "state_width": tower.spec["width"],
                "filters": config.filters,
                "width": len(KERNEL_SIZES) * config.filters,
            }
            tower = ConvolutionalTextTower(spec, tower.backbone)
        return cls(config, {"text": tower}), tokenizer

    @staticmethod
    def build_towers(specs: Mapping[str, TowerSpec]) -> Mapping[str, Tower]:
        from transformers.initialization import no_init_weights

        tower_class = ConvolutionalTextTower if "filters" in specs["text"] else TextTower
        with no_init_weights():
            return {"text": tower_class(specs["text"])}

    def forward(self, batch: Batch) -> Tensor:
        encoder_logits = self.compute_logits(batch)[:, :1]
        return compute_log_loss(encoder_logits, batch["labels"][:, None], batch["weights"])

    def compute_logits(self, batch: Batch, towers: OptimizedTowers | None = None) -> Tensor:
        """Return the encoder's logits and, with a lexicon, the lexicon's as a second member.

        With a lexicon, the encoder's logit is added to that of the place mentions, so that it learns the residual.
        """
        if "states" in batch and not towers:
            features = self.text_tower.pool_states(batch["states"].float(), (batch["tokens"] != NO_TOKEN).long())
        else:
            features = self.compute_tower_features("text", batch, towers)
        with torch.autocast(features.device.type, enabled=False):
            # With Adam, scaling a layer's output is equivalent to scaling its learning rate.
            encoder_logits = self.config.head_pace * self.head(features.float())
        if not self.config.lexicon:
            return encoder_logits
        place_logits, lexicon_logits = (self.calibration[0] * batch["evidence"]).split(1, dim=1)
        return torch.cat([encoder_logits + place_logits, lexicon_logits], dim=1)

    def get_output_layers(self) -> Iterable[nn.Module]:
        return [self.head[-1], self.calibration]


def _freeze_backbone_layers(backbone: Any, config: ArticleConfig) -> None:
    """Freeze the parameters of `backbone` that `config` excludes from training, and its unused pooler."""
    if config.freeze:
        backbone.requires_grad_(False)
    elif config.frozen_layers is not None:
        backbone.get_input_embeddings().requires_grad_(False)
        _find_encoder_layers(backbone)[: config.frozen_layers].requires_grad_(False)
        # Otherwise, the backward pass would still cross the frozen layers to reach the position embeddings.
        if config.frozen_layers and hasattr(backbone, "embeddings"):
            backbone.embeddings.requires_grad_(False)
    if pooler := getattr(backbone, "pooler", None):
        pooler.requires_grad_(False)


def _find_encoder_layers(backbone: nn.Module) -> nn.ModuleList:
    layers = next((module for module in backbone.modules() if isinstance(module, nn.ModuleList)), None)
    if not layers:
        raise BroadsheetError("the encoder of network.text has no list of layers; set network.frozen_layers=null")
    return layers
