"""The interface between the trainer and a task."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol, cast

import numpy as np

from broadsheet.evaluation.calibration import fit_temperature_scale
from broadsheet.progress import ProgressCallback
from broadsheet.workspace.workspace import Workspace
from models.artifacts.directory import ModelDirectory
from models.core.inputs import Inputs
from models.recipes.schema import Precision, Recipe, TrainingConfig
from models.training.batches import BatchBuilders

if TYPE_CHECKING:
    import torch

    from models.core.network import Network

# Held-out rows select the best weights and calibrate them. Validation rows are only reported on.
SplitName = Literal["held_out", "validation"]
# Takes the inputs of one or more parts, and returns logits of shape [rows, members].
LogitsFunction = Callable[[Sequence[Inputs]], np.ndarray]
# Takes the completed count and the total count.
CountCallback = Callable[[int, int], None]


class ParallelMap(Protocol):
    """Runs a function on the CPUs of the cluster. `ray_app/training/parallel_map.py` implements it."""

    def __call__[ResultT](
        self,
        function: Callable[..., ResultT],
        items: Sequence[Any],
        *shared_arguments: object,
        activity: str,
        chunk_size: int = 1,
    ) -> list[ResultT]:
        """Return `function(item, *shared_arguments)` for each of `items`, in order.

        Args:
            function: A picklable function. It runs in another process, and may import torch.
            items: The first argument of each call.
            shared_arguments: The other arguments, which are serialized once for all calls.
            activity: The progress label.
            chunk_size: The number of items per remote task.
        """


@dataclass(frozen=True)
class TrainRequest:
    """The arguments of `broadsheet train`."""

    name: str
    recipe: Recipe
    workers: int | None = None  # By default one for each free GPU up to the batch size, or 1 without GPUs.
    max_steps: int | None = None
    validate_from: date | None = None
    init: ModelDirectory | None = None  # The model whose weights training starts from.
    validate_titles: tuple[str, ...] = ()
    gpus_per_worker: int | None = None  # By default 1 if the cluster has a GPU.
    use_cache: bool = True  # Whether to read and fill the page cache.


@dataclass(frozen=True)
class TrainSummary:
    """The result of a run. The fields, and those that a task's subclass adds, are the keys of `train --json`."""

    # Fields that describe the run and not the model, and are omitted from the model's metrics.json.
    UNSTORED_KEYS: ClassVar[tuple[str, ...]] = (
        "name",
        "model",
        "model_id",
        "earlier_model",
        "resumed_from_step",
        "training_seconds",
        "restarts",
        "curves",
        "notes",
    )

    name: str
    model: str  # The URI of the model directory.
    model_id: str
    earlier_model: str | None  # The URI to which the previous model of this name was moved.
    workers: int
    device: str
    precision: str
    steps: int
    resumed_from_step: int
    epochs: float
    training_seconds: float
    restarts: int  # After worker failures.
    best_step: int  # The step whose weights were saved.
    held_out: Any  # The result of `TrainingTask.compute_metrics`, or None if the split is empty.
    curves: str  # The URI of the TensorBoard event files.
    validation: Any  # The result of `TrainingTask.compute_metrics`, or None if the split is empty.
    notes: list[str]


@dataclass(frozen=True)
class WorkerContext:
    """The rank and the resources of a training worker."""

    rank: int
    world_size: int
    local_rank: int  # Among the workers on the same node.
    local_world_size: int
    node_directory: Path  # A temporary directory that the workers on the node share.
    device: torch.device
    precision: Precision
    progress: ProgressCallback


@dataclass(frozen=True)
class SplitPredictions:
    """Uncalibrated predictions for the rows of a split. Each array has one element per row."""

    ground_truth: np.ndarray
    logits: np.ndarray  # The result of the `LogitsFunction`, averaged over its members.
    row_metadata: np.ndarray  # Any value that the task's `fit_thresholds` needs, such as a word count.


class TrainingTask[RecipeT: Recipe](ABC):
    """The hooks through which the trainer uses a task, in the order in which it calls them.

    The driver constructs the object and calls `prepare`, and then each worker receives a pickled copy. State that a
    worker sets does not return to the driver. The driver does not import torch, so a subclass imports it, and modules
    that depend on it, only inside the hooks that run on workers.
    """

    # A model that the driver scores the workspace with before `prepare`, so that `prepare` can read its predictions.
    teacher: ModelDirectory | None = None

    @classmethod
    def resolve_request(cls, request: TrainRequest) -> TrainRequest:
        """Return `request` with any settings that depend on `request.init`. Called before those two are compared."""
        return request

    def __init__(self, workspace: Workspace, request: TrainRequest) -> None:
        """Called on the driver before Ray starts. A subclass raises `BroadsheetError` if there is no training data."""
        self.workspace = workspace
        self.request = request
        self.recipe = cast(RecipeT, request.recipe)

    @abstractmethod
    def prepare(
        self, local_directory: Path, shared_scratch: Workspace, parallel_map: ParallelMap, progress: ProgressCallback
    ) -> list[str]:
        """Assign rows to the training, held-out and validation splits. Called once, on the driver.

        Args:
            local_directory: For temporary files that only the driver reads.
            shared_scratch: For temporary files that workers read.
            parallel_map: Runs work on the cluster.
            progress: Reports the progress of any other work.

        Returns:
            Notes for the user, which the summary includes.
        """

    @abstractmethod
    def compute_fingerprint(self) -> object:
        """Return a value for `compute_digest` that changes with any training or held-out row.

        Called on the driver before each attempt. A run resumes only from checkpoints with the same fingerprint.
        """

    @abstractmethod
    def count_steps_per_epoch(self, config: TrainingConfig) -> int:
        """Return the number of steps per epoch at `config.batch_size`. Called on the driver before each attempt."""

    @abstractmethod
    def start_worker(self, worker: WorkerContext) -> Network:
        """Load the worker's data and return the initial network, which is that of `request.init` if it is set.

        Called once on each worker, after torch is seeded and the process group is initialized.
        """

    @abstractmethod
    def has_split(self, split: SplitName) -> bool:
        """Return whether `split` has labelled rows. Called on each worker, and must agree among them."""

    @property
    def has_baseline(self) -> bool:
        """Whether to evaluate the initial weights at step 0, and reject weights with a lower held-out accuracy."""
        return False

    @abstractmethod
    def generate_batch_builders(self, recipe: RecipeT, steps: range) -> BatchBuilders:
        """Yield, for each of `steps`, a function that builds this worker's part of the batch.

        Called once on each worker. `recipe` is adjusted to the worker count, and `steps` starts above 0 in a resumed
        run. The rows of a step must not depend on the worker count or on `steps.start`.
        """

    @abstractmethod
    def predict_split(
        self, split: SplitName, compute_logits: LogitsFunction, progress: CountCallback
    ) -> SplitPredictions:
        """Return the predictions for this worker's part of `split`, which may be empty.

        Called on each worker if `has_split(split)`: for the held-out split after each epoch and for calibration, and
        for the validation split at the end. The trainer concatenates the results of all workers.
        """

    def compute_stopping_metric(self, predictions: SplitPredictions) -> float:
        """Return the value that early stopping minimizes, by default the calibrated log loss.

        Called on each worker after each epoch, with the predictions for the whole held-out split.
        """
        _, loss = fit_temperature_scale(predictions.ground_truth, predictions.logits)
        return loss

    @abstractmethod
    def compute_metrics(self, ground_truth: np.ndarray, scores: np.ndarray) -> Any:
        """Return a dataclass of metrics, whose `str` is printed. Called on each worker with a whole, final split."""

    def fit_thresholds(self, predictions: SplitPredictions, scores: np.ndarray) -> Any:
        """Return a dataclass to store in thresholds.json, or None.

        Called on each worker after calibration, with the whole held-out split and its calibrated `scores`.
        """
        return None

    def serialize_preprocessor(self) -> dict[str, bytes]:
        """Return the content of each of `ModelDirectory.PREPROCESSOR_FILES` by name. Called on rank 0 for saving."""
        return {}

    def extend_summary(self, summary: TrainSummary) -> TrainSummary:
        """Return `summary`, or a subclass instance with the task's counts. Called on the driver after training."""
        return summary

    @abstractmethod
    def write_model_files(self, directory: Path, recipe: RecipeT, summary: Any, thresholds: Any) -> None:
        """Call `write_metadata` and write the files that `ModelDirectory.read_training_set` reads.

        Called on the driver just before the model is published.

        Args:
            directory: The local model directory, which already has the network and the manifest.
            recipe: The recipe, adjusted to the worker count.
            summary: The result of `extend_summary`.
            thresholds: The result of `fit_thresholds`, or None without a held-out split.
        """
