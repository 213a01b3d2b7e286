"""The ablation study of KBLab's paper, with frozen towers: features are computed once, and only classifiers train."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from broadsheet import storage
from broadsheet.ads.split import LabelledPage, PageSplit, PageWithBoxes, TrainingPageIndex, attach_boxes
from broadsheet.errors import BroadsheetError, InvalidFileError
from broadsheet.evaluation.calibration import compute_sigmoid, fit_temperature_scale
from broadsheet.evaluation.metrics import BoxMetrics, compute_box_metrics
from broadsheet.progress import ProgressCallback
from broadsheet.workspace import hashing
from broadsheet.workspace.workspace import Workspace
from models.ads.kblab.network import KblabClassifier, KblabNetwork, smooth_logits
from models.ads.kblab.preprocessing import KblabPreprocessor
from models.ads.preprocessing import collate_page_inputs
from models.ads.recipe import KblabConfig
from models.core.network import Batch, compute_log_loss, to_batch
from models.devices import get_default_device
from models.inference.scorer import Scorer
from models.recipes.schema import Recipe
from models.training.early_stopping import EarlyStopping

# The towers of each variant, by its name in the paper.
VARIANT_TOWERS = {
    "BERT": ("text",),
    "local": ("crop",),
    "global": ("page",),
    "BERT+local": ("text", "crop"),
    "BERT+global": ("text", "page"),
    "full": ("text", "crop", "page"),
}
# The network settings on which the towers' features depend.
TOWER_SETTINGS = {*KblabConfig.TOWERS, "pretrained", "image_size", "scan_size", "max_tokens"}
# These replace the recipe's settings, which are for fine-tuning and would train a classifier alone far too slowly.
LEARNING_RATE = 3e-4
BATCH_SIZE = 128
MAX_EPOCHS = 30
UNLABELLED = -1


@dataclass(frozen=True)
class VariantResult:
    """The metrics of one variant, with or without the position input. The field names are keys of `--json`."""

    name: str
    position: bool
    epochs: int  # The epoch with the lowest held-out loss.
    held_out: BoxMetrics
    held_out_smoothed: BoxMetrics
    validation: BoxMetrics
    validation_smoothed: BoxMetrics


@dataclass(frozen=True)
class AblationSummary:
    """The result of `run_ablation`. The field names are keys of `--json`."""

    variants: list[VariantResult]
    smoothing: float
    unusable_scans: list[str]  # Each is "uri: reason". Their pages are excluded.
    method: str = "The towers are frozen and only the classifier is trained, so these are not fine-tuning results."


def run_ablation(workspace: Workspace, recipe: Recipe, split: PageSplit, progress: ProgressCallback) -> AblationSummary:
    """Train and evaluate a classifier for each of `VARIANT_TOWERS`, with and without the position input.

    Raises:
        BroadsheetError: If `recipe` lacks one of the three towers, or `split` has no held-out or validation pages.
    """
    config = recipe.network
    if not isinstance(config, KblabConfig) or not (config.crop and config.page and config.text):
        raise BroadsheetError("the ablation needs a recipe like ads-kblab, with a crop, a page and a text tower")
    split.check_classes()
    split = split.hold_out_pages(recipe.training.holdout, 1, TrainingPageIndex())
    if not (split.held_out and split.validation):
        raise BroadsheetError(
            f"the ablation needs held-out and validation pages, and has {len(split.held_out)} and "
            f"{len(split.validation)}; label more pages, or raise training.holdout={recipe.training.holdout:g}"
        )
    torch.manual_seed(recipe.training.seed)
    cache = FeatureCache(workspace, config, recipe.training.seed)
    training = cache.load_features(split.training, "training", progress)
    held_out = cache.load_features(split.held_out, "held-out", progress)
    validation = cache.load_features(split.validation, "validation", progress)

    variants = list(product(VARIANT_TOWERS, (True, False)))
    results = []
    for index, (name, uses_position) in enumerate(variants):
        progress("Training classifiers", index, len(variants))
        torch.manual_seed(recipe.training.seed)
        variant_config = config.model_copy(update={"position": uses_position})
        classifier = VariantClassifier(variant_config, VARIANT_TOWERS[name], training)
        best_epoch = classifier.fit(training, held_out, recipe.training.patience)
        results.append(
            VariantResult(
                name=name,
                position=uses_position,
                epochs=best_epoch,
                held_out=classifier.compute_metrics(held_out),
                held_out_smoothed=classifier.compute_metrics(held_out, config.smoothing),
                validation=classifier.compute_metrics(validation),
                validation_smoothed=classifier.compute_metrics(validation, config.smoothing),
            )
        )
    return AblationSummary(results, config.smoothing, cache.unusable_scans)


class FeatureCache:
    """Computes the towers' features for every box, and stores one file per page under the workspace's checkpoints."""

    def __init__(self, workspace: Workspace, config: KblabConfig, seed: int) -> None:
        self._workspace = workspace
        self._device = get_default_device()
        # The seed matters only for towers with random weights.
        cache_key = hashing.compute_digest(config.model_dump_json(include=TOWER_SETTINGS), config.pretrained or seed)
        self._directory_uri = workspace.get_uri("checkpoints", "+features", cache_key)
        self._network, tokenizer = KblabNetwork.create_for_training(config)
        self._preprocessor = KblabPreprocessor(config, tokenizer)
        self._scorer = Scorer(self._network, self._device)
        self.unusable_scans: list[str] = []

    def load_features(self, pages: list[LabelledPage], split_name: str, progress: ProgressCallback) -> Batch:
        """Return all boxes of `pages` as one batch: features by tower, `position`, `weekday`, `counts` and `labels`.

        A page whose scan cannot be decoded is skipped, and added to `unusable_scans`.
        """
        page_batches = []
        for index, page in enumerate(attach_boxes(self._workspace, pages)):
            progress(f"Running the towers on {split_name} pages", index, len(pages))
            uri = f"{self._directory_uri}/{hashing.compute_digest(page['page_id'], page['version'])}"
            if not storage.get_version(uri):
                try:
                    features = _concatenate_batches(list(self._compute_features(page)))
                    storage.write_file(uri, safetensors.torch.save(features))
                except InvalidFileError as error:
                    self.unusable_scans.append(f"{page['image_uri']}: {error}")
                    continue
            labels = torch.tensor(page["boxes"]["label"].fill_null(UNLABELLED).to_pylist()).float()
            page_batches.append({**safetensors.torch.load(storage.read_file(uri)), "labels": labels})
        if not page_batches:
            raise BroadsheetError(f"no {split_name} page has a usable scan; for example, {self.unusable_scans[-1]}")
        return {name: tensor.to(self._device) for name, tensor in _concatenate_batches(page_batches).items()}

    @torch.inference_mode()
    def _compute_features(self, page: PageWithBoxes) -> Iterator[Batch]:
        """Yield the features of each part of `page`."""
        for _, inputs in self._preprocessor.decode_page(page).iter_parts(page["boxes"].to_pylist()):
            batch = to_batch(collate_page_inputs([inputs]), self._device)
            box_features = self._network.compute_box_features(batch, self._scorer.towers)
            features_by_tower = dict(zip(self._network.towers, box_features, strict=True))
            yield features_by_tower | {name: batch[name] for name in ("position", "weekday", "counts")}


def _concatenate_batches(batches: Sequence[Batch]) -> dict[str, Tensor]:
    return {name: torch.cat([batch[name] for batch in batches]) for name in batches[0]}


class VariantClassifier(KblabClassifier):
    """A classifier over the cached features of `tower_names`, standardized with the statistics of `training`."""

    def __init__(self, config: KblabConfig, tower_names: Sequence[str], training: Batch) -> None:
        super().__init__()
        self.config = config
        self.init_classifier(sum(training[name].shape[1] for name in tower_names))
        self._statistics = {name: torch.std_mean(training[name], dim=0) for name in tower_names}
        self.to(training["labels"].device)

    def forward(self, batch: Batch) -> Tensor:
        features = [(batch[name] - mean) / (std + 1e-3) for name, (std, mean) in self._statistics.items()]
        return self.classify_boxes(features, batch)

    def fit(self, training: Batch, held_out: Batch, max_stale_epochs: int) -> int:
        """Train with early stopping, load the weights of the best epoch, and return that epoch's number."""
        optimizer = torch.optim.Adam(self.parameters(), LEARNING_RATE, fused=True)
        early_stopping = EarlyStopping()
        for epoch in range(1, MAX_EPOCHS + 1):
            self._train_epoch(training, optimizer)
            _, held_out_loss = fit_temperature_scale(*self._predict_labelled_boxes(held_out))
            early_stopping.record_evaluation(epoch, held_out_loss, copy.deepcopy(self.state_dict()))
            if early_stopping.should_stop(max_stale_epochs):
                break
        self.load_state_dict(early_stopping.weights)
        return early_stopping.step or 0

    def compute_metrics(self, batch: Batch, smoothing: float = 0) -> BoxMetrics:
        """Return the metrics on the labelled boxes of `batch`, after smoothing with the strength `smoothing`."""
        ground_truth, logits = self._predict_labelled_boxes(batch, smoothing)
        return compute_box_metrics(ground_truth, compute_sigmoid(logits))

    def _train_epoch(self, training: Batch, optimizer: torch.optim.Optimizer) -> None:
        self.train()
        labelled_indices = (training["labels"] != UNLABELLED).nonzero()[:, 0]
        for indices in labelled_indices[torch.randperm(len(labelled_indices))].split(BATCH_SIZE):
            batch = {name: tensor[indices] for name, tensor in training.items() if name != "counts"}
            box_weight = batch["labels"].new_tensor(1 / len(indices))
            optimizer.zero_grad()
            compute_log_loss(self(batch)[:, 0], batch["labels"], box_weight).backward()
            optimizer.step()

    @torch.no_grad()
    def _predict_labelled_boxes(self, batch: Batch, smoothing: float = 0) -> tuple[np.ndarray, np.ndarray]:
        """Return the ground truth and the logits of the labelled boxes of `batch`."""
        self.eval()
        logits = smooth_logits(self(batch), batch, smoothing)[:, 0]
        is_labelled = batch["labels"] != UNLABELLED
        return batch["labels"][is_labelled].cpu().numpy(), logits[is_labelled].cpu().numpy()
