"""The areas table, which `review` and `label ads` may change concurrently."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NotRequired, Self

import numpy as np
import pyarrow as pa

from broadsheet.ads.imaging.geometry import Rectangle, compute_covered_fractions
from broadsheet.ads.shards import PageShard
from broadsheet.annotation.items import UNFINISHED_STATE
from broadsheet.errors import EditConflictError
from broadsheet.workspace import parquet
from broadsheet.workspace.records import AreaRecord, RectangleFields
from broadsheet.workspace.schemas import AD, AREAS_TABLE, EDITORIAL

WHOLE_PAGE: Rectangle = (0.0, 0.0, 1.0, 1.0)
MIN_AD_OVERLAP = 0.5 - 1e-9  # The tolerance lets an exact half of a box pass despite floating-point error.


class AreaRow(RectangleFields):
    """An `AreaRecord` without its `page_id`. The first row of a page is `WHOLE_PAGE`, labelled editorial."""

    label: str | None
    finished: bool | None
    category: NotRequired[str | None]
    annotated_categories: NotRequired[list[str] | None]


def build_area_row(rectangle: Sequence[float], label: str | None, finished: bool = True) -> AreaRow:
    """Return the row of one area. The keys and their order enter the digests in imports/, so they must not change."""
    x, y, width, height = rectangle
    return {"x": x, "y": y, "width": width, "height": height, "label": label, "finished": finished}


def get_rectangle(row: RectangleFields) -> Rectangle:
    """Return the x, y, width and height of `row`."""
    return row["x"], row["y"], row["width"], row["height"]


def compute_ad_mask(boxes: np.ndarray, ad_areas: np.ndarray | Sequence[Rectangle]) -> np.ndarray:
    """Return for each rectangle in `boxes` whether `ad_areas` together cover at least half of it."""
    return compute_covered_fractions(boxes, np.array(ad_areas)) >= MIN_AD_OVERLAP


@dataclass(frozen=True)
class PageAnnotation:
    """The advertisement areas of one page. The field names are keys of the review API.

    Attributes:
        finished: Whether `ads` is complete, so that the rest of the page is editorial. If False, the page is mixed.
        ads: The areas, in fractions of the page.
    """

    finished: bool
    ads: tuple[Rectangle, ...] = ()

    @classmethod
    def from_rows(cls, rows: Iterable[AreaRow]) -> Self:
        """Build the annotation from the area rows of one page."""
        page_rows = list(rows)
        ads = tuple(get_rectangle(row) for row in page_rows if row["label"] == AD)
        return cls(finished=all(row["finished"] for row in page_rows), ads=ads)

    @property
    def state(self) -> str:
        """One of "mixed" (unfinished), "editorial" (no area), "ad" (the whole page) and "drawn" (other areas)."""
        if not self.finished:
            return UNFINISHED_STATE
        if not self.ads:
            return EDITORIAL
        return AD if self.ads == (WHOLE_PAGE,) else "drawn"

    def to_rows(self) -> list[AreaRow]:
        """Return the editorial row of the whole page, followed by one row for each advertisement."""
        ad_rows = [build_area_row(rectangle, AD, self.finished) for rectangle in self.ads]
        return [build_area_row(WHOLE_PAGE, EDITORIAL, self.finished), *ad_rows]


def build_page_annotations(areas: pa.Table) -> dict[str, PageAnnotation]:
    """Return the annotations in `areas` by page id. A cleared page, whose rows have a null `finished`, has none."""
    rows_by_page = group_rows_by_page(areas.filter(areas["finished"].is_valid()))
    return {page_id: PageAnnotation.from_rows(rows) for page_id, rows in rows_by_page.items()}


def group_rows_by_page(areas: pa.Table) -> dict[str, list[AreaRecord]]:
    """Return the rows of `areas` by page id, in table order."""
    rows_by_page: dict[str, list[AreaRecord]] = {}
    for row in areas.to_pylist():
        rows_by_page.setdefault(row["page_id"], []).append(row)
    return rows_by_page


def get_annotated_categories(page_rows: Iterable[AreaRow]) -> list[str] | None:
    """Return the region categories for which the page was annotated, or None if there is none."""
    for row in page_rows:
        if categories := row.get("annotated_categories"):
            return categories
    return None


def build_page_rows(annotation: PageAnnotation | None, category_source: Sequence[AreaRow]) -> list[AreaRow]:
    """Return the rows of `annotation`, with the category rows and `annotated_categories` of `category_source`.

    If `annotation` is None, the category data is kept with a null `finished`, so that undoing a clear restores it.
    """
    annotated_categories = get_annotated_categories(category_source)
    if annotation is None and annotated_categories is None:
        return []
    rows = (annotation or PageAnnotation(finished=False)).to_rows()
    rows[0]["annotated_categories"] = annotated_categories
    rows += [row.copy() for row in category_source if row.get("category")]
    for row in rows:
        row["finished"] = annotation.finished if annotation else None
    return rows


def read_finished_flags(shard: PageShard) -> dict[str, bool]:
    """Return, by page id, whether each annotated page of `shard` is finished."""
    annotations = build_page_annotations(shard.read(AREAS_TABLE))
    return {page_id: annotation.finished for page_id, annotation in annotations.items()}


def save_annotation(
    shard: PageShard, page_id: str, expected_annotation: PageAnnotation | None, new_annotation: PageAnnotation | None
) -> None:
    """Atomically replace the annotation of `page_id` with `new_annotation`. None clears it.

    Raises:
        EditConflictError: If the stored annotation is neither `expected_annotation` nor `new_annotation`.
    """

    def replace_annotation(areas: pa.Table) -> pa.Table:
        page_areas = parquet.filter_by_values(areas, "page_id", [page_id])
        stored_annotation = build_page_annotations(page_areas).get(page_id)
        if stored_annotation not in (expected_annotation, new_annotation):
            raise EditConflictError("this page was changed elsewhere")
        return replace_pages(areas, {page_id: build_page_rows(new_annotation, page_areas.to_pylist())})

    shard.update(AREAS_TABLE, replace_annotation)


def replace_pages(areas: pa.Table, rows_by_page: Mapping[str, Sequence[AreaRow]]) -> pa.Table:
    """Return `areas` with the rows of each page in `rows_by_page` replaced. An empty list removes the page."""
    other_areas = parquet.filter_by_values(areas, "page_id", list(rows_by_page), keep=False)
    new_rows = ({**row, "page_id": page_id} for page_id, page_rows in rows_by_page.items() for row in page_rows)
    return pa.concat_tables([other_areas, parquet.build_table(new_rows, AREAS_TABLE.schema)])
