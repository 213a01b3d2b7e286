"""The interface through which the trainer and the scorer use any network."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

import torch
from tokenizers import Tokenizer
from torch import Tensor, nn

from models.core.backbones import TowerSpec
from models.core.inputs import Inputs
from models.core.towers import ImageTower, Tower

TOWER_INPUT_KEYS = {"crop": "crops", "page": "pages", "text": "tokens"}  # The batch key that each tower reads.

Batch = Mapping[str, Tensor]
OptimizedTower = Callable[[Tensor], Tensor]  # Computes a tower's features faster, and without gradients.
OptimizedTowers = Mapping[str, OptimizedTower]


class Network(nn.Module, ABC):
    """Named towers, and one or more ensemble members that each map their features to one logit per row.

    A row is a box or an article. The names of module attributes are the keys of `weights.safetensors`, so that
    renaming one breaks stored models. A subclass keeps the constructor's parameters, which `from_state_dict` passes.
    """

    def __init__(self, config: Any, towers: Mapping[str, Tower]) -> None:
        super().__init__()
        self.config = config
        self.towers = nn.ModuleDict(towers)
        self.tower_specs = {name: tower.spec for name, tower in towers.items()}
        for name in set(config.freeze) & set(towers):
            towers[name].requires_grad_(False)

    @classmethod
    @abstractmethod
    def create_for_training(cls, config: Any) -> tuple[Self, Tokenizer | None]:
        """Return a network with initial weights, and its tokenizer if it has one. This may download backbones."""

    @staticmethod
    @abstractmethod
    def build_towers(specs: Mapping[str, TowerSpec]) -> Mapping[str, Tower]:
        """Return the towers that `specs` describes, without the hub. `from_state_dict` then loads their weights."""

    @staticmethod
    @abstractmethod
    def collate(parts: Sequence[Inputs]) -> Inputs:
        """Merge the preprocessor's `parts` into the arrays of one batch."""

    @abstractmethod
    def forward(self, batch: Batch) -> Tensor:
        """Return the training loss. `batch` also has `labels`, [rows], and `weights`, [rows, members]."""

    @abstractmethod
    def compute_logits(self, batch: Batch, towers: OptimizedTowers | None = None) -> Tensor:
        """Return the logits, [rows, members]. If `towers` is given, they run in place of the network's towers."""

    @abstractmethod
    def get_output_layers(self) -> Iterable[nn.Module]:
        """Return the layers whose parameters `scale_logits` multiplies. The logits must be proportional to them."""

    def predict(self, batch: Batch, towers: OptimizedTowers | None = None) -> tuple[Tensor, Tensor | None]:
        """Return the logits and, if the network detects regions, the feature map of each scan in `batch["pages"]`."""
        return self.compute_logits(batch, towers), None

    @staticmethod
    def decode_regions(feature_maps: Tensor) -> Tensor:
        """Return the regions in the `feature_maps` from `predict`, [scans, regions, 6]. Padding has the score 0.

        A row has the category's index, x, y, width, height and the score. No shape may depend on the values.
        """
        raise NotImplementedError

    @classmethod
    def from_state_dict(cls, config: Any, specs: Mapping[str, TowerSpec], weights: Mapping[str, Tensor]) -> Self:
        """Return the network in evaluation mode. It uses the tensors of `weights` without copying them."""
        network = cls(config, cls.build_towers(specs))
        network.load_state_dict(weights, assign=True)
        return network.eval()

    def fit_feature_normalization(self, samples: Iterable[Inputs]) -> None:
        """Estimate feature statistics from training `samples`, before the first step. The default does nothing."""

    @property
    def can_precompute_features(self) -> bool:
        """Whether all towers are frozen, so that the trainer may run them for later steps, outside its engine.

        The trainer then passes each tower's output as `batch[f"{name}_features"]`.
        """
        return False

    def set_training_mode(self, freeze_batch_norm: bool) -> None:
        """Enter training mode, except for the towers and BatchNorm layers that the recipe excludes."""
        self.train()
        for name, tower in self.towers.items():
            is_trainable = name not in self.config.freeze
            tower.train(self.config.tower_dropout and is_trainable)
            for module in tower.modules():
                if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d | nn.SyncBatchNorm):
                    module.train(is_trainable and not freeze_batch_norm)

    @torch.no_grad()
    def scale_logits(self, scale: float) -> None:
        """Multiply all future logits by `scale`. This stores the result of temperature scaling in the weights."""
        for layer in self.get_output_layers():
            for parameter in layer.parameters():
                parameter.mul_(scale)

    def compute_tower_features(self, name: str, batch: Batch, towers: OptimizedTowers | None) -> Tensor:
        """Return the output of the tower `name`: from `towers` if given, else precomputed, else from the module."""
        tower_input = batch[TOWER_INPUT_KEYS[name]]
        if towers:
            return towers[name](tower_input)
        precomputed_features = batch.get(f"{name}_features")
        if precomputed_features is not None:
            return precomputed_features
        tower = self.towers[name]
        if isinstance(tower, ImageTower) and len(tower_input) <= 1:
            return _run_without_batch_statistics(tower, tower_input)
        return tower(tower_input)


def _run_without_batch_statistics(tower: ImageTower, images: Tensor) -> Tensor:
    """Run `tower` in evaluation mode on 0 or 1 `images`, which is too few for BatchNorm's batch statistics."""
    training_modules = [module for module in tower.modules() if module.training]
    tower.eval()
    # The tower runs even without an image, because the other ranks wait for its gradients.
    features = tower(images if len(images) else tower.create_example_input())
    for module in training_modules:
        module.training = True
    return features[: len(images)]


def to_batch(inputs: Inputs, device: torch.device) -> Batch:
    """Return the arrays of `inputs` as tensors on `device`."""
    return {name: torch.from_numpy(array).to(device) for name, array in inputs.items()}


def compute_log_loss(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """Return the weighted sum of the binary cross-entropies, in fp32."""
    return nn.functional.binary_cross_entropy_with_logits(logits.float(), labels, weights, reduction="sum")
