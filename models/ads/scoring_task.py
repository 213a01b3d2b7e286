"""The scoring hooks of the ads task. A part is a page, or some of the boxes of a page that has many."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NotRequired, Self, override

import numpy as np

from broadsheet.ads.page_cache import ShardCache
from broadsheet.ads.rejects import build_scan_reject, format_first_reject
from broadsheet.ads.shards import PageShard
from broadsheet.errors import BroadsheetError, InvalidFileError
from broadsheet.predictions.store import ShardScoringTask
from broadsheet.predictions.writer import PredictionWriter
from broadsheet.workspace.records import BoxRecord, PageRecord
from broadsheet.workspace.schemas import RECTANGLE_COLUMNS
from models.ads.preprocessing import DecodedPage, PagePreprocessor
from models.core.inputs import Inputs
from models.inference.predictions import Predictions
from models.inference.task import (
    PartHeader,
    PartResult,
    ScoreSummary,
    ScoringTask,
    count_positive_rows,
    sample_items,
)

BOX_COLUMNS = ["box_id", "text", *RECTANGLE_COLUMNS]


class PagePartHeader(PartHeader):
    """Identifies some boxes of a page. A rejected page has neither `scan_used` nor `keeps_regions`."""

    page_id: str
    keeps_regions: NotRequired[bool]  # Every part of a page has its scan, but only the first keeps the regions.
    is_cached: NotRequired[bool]  # Whether the page's image was in the page cache.
    cache_error: NotRequired[str | None]  # On the last page of a shard, the result of `ShardCache.save`.


@dataclass
class AdsScoreSummary(ScoreSummary):
    """Adds the counts of pages and regions. `scored` counts boxes, and `rejected` counts pages."""

    boxes_without_scan: int = 0
    pages_without_boxes: int = 0  # They are only searched for regions.
    regions: int | None = None  # Those with a score above the threshold. None if the model has no detector.
    rejected_boxes: int = 0
    cached_pages: int = 0  # Pages whose image was read from the page cache.
    cache_error: str | None = None  # The first error that prevented a write to the page cache.

    @override
    def add_counts(self, shard_summary: Self) -> None:
        super().add_counts(shard_summary)
        self.boxes_without_scan += shard_summary.boxes_without_scan
        self.pages_without_boxes += shard_summary.pages_without_boxes
        if shard_summary.regions is not None:
            self.regions = (self.regions or 0) + shard_summary.regions
        self.rejected_boxes += shard_summary.rejected_boxes
        self.cached_pages += shard_summary.cached_pages
        self.cache_error = self.cache_error or shard_summary.cache_error


class AdsScoringTask(ScoringTask[PagePartHeader]):
    """Scores the boxes of each page, and rejects a page whose scan is unreadable."""

    CPU_BATCH_BYTES = 48 << 20
    CPUS_PER_ACTOR = 1  # Decoding a scan takes longer than the model, and JPEG 2000 holds Python's global lock.
    SUMMARY_CLASS = AdsScoreSummary

    @override
    def decode_shard(
        self, shard_task: ShardScoringTask, preprocessor: PagePreprocessor, sample_size: int | None
    ) -> Iterator[tuple[PagePartHeader, Inputs]]:
        shard = PageShard(self.store.workspace, shard_task.shard)
        pages = shard.read_pages()
        boxes_by_page = shard.read_boxes_by_page()
        box_counts_match = all(len(boxes_by_page.get(page["page_id"], ())) == page["box_count"] for page in pages)
        if shard_task.file_name != shard.get_prediction_file_name(pages) or not box_counts_match:
            raise BroadsheetError(
                f"an ingest is changing the shard {shard.name}; wait for it to finish or run it again, then score"
            )
        pending_pages = [page for page in pages if _is_pending(page, shard_task)]
        has_scans = any(page["image_uri"] for page in pending_pages)
        cache = preprocessor.open_cache(shard) if self.use_cache and has_scans else None
        writable_cache = cache if sample_size is None else None  # A dry run writes nothing.
        if writable_cache and not shard_task.page_ids:
            writable_cache.load()
        for page in sample_items(pending_pages, sample_size, shard.name):
            boxes = boxes_by_page[page["page_id"]].select(BOX_COLUMNS).to_pylist() if page["box_count"] else []
            for header, inputs in self._decode_page(page, boxes, preprocessor, cache):
                if writable_cache and page is pending_pages[-1]:
                    header["cache_error"] = writable_cache.save()
                yield header, inputs

    def _decode_page(
        self, page: PageRecord, boxes: list[BoxRecord], preprocessor: PagePreprocessor, cache: ShardCache | None
    ) -> Iterator[tuple[PagePartHeader, Inputs]]:
        try:
            decoded_page = preprocessor.decode_page(page, cache)
        except InvalidFileError as error:
            reject = build_scan_reject(self.store.workspace, page, "score", error)
            header = PagePartHeader(ids=[box["box_id"] for box in boxes], page_id=page["page_id"], reject=reject)
            yield header, DecodedPage(preprocessor, None, None).build_inputs([])
            return
        if cache and decoded_page.has_scan and not decoded_page.is_cached:
            cache.add_image(page["version"], decoded_page.page_image)
        parts = decoded_page.iter_parts(boxes) if boxes else [(boxes, decoded_page.build_inputs(boxes))]
        for part_index, (part_boxes, inputs) in enumerate(parts):
            header = PagePartHeader(
                ids=[box["box_id"] for box in part_boxes],
                page_id=page["page_id"],
                scan_used=decoded_page.has_scan,
                keeps_regions=part_index == 0,
                is_cached=decoded_page.is_cached,
            )
            yield header, inputs

    @staticmethod
    @override
    def assign_regions(headers: Sequence[PagePartHeader], predictions: Predictions) -> list[np.ndarray | None]:
        regions: list[np.ndarray | None] = [None] * len(headers)
        scanned_indices = [index for index, header in enumerate(headers) if header.get("scan_used")]
        # `predictions.regions` is empty if the network has no detector.
        for index, page_regions in zip(scanned_indices, predictions.regions, strict=False):
            if headers[index]["keeps_regions"]:
                regions[index] = page_regions
        return regions

    @override
    def record_result(
        self, result: PartResult[PagePartHeader], writer: PredictionWriter, summary: AdsScoreSummary
    ) -> None:
        header = result.header
        box_count = len(header["ids"])
        result_ids = header["ids"] or [header["page_id"]]
        summary.cache_error = summary.cache_error or header.get("cache_error")
        if "reject" in header:
            if writer.add_result(result_ids, header["reject"]):
                summary.rejected += 1
                summary.rejected_boxes += box_count
                summary.first_reject = summary.first_reject or format_first_reject([header["reject"]])
            return

        box_rows = self.store.build_rows(header, result.scores)
        region_rows = None
        if result.regions is not None:
            region_rows = self.store.build_region_rows(header["page_id"], result.regions)
        if not writer.add_result(result_ids, box_rows, region_rows):
            return
        summary.scored += box_count
        summary.positive += count_positive_rows(box_rows)
        if region_rows is not None:
            summary.regions = (summary.regions or 0) + count_positive_rows(region_rows)
        if header["is_cached"] and header["keeps_regions"]:
            summary.cached_pages += 1
        if box_count == 0:
            summary.pages_without_boxes += 1
        if not header["scan_used"]:
            summary.boxes_without_scan += box_count


def _is_pending(page: PageRecord, shard_task: ShardScoringTask) -> bool:
    """Return whether `shard_task` includes `page`, and the page has boxes or a scan for the detector."""
    if shard_task.page_ids and page["page_id"] not in shard_task.page_ids:
        return False
    return bool(page["box_count"] or (shard_task.boxless_page_count and page["image_uri"]))
