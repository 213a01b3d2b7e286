"""Stores an ads model's predictions of boxes."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import override

import numpy as np
import pyarrow as pa

from broadsheet import storage
from broadsheet.ads.page_cache import delete_partial_cache_files
from broadsheet.ads.shards import PageShard
from broadsheet.evaluation.metrics import is_positive
from broadsheet.predictions.store import PredictionStore, ScoredPart, ShardInfo, ShardScoringTask, get_shard_name
from broadsheet.workspace import parquet
from broadsheet.workspace.filters import NO_FILTER, RowFilter
from broadsheet.workspace.records import RejectRecord
from broadsheet.workspace.schemas import BOX_PREDICTIONS_TABLE, PAGES_TABLE
from broadsheet.workspace.workspace import Workspace


class PagePredictionStore(PredictionStore):
    """A shard's files are named SHARD.FINGERPRINT, so a change to any of its pages invalidates its predictions.

    A reject file exists as long as any page lacks predictions, so a prediction file without one is complete.
    """

    TABLE = BOX_PREDICTIONS_TABLE
    ID_COLUMN = "box_id"
    GROUP_COLUMN = "title"

    @staticmethod
    @override
    def list_shards(
        workspace: Workspace, shards: Collection[str] | None = None, row_filter: RowFilter = NO_FILTER
    ) -> list[ShardInfo]:
        filter_columns = ("title", "issue_date") if row_filter else ()

        def inspect_shard(shard_name: str) -> ShardInfo | None:
            shard = PageShard(workspace, shard_name)
            pages = shard.read_pages("version", "box_count", *filter_columns)
            if row_filter and not any(row_filter.matches(page["title"], page["issue_date"]) for page in pages):
                return None
            box_count = sum(page["box_count"] for page in pages)
            return ShardInfo(shard_name, shard.get_prediction_file_name(pages), box_count)

        shard_names = sorted(shards or workspace.list_file_names(PAGES_TABLE))
        return [shard for shard in storage.map_concurrently(inspect_shard, shard_names) if shard is not None]

    @override
    def plan_scoring(self, shards: Sequence[ShardInfo]) -> list[ShardScoringTask]:
        """Return one task for each of `shards`. In a scored shard, only the rejected pages are scored again."""
        task_by_file = {task.file_name: task for task in super().plan_scoring(shards)}
        incomplete_tasks = [
            task_by_file[file_name]
            for file_name in self.workspace.list_file_names(self.reject_table)
            if file_name in task_by_file and task_by_file[file_name].scored_row_count
        ]
        for task in storage.map_concurrently(self._select_unscored_pages, incomplete_tasks):
            task_by_file[task.file_name] = task
        return list(task_by_file.values())

    def _select_unscored_pages(self, task: ShardScoringTask) -> ShardScoringTask:
        """Return `task` restricted to the pages that have no predictions, which includes those without boxes."""
        scored_ids = set(self.read_file(task.file_name)["page_id"].unique().to_pylist())
        pages = PageShard(self.workspace, task.shard).read_pages("page_id", "box_count")
        unscored_pages = [page for page in pages if page["page_id"] not in scored_ids]
        pending_row_count = sum(page["box_count"] for page in unscored_pages)
        return replace(
            task,
            pending_row_count=pending_row_count,
            scored_row_count=task.scored_row_count - pending_row_count,
            page_ids=tuple(page["page_id"] for page in unscored_pages),
        )

    @override
    def delete_stale_files(self, plan: Sequence[ShardScoringTask]) -> None:
        super().delete_stale_files(plan)
        delete_partial_cache_files(self.workspace)

    @override
    def build_rows(self, part: ScoredPart, scores: np.ndarray) -> pa.Table:
        row_count = len(scores)
        columns = {
            "box_id": part["ids"],
            "page_id": [part["page_id"]] * row_count,
            "score": scores,
            "label": is_positive(scores).astype(np.int8),
            "model_id": [self.model_id] * row_count,
            "scan_used": [part["scan_used"]] * row_count,
        }
        return pa.table(columns, self.TABLE.schema)

    @override
    def is_current(self, file_name: str) -> bool:
        shard = PageShard(self.workspace, get_shard_name(file_name))
        return shard.get_prediction_file_name(shard.read_pages("version")) == file_name

    @override
    def write_file(self, file_name: str, predictions: list[pa.Table], rejects: list[RejectRecord]) -> None:
        """Merge `predictions` into the shard's file by page. The rejects are written first and deleted last."""
        if rejects:
            reject_rows = ({**reject, "model_id": self.model_id} for reject in rejects)
            reject_table = parquet.build_table(reject_rows, self.reject_table.schema)
            self.workspace.write_table(self.reject_table, file_name, reject_table)
        if predictions:
            rows = parquet.upsert_rows(self.read_file(file_name), pa.concat_tables(predictions), "page_id")
            parquet.write_even_if_empty(self.workspace.get_file_uri(self.table, file_name), rows.sort_by("page_id"))
        is_stale = not self.is_current(file_name)  # An ingest may have changed the shard during the write.
        if is_stale:
            for table in self.prediction_tables:
                self.workspace.delete_table_file(table, file_name)
        if is_stale or not rejects:
            self.workspace.delete_table_file(self.reject_table, file_name)

    def read_shards(self, shard_names: Collection[str]) -> pa.Table:
        """Return the current predictions of `shard_names` as one table."""
        shards = self.list_shards(self.workspace, shard_names)
        return pa.concat_tables(self.read_file(shard.file_name) for shard in shards)

    @override
    def read_with_groups(self, shard: ShardInfo) -> pa.Table:
        import pyarrow.compute as pc

        pages = self.workspace.read_table(PAGES_TABLE.select("page_id", "title", "issue_date"), shard.shard)
        pages = pages.append_column("year", pc.year(pages["issue_date"]))
        return self.read_file(shard.file_name).join(pages, "page_id")
