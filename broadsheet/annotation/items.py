"""The base class for reading the items that people annotate, such as pages or articles."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from datetime import date
from typing import TYPE_CHECKING, Any, ClassVar, NotRequired

import numpy as np
import pyarrow as pa

from broadsheet import storage
from broadsheet.annotation import selections
from broadsheet.annotation.selections import ItemKey
from broadsheet.predictions.store import PredictionStore
from broadsheet.tasks import TASKS
from broadsheet.workspace.schemas import TableSpec
from broadsheet.workspace.workspace import Workspace

if TYPE_CHECKING:
    from broadsheet.workspace.catalog import CatalogEntry

UNFINISHED_STATE = "mixed"
EVALUATION_SCHEMA = pa.schema(
    {
        "id": pa.string(),  # The id of the row's item.
        "score": pa.float32(),
        "truth": pa.int8(),  # The label from a person, or null.
        "weak": pa.int8(),  # The label from the source data, or null.
        "text": pa.string(),
    }
)


class Item(ItemKey):
    """A page or an article as queues and samples list it. The keys are part of the review API."""

    group: str | None  # The value of the store's `GROUP_COLUMN`.
    title: str | None  # The value that `RowFilter.titles` matches: a newspaper title or a publisher.
    day: date | None
    name: int | str | None  # A page number or a headline, for display.
    empty: bool  # Whether it has no rows to score. The audit sample skips such items.
    annotatable: NotRequired[bool]  # Whether the queue "Sample" lists it even if `empty`, such as a scan without OCR.
    state: str | None  # None if not annotated, `UNFINISHED_STATE` if partly annotated, or else any other word.


@dataclass(frozen=True)
class ItemStore(ABC):
    """Reads one task's items for the catalog, the review queues and the audit sample. Each task has a subclass.

    Methods that take a shard are called from several threads at once.

    Attributes:
        TASK: The task's name in `broadsheet.tasks.TASKS`.
        TABLE: The table that has one row per item and one file per shard.
        GROUP_COLUMN: The column by which, with the date, the catalog counts items and samples are stratified.
        DATE_COLUMN: A date or timestamp column.
        IS_GROUPED_BY_TITLE: Whether `GROUP_COLUMN` is what `--title` filters on, so that the catalog can skip shards.
    """

    TASK: ClassVar[str]
    TABLE: ClassVar[TableSpec]
    GROUP_COLUMN: ClassVar[str]
    DATE_COLUMN: ClassVar[str]
    IS_GROUPED_BY_TITLE: ClassVar[bool] = False

    workspace: Workspace

    def read_shard(self, shard: str, *columns: str) -> pa.Table:
        """Return the rows of `TABLE` in `shard`, with `columns` or by default with all columns."""
        table = self.TABLE.select(*columns) if columns else self.TABLE
        return self.workspace.read_table(table, shard)

    @abstractmethod
    def list_items(self, shard: str) -> list[Item]:
        """Return every item of `shard`. It is called when a sample is drawn, or a queue or the audit is listed."""

    @abstractmethod
    def list_annotated_shards(self) -> list[str]:
        """Return the shards that may contain annotated items. The review queues call it."""

    @abstractmethod
    def read_evaluation_rows(self, predictions: PredictionStore, shard: str) -> pa.Table:
        """Return a table of `EVALUATION_SCHEMA` with each row of `shard` that has a score in `predictions`.

        The review queues call it to rank items, and `export` to estimate error rates on the audit sample.
        """

    @abstractmethod
    def find_trained_ids(self, shard: str, item_ids: Collection[str], training_set: Any) -> set[str]:
        """Return those of `item_ids` in `shard` that a model trained on. The audit excludes them.

        Args:
            training_set: The result of `read_training_set` of the task's model directory.
        """

    def find_ids_without_weak_labels(self, shards: Collection[str], entries: Collection[CatalogEntry]) -> set[str]:
        """Return the ids of the items in `shards` whose `weak` labels are unusable. By default, there are none.

        The queue of likely label errors calls it.

        Args:
            entries: The catalog of all shards.
        """
        return set()

    def compute_row_weights(self, rows: pa.Table) -> dict[str, np.ndarray]:
        """Return, for each unit in which the audit reports error rates, the amount of that unit in each of `rows`.

        `rows` come from `read_evaluation_rows`. By default, the only unit is the row.
        """
        return {TASKS[self.TASK].row_noun: np.ones(len(rows))}

    def list_selected_items(self, reason: str | None = None) -> list[Item]:
        """Return the items that were selected for `reason`, or for any reason, in the order of selection."""
        all_selections = selections.read_selections(self.workspace, self.TASK)
        matches = [selection for selection in all_selections if reason in (None, selection["reason"])]
        item_ids = {selection["id"] for selection in matches}
        shards = {selection["shard"] for selection in matches}
        item_by_id = self._find_items(item_ids, shards)
        if len(item_by_id) < len(item_ids):  # An ingest moves a changed article to a later shard.
            first_shard = min(shards)
            later_shards = [shard for shard in self.workspace.list_file_names(self.TABLE) if shard > first_shard]
            item_by_id |= self._find_items(item_ids, later_shards)
        return [item_by_id[selection["id"]] for selection in matches if selection["id"] in item_by_id]

    def _find_items(self, item_ids: set[str], shards: Collection[str]) -> dict[str, Item]:
        return {
            item["id"]: item
            for shard_items in storage.map_concurrently(self.list_items, shards)
            for item in shard_items
            if item["id"] in item_ids
        }
