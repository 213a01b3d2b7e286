"""Derives the ground truth of a shard's boxes from areas and from the delivery's labels."""

from collections.abc import Collection, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from broadsheet.ads.ground_truth.areas import build_page_annotations, compute_ad_mask
from broadsheet.ads.ground_truth.label_origins import AREAS_ORIGIN, DELIVERY_ORIGIN
from broadsheet.ads.ground_truth.label_sources import Delivery, get_delivery
from broadsheet.ads.imaging.geometry import get_rectangles
from broadsheet.ads.shards import PageShard
from broadsheet.workspace import parquet
from broadsheet.workspace.records import BoxGroundTruthRecord, PageRecord
from broadsheet.workspace.schemas import AD, BOX_GROUND_TRUTH_TABLE


def label_boxes(
    shard: PageShard, areas: pa.Table, deliveries: Collection[Delivery], audit_page_ids: Collection[str]
) -> pa.Table:
    """Return the truth/ads rows of `shard`.

    The boxes of a finished page are labelled by their overlap with `areas`. The boxes of an unannotated page get the
    delivery's labels if the delivery is in `deliveries`. Unfinished pages and `audit_page_ids` get no rows.
    """
    unfinished_page_ids = set(areas.filter(pc.invert(areas["finished"]))["page_id"].to_pylist())
    finished_areas = areas.filter(areas["finished"])
    finished_page_ids = set(finished_areas["page_id"].to_pylist())
    ad_areas = parquet.filter_by_values(finished_areas, "label", [AD])

    def has_label_source(page: PageRecord) -> bool:
        page_id = page["page_id"]
        if not page["box_count"] or page_id in audit_page_ids or page_id in unfinished_page_ids:
            return False
        return page_id in finished_page_ids or get_delivery(page) in deliveries

    page_ids = [page["page_id"] for page in shard.read_pages() if has_label_source(page)]
    boxes_by_page = shard.read_boxes_by_page() if page_ids else {}
    rows: list[BoxGroundTruthRecord] = []
    for page_id in page_ids:
        if page_id in finished_page_ids:
            page_ad_areas = parquet.filter_by_values(ad_areas, "page_id", [page_id])
            rows += _label_from_areas(page_id, boxes_by_page[page_id], page_ad_areas)
        else:
            rows += _label_from_delivery(page_id, boxes_by_page[page_id])
    return parquet.build_table(rows, BOX_GROUND_TRUTH_TABLE.schema)


def _label_from_areas(page_id: str, boxes: pa.Table, ad_areas: pa.Table) -> Iterator[BoxGroundTruthRecord]:
    ad_mask = compute_ad_mask(get_rectangles(boxes), get_rectangles(ad_areas))
    for box_id, is_ad in zip(boxes["box_id"].to_pylist(), ad_mask.tolist(), strict=True):
        yield {"box_id": box_id, "page_id": page_id, "label": int(is_ad), "origin": AREAS_ORIGIN}


def _label_from_delivery(page_id: str, boxes: pa.Table) -> Iterator[BoxGroundTruthRecord]:
    for box_id, source_label in zip(boxes["box_id"].to_pylist(), boxes["source_label"].to_pylist(), strict=True):
        if source_label is not None:
            yield {"box_id": box_id, "page_id": page_id, "label": int(source_label == AD), "origin": DELIVERY_ORIGIN}


def count_scan_only_ad_areas(shard: PageShard, areas: pa.Table, audit_page_ids: Collection[str]) -> list[int]:
    """Return the ad area count of each finished page that has no OCR file and is not in `audit_page_ids`."""
    page_ids = [page["page_id"] for page in shard.read_pages("page_id", "ocr_uri") if page["ocr_uri"] is None]
    annotations = build_page_annotations(parquet.filter_by_values(areas, "page_id", page_ids))
    return [
        len(annotation.ads)
        for page_id, annotation in annotations.items()
        if annotation.finished and page_id not in audit_page_ids
    ]
