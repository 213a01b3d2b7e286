"""The interface between batch scoring and a task.

The unit of work is a part: a group of rows that is preprocessed together, such as the boxes of a page.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, ClassVar, NotRequired, Self

import numpy as np
import pyarrow as pa

from broadsheet.predictions.store import PredictionStore, ScoredPart, ShardScoringTask
from broadsheet.predictions.writer import PredictionWriter
from broadsheet.workspace.records import RejectRecord
from models.core.inputs import Inputs
from models.inference.predictions import Predictions


class PartHeader(ScoredPart):
    """Identifies a part in all stages. A task may add any JSON-serializable keys."""

    reject: NotRequired[RejectRecord]  # If it is set, the part's inputs must have 0 rows, and it gets no scores.


@dataclass(frozen=True)
class PartResult[HeaderT: PartHeader]:
    """The output of the model for one part."""

    header: HeaderT
    scores: np.ndarray  # One for each of `header["ids"]`.
    regions: np.ndarray | None  # The part's element of `ScoringTask.assign_regions`.


@dataclass
class ScoreSummary:
    """The result of a run. The fields, and those that a task's subclass adds, are the keys of `score --json`."""

    name: str
    model_id: str
    labels: str  # The URI of the prediction table.
    already_labelled: int = 0  # Rows that had predictions before the run. All other counts are for this run only.
    shards: int = 0
    scored: int = 0
    positive: int = 0
    rejected: int = 0  # Parts.
    first_reject: str | None = None
    runtime: str | None = None
    actors: int = 0
    model_busy: float = 0  # The fraction of the actors' time that they spent scoring.
    limited_by: str | None = None  # The bottleneck: decoding, model or writing.
    startup_seconds: float = 0  # Until the first actor had loaded the model.
    scoring_seconds: float = 0  # From then until the last prediction file was written.

    def add_counts(self, shard_summary: Self) -> None:
        """Add what `ScoringTask.record_result` has counted for one shard."""
        self.scored += shard_summary.scored
        self.positive += shard_summary.positive
        self.rejected += shard_summary.rejected
        self.first_reject = self.first_reject or shard_summary.first_reject


class ScoringTask[HeaderT: PartHeader](ABC):
    """The hooks through which the scorer uses a task, in the order in which it calls them.

    The driver constructs the object, and each worker receives a pickled copy. The driver and the decoding tasks do not
    import torch, so the module of a subclass must not.
    """

    CPU_BATCH_BYTES: ClassVar[int] = 256 << 10  # An actor on a CPU ends a batch when its inputs reach this size.
    CPUS_PER_ACTOR: ClassVar[int] = 8  # The CPUs that the model keeps busy with the inputs of one decoding thread.
    SUMMARY_CLASS: ClassVar[type[ScoreSummary]] = ScoreSummary

    def __init__(self, store: PredictionStore, use_cache: bool = True) -> None:
        self.store = store
        self.use_cache = use_cache  # Whether `decode_shard` may use the workspace's page cache.

    def create_summary(self) -> ScoreSummary:
        """Return a `SUMMARY_CLASS` whose counts are 0."""
        store = self.store
        return self.SUMMARY_CLASS(store.name, store.model_id, store.workspace.get_table_uri(store.table))

    @abstractmethod
    def decode_shard(
        self, shard_task: ShardScoringTask, preprocessor: Any, sample_size: int | None
    ) -> Iterator[tuple[HeaderT, Inputs]]:
        """Yield the header and the network inputs of each pending part of a shard.

        Called once for each shard with pending rows: in a thread of an actor on a CPU, or in a Ray task for an actor on
        a GPU. A retry must yield the same parts.

        Args:
            shard_task: The shard and its pending rows.
            preprocessor: The result of `ModelDirectory.load_preprocessor`.
            sample_size: The argument for `sample_items`. It is set only for `score --dry-run`.
        """

    @staticmethod
    def assign_regions(headers: Sequence[HeaderT], predictions: Predictions) -> list[np.ndarray | None]:
        """Return the detected regions of each part, or None. Called on a model actor after each batch of parts."""
        return [None] * len(headers)

    def record_result(self, result: PartResult[HeaderT], writer: PredictionWriter, summary: Any) -> None:
        """Pass `result` to `writer`, and count it in `summary`, a `SUMMARY_CLASS`, unless it is a duplicate.

        Called on a model actor for each part, with the writer and the summary of its shard. A task that rejects parts
        or detects regions overrides it.
        """
        rows = self.store.build_rows(result.header, result.scores)
        if writer.add_result(result.header["ids"], rows):
            summary.scored += len(rows)
            summary.positive += count_positive_rows(rows)


def sample_items[ItemT](items: list[ItemT], sample_size: int | None, shard_name: str) -> list[ItemT]:
    """Return all `items` if `sample_size` is None, or else a random sample that is seeded by `shard_name`.

    A prefix would be biased: for example, the first pages of an issue differ from its other pages.
    """
    if not sample_size:
        return items
    return Random(shard_name).sample(items, min(sample_size, len(items)))


def count_positive_rows(predictions: pa.Table) -> int:
    """Return the number of rows of `predictions` whose `label` is 1."""
    return int(predictions["label"].to_numpy().sum())
