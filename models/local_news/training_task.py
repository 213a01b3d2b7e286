"""The training hooks of the local-news task.

The `NetworkSpec` of a local-news network names these, and subclasses of `ArticleConfig` and `ArticleNetwork`:

- `preprocessor_class(config, tokenizer, topics, lexicon)`, `ArticlePreprocessor` or a subclass.
- `batch_generator(dataset, recipe, steps, rank, world_size)`, which returns `BatchBuilders`.
"""

import math
from dataclasses import dataclass
from datetime import date
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, cast, override

import numpy as np

from broadsheet import storage
from broadsheet.errors import BroadsheetError
from broadsheet.evaluation.calibration import compute_sigmoid
from broadsheet.evaluation.metrics import ArticleMetrics, compute_article_metrics
from broadsheet.local_news.split import HELD_OUT, TRAINING, VALIDATION, ArticleSelector
from broadsheet.local_news.thresholds import LanguageThresholds
from broadsheet.progress import ProgressCallback
from broadsheet.workspace.schemas import ARTICLE_GROUND_TRUTH_TABLE, ARTICLES_TABLE
from broadsheet.workspace.workspace import Workspace
from models.artifacts.directory import ModelDirectory
from models.artifacts.metadata import write_metadata
from models.local_news.article.dataset import ArticleDataset
from models.local_news.dataset_builder import NO_LABEL, build_dataset
from models.local_news.model_card import build_model_card
from models.local_news.model_directory import write_training_set
from models.local_news.recipe import LocalNewsRecipe
from models.recipes.schema import TrainingConfig
from models.registry import get_network_class, get_network_spec
from models.training.batches import BatchBuilders
from models.training.task import (
    CountCallback,
    LogitsFunction,
    ParallelMap,
    SplitName,
    SplitPredictions,
    TrainingTask,
    TrainRequest,
    TrainSummary,
    WorkerContext,
)

if TYPE_CHECKING:
    from models.local_news.article.network import ArticleNetwork

SPLIT_CODES = {"held_out": HELD_OUT, "validation": VALIDATION}  # The values of an example's `part` field.
MIN_HELD_OUT_PER_CLASS = 5
EVALUATION_BATCH_SIZE = 64
EXAMPLES_FILE = "examples.npy"


@dataclass(frozen=True)
class LocalNewsTrainSummary(TrainSummary):
    """Adds the article counts of each split."""

    training_articles: int
    translated_articles: int  # A subset of the training articles.
    unlabelled_articles: int  # The subset of the training articles that has only a teacher's score.
    held_out_articles: int
    validate_from: date | None
    validation_articles: int


class LocalNewsTrainingTask(TrainingTask[LocalNewsRecipe]):
    """Trains a network on the weak labels of a workspace's articles, and optionally on a teacher's scores."""

    def __init__(self, workspace: Workspace, request: TrainRequest) -> None:
        super().__init__(workspace, request)
        if request.validate_titles:
            raise BroadsheetError("--validate-title is for ads recipes; a local-news recipe accepts --validate-from")
        if self.recipe.articles.teacher:
            teacher_uri = workspace.resolve_model_uri(self.recipe.articles.teacher)
            self.teacher = ModelDirectory.open(teacher_uri).require_task(self.recipe.network.task)
        if not workspace.list_file_names(ARTICLES_TABLE if self.teacher else ARTICLE_GROUND_TRUTH_TABLE):
            raise BroadsheetError("there are no labelled articles; run `broadsheet label local` first")

    @override
    def prepare(
        self, local_directory: Path, shared_scratch: Workspace, parallel_map: ParallelMap, progress: ProgressCallback
    ) -> list[str]:
        inherited_hashes = self._read_inherited_hashes()
        selector = ArticleSelector(
            self.workspace,
            self.recipe.articles.languages,
            self.recipe.articles.translations,
            self.recipe.training.holdout,
            self.request.validate_from,
            self.teacher.open_prediction_store(self.workspace).table if self.teacher else None,
            inherited_hashes,
        )
        examples_path = local_directory / EXAMPLES_FILE
        dataset_info = build_dataset(selector, self.recipe, self.request.init, examples_path, parallel_map)
        self._preprocessor = dataset_info.preprocessor
        self._fingerprint = dataset_info.fingerprint
        self._translated_count = dataset_info.translated_count
        # The hashes stay in a file, because attributes are pickled for every worker.
        self._training_hashes_path = local_directory / "training_hashes.npy"
        np.save(self._training_hashes_path, np.union1d(dataset_info.article_hashes, inherited_hashes))

        examples = np.load(examples_path, "r+")
        notes = self._merge_small_held_out_split(examples)
        self._split_sizes = np.bincount(examples["part"], minlength=3).tolist()
        self._unlabelled_count = int((examples["label"] == NO_LABEL).sum())
        self._validate_splits(examples)
        examples.flush()
        self._examples_uri = shared_scratch.get_uri(EXAMPLES_FILE)
        storage.upload_file(examples_path, self._examples_uri)
        return notes

    def _read_inherited_hashes(self) -> np.ndarray:
        """Return the sorted hashes of the articles that the --init model or the teacher trained on."""
        hash_arrays = [model.read_training_set() for model in (self.request.init, self.teacher) if model]
        return np.unique(np.concatenate([np.empty(0, np.int64), *hash_arrays]))

    def _merge_small_held_out_split(self, examples: np.ndarray) -> list[str]:
        """Move the held-out examples to the training split if a class has too few, and return a note if so."""
        holdout = self.recipe.training.holdout
        if not holdout:
            return []
        is_held_out = examples["part"] == HELD_OUT
        class_sizes = np.bincount(examples["label"][is_held_out], minlength=2)
        if class_sizes.min() >= MIN_HELD_OUT_PER_CLASS:
            return []
        examples["part"][is_held_out] = TRAINING
        return [
            f"there are too few articles for training.holdout={holdout}, "
            "so the model has the weights of the last step and is not calibrated"
        ]

    def _validate_splits(self, examples: np.ndarray) -> None:
        training_count = self._split_sizes[TRAINING]
        training_targets = examples["target"][examples["part"] == TRAINING]
        local_count = int((training_targets > 0.5).sum())
        if not 0 < local_count < training_count:
            raise BroadsheetError(
                f"the training articles have only one class ({local_count:,} of {training_count:,} are local); "
                "a classifier needs both"
            )
        if self.request.validate_from and not self.has_split("validation"):
            raise BroadsheetError(
                "no labelled article outside the training set is dated on or after "
                f"--validate-from={self.request.validate_from}"
            )

    @override
    def compute_fingerprint(self) -> object:
        return self._fingerprint

    @override
    def count_steps_per_epoch(self, config: TrainingConfig) -> int:
        return math.ceil(self._split_sizes[TRAINING] / config.batch_size)

    @override
    def start_worker(self, worker: WorkerContext) -> ArticleNetwork:
        import torch.distributed as dist

        self._worker = worker
        network = self._create_network()
        examples_path = worker.node_directory / EXAMPLES_FILE
        if worker.local_rank == 0:
            storage.download_file(self._examples_uri, examples_path)
        dist.barrier()
        self._dataset = ArticleDataset(np.load(examples_path, "r"))
        drops_fields = self.recipe.articles.drop_url or self.recipe.articles.drop_text
        if self.recipe.network.freeze and not drops_fields:
            self._cache_hidden_states(network)
        return network

    def _create_network(self) -> ArticleNetwork:
        from models.artifacts.weights import load_network

        config = self.recipe.network
        if self.request.init:
            network = load_network(self.request.init, config)
        else:
            network, _ = get_network_class(config).create_for_training(config)
        return cast("ArticleNetwork", network)

    def _cache_hidden_states(self, network: ArticleNetwork) -> None:
        """Run the frozen encoder once for each example, if the states fit on the disk of every node."""
        import torch.distributed as dist

        from models.local_news.article.hidden_state_cache import HiddenStateCache

        worker = self._worker
        examples = self._dataset.rows
        tower_spec = network.tower_specs["text"]
        state_width = tower_spec.get("state_width") or tower_spec["width"]
        cache = HiddenStateCache(worker.node_directory / "states", examples["tokens"], state_width)
        fits_on_disk = cache.create() if worker.local_rank == 0 else True
        fits_by_rank = [False] * worker.world_size
        dist.all_gather_object(fits_by_rank, fits_on_disk)
        if not all(fits_by_rank):
            return
        # Any step may need any example, so the workers of each node compute all states between them.
        cached_indices = np.flatnonzero(examples["part"] != VALIDATION)
        worker_indices = cached_indices[worker.local_rank :: worker.local_world_size]
        progress = partial(worker.progress, "Encoding tokens")
        cache.fill(network.text_tower, worker.device, worker.precision, worker_indices, progress)
        dist.barrier()
        self._dataset = ArticleDataset(examples, cache.read_states)

    @override
    def has_split(self, split: SplitName) -> bool:
        return self._split_sizes[SPLIT_CODES[split]] > 0

    @override
    def generate_batch_builders(self, recipe: LocalNewsRecipe, steps: range) -> BatchBuilders:
        generate_builders = resolve_name(get_network_spec(recipe.network).batch_generator)
        return generate_builders(self._dataset, recipe, steps, self._worker.rank, self._worker.world_size)

    @override
    def predict_split(
        self, split: SplitName, compute_logits: LogitsFunction, progress: CountCallback
    ) -> SplitPredictions:
        """Return a row for each article, with its language as `row_metadata`.

        Held-out articles have fields dropped at the training rates, because a URL may leak the weak label.
        """
        examples = self._dataset.rows
        split_indices = np.flatnonzero(examples["part"] == SPLIT_CODES[split])
        dropped_fields = self._dataset.draw_dropped_fields(
            split_indices, self.recipe.articles, np.random.default_rng(0)
        )
        if split == "validation":
            dropped_fields[:] = False

        # Batches of similar length need less padding.
        token_counts = (examples["sizes"][split_indices] * ~dropped_fields).sum(axis=1)
        worker_order = np.argsort(token_counts, kind="stable")[self._worker.rank :: self._worker.world_size]
        indices = split_indices[worker_order]
        dropped_fields = dropped_fields[worker_order]

        logits = np.empty(len(indices))
        for start in range(0, len(indices), EVALUATION_BATCH_SIZE):
            stop = min(start + EVALUATION_BATCH_SIZE, len(indices))
            inputs = self._dataset.build_inputs(indices[start:stop], dropped_fields[start:stop])
            logits[start:stop] = compute_logits([inputs]).mean(axis=1)
            progress(stop, len(indices))
        return SplitPredictions(examples["label"][indices], logits, examples["language"][indices].astype(str))

    @override
    def compute_stopping_metric(self, predictions: SplitPredictions) -> float:
        if self.recipe.articles.stop_on == "loss":
            return super().compute_stopping_metric(predictions)
        metrics = compute_article_metrics(predictions.ground_truth, compute_sigmoid(predictions.logits))
        return -(metrics.f1 or 0)

    @override
    def compute_metrics(self, ground_truth: np.ndarray, scores: np.ndarray) -> ArticleMetrics:
        return compute_article_metrics(ground_truth, scores)

    @override
    def fit_thresholds(self, predictions: SplitPredictions, scores: np.ndarray) -> LanguageThresholds:
        return LanguageThresholds.from_scores(predictions.ground_truth, scores, predictions.row_metadata)

    @override
    def serialize_preprocessor(self) -> dict[str, bytes]:
        return self._preprocessor.serialize_files()

    @override
    def extend_summary(self, summary: TrainSummary) -> LocalNewsTrainSummary:
        return LocalNewsTrainSummary(
            **vars(summary),
            training_articles=self._split_sizes[TRAINING],
            translated_articles=self._translated_count,
            unlabelled_articles=self._unlabelled_count,
            held_out_articles=self._split_sizes[HELD_OUT],
            validate_from=self.request.validate_from,
            validation_articles=self._split_sizes[VALIDATION],
        )

    @override
    def write_model_files(
        self,
        directory: Path,
        recipe: LocalNewsRecipe,
        summary: LocalNewsTrainSummary,
        thresholds: LanguageThresholds | None,
    ) -> None:
        write_training_set(directory, np.load(self._training_hashes_path))
        write_metadata(directory, recipe, summary, thresholds, build_model_card(recipe.network, summary))
