"""The training hooks of the ads task.

The `NetworkSpec` of an ads network names these:

- `preprocessor_class(config, tokenizer)`, a subclass of `PagePreprocessor`.
- `step_counter(pages, training_config)`, which returns the number of steps per epoch.
- `batch_generator(pages, preprocessor, recipe, steps, rank, world_size)`, which returns `BatchBuilders`.
"""

from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, cast, override

import numpy as np

from broadsheet.ads.box_spool import SpooledPage, spool_boxes
from broadsheet.ads.ground_truth.label_origins import count_label_origins
from broadsheet.ads.rejects import format_first_reject
from broadsheet.ads.split import LabelledPage, TrainingPageIndex, count_boxes, split_pages
from broadsheet.ads.thresholds import ThresholdCurve, count_words
from broadsheet.evaluation.metrics import BoxMetrics, compute_box_metrics
from broadsheet.predictions.pretrained import ADS_BASE, PRETRAINED_MODEL_URIS
from broadsheet.progress import ProgressCallback
from broadsheet.workspace.parquet import build_table
from broadsheet.workspace.records import RejectRecord
from broadsheet.workspace.schemas import TRAIN_REJECTS_TABLE
from broadsheet.workspace.workspace import Workspace
from models.ads.model_card import build_model_card
from models.ads.model_directory import create_preprocessor, write_training_set
from models.ads.preprocessing import PagePreprocessor, decode_training_page
from models.ads.recipe import AdsRecipe, ContextConfig
from models.ads.scan_check import find_unreadable_scans
from models.artifacts.directory import ModelDirectory
from models.artifacts.metadata import write_metadata
from models.recipes.schema import TrainingConfig
from models.registry import NETWORKS, get_network_class, get_network_spec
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
    from models.core.network import Network

MAX_NORMALIZATION_PAGES = 16


@dataclass(frozen=True)
class AdsTrainSummary(TrainSummary):
    """Adds the page counts of each split."""

    UNSTORED_KEYS = (*TrainSummary.UNSTORED_KEYS, "rejected", "first_reject")

    training_pages: int
    training_boxes: int
    held_out_pages: int
    validate_from: date | None
    validation_pages: int
    rejected: int  # Pages whose scan is unreadable.
    first_reject: str | None
    label_origins: dict[str, dict[str, int]]  # For each split, the page count of each label origin.


class AdsTrainingTask(TrainingTask[AdsRecipe]):
    """Trains a network on the labelled pages of a workspace."""

    @classmethod
    @override
    def resolve_request(cls, request: TrainRequest) -> TrainRequest:
        """If the recipe starts from ads-base, let an --init model replace that page tower with its own."""
        if not request.init or not cast(AdsRecipe, request.recipe).starts_from_ads_base:
            return request
        if request.init.uri == PRETRAINED_MODEL_URIS[ADS_BASE]:
            return replace(request, init=None)
        if not isinstance(request.init.config, ContextConfig):
            return request
        tower_settings = {key: getattr(request.init.config, key) for key in ("page", "regions", "image_size")}
        network = request.recipe.network.model_copy(update=tower_settings)
        return replace(request, recipe=request.recipe.model_copy(update={"network": network}))

    def __init__(self, workspace: Workspace, request: TrainRequest) -> None:
        super().__init__(workspace, request)
        config = self.recipe.network
        # A frozen detector trains on the same batches as any other frozen tower.
        self._batch_spec = get_network_spec(config) if self.recipe.trains_detector else NETWORKS[config.kind]
        self._split = split_pages(
            workspace, request.validate_from, request.validate_titles, self.recipe.trains_detector
        )
        self._split.check_classes()
        self._init_model = request.init
        if not request.init and self.recipe.starts_from_ads_base:
            self._init_model = ModelDirectory.open_pretrained(ADS_BASE)
        self._init_training_set: TrainingPageIndex = (
            self._init_model.read_training_set() if self._init_model else TrainingPageIndex()
        )
        self._rejects: list[RejectRecord] = []
        self._worker_pages_by_split: dict[SplitName, list[SpooledPage]] = {}

    @override
    def prepare(
        self, local_directory: Path, shared_scratch: Workspace, parallel_map: ParallelMap, progress: ProgressCallback
    ) -> list[str]:
        notes = []
        self._rejects = self._find_unreadable_scans(parallel_map)
        split = self._split.exclude_pages({cast(str, reject["page_id"]) for reject in self._rejects})
        split.check_classes()

        training_set = self._init_training_set.with_pages(split.training)
        unseen_pages = [page for page in split.validation if page not in training_set]
        excluded_count = len(split.validation) - len(unseen_pages)
        if excluded_count:
            notes.append(
                f"{excluded_count:,} validation pages are excluded, because the model trains on them or on copies"
            )
            split = replace(split, validation=unseen_pages)

        holdout = self.recipe.training.holdout
        self._split = split.hold_out_pages(holdout, self.recipe.network.members, self._init_training_set)
        if holdout and not self._split.held_out:
            candidates = (
                "pages outside the initial model's training set" if self._init_training_set.page_ids else "pages"
            )
            notes.append(
                f"too few {candidates} have both ads and editorial boxes for training.holdout={holdout}, "
                "so the model has the weights of the last step and is not calibrated"
            )
        return notes

    def _find_unreadable_scans(self, parallel_map: ParallelMap) -> list[RejectRecord]:
        """Decode every scan before training, so that all workers plan their steps from the same pages."""
        pages = self._split.training + self._split.validation
        return find_unreadable_scans(self.workspace, pages, self.recipe, self.request.use_cache, parallel_map)

    @override
    def compute_fingerprint(self) -> object:
        pages = [(page["version"], page["ground_truth_digest"]) for page in self._split.training + self._split.held_out]
        if self._init_model and not self.request.init:  # A later release may have other weights for ads-base.
            return pages, self._init_model.model_id
        return pages

    @override
    def count_steps_per_epoch(self, config: TrainingConfig) -> int:
        return resolve_name(self._batch_spec.step_counter)(self._split.training, config)

    @override
    def start_worker(self, worker: WorkerContext) -> Network:
        from models.artifacts.weights import load_network

        self._worker = worker
        config = self.recipe.network
        cache_workspace = self.workspace if self.request.use_cache else None
        if self.request.init:
            self._preprocessor: PagePreprocessor = self.request.init.load_preprocessor(config)
            self._preprocessor.cache_workspace = cache_workspace
            return load_network(self.request.init, config)
        network, tokenizer = get_network_class(config).create_for_training(config)
        self._preprocessor = create_preprocessor(config, tokenizer)
        self._preprocessor.cache_workspace = cache_workspace
        if not self.recipe.trains_detector:
            scanned_pages = [page for page in self._split.training if page["image_uri"]]
            stride = len(scanned_pages) // MAX_NORMALIZATION_PAGES + 1
            network.fit_feature_normalization(
                decode_training_page(self._preprocessor, page).build_inputs([]) for page in scanned_pages[::stride]
            )
        return network

    @override
    def has_split(self, split: SplitName) -> bool:
        return count_boxes(self._get_split_pages(split)) > 0

    def _get_split_pages(self, split: SplitName) -> list[LabelledPage]:
        return self._split.held_out if split == "held_out" else self._split.validation

    @property
    @override
    def has_baseline(self) -> bool:
        return self._init_model is not None and self.recipe.network.detects_regions

    @override
    def generate_batch_builders(self, recipe: AdsRecipe, steps: range) -> BatchBuilders:
        pages = spool_boxes(self.workspace, self._split.training, self._worker.node_directory)
        if recipe.network.detects_regions and not recipe.trains_detector:
            # The frozen detector overfits the scans that it trained on, so with those scans the members would learn to
            # ignore the text.
            pages = [{**page, "image_uri": None} if page in self._init_training_set else page for page in pages]
        generate_builders = resolve_name(self._batch_spec.batch_generator)
        return generate_builders(pages, self._preprocessor, recipe, steps, self._worker.rank, self._worker.world_size)

    @override
    def predict_split(
        self, split: SplitName, compute_logits: LogitsFunction, progress: CountCallback
    ) -> SplitPredictions:
        """Return a row for each labelled box, with its word count as `row_metadata`.

        A held-out page gets the logits of the member that held it out, and any other page the mean of all members.
        """
        pages = self._load_worker_pages(split)
        page_results = [np.empty((0, 3))]
        for completed_count, page in enumerate(pages, start=1):
            rows = []
            decoded_page = decode_training_page(self._preprocessor, page)
            for boxes, inputs in decoded_page.iter_parts(page["read_boxes"]().to_pylist()):
                member_logits = compute_logits([inputs])
                logits = member_logits[:, page["held_out_by"]] if "held_out_by" in page else member_logits.mean(axis=1)
                for box, logit in zip(boxes, logits, strict=True):
                    if box["label"] is not None:
                        rows.append((box["label"], logit, count_words(box["text"])))
            page_results.append(np.array(rows, float))
            progress(completed_count, len(pages))
        ground_truth, all_logits, word_counts = np.concatenate(page_results).T
        return SplitPredictions(ground_truth, all_logits, word_counts)

    def _load_worker_pages(self, split: SplitName) -> list[SpooledPage]:
        """Return this worker's pages of `split` that have labelled boxes. They are spooled once."""
        if split not in self._worker_pages_by_split:
            labelled_pages = [page for page in self._get_split_pages(split) if page["labelled_box_count"]]
            worker_pages = labelled_pages[self._worker.rank :: self._worker.world_size]
            self._worker_pages_by_split[split] = spool_boxes(self.workspace, worker_pages, self._worker.node_directory)
        return self._worker_pages_by_split[split]

    @override
    def compute_metrics(self, ground_truth: np.ndarray, scores: np.ndarray) -> BoxMetrics:
        return compute_box_metrics(ground_truth, scores)

    @override
    def fit_thresholds(self, predictions: SplitPredictions, scores: np.ndarray) -> ThresholdCurve | None:
        page_count = len(self._split.held_out)
        return ThresholdCurve.from_scores(page_count, predictions.ground_truth, scores, predictions.row_metadata)

    @override
    def serialize_preprocessor(self) -> dict[str, bytes]:
        return self._preprocessor.serialize_files()

    @override
    def extend_summary(self, summary: TrainSummary) -> AdsTrainSummary:
        split = self._split
        return AdsTrainSummary(
            **vars(summary),
            training_pages=len(split.training),
            training_boxes=count_boxes(split.training),
            held_out_pages=len(split.held_out),
            validate_from=split.validate_from,
            validation_pages=len(split.validation),
            rejected=len(self._rejects),
            first_reject=format_first_reject(self._rejects),
            label_origins={
                "training": count_label_origins(split.training),
                "held_out": count_label_origins(split.held_out),
                "validation": count_label_origins(split.validation),
            },
        )

    @override
    def write_model_files(
        self, directory: Path, recipe: AdsRecipe, summary: AdsTrainSummary, thresholds: ThresholdCurve | None
    ) -> None:
        """Write the model's files, and the pages that were rejected to the workspace."""
        write_training_set(directory, self._init_training_set.with_pages(self._split.training + self._split.held_out))
        write_metadata(directory, recipe, summary, thresholds, build_model_card(recipe.network, summary))
        rejects = [{**reject, "model_id": summary.model_id} for reject in self._rejects]
        self.workspace.write_table(TRAIN_REJECTS_TABLE, summary.name, build_table(rejects, TRAIN_REJECTS_TABLE.schema))
