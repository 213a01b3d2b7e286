"""Reads the pages of an export's partition in reading order, with their predictions."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from itertools import chain, groupby
from posixpath import dirname

import numpy as np
import pyarrow as pa

from broadsheet import storage
from broadsheet.ads.ground_truth.areas import PageAnnotation
from broadsheet.ads.imaging.geometry import get_rectangles
from broadsheet.ads.imaging.regions import Region, merge_ad_boxes
from broadsheet.ads.imaging.scan_uri import strip_orientation
from broadsheet.ads.ingest.path_normalization import strip_container_extensions
from broadsheet.ads.items import PageItemStore
from broadsheet.ads.shards import PageShard, split_by_page
from broadsheet.annotation import selections
from broadsheet.evaluation.metrics import is_positive
from broadsheet.export.partitions import Partition, build_unscored_error
from broadsheet.export.request import ExportRequest
from broadsheet.storage import http
from broadsheet.workspace.records import BoxRecord, PageRecord, RejectRecord
from broadsheet.workspace.schemas import PAGES_TABLE, REGIONS_TABLE, TableSpec

PAGE_COLUMNS = PAGES_TABLE.select("page_id", "title", "issue_date", "page_number").schema
_NO_REGIONS = REGIONS_TABLE.schema.empty_table()


class ClassifiedBox(BoxRecord):
    """A box with its prediction."""

    score: float | None
    label: int  # 1 if the score is above the export's threshold.


@dataclass
class ScoredPage:
    """A page with everything that an export format needs of it."""

    record: PageRecord
    boxes: pa.Table  # The rows of `boxes/`, with a column `score`.
    is_ad: np.ndarray  # One boolean per box.
    annotation: PageAnnotation | None
    is_audit: bool
    regions: pa.Table  # The rows of `regions/`. It is empty unless `iter_pages` gets a `region_table`.
    reject: RejectRecord | None  # Set if scoring rejected the page.
    issue_id: str = ""  # `iter_pages` sets it, as it depends on the other pages of the same date.

    def list_boxes(self) -> list[ClassifiedBox]:
        """Return the boxes in reading order, with their predicted labels."""
        return self.boxes.append_column("label", [self.is_ad.astype(int)]).to_pylist()

    def compute_ad_regions(self) -> list[Region]:
        """Return the regions that adjacent advertisement boxes form."""
        return merge_ad_boxes(get_rectangles(self.boxes), self.boxes["score"].to_numpy(), self.is_ad)

    def get_collection_path(self, uri: str) -> str:
        """Return the path COLLECTION/... of the page's scan or OCR file `uri`. A URL is replaced by the page id."""
        page = self.record
        if uri.startswith(http.URL_SCHEMES):
            extension = "xml" if uri == page["ocr_uri"] else "jpg"
            return f"{page['page_id']}.{extension}"
        return page["collection"] + strip_container_extensions(strip_orientation(uri).removeprefix(page["source"]))


def iter_pages(
    request: ExportRequest, partition: Partition, with_annotations: bool, region_table: TableSpec | None
) -> Iterator[ScoredPage]:
    """Yield the pages of `partition` that match the row filter, issue by issue and in page order.

    Args:
        with_annotations: Whether to read `annotation` and `is_audit`. They are otherwise None and False.
        region_table: The table from which to read `regions`.

    Raises:
        BroadsheetError: If the model has neither scored nor rejected one of the pages.
    """
    audit_ids = set[str]()
    if with_annotations:
        audit_ids = selections.read_selected_ids(request.workspace, request.task, selections.AUDIT)

    def read_shard(shard_name: str) -> list[ScoredPage]:
        annotations = PageItemStore(request.workspace).read_annotations(shard_name) if with_annotations else {}
        shard = PageShard(request.workspace, shard_name)
        return _read_shard_pages(request, partition, shard, annotations, audit_ids, region_table)

    pages = sorted(chain.from_iterable(storage.map_concurrently(read_shard, partition.shards)), key=_get_sort_key)
    for _, issue_pages in groupby(pages, _get_issue_key):
        for edition_number, edition_pages in enumerate(_split_editions(list(issue_pages)), start=1):
            for page in edition_pages:
                page.issue_id = _build_issue_id(page.record, edition_number)
                yield page


def _read_shard_pages(
    request: ExportRequest,
    partition: Partition,
    shard: PageShard,
    annotations: dict[str, PageAnnotation],
    audit_ids: set[str],
    region_table: TableSpec | None,
) -> list[ScoredPage]:
    predictions = request.predictions
    records = shard.read_pages()
    shard_boxes = PageItemStore(request.workspace).read_with_scores(predictions, shard.name)
    boxes_by_page = split_by_page(shard_boxes)
    file_name = shard.get_prediction_file_name(records)
    regions_by_page = split_by_page(request.workspace.read_table(region_table, file_name)) if region_table else {}
    reject_by_page: dict[str, RejectRecord] = {}
    if predictions and (region_table or shard_boxes["score"].null_count):
        reject_by_page = {reject["page_id"]: reject for reject in predictions.read_rejects(file_name).to_pylist()}
    pages = []
    for record in records:
        if not _is_selected(record, partition, request):
            continue
        page_id = record["page_id"]
        boxes = boxes_by_page.get(page_id, shard_boxes.slice(0, 0))
        is_unscored = predictions is not None and boxes["score"].null_count > 0
        regions = regions_by_page.get(page_id, _NO_REGIONS)
        is_undetected = bool(region_table and record["image_uri"]) and not len(boxes) and not len(regions)
        reject = reject_by_page.get(page_id) if is_unscored or is_undetected else None
        if len(boxes) != record["box_count"] or (is_unscored and not reject):
            raise build_unscored_error(request, f"the boxes of {page_id}")
        if is_undetected and not reject and not _has_prediction_file(request, file_name):
            raise build_unscored_error(request, f"the regions of {page_id}")
        is_ad = is_positive(boxes["score"].to_numpy(), request.threshold)
        pages.append(ScoredPage(record, boxes, is_ad, annotations.get(page_id), page_id in audit_ids, regions, reject))
    return pages


def _has_prediction_file(request: ExportRequest, file_name: str) -> bool:
    assert request.predictions
    return bool(storage.get_version(request.workspace.get_file_uri(request.predictions.table, file_name)))


def _is_selected(page: PageRecord, partition: Partition, request: ExportRequest) -> bool:
    year = page["issue_date"].year if page["issue_date"] else None
    is_in_partition = (page["title"], year) == partition.group_and_year
    return is_in_partition and request.row_filter.matches(page["title"], page["issue_date"])


def _get_directory(page: ScoredPage) -> str:
    return dirname(page.record["page_id"])


def _get_issue_key(page: ScoredPage) -> tuple[date, str, str]:
    """Return what identifies the issue within a title. Undated pages form one issue per directory."""
    issue_date = page.record["issue_date"]
    if issue_date:
        return issue_date, page.record["collection"], ""
    return date.min, page.record["collection"], _get_directory(page)


def _get_sort_key(page: ScoredPage) -> tuple[tuple[date, str, str], int, str]:
    return _get_issue_key(page), page.record["page_number"] or 0, page.record["page_id"]


def _split_editions(pages: list[ScoredPage]) -> list[list[ScoredPage]]:
    """Return the pages of one date as one edition, or as one per directory if page numbers repeat."""
    page_numbers = [page.record["page_number"] for page in pages if page.record["page_number"] is not None]
    if len(set(page_numbers)) == len(page_numbers):
        return [pages]
    return [list(edition) for _, edition in groupby(sorted(pages, key=_get_directory), _get_directory)]


def _build_issue_id(page: PageRecord, edition_number: int) -> str:
    if not page["issue_date"]:  # The directory may continue in another shard, which is another partition.
        return f"{dirname(page['page_id'])}/undated-{page['shard'][-8:]}"
    escaped_title = (page["title"] or "untitled").replace("%", "%25").replace("/", "%2F")
    edition_suffix = f"-{edition_number}" if edition_number > 1 else ""
    return f"{page['collection']}/{escaped_title}/{page['issue_date']}{edition_suffix}"
