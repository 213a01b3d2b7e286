"""The training batch and the learning rate schedule, which all networks share.

The rows of a step do not depend on the worker count: the workers divide one global batch between them.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from models.core.inputs import Inputs
from models.recipes.schema import TrainingConfig

MIN_BATCH_NORM_BATCH_SIZE = 4  # Per worker.
WARM_UP_FRACTION = 0.04  # The fraction of all steps over which the cosine schedule's learning rate rises.


@dataclass(frozen=True)
class TrainingBatch:
    """One worker's rows of one training step."""

    inputs: Inputs
    labels: np.ndarray  # float32, [rows]
    weights: np.ndarray  # The float32 loss weights, [rows, members]. Over all workers, a member's sum is about 1.
    epoch: int
    learning_rate_scale: float = 1  # Multiplies the schedule's learning rate.


# One function per step, which builds its batch. Iterating is cheap. Building is slow, and runs in several threads.
BatchBuilders = Iterator[Callable[[], TrainingBatch]]


def compute_learning_rate(config: TrainingConfig, batch: TrainingBatch, progress: float) -> float:
    """Return the learning rate for `batch`, the middle of whose step lies at the fraction `progress` of all epochs."""
    if config.schedule == "cosine":
        factor = min(progress / WARM_UP_FRACTION, (1 + math.cos(math.pi * progress)) / 2)
    else:
        factor = config.decay**batch.epoch
    return config.learning_rate * factor * batch.learning_rate_scale


def adjust_config_to_worker_count(config: TrainingConfig, worker_count: int) -> tuple[TrainingConfig, list[str]]:
    """Return `config` with the changes that `worker_count` workers need, and a note for the user on each change."""
    notes = []
    if worker_count > config.batch_size:
        learning_rate = config.learning_rate * math.sqrt(worker_count / config.batch_size)  # Adam's square-root rule.
        notes.append(
            f"the worker count ({worker_count}) exceeds training.batch_size={config.batch_size}, "
            f"so the batch size was raised to {worker_count} and the learning rate to {learning_rate:.3g}"
        )
        config = config.model_copy(update={"batch_size": worker_count, "learning_rate": learning_rate})
    has_small_batches = worker_count > 1 and config.batch_size // worker_count < MIN_BATCH_NORM_BATCH_SIZE
    if has_small_batches and not config.freeze_batch_norm:
        notes.append(
            f"BatchNorm statistics are frozen, because the batch size per worker is below {MIN_BATCH_NORM_BATCH_SIZE}"
        )
        config = config.model_copy(update={"freeze_batch_norm": True})
    return config, notes
