"""A plain implementation of the method in KBLab's paper, which is the reference for the ads benchmarks.

It runs in fp32, runs the page tower again for every box, and pads every text to `max_tokens`. Cropping, resizing,
normalization and tokenization are not timed. It supports networks like that of `ads-kblab`: two timm towers, and a
text tower with [CLS] pooling.
"""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from models.ads.kblab.network import KblabNetwork

# The paper's settings.
SCORING_BATCH_SIZE = 8
TRAINING_BATCH_SIZE = 16
LEARNING_RATE = 2e-5


@dataclass(frozen=True)
class Observation:
    """The inputs for one box. The images are uint8, [size, size, 3], and `tokens` has no padding."""

    crop: np.ndarray
    page: np.ndarray
    tokens: Sequence[int]
    position: Sequence[float]
    weekday: int


class ReferenceBatch(NamedTuple):
    """Collated observations, with normalized images and padded tokens."""

    crops: Tensor
    pages: Tensor
    tokens: Tensor
    attention_mask: Tensor
    position: Tensor
    weekday: Tensor

    def to(self, device: torch.device) -> ReferenceBatch:
        return ReferenceBatch(*(tensor.to(device) for tensor in self))


def crop_scan(scan: Image.Image, position: Sequence[float], size: int) -> np.ndarray:
    """Crop `position` as the paper does: whole pixels of the full-size `scan`, resized to a square of side `size`."""
    x, y, width, height = position
    left = min(round(x * scan.width), scan.width - 1)
    top = min(round(y * scan.height), scan.height - 1)
    right = max(round((x + width) * scan.width), left + 1)
    bottom = max(round((y + height) * scan.height), top + 1)
    return np.asarray(scan.crop((left, top, right, bottom)).resize((size, size), Image.Resampling.BILINEAR))


@torch.inference_mode()
def score_observations(
    network: KblabNetwork, observations: Iterable[Observation], device: torch.device
) -> tuple[np.ndarray, float]:
    """Return the scores, and the network's total time in seconds after one warm-up pass."""
    network.eval().to(device)
    scores: list[float] = []
    seconds = 0.0
    for batch in iter_batches(network, observations):
        if not scores:
            compute_scores(network, batch.to(device)).tolist()
        start_time = time.perf_counter()
        scores += compute_scores(network, batch.to(device)).tolist()
        seconds += time.perf_counter() - start_time
    return np.array(scores), seconds


def time_training_steps(
    network: KblabNetwork, observations: Iterable[Observation], device: torch.device
) -> list[float]:
    """Train `network` on random labels, and return the time of each step in seconds."""
    network.train().to(device)
    optimizer = torch.optim.Adam(network.parameters(), LEARNING_RATE)
    step_seconds = []
    for batch in iter_batches(network, observations, TRAINING_BATCH_SIZE):
        start_time = time.perf_counter()
        scores = compute_scores(network, batch.to(device))
        loss = torch.nn.functional.binary_cross_entropy(scores, torch.rand_like(scores).round())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loss.item()  # Synchronizes with a GPU.
        step_seconds.append(time.perf_counter() - start_time)
    return step_seconds


def compute_scores(network: KblabNetwork, batch: ReferenceBatch) -> Tensor:
    """Return the probability of an advertisement for each box, by calling the network's backbones directly."""
    text_output = network.towers["text"].backbone(input_ids=batch.tokens, attention_mask=batch.attention_mask)
    features = [
        network.towers["crop"].backbone(batch.crops),
        network.towers["page"].backbone(batch.pages),
        text_output.last_hidden_state[:, 0],
        batch.position,
        network.weekday(batch.weekday),
    ]
    return network.head(torch.cat(features, dim=1)).sigmoid().squeeze(1)


def iter_batches(
    network: KblabNetwork, observations: Iterable[Observation], batch_size: int = SCORING_BATCH_SIZE
) -> Iterator[ReferenceBatch]:
    """Yield `observations` in batches on the CPU."""

    def normalize_images(tower_name: str, images: list[np.ndarray]) -> Tensor:
        spec = network.tower_specs[tower_name]
        pixels = torch.from_numpy(np.stack(images)) / 255
        return ((pixels - torch.tensor(spec["mean"])) / torch.tensor(spec["std"])).permute(0, 3, 1, 2).contiguous()

    def pad_sequence(values: Sequence[int]) -> list[int]:
        return [*values] + [0] * (network.config.max_tokens - len(values))

    for boxes in batched(observations, batch_size, strict=False):
        yield ReferenceBatch(
            crops=normalize_images("crop", [box.crop for box in boxes]),
            pages=normalize_images("page", [box.page for box in boxes]),
            tokens=torch.tensor([pad_sequence(box.tokens) for box in boxes]),
            attention_mask=torch.tensor([pad_sequence([1] * len(box.tokens)) for box in boxes]),
            position=torch.tensor([box.position for box in boxes], dtype=torch.float32),
            weekday=torch.tensor([box.weekday for box in boxes]),
        )
