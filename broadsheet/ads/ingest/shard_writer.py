"""Parses new and changed pages, and commits them to their shard."""

from collections import Counter
from collections.abc import Iterable
from typing import NotRequired, Protocol, TypedDict

import pyarrow as pa

from broadsheet.ads.ground_truth.label_origins import DELIVERY_ORIGIN
from broadsheet.ads.ingest.discovery_records import DiscoveredPage
from broadsheet.ads.ingest.page_parser import ParsedPage, parse_page
from broadsheet.ads.page_cache import retain_cached_pages
from broadsheet.ads.shards import PageShard
from broadsheet.errors import InvalidFileError
from broadsheet.workspace import parquet
from broadsheet.workspace.fencing import FencingToken
from broadsheet.workspace.records import BoxGroundTruthRecord, BoxRecord, PageRecord
from broadsheet.workspace.schemas import AD, BOX_GROUND_TRUTH_TABLE, BOXES_TABLE, EDITORIAL, PAGES_TABLE


class PageOutcome(TypedDict):
    """The result of ingesting one page. A rejected page has `reason`, and an accepted page has the other keys."""

    page_id: str
    reason: NotRequired[str]
    format: NotRequired[str]
    text_boxes: NotRequired[int]
    image_boxes: NotRequired[int]
    warnings: NotRequired[list[str]]


class IngestHook(Protocol):
    """Lets the caller of `write_pages` reject pages, and update other tables before the commit."""

    def check_page(self, page: PageRecord, boxes: list[BoxRecord], stored_page: PageRecord | None) -> None:
        """Check a new or changed page after parsing. `stored_page` is the page that it would replace.

        Raises:
            InvalidFileError: To reject the page.
        """

    def prepare_commit(self) -> None:
        """Run once before the shard is written, if at least one new or changed page was accepted."""


def write_pages(
    shard: PageShard, pages: Iterable[DiscoveredPage], fencing_token: FencingToken, hook: IngestHook | None = None
) -> list[PageOutcome]:
    """Parse `pages`, commit the new and changed ones to `shard`, and return the outcome of each page.

    The call is idempotent: a retried task returns the same outcomes, and skips the pages whose version is stored.

    Raises:
        BroadsheetError: If `fencing_token` is no longer current. Nothing is written.
    """
    stored_pages = shard.read(PAGES_TABLE)
    stored_pages_by_id: dict[str, PageRecord] = {page["page_id"]: page for page in stored_pages.to_pylist()}
    outcomes: list[PageOutcome] = []
    new_pages: list[PageRecord] = []
    new_boxes: list[BoxRecord] = []
    for page in pages:
        stored_page = stored_pages_by_id.get(page["page_id"])
        is_stored = stored_page is not None and stored_page["version"] == page["version"]
        try:
            parsed_page = parse_page(page)
            page_record = _build_page_record(page, parsed_page, shard.name)
            if hook and not is_stored:
                hook.check_page(page_record, parsed_page.boxes, stored_page)
        except InvalidFileError as error:
            outcomes.append({"page_id": page["page_id"], "reason": str(error)})
            continue
        outcomes.append(_build_outcome(page["page_id"], parsed_page))
        if not is_stored:
            new_pages.append(page_record)
            new_boxes += parsed_page.boxes
    if new_pages:
        fencing_token.check_current()
        if hook:
            hook.prepare_commit()
        _commit_pages(shard, stored_pages, new_pages, new_boxes)
    return outcomes


def _build_page_record(page: DiscoveredPage, parsed_page: ParsedPage, shard_name: str) -> PageRecord:
    return PageRecord(
        page_id=page["page_id"],
        collection=page["collection"],
        title=page["title"],
        issue_date=page["issue_date"],
        page_number=page["page_number"],
        source=page["source"],
        ocr_uri=parsed_page.ocr_uri,
        image_uri=parsed_page.image_uri,
        box_count=len(parsed_page.boxes),
        source_ad_count=sum(box["source_label"] == AD for box in parsed_page.boxes),
        shard=shard_name,
        version=page["version"],
    )


def _build_outcome(page_id: str, parsed_page: ParsedPage) -> PageOutcome:
    box_counts = Counter(box["kind"] for box in parsed_page.boxes)
    return PageOutcome(
        page_id=page_id,
        format=parsed_page.format,
        text_boxes=box_counts["text"],
        image_boxes=box_counts["image"],
        warnings=parsed_page.warnings,
    )


def _commit_pages(
    shard: PageShard, stored_pages: pa.Table, new_pages: list[PageRecord], new_boxes: list[BoxRecord]
) -> None:
    """Write the shard's tables. The pages table is last: until it is written, a rerun treats the pages as pending."""
    pages = parquet.build_table(new_pages, PAGES_TABLE.schema)
    boxes = parquet.build_table(new_boxes, BOXES_TABLE.schema)
    is_existing_shard = len(stored_pages) > 0
    if is_existing_shard:
        unchanged_pages = parquet.filter_by_values(stored_pages, "page_id", pages["page_id"].to_pylist(), keep=False)
        # Selecting by page also drops the boxes that an interrupted commit wrote without their pages.
        unchanged_page_ids = unchanged_pages["page_id"].to_pylist()
        unchanged_boxes = parquet.filter_by_values(shard.read(BOXES_TABLE), "page_id", unchanged_page_ids)
        pages = pa.concat_tables([unchanged_pages, pages])
        boxes = pa.concat_tables([unchanged_boxes, boxes])
        shard.delete_predictions(stored_pages)
        retain_cached_pages(shard, pages)
        shard.write(BOX_GROUND_TRUTH_TABLE, _drop_stale_ground_truth(shard.read(BOX_GROUND_TRUTH_TABLE), boxes))
    shard.write(BOXES_TABLE, boxes)
    shard.write(PAGES_TABLE, pages)
    if is_existing_shard:
        shard.delete_predictions(stored_pages)  # A concurrent scoring job may have written them again.
        retain_cached_pages(shard, pages)


def _drop_stale_ground_truth(ground_truth: pa.Table, boxes: pa.Table) -> pa.Table:
    """Return `ground_truth` without the rows of boxes absent from `boxes`, and without changed delivery labels."""
    source_labels = dict(zip(boxes["box_id"].to_pylist(), boxes["source_label"].to_pylist(), strict=True))

    def is_current(row: BoxGroundTruthRecord) -> bool:
        if row["box_id"] not in source_labels:
            return False
        label_name = AD if row["label"] else EDITORIAL
        return row["origin"] != DELIVERY_ORIGIN or source_labels[row["box_id"]] == label_name

    current_rows = [row for row in ground_truth.to_pylist() if is_current(row)]
    return parquet.build_table(current_rows, BOX_GROUND_TRUTH_TABLE.schema)
