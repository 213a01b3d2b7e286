"""Exports each advertisement, or each detected region of other categories, as a JPEG crop with a row in regions.csv."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from broadsheet.ads.export.pages import PAGE_COLUMNS, ScoredPage
from broadsheet.ads.export.text import join_texts
from broadsheet.ads.grouping.advertisements import GroupedRegion, group_advertisements
from broadsheet.ads.grouping.detections import select_detections
from broadsheet.ads.imaging import scans
from broadsheet.ads.imaging.geometry import get_rectangles, round_to_pixels
from broadsheet.ads.imaging.regions import Region
from broadsheet.export.exporter import OutputRow
from broadsheet.export.request import ExportRequest
from broadsheet.export.writers import OutputFile, sanitize_path, write_rows
from broadsheet.workspace.schemas import AD_CATEGORY, BOXES_TABLE, RECTANGLE_COLUMNS

SCHEMA = pa.schema(
    [
        ("region_id", pa.string()),
        *PAGE_COLUMNS,
        *BOXES_TABLE.select(*RECTANGLE_COLUMNS).schema,
        ("score", pa.float32()),
        ("picture", pa.string()),
        ("text", pa.string()),
        ("category", pa.string()),
        ("origin", pa.string()),
    ]
)
UNLIMITED_SIDE_LENGTH = 1 << 20  # In pixels. No scan is larger, so none is scaled down.


def export_page(request: ExportRequest, page: ScoredPage) -> Iterator[OutputRow | OutputFile]:
    """Yield a row for each region of `page` in `request.categories`, and its crop if the page has a scan."""
    regions_by_category = {
        category: _find_regions(page, category, request.threshold) for category in request.categories
    }
    image_uri = page.record["image_uri"]
    texts = page.boxes["text"].to_pylist()
    has_regions = any(regions_by_category.values())
    scan = scans.load_scan(image_uri, UNLIMITED_SIDE_LENGTH) if has_regions and image_uri else None
    for category, regions in regions_by_category.items():
        id_prefix = page.record["page_id"] if category == AD_CATEGORY else f"{page.record['page_id']}-{category}"
        for region_number, (region, origin) in enumerate(regions, start=1):
            region_id = f"{id_prefix}-{region_number}"
            crop_path = None
            if scan:
                x, y, width, height = round_to_pixels(region.rectangle, scan.size)
                crop_path = f"{sanitize_path(region_id)}.jpg"
                yield OutputFile(crop_path, scans.encode_jpeg(scans.crop_scan(scan, (x, y, x + width, y + height))))
            yield {
                **page.record,
                **dict(zip(RECTANGLE_COLUMNS, region.rectangle, strict=True)),
                "region_id": region_id,
                "score": region.score,
                "picture": crop_path,
                "text": join_texts([texts[index] for index in region.box_indices]),
                "category": category,
                "origin": origin,
            }


def _find_regions(page: ScoredPage, category: str, threshold: float) -> list[GroupedRegion]:
    detections = select_detections(page.regions, category, threshold)
    if category == AD_CATEGORY:
        return group_advertisements(page.boxes, page.is_ad, detections)
    regions = []
    for detection in detections:
        box_indices = np.flatnonzero(detection.find_contained_boxes(get_rectangles(page.boxes))).tolist()
        regions.append(GroupedRegion(Region(detection.rectangle, box_indices, detection.score), "detector"))
    return regions


def write_index(request: ExportRequest, tables: Iterable[pa.Table], methods_note: str) -> None:
    """Write the rows of all partitions to regions.csv in the output directory."""
    write_rows(f"{request.output_uri}/regions.csv", "csv", tables, SCHEMA, overwrite=not request.is_rerun)
