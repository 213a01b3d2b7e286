"""Reads pages with their predictions for the review app, and saves their annotations."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import date
from itertools import chain
from posixpath import dirname
from typing import NamedTuple, TypedDict

import pyarrow as pa

from broadsheet import storage
from broadsheet.ads.ad_shares import estimate_share_correction, read_audited_pages
from broadsheet.ads.ground_truth import areas
from broadsheet.ads.ground_truth.areas import PageAnnotation
from broadsheet.ads.identity import scan_fingerprints
from broadsheet.ads.imaging import scans
from broadsheet.ads.imaging.geometry import Rectangle
from broadsheet.ads.items import PageItemStore
from broadsheet.ads.search.scan import SearchRequest, search_boxes
from broadsheet.ads.shards import PageShard
from broadsheet.annotation import sampling, selections
from broadsheet.annotation.items import UNFINISHED_STATE, Item
from broadsheet.errors import InvalidFileError, MissingFileError
from broadsheet.review.proposals import Proposal, build_proposals
from broadsheet.review.queues import MODEL_QUEUE_NAMES
from broadsheet.review.scan_renderer import LEVEL_SIDES
from broadsheet.review.service import ReviewService
from broadsheet.tasks import ADS
from broadsheet.workspace import parquet
from broadsheet.workspace.catalog import CatalogEntry
from broadsheet.workspace.records import PageRecord, RectangleFields
from broadsheet.workspace.schemas import AREAS_TABLE, PAGES_TABLE, RECTANGLE_COLUMNS

MAX_SHARDS_PER_VOLUME = 40
MAX_SEARCH_HITS = 200


class VolumeKey(NamedTuple):
    """A volume is one year of one title. A year with more than `MAX_SHARDS_PER_VOLUME` shards has several parts."""

    title: str | None
    year: int | None
    part: int


class Volume(TypedDict):
    title: str | None
    year: int | None
    part: int
    pages: int  # The page count.
    first_shard: str  # The parts of a year divide its shards in order of name.


class VolumeList(TypedDict):
    complete: bool  # False while the catalog is still being read.
    volumes: list[Volume]


class ImageLevel(TypedDict):
    """One resolution at which the viewer can request a scan."""

    side: int
    width: int
    height: int


class IssuePage(Item):
    ads: list[Rectangle] | None  # The stored areas if `state` is set, or else the proposal if there is one.


class MatchingPage(Item):
    snippet: str  # Of the first matching box.
    box_ids: list[str]


class SearchResults(TypedDict):
    items: list[MatchingPage]
    has_more: bool  # Whether more than `MAX_SEARCH_HITS` boxes match.
    unscored_count: int  # See `SearchResult`.


class DisplayedBox(RectangleFields):
    box_id: str
    text: str | None
    source_label: str | None


class AnnotationStatus(TypedDict):
    label: PageAnnotation | None
    state: str | None


class PageDetails(AnnotationStatus):
    title: str | None
    day: date | None
    name: int | None  # The page number.
    size: tuple[int, int] | None  # Of the scan, in pixels.
    levels: list[ImageLevel]
    problem: str | None  # Why the scan cannot be read.
    audit: bool
    blind: bool  # Whether predictions are hidden, so that they cannot bias the label of an audit page.
    boxes: list[DisplayedBox]
    scores: list[list[float | None]]  # For each model, the score of each box.


class PageService:
    """The operations behind the app's page endpoints."""

    def __init__(self, review_service: ReviewService) -> None:
        self._review_service = review_service
        self._workspace = review_service.workspace
        self._items = PageItemStore(self._workspace)

    def find_first_page(self) -> Item | None:
        """Return the earliest page of the first shard, or None if there are no pages. It does not need the catalog."""
        shards = self._workspace.list_file_names(PAGES_TABLE)
        return min(self._items.list_items(shards[0]), key=_get_page_sort_key) if shards else None

    def list_volumes(self) -> VolumeList:
        """Return the volumes that the catalog has read so far."""
        refresh = self._review_service.refresh_catalog(ADS.name)
        is_complete = refresh.done()
        if is_complete:
            refresh.result()  # Raises the error of a failed refresh.
        volumes = [
            Volume(
                title=key.title,
                year=key.year,
                part=key.part,
                pages=sum(entry.size for entry in entries),
                first_shard=entries[0].shard,
            )
            for key, entries in self._group_entries_by_volume().items()
        ]
        return {"complete": is_complete, "volumes": volumes}

    def list_volume_pages(self, key: VolumeKey) -> list[Item]:
        """Return the pages of a volume in order of date and page number."""
        shards = [entry.shard for entry in self._group_entries_by_volume().get(key, ())]
        pages = self._list_sorted_pages(shards)
        return [page for page in pages if (page["title"], sampling.get_year(page)) == (key.title, key.year)]

    def list_issue_pages(self, shard: str, page_id: str, model_name: str | None, threshold: float) -> list[IssuePage]:
        """Return the pages that have the title and date of `page_id`, each with its advertisements."""
        pages = self._find_issue_pages(self.read_page(shard, page_id))
        ads_by_page: dict[str, list[Rectangle]] = {}
        for page_shard in {page["shard"] for page in pages}:
            page_ids = {page["id"] for page in pages if page["shard"] == page_shard}
            for proposed_id, proposal in self.propose_regions(page_shard, page_ids, model_name, threshold).items():
                ads_by_page[proposed_id] = proposal["ads"]
            for annotated_id, annotation in self._items.read_annotations(page_shard).items():
                ads_by_page[annotated_id] = list(annotation.ads)
        return [{**page, "ads": ads_by_page.get(page["id"])} for page in pages]

    def read_page(self, shard: str, page_id: str) -> PageRecord:
        """Return a page's row.

        Raises:
            MissingFileError: If `shard` does not contain `page_id`.
        """
        matches = parquet.filter_by_values(self._items.read_shard(shard), "page_id", [page_id]).to_pylist()
        if not matches:
            raise MissingFileError(f"the page {page_id} is not in the shard {shard}; reload the browser tab")
        return matches[0]

    def read_page_details(self, shard: str, page_id: str, model_names: list[str]) -> PageDetails:
        """Return everything that the app displays for a page, with the scores of each of `model_names`."""
        page = self.read_page(shard, page_id)
        area_rows = parquet.filter_by_values(self._workspace.read_table(AREAS_TABLE, shard), "page_id", [page_id])
        annotation = areas.build_page_annotations(area_rows).get(page_id)
        is_audit = page_id in self._read_audit_ids()
        is_blind = is_audit and not (annotation and annotation.finished)
        boxes_by_model = [
            self._read_scored_boxes(shard, page_id, None if is_blind else model_name)
            for model_name in model_names or [""]
        ]
        scan_size = scan_error = None
        try:
            if page["image_uri"]:
                scan_size = scans.read_scan_size(page["image_uri"])
        except InvalidFileError as error:
            scan_error = f"{page['image_uri']}: {error}"
        return {
            **_build_annotation_status(annotation),
            "title": page["title"],
            "day": page["issue_date"],
            "name": page["page_number"],
            "size": scan_size,
            "levels": _list_image_levels(scan_size or scans.BLANK_PAGE_SIZE),
            "problem": scan_error,
            "audit": is_audit,
            "blind": is_blind,
            "boxes": boxes_by_model[0].select(["box_id", *RECTANGLE_COLUMNS, "text", "source_label"]).to_pylist(),
            "scores": [boxes["score"].to_pylist() for boxes in boxes_by_model],
        }

    def propose_regions(
        self, shard: str, page_ids: set[str], model_name: str | None, threshold: float
    ) -> dict[str, Proposal]:
        """Return the proposals for `page_ids`, by page id. Unscored pages and audit pages have none."""
        predictions = self._review_service.find_prediction_store(ADS.name, model_name)
        if predictions is None:
            return {}
        return build_proposals(predictions, shard, page_ids - self._read_audit_ids(), threshold)

    def search_pages(self, query: str, model_name: str | None, keep: str | None, threshold: float) -> SearchResults:
        """Return the pages with boxes that match `query`, and that the model assigns to the class `keep` if given.

        With `keep`, unfinished audit pages are omitted, because a match would reveal a prediction.
        """
        predictions = self._review_service.find_prediction_store(ADS.name, model_name)
        catalog = self._review_service.refresh_catalog(ADS.name).result()
        result = search_boxes(catalog, SearchRequest(query, predictions, keep, threshold, limit=MAX_SEARCH_HITS))
        page_by_id = {page["id"]: page for page in self._list_sorted_pages({hit["shard"] for hit in result.hits})}
        hidden_ids = self._read_audit_ids() if keep else set()
        matches: dict[str, MatchingPage] = {}
        for hit in result.hits:
            page = page_by_id[hit["page_id"]]
            if page["id"] in hidden_ids and page["state"] in (None, UNFINISHED_STATE):
                continue
            match = matches.setdefault(page["id"], {**page, "snippet": hit["snippet"], "box_ids": []})
            match["box_ids"].append(hit["box_id"])
        has_more = result.match_count > len(result.hits)
        return {"items": list(matches.values()), "has_more": has_more, "unscored_count": result.unscored_count}

    def estimate_share_margins(self, model_name: str, threshold: float) -> tuple[float, float] | None:
        """Return how far the 95% interval of the corrected share of ads by words extends below and above it.

        The result is None if there are too few audit pages.
        """
        predictions, sample = self._review_service.select_audit_sample(ADS.name, model_name)
        correction = estimate_share_correction(read_audited_pages(predictions, sample, threshold), "words")
        return (correction.offset - correction.low, correction.high - correction.offset) if correction else None

    def save_annotation(
        self, shard: str, page_id: str, expected: PageAnnotation | None, new: PageAnnotation | None, queue_name: str
    ) -> AnnotationStatus:
        """Replace the annotation `expected` with `new`. None stands for an unlabelled page.

        Raises:
            EditConflictError: If the stored annotation is neither `expected` nor `new`.
        """
        self.read_page(shard, page_id)
        if expected is None and queue_name in MODEL_QUEUE_NAMES:
            selections.add_selections(
                self._workspace, ADS.name, selections.UNCERTAIN, [{"id": page_id, "shard": shard}]
            )
        page_shard = PageShard(self._workspace, shard)
        if new is not None:
            scan_fingerprints.record_fingerprints(page_shard, {page_id})
        areas.save_annotation(page_shard, page_id, expected, new)
        return _build_annotation_status(new)

    def _group_entries_by_volume(self) -> dict[VolumeKey, list[CatalogEntry]]:
        entries = self._review_service.get_partial_catalog(ADS.name).entries
        entries_by_volume = defaultdict[VolumeKey, list[CatalogEntry]](list)
        shard_counts = Counter[tuple[str | None, int | None]]()
        for entry in sorted(entries, key=lambda entry: ((entry.group or "").casefold(), entry.year or 0, entry.shard)):
            part = shard_counts[entry.group, entry.year] // MAX_SHARDS_PER_VOLUME
            entries_by_volume[VolumeKey(entry.group, entry.year, part)].append(entry)
            shard_counts[entry.group, entry.year] += 1
        return entries_by_volume

    def _list_sorted_pages(self, shards: Iterable[str]) -> list[Item]:
        return sorted(
            chain.from_iterable(storage.map_concurrently(self._items.list_items, shards)), key=_get_page_sort_key
        )

    def _find_issue_pages(self, record: PageRecord) -> list[Item]:
        """Return the pages of the issue of `record`. An undated issue is the pages of one directory and shard."""
        title, issue_date = record["title"], record["issue_date"]
        if issue_date is None:
            pages = self._list_sorted_pages([record["shard"]])
            return [page for page in pages if dirname(page["id"]) == dirname(record["page_id"])]
        entries = self._review_service.refresh_catalog(ADS.name).result().entries
        shards = [entry.shard for entry in entries if (entry.group, entry.year) == (title, issue_date.year)]
        return [page for page in self._list_sorted_pages(shards) if (page["title"], page["day"]) == (title, issue_date)]

    def _read_audit_ids(self) -> set[str]:
        return selections.read_selected_ids(self._workspace, ADS.name, selections.AUDIT)

    def _read_scored_boxes(self, shard: str, page_id: str, model_name: str | None) -> pa.Table:
        predictions = self._review_service.find_prediction_store(ADS.name, model_name)
        return parquet.filter_by_values(self._items.read_with_scores(predictions, shard), "page_id", [page_id])


def _list_image_levels(scan_size: tuple[int, int]) -> list[ImageLevel]:
    """Return the resolutions of a scan in increasing order. A scan that fits into a level has no larger ones."""
    side_by_size = {scans.fit_size(scan_size, side): side for side in reversed(LEVEL_SIDES)}
    return [{"side": side, "width": width, "height": height} for (width, height), side in sorted(side_by_size.items())]


def _build_annotation_status(annotation: PageAnnotation | None) -> AnnotationStatus:
    return {"label": annotation, "state": annotation.state if annotation else None}


def _get_page_sort_key(page: Item) -> tuple[date, object, str]:
    return page["day"] or date.min, page["name"] or 0, page["id"]
