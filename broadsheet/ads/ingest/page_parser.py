"""Parses the files of one page into box records."""

import json
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple, NotRequired, ReadOnly, TypedDict

from broadsheet.ads.formats import multipage, page_warnings, registry
from broadsheet.ads.formats.blocks import LogicalMapEntry, ParsedBox
from broadsheet.ads.identity.box_ids import format_box_id, hash_content
from broadsheet.ads.imaging.scan_uri import is_pdf, parse_scan_uri
from broadsheet.ads.imaging.scans import read_scan_size, resolve_oriented_uri
from broadsheet.ads.ingest.discovery_records import PDF
from broadsheet.ads.pdf import conversion
from broadsheet.errors import InvalidFileError
from broadsheet.workspace.records import BoxRecord

NO_OCR_FORMAT = "scan"  # The format of a page that has no text.
RECOGNIZED_FORMAT = "Tesseract OCR"  # The format of a page that --ocr tesseract has read.
PAGE_FORMATS = (*registry.READERS, PDF, RECOGNIZED_FORMAT)
OCR_OPTIONS_ADVICE = "--ocr tesseract with --ocr-language CODE reads it, and --ocr none ingests it without boxes"


class PageFiles(TypedDict):
    """The keys that `parse_page` reads. `DiscoveredPage` describes them."""

    page_id: ReadOnly[str]
    ocr_uri: ReadOnly[str | None]
    image_uri: ReadOnly[str | None]
    logical_map: ReadOnly[NotRequired[str | None]]  # JSON: a `LogicalMapEntry` for each element id.
    warnings: ReadOnly[NotRequired[list[str] | None]]
    ocr_option: ReadOnly[NotRequired[str | None]]
    recognized_uri: ReadOnly[NotRequired[str | None]]
    recognition_error: ReadOnly[NotRequired[str | None]]


class ParsedPage(NamedTuple):
    """The result of `parse_page`."""

    format: str
    boxes: list[BoxRecord]
    ocr_uri: str | None  # The URI for `read_ocr_document`, or None if the page has no text.
    image_uri: str | None  # Includes the fragment that selects the scan's orientation, if any.
    warnings: list[str]


def parse_page(page: PageFiles) -> ParsedPage:
    """Read the page's OCR or PDF text and assign box ids. For a page without text, only validate the scan's header.

    Raises:
        InvalidFileError: If the OCR file, or without one the scan, is missing or invalid.
    """
    if error := page.get("recognition_error"):
        raise InvalidFileError(error)
    if recognized_uri := page.get("recognized_uri"):
        parsed_page = _parse_document(page, recognized_uri, read_ocr_document(recognized_uri))
        return parsed_page._replace(format=RECOGNIZED_FORMAT)
    ocr_uri = page["ocr_uri"]
    if ocr_uri and is_pdf(ocr_uri):
        return _parse_pdf_page(page, ocr_uri)
    if ocr_uri and ocr_uri != page["image_uri"]:  # Before it is stored, a page without OCR has its scan as `ocr_uri`.
        return _parse_document(page, ocr_uri, read_ocr_document(ocr_uri))
    return _parse_scan_page(page)


def read_ocr_document(ocr_uri: str) -> bytes:
    """Return the single-page OCR document of a stored page. The text of a PDF page is converted to ALTO."""
    return conversion.build_alto(_read_pdf_content(ocr_uri)) if is_pdf(ocr_uri) else multipage.read_document(ocr_uri)


def needs_ocr(image_uri: str) -> bool:
    """Return whether a page without an OCR file has no text: it is a scan, or a PDF page without a text layer."""
    return not is_pdf(image_uri) or _read_pdf_content(image_uri).needs_ocr


def _read_pdf_content(uri: str) -> conversion.PdfPageContent:
    file_uri, frame, _ = parse_scan_uri(uri)
    return conversion.read_content(file_uri, frame)


def _parse_pdf_page(page: PageFiles, uri: str) -> ParsedPage:
    content = _read_pdf_content(uri)
    ocr_option = page.get("ocr_option")
    if not content.words.texts and not ocr_option:
        raise InvalidFileError(f"the PDF page has no text; {OCR_OPTIONS_ADVICE}")
    if not content.words.texts or (content.needs_ocr and ocr_option == "tesseract"):
        return _parse_scan_page(page)
    parsed_page = _parse_document(page, uri, conversion.build_alto(content))
    stamp_warnings = [page_warnings.PDF_STAMP_ONLY] if content.needs_ocr else []
    return parsed_page._replace(format=PDF, warnings=parsed_page.warnings + stamp_warnings)


def _parse_scan_page(page: PageFiles) -> ParsedPage:
    image_uri = page["image_uri"]
    assert image_uri is not None
    read_scan_size(image_uri)
    warnings = list(page.get("warnings") or [])
    if page.get("ocr_option") == "tesseract":
        warnings.append(page_warnings.OCR_PENDING)
    return ParsedPage(NO_OCR_FORMAT, [], None, resolve_oriented_uri(image_uri, None), warnings)


def _parse_document(page: PageFiles, ocr_uri: str, data: bytes) -> ParsedPage:
    encoded_entries = json.loads(page.get("logical_map") or "{}")
    logical_map = {element_id: LogicalMapEntry(*fields) for element_id, fields in encoded_entries.items()}
    ocr_page = registry.read_page(data, logical_map, page["image_uri"])
    return ParsedPage(
        format=ocr_page.format,
        boxes=_assign_box_ids(ocr_page.boxes, page["page_id"], hash_content(data)),
        ocr_uri=ocr_uri,
        image_uri=ocr_page.image_uri,
        warnings=sorted({*ocr_page.warnings, *(page.get("warnings") or [])}),
    )


def _assign_box_ids(boxes: Iterable[ParsedBox], page_id: str, ocr_hash: str) -> list[BoxRecord]:
    records: list[BoxRecord] = []
    occurrence_counts = Counter[str]()
    for box in boxes:
        block_id = box["block_id"] or ""
        occurrence_counts[block_id] += 1
        box_id = format_box_id(page_id, ocr_hash, block_id, occurrence_counts[block_id])
        records.append({**box, "page_id": page_id, "box_id": box_id})
    return records
