"""Exports annotated and predicted advertisement areas to annotation tools, as COCO or Label Studio JSON."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from urllib.parse import quote

import pyarrow as pa

from broadsheet import storage
from broadsheet.ads.export.pages import ScoredPage
from broadsheet.ads.ground_truth import coco, label_studio
from broadsheet.ads.ground_truth.exported_image import ExportedImage
from broadsheet.ads.imaging import scans
from broadsheet.ads.imaging.geometry import Rectangle
from broadsheet.ads.imaging.scan_uri import strip_orientation
from broadsheet.export.exporter import OutputRow
from broadsheet.export.request import ExportRequest
from broadsheet.export.writers import encode_json
from broadsheet.storage import http

FORMATS = ("coco", "label-studio")
SCHEMA = pa.schema({"image": pa.string()})  # An `ExportedImage` as JSON.
SIZE_WITHOUT_SCAN = (1000, 1000)
MAX_REMOTE_SIDE_LENGTH = 3000  # In pixels, for a scan that the tool loads from an image server.


def export_page(request: ExportRequest, page: ScoredPage) -> Iterator[OutputRow]:
    """Yield the page with its annotated areas, or else with predicted ones. An audit page never has predictions."""
    image_uri = page.record["image_uri"]
    annotation = page.annotation
    has_model = request.predictions is not None
    if not annotation and not (image_uri and has_model):
        return
    is_finished = bool(annotation and annotation.finished)
    may_predict = has_model and not page.is_audit
    if request.format == "coco" and not is_finished and not may_predict:
        return  # A tool may drop the unfinished flag, and the page would then be imported as finished.
    ads: list[tuple[Rectangle, float | None]] = [(area, None) for area in annotation.ads] if annotation else []
    model_description = None
    if may_predict and not is_finished and not ads:
        ads = [(region.rectangle, round(region.score, 4)) for region in page.compute_ad_regions()]
        model_description = request.model_description
    file_uri = image_uri or page.record["ocr_uri"]
    assert file_uri  # Every page has a scan or an OCR file.
    path = page.get_collection_path(file_uri)
    url = _build_image_url(image_uri, path, request.base_url)
    size = scans.read_scan_size(image_uri) if image_uri else SIZE_WITHOUT_SCAN
    image = ExportedImage(path, url, size, is_finished, ads, model_description)
    yield {"image": encode_json(asdict(image)).decode()}


def _build_image_url(image_uri: str | None, path: str, base_url: str | None) -> str:
    """Return the URL from which the tool loads the scan whose path in its collection is `path`."""
    if image_uri and image_uri.startswith(http.URL_SCHEMES):
        return scans.resolve_download_uri(image_uri, MAX_REMOTE_SIDE_LENGTH)
    if base_url:
        return f"{base_url.rstrip('/')}/{quote(path)}"
    if image_uri and image_uri.startswith("s3://"):
        return strip_orientation(image_uri)
    return f"/data/local-files/?d={quote(path)}"


def write_document(request: ExportRequest, tables: Iterable[pa.Table], methods_note: str) -> None:
    """Write the pages of all partitions as one JSON document in `request.format`."""
    images = [ExportedImage(**json.loads(image)) for table in tables for image in table["image"].to_pylist()]
    document = coco.build_document(images) if request.format == "coco" else label_studio.build_document(images)
    storage.write_file(request.output_uri, encode_json(document))
