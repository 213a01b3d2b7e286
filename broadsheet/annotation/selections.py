"""Records why each item was selected for annotation. The reason determines what its label may be used for."""

from collections.abc import Iterable
from typing import TypedDict

import pyarrow as pa

from broadsheet.workspace import parquet
from broadsheet.workspace.records import SelectionRecord
from broadsheet.workspace.schemas import SELECTIONS_TABLE
from broadsheet.workspace.workspace import Workspace

AUDIT = "audit"  # Drawn at random. It is never used for training.
UNCERTAIN = "uncertain"  # Selected as a hard case. It is never used to estimate an error rate.
PLAIN = "plain"  # Its use is not restricted.


class ItemKey(TypedDict):
    """Locates a page or an article."""

    id: str
    shard: str


def read_selections(workspace: Workspace, task: str) -> list[SelectionRecord]:
    """Return the selections of `task`, oldest first."""
    return workspace.read_table(SELECTIONS_TABLE, task).to_pylist()


def read_selected_ids(workspace: Workspace, task: str, reason: str) -> set[str]:
    """Return the ids of the items of `task` that were selected for `reason`."""
    return {selection["id"] for selection in read_selections(workspace, task) if selection["reason"] == reason}


def add_selections(workspace: Workspace, task: str, reason: str, items: Iterable[ItemKey]) -> None:
    """Record that `items` were selected for `reason`. An item that is already selected keeps its first reason."""
    rows = parquet.build_table(({**item, "reason": reason} for item in items), SELECTIONS_TABLE.schema)

    def append_new_rows(existing_rows: pa.Table) -> pa.Table:
        new_rows = parquet.filter_by_values(rows, "id", existing_rows["id"].to_pylist(), keep=False)
        return pa.concat_tables([existing_rows, new_rows])

    workspace.update_table(SELECTIONS_TABLE, task, append_new_rows)


def remove_selections(workspace: Workspace, task: str, item_ids: list[str]) -> None:
    """Delete the selections of `item_ids`."""
    workspace.update_table(
        SELECTIONS_TABLE, task, lambda rows: parquet.filter_by_values(rows, "id", item_ids, keep=False)
    )
