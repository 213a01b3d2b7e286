"""An ensemble member of the context network, which maps the features of pages to the logits of their boxes."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.ads.context.layout_features import (
    DISTANCE_RELATION,
    GEOMETRY_FEATURE_COUNT,
    RELATION_COUNT,
    SMALLER_AREA_RELATION,
    LayoutFeatures,
)
from models.ads.context.text_features import NGRAM_BUCKET_COUNT, TEXT_STATISTIC_COUNT
from models.ads.preprocessing import NO_WEEKDAY
from models.ads.recipe import ContextConfig

CELL_CHANNELS = 48
DILATIONS = (1, 2, 4)
NGRAM_EMBEDDING_WIDTH = 16
IMAGE_FEATURE_SCALE = 2
# The initial attention penalty per unit of distance: for each head, and for the final smoothing of the logits.
HEAD_DISTANCE_SLOPES = (0.5, 1, 2, 3)
SMOOTHING_DISTANCE_SLOPE = 2
HEAD_COUNT = len(HEAD_DISTANCE_SLOPES)
# Without these dropout rates, a member memorizes the wording and the layout of a small training set.
LETTER_INPUT_DROPOUT = 0.3
NGRAM_DROPOUT = 0.2
GEOMETRY_INPUT_DROPOUT = 0.5


@dataclass(frozen=True)
class PageFeatures:
    """A member's input: several pages, each padded to the same box count."""

    box_mask: Tensor  # [pages, boxes]: false for padding.
    cells: Tensor  # [pages, channels, rows, columns]: the page tower's normalized feature map.
    has_scan: Tensor  # [pages, 1]
    layout: LayoutFeatures
    ngrams: Tensor  # The n-gram buckets of all boxes, concatenated.
    ngram_counts: Tensor  # [pages, boxes, 2]: the number of letter n-grams and of shape n-grams.
    text_statistics: Tensor  # [pages, boxes, TEXT_STATISTIC_COUNT]
    weekday: Tensor  # [pages, boxes]
    mask_logits: Tensor | None = None  # [pages, boxes], if the tower is a detector.


@dataclass(frozen=True)
class MemberLogits:
    """A member's output. `final` is the prediction, and the other logits feed auxiliary losses."""

    cells: Tensor  # [pages, cells]
    before_attention: Tensor  # [pages, boxes]
    after_attention: Tensor  # [pages, boxes]
    final: Tensor  # [pages, boxes]: `after_attention`, smoothed over neighbouring boxes.


class EnsembleMember(nn.Module):
    """Embeds each box from its image, text, geometry and weekday, and applies self-attention between the boxes.

    The attribute names are the keys of stored weights.
    """

    def __init__(self, config: ContextConfig, tower_width: int) -> None:
        super().__init__()
        self.config = config
        width = config.hidden
        # Projects the tower's feature map to CELL_CHANNELS.
        self.narrow = nn.Sequential(nn.Dropout2d(config.dropout), nn.Conv2d(tower_width, CELL_CHANNELS, 1), nn.GELU())
        # Residual blocks that widen each cell's receptive field.
        self.surroundings = nn.ModuleList(_build_dilated_block(dilation) for dilation in DILATIONS)
        self.cell_verdict = nn.Linear(CELL_CHANNELS, 1)  # The classifier of cells.
        self.picture = nn.Linear(CELL_CHANNELS, width)  # Projects the pooled cells of a box.
        # The weights for scans, n-grams and weekdays start at zero, so that one that training never sees has no effect.
        for parameter in self.picture.parameters():
            nn.init.zeros_(parameter)
        ngram_embeddings = torch.zeros(NGRAM_BUCKET_COUNT, NGRAM_EMBEDDING_WIDTH)
        self.grams = nn.EmbeddingBag.from_pretrained(ngram_embeddings, freeze=False, mode="sum")
        weekday_embeddings = torch.zeros(NO_WEEKDAY + 1, width)
        self.weekday = nn.Embedding.from_pretrained(weekday_embeddings, freeze=False, padding_idx=NO_WEEKDAY)
        # Projects the embeddings of a box's letter n-grams and shape n-grams.
        self.wording = nn.Sequential(nn.Dropout(NGRAM_DROPOUT), nn.Linear(2 * NGRAM_EMBEDDING_WIDTH, width, bias=False))
        self.statistics = nn.Linear(TEXT_STATISTIC_COUNT, width)
        self.geometry = nn.Linear(GEOMETRY_FEATURE_COUNT, width)
        self.mix = _build_feed_forward(width, config.dropout)  # Combines the embeddings of one box.
        self.own_verdict = _build_classifier(width)  # The classifier of boxes before attention.
        self.verdict = _build_classifier(width)  # The classifier of boxes after attention.
        self.layers = nn.ModuleList(TransformerLayer(width, config.dropout) for _ in range(config.layers))
        # Maps the relations of a pair of boxes to an attention bias: one row per head, and a last one for smoothing.
        self.affinity = nn.Parameter(torch.zeros(HEAD_COUNT + 1, RELATION_COUNT))
        with torch.no_grad():
            self.affinity[:, DISTANCE_RELATION] = -torch.tensor([*HEAD_DISTANCE_SLOPES, SMOOTHING_DISTANCE_SLOPE])
            self.affinity[:, SMALLER_AREA_RELATION] = 1  # Otherwise many small neighbours would dominate a large box.

    def forward(self, pages: PageFeatures) -> MemberLogits:
        # Every layer runs even if a page lacks its input, because the other ranks wait for its gradients.
        cells = self.narrow(pages.cells)
        for block in self.surroundings:
            cells = cells + block(cells)
        cells = cells.flatten(2).mT
        boxes = self._embed_boxes(pages, cells)
        logits_before_attention = self.own_verdict(boxes)

        attention_bias = torch.tensordot(self.affinity, pages.layout.relations, dims=1).transpose(0, 1)
        attention_bias = attention_bias.where(pages.box_mask[:, None, None], -torch.inf)
        for layer in self.layers:
            boxes = layer(boxes, attention_bias[:, :HEAD_COUNT])
        logits_after_attention = self.verdict(boxes)
        smoothed_logits = attention_bias[:, HEAD_COUNT].softmax(dim=-1) @ logits_after_attention
        return MemberLogits(
            cells=self.cell_verdict(cells)[..., 0],
            before_attention=logits_before_attention[..., 0],
            after_attention=logits_after_attention[..., 0],
            final=smoothed_logits[..., 0],
        )

    def _embed_boxes(self, pages: PageFeatures, cells: Tensor) -> Tensor:
        """Return the embedding of each box, [pages, boxes, hidden], from `cells`, [pages, cells, CELL_CHANNELS]."""
        # `config.position` and `config.weekday` are 0/1 factors, so that a disabled layer still gets a gradient.
        image = IMAGE_FEATURE_SCALE * pages.has_scan[..., None] * self.picture(pages.layout.pooling_weights @ cells)
        geometry = self.config.position * self.geometry(pages.layout.geometry)
        boxes = self._drop_input(image, self.config.dropout)
        boxes = boxes + self._drop_input(self._embed_text(pages), self.config.dropout)
        boxes = boxes + self._drop_input(geometry, GEOMETRY_INPUT_DROPOUT)
        boxes = boxes + self.config.weekday * self.weekday(pages.weekday)
        return boxes + self.mix(boxes)

    def _embed_text(self, pages: PageFeatures) -> Tensor:
        bag_sizes = pages.ngram_counts.flatten()
        bag_offsets = (bag_sizes.cumsum(0) - bag_sizes).to(pages.ngrams)
        bags = self.grams(pages.ngrams, bag_offsets) / bag_sizes.clamp(min=1).sqrt()[:, None]
        letters, shapes = bags.unflatten(0, pages.ngram_counts.shape).unbind(2)
        ngram_features = torch.cat([self._drop_input(letters, LETTER_INPUT_DROPOUT), shapes], dim=-1)
        return self.wording(ngram_features) + self.statistics(pages.text_statistics)

    def _drop_input(self, vectors: Tensor, probability: float) -> Tensor:
        """In training, set each box's whole vector to zero with `probability`.

        Unlike dropout, this does not rescale the other vectors, because boxes also lack inputs at inference.
        """
        if not self.training:
            return vectors
        return vectors * (torch.rand_like(vectors[..., :1]) >= probability)


class TransformerLayer(nn.Module):
    """A pre-norm transformer layer with an additive attention bias.

    `nn.TransformerEncoderLayer` is unsuitable: in evaluation mode, it treats the bias as a boolean mask.
    """

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))  # Queries, keys and values.
        self.join = nn.Sequential(nn.Linear(width, width), nn.Dropout(dropout))  # The attention's output projection.
        self.mix = _build_feed_forward(width, dropout)

    def forward(self, tokens: Tensor, bias: Tensor) -> Tensor:
        """Transform `tokens`, [batch, length, width], with `bias`, [batch, HEAD_COUNT, length, length]."""
        queries, keys, values = self.project(tokens).unflatten(-1, (3, HEAD_COUNT, -1)).permute(2, 0, 3, 1, 4)
        attention_output = functional.scaled_dot_product_attention(queries, keys, values, bias)
        tokens = tokens + self.join(attention_output.transpose(1, 2).flatten(2))
        return tokens + self.mix(tokens)


def _build_dilated_block(dilation: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(CELL_CHANNELS, CELL_CHANNELS, 3, padding=dilation, dilation=dilation, groups=CELL_CHANNELS),
        nn.GELU(),
        nn.Conv2d(CELL_CHANNELS, CELL_CHANNELS, 1),
    )


def _build_feed_forward(width: int, dropout: float) -> nn.Sequential:
    return nn.Sequential(
        nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Dropout(dropout), nn.Linear(2 * width, width)
    )


def _build_classifier(width: int) -> nn.Sequential:
    return nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 1))
