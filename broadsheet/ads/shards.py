"""Access to a shard of pages, its boxes and the names of its prediction files."""

from collections.abc import Iterable
from itertools import groupby
from typing import cast

import pyarrow as pa

from broadsheet.workspace import hashing
from broadsheet.workspace.records import PageRecord
from broadsheet.workspace.schemas import (
    BOX_PREDICTIONS_TABLE,
    BOXES_TABLE,
    PAGES_TABLE,
    REGIONS_TABLE,
    SCORE_REJECTS_TABLE,
)
from broadsheet.workspace.shard import Shard

PAGES_PER_SHARD = 128
# The per-model tables whose files are named by `PageShard.get_prediction_file_name`, in the order of writing. A file
# in the last table marks its shard as scored.
PREDICTION_TABLES = (SCORE_REJECTS_TABLE, REGIONS_TABLE, BOX_PREDICTIONS_TABLE)


class PageShard(Shard):
    """A shard of the pages table, and of the tables that derive from it."""

    def read_pages(self, *column_names: str) -> list[PageRecord]:
        """Return the shard's pages. If `column_names` are given, the records have only those keys."""
        table = PAGES_TABLE.select(*column_names) if column_names else PAGES_TABLE
        return cast(list[PageRecord], self.read(table).to_pylist())

    def read_boxes_by_page(self) -> dict[str, pa.Table]:
        """Return the boxes of each page that has any, by page id."""
        return split_by_page(self.read(BOXES_TABLE))

    def get_prediction_file_name(self, pages: Iterable[PageRecord]) -> str:
        """Return the name of the shard's prediction files when it contains `pages`.

        The name includes a digest of each page's `version`, so it changes when a page is added, replaced or removed.
        """
        versions = sorted(page["version"] for page in pages)
        return f"{self.name}.{hashing.compute_digest(versions)}"

    def delete_predictions(self, pages: pa.Table) -> None:
        """Delete every model's prediction files for the state of the shard in which it contained `pages`."""
        file_name = self.get_prediction_file_name(pages.to_pylist())
        for table in reversed(PREDICTION_TABLES):
            for model_table in self.workspace.list_model_tables(table):
                self.workspace.delete_table_file(model_table, file_name)


def split_by_page(table: pa.Table) -> dict[str, pa.Table]:
    """Return a slice of `table` for each page id. The rows of each page must be contiguous."""
    slices = {}
    offset = 0
    for page_id, rows in groupby(table["page_id"].to_pylist()):
        row_count = sum(1 for _ in rows)
        slices[page_id] = table.slice(offset, row_count)
        offset += row_count
    return slices
