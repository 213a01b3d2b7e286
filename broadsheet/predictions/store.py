"""The base class for storing one model's predictions, and for finding the rows that have none yet."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, NotRequired, ReadOnly, TypedDict

import numpy as np
import pyarrow as pa

from broadsheet.workspace.filters import NO_FILTER, RowFilter
from broadsheet.workspace.records import RejectRecord
from broadsheet.workspace.schemas import SCORE_REJECTS_TABLE, TableSpec
from broadsheet.workspace.workspace import Workspace


class ShardInfo(NamedTuple):
    """The current state of an input shard, which is the same for every model."""

    shard: str
    file_name: str  # The name of its prediction files: SHARD, or SHARD.FINGERPRINT if the shard can change.
    row_count: int


@dataclass(frozen=True, slots=True)
class ShardScoringTask:
    """The remaining work in one shard. It determines the rows to score, so a retried task yields the same rows."""

    shard: str
    file_name: str
    pending_row_count: int
    scored_row_count: int
    page_ids: tuple[str, ...] = ()  # The pages to score, or empty for the whole shard.
    boxless_page_count: int = 0  # Pending pages that have a scan and no boxes, in which a detector finds regions.

    @property
    def pending_count(self) -> int:
        """The number of results that complete the shard."""
        return self.pending_row_count + self.boxless_page_count


class ScoredPart(TypedDict):
    """Identifies rows that were scored together: some articles, or boxes of one page."""

    ids: ReadOnly[Sequence[str]]
    page_id: ReadOnly[NotRequired[str | None]]
    scan_used: ReadOnly[NotRequired[bool | None]]


@dataclass(frozen=True)
class PredictionStore(ABC):
    """One model's predictions in `labels/NAME/MODEL_ID`, with one file per input shard. Each task has a subclass.

    `score` calls `list_shards`, `plan_scoring` and `delete_stale_files` once, in that order. Its workers, which get
    pickled copies, then call `build_rows` for each scored part, and `is_current` and `write_file` for each shard.

    Attributes:
        TABLE: The table `labels` with the task's schema. Its first column is `ID_COLUMN`, and it has `score` and
            `label`.
        ID_COLUMN: The column that identifies a scored row.
        GROUP_COLUMN: The input column that `--title` filters on, and by which `compare` groups its counts.
        name: The model's name without @MODEL_ID.
    """

    TABLE: ClassVar[TableSpec]
    ID_COLUMN: ClassVar[str]
    GROUP_COLUMN: ClassVar[str]

    workspace: Workspace
    name: str
    model_id: str

    @property
    def description(self) -> str:
        """The model's name and id, for messages and exports."""
        return f"{self.name} ({self.model_id})"

    @property
    def table(self) -> TableSpec:
        """This model's prediction table."""
        return self.TABLE.get_subtable(self.name, self.model_id)

    @property
    def reject_table(self) -> TableSpec:
        """The table of the inputs that this model could not score."""
        return SCORE_REJECTS_TABLE.get_subtable(self.name, self.model_id)

    @property
    def prediction_tables(self) -> tuple[TableSpec, ...]:
        """Every table in which this model has output."""
        return (self.table,)

    @staticmethod
    @abstractmethod
    def list_shards(
        workspace: Workspace, shards: Collection[str] | None = None, row_filter: RowFilter = NO_FILTER
    ) -> list[ShardInfo]:
        """Return the input shards that have a row in `row_filter`, sorted by name.

        `score`, `status`, `compare` and `export` call it before they read any prediction.

        Args:
            shards: The names of the shards to consider. None or an empty collection means all.
        """

    def plan_scoring(self, shards: Sequence[ShardInfo]) -> list[ShardScoringTask]:
        """Return one task for each of `shards`. By default, a shard is complete if its prediction file exists."""
        written_files = set(self.workspace.list_file_names(self.table))
        plan = []
        for shard, file_name, row_count in shards:
            scored_row_count = row_count if file_name in written_files else 0
            plan.append(ShardScoringTask(shard, file_name, row_count - scored_row_count, scored_row_count))
        return plan

    def list_unprocessed_shards(self, shards: list[ShardInfo]) -> list[ShardInfo]:
        """Return those of `shards` that have neither predictions nor rejects."""
        file_names = {*self.workspace.list_file_names(self.table), *self.workspace.list_file_names(self.reject_table)}
        return [shard for shard in shards if shard.file_name not in file_names]

    def delete_stale_files(self, plan: Sequence[ShardScoringTask]) -> None:
        """Delete the files of earlier states of the shards in `plan`, and the rejects of its complete shards."""
        task_by_shard = {task.shard: task for task in plan}
        for table in (*self.prediction_tables, self.reject_table):
            is_reject_table = table.name == self.reject_table.name
            for file_name in self.workspace.list_file_names(table):
                task = task_by_shard.get(get_shard_name(file_name))
                if task is None:
                    continue
                if task.file_name != file_name or (is_reject_table and not task.pending_count):
                    self.workspace.delete_table_file(table, file_name)

    @abstractmethod
    def build_rows(self, part: ScoredPart, scores: np.ndarray) -> pa.Table:
        """Return the rows of `table` for `part`. `scores` is float32, with one value for each of `part["ids"]`."""

    def is_current(self, file_name: str) -> bool:
        """Return False if an ingest has changed the shard so that its prediction files no longer have `file_name`."""
        return True

    @abstractmethod
    def write_file(self, file_name: str, predictions: list[pa.Table], rejects: list[RejectRecord]) -> None:
        """Store the results of one shard. It is called once all its pending rows are scored or rejected.

        A retried task may call it again, which must not store a row twice.

        Args:
            predictions: The tables that `build_rows` returned, in any order.
        """

    def build_region_rows(self, page_id: str, regions: np.ndarray) -> pa.Table:
        """Return the rows for one page's detected regions. It is called only for a model that detects regions."""
        raise NotImplementedError

    def write_regions(self, file_name: str, regions: list[pa.Table]) -> None:
        """Store the tables that `build_region_rows` returned for one shard. It is called before `write_file`."""
        raise NotImplementedError

    def read_file(self, file_name: str) -> pa.Table:
        """Return the predictions in the file `file_name`, or an empty table if it does not exist."""
        return self.workspace.read_table(self.table, file_name)

    def read_rejects(self, file_name: str) -> pa.Table:
        """Return the rejects in the file `file_name`, or an empty table if it does not exist."""
        return self.workspace.read_table(self.reject_table, file_name)

    @abstractmethod
    def read_with_groups(self, shard: ShardInfo) -> pa.Table:
        """Return the predictions of `shard` with the columns `GROUP_COLUMN` and `year`. `compare` calls it."""


def get_shard_name(file_name: str) -> str:
    """Return the shard of a prediction file, which is named SHARD or SHARD.FINGERPRINT."""
    return file_name.rpartition(".")[0] or file_name
