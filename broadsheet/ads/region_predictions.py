"""Stores the predictions of an ads model that also detects regions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import override

import numpy as np
import pyarrow as pa

from broadsheet import storage
from broadsheet.ads.predictions import PagePredictionStore
from broadsheet.ads.shards import PageShard
from broadsheet.evaluation.metrics import is_positive
from broadsheet.predictions.store import ShardInfo, ShardScoringTask
from broadsheet.workspace import parquet
from broadsheet.workspace.schemas import RECTANGLE_COLUMNS, REGION_CATEGORIES, REGIONS_TABLE, TableSpec

DETECTION_SCHEMA = REGIONS_TABLE.select("category", *RECTANGLE_COLUMNS, "score").schema


def build_region_table(regions: np.ndarray) -> pa.Table:
    """Return a table of `DETECTION_SCHEMA` from each region's index in `REGION_CATEGORIES`, rectangle and score."""
    category_indices, *value_columns = regions.reshape(-1, len(DETECTION_SCHEMA)).T
    categories = [REGION_CATEGORIES[int(index)] for index in category_indices]
    return pa.table([categories, *value_columns], schema=DETECTION_SCHEMA)


class RegionPredictionStore(PagePredictionStore):
    """Also stores regions, and includes in its plan the pages that have a scan and no boxes.

    A shard's region file has the name of its prediction file, which is written last and marks both as complete.
    """

    @property
    def region_table(self) -> TableSpec:
        """The table of this model's detected regions."""
        return REGIONS_TABLE.get_subtable(self.name, self.model_id)

    @property
    @override
    def prediction_tables(self) -> tuple[TableSpec, ...]:
        return self.table, self.region_table

    @override
    def plan_scoring(self, shards: Sequence[ShardInfo]) -> list[ShardScoringTask]:
        written_files = set(self.workspace.list_file_names(self.table))
        complete_files = written_files - set(self.workspace.list_file_names(self.reject_table))

        def add_boxless_pages(task: ShardScoringTask) -> ShardScoringTask:
            if task.file_name in complete_files:
                return task
            pages = PageShard(self.workspace, task.shard).read_pages("page_id", "box_count", "image_uri")
            boxless_pages = [page for page in pages if not page["box_count"]]
            pending_boxless_ids = {page["page_id"] for page in boxless_pages if page["image_uri"]}
            if task.file_name not in written_files:
                return replace(task, boxless_page_count=len(pending_boxless_ids))
            pending_boxless_ids -= set(self.read_regions(task.file_name)["page_id"].unique().to_pylist())
            pending_ids_with_boxes = set(task.page_ids) - {page["page_id"] for page in boxless_pages}
            page_ids = tuple(sorted(pending_ids_with_boxes | pending_boxless_ids))
            return replace(task, boxless_page_count=len(pending_boxless_ids), page_ids=page_ids)

        return list(storage.map_concurrently(add_boxless_pages, super().plan_scoring(shards)))

    @override
    def build_region_rows(self, page_id: str, regions: np.ndarray) -> pa.Table:
        """Return a page's rows of the regions table, from the values that `build_region_table` takes."""
        detections = build_region_table(regions)
        region_count = len(detections)
        columns = {
            **{name: detections[name] for name in detections.column_names},
            "region_id": [f"{page_id}#{self.model_id}:{index}" for index in range(region_count)],
            "page_id": [page_id] * region_count,
            "label": is_positive(detections["score"].to_numpy()).astype(np.int8),
            "model_id": [self.model_id] * region_count,
        }
        return pa.table(columns, REGIONS_TABLE.schema)

    @override
    def write_regions(self, file_name: str, regions: list[pa.Table]) -> None:
        """Replace the regions of the pages in `regions`, and keep those of the shard's other pages."""
        rows = parquet.upsert_rows(self.read_regions(file_name), pa.concat_tables(regions), "page_id")
        self.workspace.write_table(self.region_table, file_name, rows.sort_by("page_id"))

    def read_regions(self, file_name: str) -> pa.Table:
        """Return the regions in the file `file_name`, or an empty table if it does not exist."""
        return self.workspace.read_table(self.region_table, file_name)
