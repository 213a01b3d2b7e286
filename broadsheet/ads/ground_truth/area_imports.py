"""Merges the areas of a file into the areas table without reverting later changes."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import TypedDict

import numpy as np
import pyarrow as pa

from broadsheet.ads.ground_truth.areas import (
    AreaRow,
    PageAnnotation,
    build_area_row,
    build_page_rows,
    get_annotated_categories,
    get_rectangle,
    group_rows_by_page,
    replace_pages,
)
from broadsheet.ads.shards import PageShard
from broadsheet.workspace import hashing, parquet
from broadsheet.workspace.schemas import AREAS_TABLE, TableSpec

COORDINATE_TOLERANCE = 1e-4  # In fractions of the page. An export and an annotation tool round coordinates.

IMPORTS_TABLE = TableSpec(
    "imports",
    pa.schema(
        {
            "page_id": pa.string(),
            "digest": pa.string(),
            "stored_digest": pa.string(),
            "annotated_at": pa.timestamp("us", "UTC"),
        }
    ),
)


class ImportRecord(TypedDict):
    """A row of `imports/`: one imported version of a page's areas. The latest version of a page is last.

    Release 0.6.0 stored the file's rows unchanged, and its records have a null `stored_digest` and `annotated_at`.
    """

    page_id: str
    digest: str  # Of the file's rows.
    stored_digest: str | None  # Of the rows that were stored.
    annotated_at: datetime | None  # From `AreaFile.timestamps`.


def compute_area_digest(rows: Iterable[AreaRow]) -> str:
    """Return the digest of a page's rectangles and labels. It is stored in imports/, so its input must not change."""
    return hashing.compute_digest([build_area_row(get_rectangle(row), row["label"]) for row in rows])


class AreaImport:
    """The import of a file's areas into one shard.

    Unless `overwrite` is set, a page keeps its state if its areas were edited in review, if the file's areas were
    imported before and have been replaced, cleared or marked unfinished since, or if they are older than those of the
    page's last import.

    Args:
        areas_by_page: The file's areas by page id. Pages of other shards are ignored.
        timestamps: When the file's areas were annotated, by page id.

    Attributes:
        kept_page_ids: After `merge`, the pages that differ from the file and keep their state.
        replaced_page_ids: After `merge`, the pages whose earlier, different areas are replaced.
    """

    def __init__(
        self,
        shard: PageShard,
        areas_by_page: Mapping[str, list[AreaRow]],
        timestamps: Mapping[str, datetime | None] | None = None,
        *,
        overwrite: bool = False,
    ) -> None:
        page_ids = [page["page_id"] for page in shard.read_pages("page_id")] if areas_by_page else []
        self._shard = shard
        self._overwrite = overwrite
        self._file_rows = {page_id: areas_by_page[page_id] for page_id in page_ids if page_id in areas_by_page}
        self._history = _read_import_history(shard) if self._file_rows else {}
        self._timestamps = timestamps or {}
        self._imported_rows: dict[str, list[AreaRow]] = {}
        self.kept_page_ids: set[str] = set()
        self.replaced_page_ids: set[str] = set()

    @property
    def imported_page_ids(self) -> set[str]:
        """After `merge`, the pages that have the file's areas."""
        return set(self._imported_rows)

    def merge(self, areas: pa.Table) -> pa.Table:
        """Return the shard's `areas` with the file's areas applied. Nothing is written."""
        stored_rows_by_page = group_rows_by_page(parquet.filter_by_values(areas, "page_id", list(self._file_rows)))
        self._imported_rows = {}
        self.kept_page_ids = set()
        self.replaced_page_ids = set()
        extended_rows = {}  # The pages that keep their annotation and gain the file's region categories.
        for page_id, file_rows in self._file_rows.items():
            stored_rows = stored_rows_by_page.get(page_id, [])
            stored_annotation = None
            if stored_rows and stored_rows[0]["finished"] is not None:
                stored_annotation = PageAnnotation.from_rows(stored_rows)
            file_annotation = PageAnnotation.from_rows(file_rows)
            is_equal = stored_annotation is not None and _is_same_annotation(stored_annotation, file_annotation)
            file_has_categories = get_annotated_categories(file_rows) is not None
            page_has_categories = get_annotated_categories(stored_rows) is not None
            if self._overwrite or self._can_replace(page_id, stored_annotation, stored_rows):
                if page_has_categories and not file_has_categories:
                    self._imported_rows[page_id] = build_page_rows(file_annotation, stored_rows)
                else:
                    self._imported_rows[page_id] = file_rows
                if _contains_manual_work(stored_annotation) and not is_equal:
                    self.replaced_page_ids.add(page_id)
            else:
                if not is_equal:
                    self.kept_page_ids.add(page_id)
                is_finished = stored_annotation is not None and stored_annotation.finished
                if is_finished and file_has_categories and not page_has_categories:
                    extended_rows[page_id] = build_page_rows(stored_annotation, file_rows)
        return replace_pages(areas, self._imported_rows | extended_rows)

    def store(self) -> None:
        """Merge into the stored areas, atomically with respect to review, and record the import."""
        if not self._file_rows:
            return
        self._shard.update(AREAS_TABLE, self.merge)
        for page_id, rows in self._imported_rows.items():
            digest = compute_area_digest(self._file_rows[page_id])
            other_records = [record for record in self._history.get(page_id, ()) if record["digest"] != digest]
            new_record = ImportRecord(
                page_id=page_id,
                digest=digest,
                stored_digest=compute_area_digest(rows),
                annotated_at=self._timestamps.get(page_id),
            )
            self._history[page_id] = [*other_records, new_record]
        records = (record for page_records in self._history.values() for record in page_records)
        self._shard.write(IMPORTS_TABLE, parquet.build_table(records, IMPORTS_TABLE.schema))

    def _can_replace(
        self, page_id: str, stored_annotation: PageAnnotation | None, stored_rows: Sequence[AreaRow]
    ) -> bool:
        """Return whether the file's areas can replace `stored_rows` without reverting a later change."""
        history = self._history.get(page_id, [])
        if _contains_manual_work(stored_annotation) and not _is_last_import(stored_rows, history):
            return False
        superseded_records = history
        if history and stored_annotation is not None and stored_annotation.finished:
            *superseded_records, current_record = history
            file_timestamp = self._timestamps.get(page_id)
            stored_timestamp = current_record["annotated_at"]
            if file_timestamp and stored_timestamp and file_timestamp < stored_timestamp:
                return False
        file_digest = compute_area_digest(self._file_rows[page_id])
        return all(record["digest"] != file_digest for record in superseded_records)


def _read_import_history(shard: PageShard) -> dict[str, list[ImportRecord]]:
    history: dict[str, list[ImportRecord]] = {}
    for record in shard.read(IMPORTS_TABLE).to_pylist():
        history.setdefault(record["page_id"], []).append(record)
    return history


def _is_last_import(stored_rows: Sequence[AreaRow], history: Sequence[ImportRecord]) -> bool:
    """Return whether `stored_rows` are the rows that the last import in `history` stored."""
    if not history:
        return False
    last_record = history[-1]
    return compute_area_digest(stored_rows) == (last_record["stored_digest"] or last_record["digest"])


def _contains_manual_work(annotation: PageAnnotation | None) -> bool:
    """Return whether replacing `annotation` would discard work. A mixed page without areas only requests areas."""
    return annotation is not None and (annotation.finished or bool(annotation.ads))


def _is_same_annotation(first: PageAnnotation, second: PageAnnotation) -> bool:
    """Return whether the annotations are equal within `COORDINATE_TOLERANCE`, in any order of their areas."""
    if first.finished != second.finished or len(first.ads) != len(second.ads):
        return False
    return np.allclose(sorted(first.ads), sorted(second.ads), rtol=0, atol=COORDINATE_TOLERANCE)
