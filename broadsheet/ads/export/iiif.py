"""Exports each page's predictions as an AnnotationPage of the IIIF Presentation API 3."""

from collections.abc import Iterator
from string import Formatter
from urllib.parse import quote

from broadsheet.ads.export.pages import ClassifiedBox, ScoredPage
from broadsheet.ads.formats.label_terms import LABEL_NAMES
from broadsheet.ads.imaging import scans
from broadsheet.ads.imaging.geometry import round_to_pixels
from broadsheet.errors import BroadsheetError
from broadsheet.export.request import ExportRequest
from broadsheet.export.writers import OutputFile, encode_json, sanitize_path
from broadsheet.workspace.records import PageRecord

CONTEXT_URL = "http://iiif.io/api/presentation/3/context.json"
DEFAULT_BASE_URL = "http://localhost"
TEMPLATE_FIELDS = ("page_id", "name", "collection", "title", "issue_date", "page_number")


def validate_canvas_template(template: str) -> None:
    """Raise `BroadsheetError` unless `template` has at least one placeholder, and only plain `TEMPLATE_FIELDS`."""
    try:
        placeholders = {
            (name, format_spec, conversion)
            for _, name, format_spec, conversion in Formatter().parse(template)
            if name is not None
        }
    except ValueError as error:
        raise BroadsheetError(f"--canvas={template!r} is not a valid template: {error}") from error
    allowed_placeholders = {(name, "", None) for name in TEMPLATE_FIELDS}
    if not placeholders or not placeholders <= allowed_placeholders:
        raise BroadsheetError(
            f"--canvas needs at least one of these fields in braces, and no others: {', '.join(TEMPLATE_FIELDS)}; "
            f"got {template!r}"
        )


def export_page(request: ExportRequest, page: ScoredPage) -> Iterator[OutputFile]:
    """Yield the file PAGE_ID.json, which has one tagging annotation per box."""
    path = f"{sanitize_path(page.record['page_id'])}.json"
    base_url = (request.base_url or DEFAULT_BASE_URL).rstrip("/")
    url = f"{base_url}/{quote(path)}"
    image_uri = page.record["image_uri"]
    scan_size = scans.read_scan_size(image_uri) if image_uri else None
    canvas_id = _build_canvas_id(request.canvas or f"{base_url}/{{page_id}}/canvas", page.record)
    annotations = [
        {
            "id": f"{url.removesuffix('.json')}/{box_number}",
            "type": "Annotation",
            "motivation": "tagging",
            "body": {
                "type": "TextualBody",
                "format": "text/plain",
                "language": "en",
                "value": LABEL_NAMES[box["label"]],
            },
            "target": f"{canvas_id}#xywh={_format_fragment(box, scan_size)}",
        }
        for box_number, box in enumerate(page.list_boxes(), start=1)
    ]
    document = {"@context": CONTEXT_URL, "id": url, "type": "AnnotationPage", "items": annotations}
    yield OutputFile(path, encode_json(document))


def _build_canvas_id(template: str, page: PageRecord) -> str:
    values = {**page, "name": page["page_id"].rpartition("/")[2]}
    return template.format(**{name: quote(str(values[name])) for name in TEMPLATE_FIELDS})


def _format_fragment(box: ClassifiedBox, scan_size: tuple[int, int] | None) -> str:
    """Return the value of `xywh` for `box`: in the scan's pixels, or in percent if the page has no scan."""
    rectangle = (box["x"], box["y"], box["width"], box["height"])
    coordinates = ",".join(map(str, round_to_pixels(rectangle, scan_size or (100, 100))))
    return coordinates if scan_size else f"percent:{coordinates}"
