"""Format detection by content, and the registry of OCR readers."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple

from lxml import etree

from broadsheet.ads.formats import alto, hocr, page_warnings, page_xml, xml
from broadsheet.ads.formats.blocks import LogicalMap, PageLayout, ParsedBox, ScanSizeReader, build_boxes
from broadsheet.ads.imaging import scans
from broadsheet.errors import InvalidFileError
from broadsheet.workspace.schemas import AD

# `read_page` calls a reader once per page, with the uncompressed file, the METS entries for its element ids, and a
# function that returns the scan's size (None if the page has no scan). The reader returns the blocks in the file's own
# reading order, in fractions of the page. It raises `InvalidFileError` to reject the page.
type OcrReader = Callable[[bytes, LogicalMap, ScanSizeReader | None], PageLayout]

METS = "METS"
# In order of preference, for a page that is delivered in several formats.
READERS: dict[str, OcrReader] = {
    "ALTO": alto.read_blocks,
    "PAGE": page_xml.read_blocks,
    "hOCR": hocr.read_blocks,
}
FORMAT_BY_ROOT_NAME = {"alto": "ALTO", "pcgts": "PAGE", "mets": METS}  # The names are in lower case.
HOCR_SIGNATURE = rb"\bocr_page\b|\bocr-(system|capabilities)\b"
# These formats are detected only so that a reject can name them.
UNSUPPORTED_FORMAT_SIGNATURES = {
    "ABBYY FineReader XML": rb"abbyy\.com/FineReader|<block [^<]{0,200}blockType=",
    "iArchives XML": rb"iarchives\.com",
    "Olive XML": rb"<XMD-",
    "TEI": rb"<TEI\b",
    "DjVu XML": rb"<DjVuXML",
    "HTML without hOCR": rb"(?i)<html",
}
MAX_ROOT_NAME_LENGTH = 100  # In a reject's reason.


class OcrPage(NamedTuple):
    """The result of `read_page`."""

    format: str
    boxes: list[ParsedBox]  # In reading order.
    image_uri: str | None  # With the orientation in which the scan matches the boxes.
    warnings: list[str]


def detect_format(data: bytes) -> str:
    """Return a key of `READERS`, or `METS`, based on the first `xml.HEAD_BYTES` of `data`.

    Raises:
        InvalidFileError: If `data` is empty or has any other format. The message names the format if it is known.
    """
    head = xml.convert_utf16_to_utf8(data[: xml.HEAD_BYTES]).lstrip()
    if not head:
        raise InvalidFileError("the file is empty")
    root_name = _parse_root_name(head)
    document_name = xml.WRAPPED_ROOT_NAMES.get(root_name, root_name).lower()
    if document_name in FORMAT_BY_ROOT_NAME:
        return FORMAT_BY_ROOT_NAME[document_name]
    if re.search(HOCR_SIGNATURE, head):
        return "hOCR"
    description = _describe_unsupported_format(head, root_name)
    raise InvalidFileError(f"the file is {description}; the supported formats are {', '.join(READERS)} and {METS}")


def _parse_root_name(head: bytes) -> str:
    """Return the local name of the root element in `head`, or an empty string if `head` does not start as XML."""
    parser = etree.XMLPullParser(events=("start",), resolve_entities=False)
    with suppress(etree.XMLSyntaxError):  # The full parse reports any error after the root's start tag.
        parser.feed(head)
    return next((xml.get_local_name(element) for _, element in parser.read_events()), "")


def _describe_unsupported_format(head: bytes, root_name: str) -> str:
    for format_name, signature in UNSUPPORTED_FORMAT_SIGNATURES.items():
        if re.search(signature, head):
            return format_name
    if root_name:
        return f"XML with the root element <{root_name[:MAX_ROOT_NAME_LENGTH]}>"
    return "not XML, or is damaged before its root element"


def read_page(data: bytes, logical_map: LogicalMap, image_uri: str | None) -> OcrPage:
    """Parse an OCR file of any format in `READERS`.

    Args:
        data: The uncompressed file.
        logical_map: The labels and articles that a METS assigns to element ids.
        image_uri: The page's scan. Only its header is read, and only if the OCR file does not determine the page's
            size or the scan's orientation.

    Raises:
        InvalidFileError: If `data` is not a valid OCR file of one page.
    """
    format_name = detect_format(data)
    if format_name not in READERS:
        raise InvalidFileError(f"the file is {format_name}, not the OCR of a page")
    layout = READERS[format_name](data, logical_map, create_size_reader(image_uri))
    warnings = set(layout.warnings)
    ad_ids = {element_id for element_id, entry in logical_map.items() if entry.label == AD}
    unmatched_ad_ids = ad_ids.difference(layout.skipped_ids, *(block.element_ids for block in layout.blocks))
    if unmatched_ad_ids:
        warnings.add(page_warnings.UNMATCHED_AD_IDS)
    if image_uri and layout.blocks:
        image_uri = scans.resolve_oriented_uri(image_uri, layout.size)
    return OcrPage(format_name, build_boxes(layout.blocks, logical_map), image_uri, sorted(warnings))


def create_size_reader(image_uri: str | None) -> ScanSizeReader | None:
    """Return a function that reads the size of the scan at `image_uri` on its first call, or None without a scan."""
    return cache(partial(scans.read_scan_size, image_uri)) if image_uri else None
