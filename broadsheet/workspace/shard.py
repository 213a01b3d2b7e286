"""Access to the files of one shard, in any task's tables."""

from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa

from broadsheet import storage
from broadsheet.workspace.schemas import TableSpec
from broadsheet.workspace.workspace import Workspace


@dataclass(frozen=True)
class Shard:
    """A group of rows that is written, labelled and scored as a unit. It has at most one file, `name`, per table."""

    workspace: Workspace
    name: str

    def read(self, table: TableSpec) -> pa.Table:
        """Return the shard's rows of `table`, or an empty table if it has no file there."""
        return self.workspace.read_table(table, self.name)

    def write(self, table: TableSpec, rows: pa.Table) -> None:
        """Replace the shard's file of `table` with `rows` atomically, or delete the file if `rows` is empty."""
        self.workspace.write_table(table, self.name, rows)

    def update(self, table: TableSpec, update: Callable[[pa.Table], pa.Table]) -> None:
        """Apply `update` to the shard's rows of `table`, without losing another process's concurrent update."""
        self.workspace.update_table(table, self.name, update)

    def delete(self, table: TableSpec) -> None:
        """Delete the shard's file of `table` if it exists."""
        self.workspace.delete_table_file(table, self.name)

    def has_file(self, table: TableSpec) -> bool:
        """Return whether the shard has a file in `table`."""
        return bool(storage.get_version(self.workspace.get_file_uri(table, self.name)))
