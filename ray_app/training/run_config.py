"""The data that the driver and the training workers exchange. The driver imports this module, so it has no torch."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from models.recipes.schema import Recipe
from models.training.checkpoint_store import CheckpointStore
from models.training.task import TrainingTask

if TYPE_CHECKING:
    from ray.util.queue import Queue


class ProgressMessage(NamedTuple):
    """The arguments of a `ProgressCallback`."""

    activity: str
    completed_count: int
    total_count: int | None


@dataclass(frozen=True)
class TrainingResult:
    """The last message of a run. `TrainSummary` documents the fields."""

    device: str
    precision: str
    training_seconds: float
    steps: int
    best_step: int
    held_out: Any
    validation: Any
    thresholds: Any  # The result of `TrainingTask.fit_thresholds`, or None without a held-out split.


@dataclass(frozen=True)
class TrainingRunConfig:
    """The plan of one attempt at training, which every worker receives."""

    task: TrainingTask
    recipe: Recipe  # Adjusted to `worker_count`.
    notes: list[str]  # For the user, about the adjustments and the checkpoint.
    worker_count: int
    gpus_per_worker: int
    steps: range  # The zero-based steps that remain.
    steps_per_epoch: int
    checkpoint_store: CheckpointStore
    resume_checkpoint_uri: str | None
    tensorboard_uri: str
    is_embedded: bool  # Whether all workers are on the driver's node.
    scratch_directory: str  # On the driver's node. Workers on other nodes create a directory with the same path.
    model_uri: str  # The temporary location to which rank 0 uploads the model for the driver.
    message_queue: Queue

    def send_to_driver(self, message: ProgressMessage | TrainingResult) -> None:
        """Send `message` if the calling worker has rank 0."""
        import torch.distributed as dist

        if dist.get_rank() == 0:
            self.message_queue.put(message)

    def report_progress(self, activity: str, completed_count: int, total_count: int | None) -> None:
        """Pass the arguments to the driver's `ProgressCallback`, if the calling worker has rank 0."""
        self.send_to_driver(ProgressMessage(activity, completed_count, total_count))
