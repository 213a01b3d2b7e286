"""ALTO and hOCR files of several pages, which Tesseract writes for a multi-page TIFF file.

Such a file is split as text, so that reading one page does not parse all of them.
"""

import re
from functools import lru_cache

from broadsheet import storage
from broadsheet.ads.formats import xml
from broadsheet.ads.imaging.scan_uri import parse_scan_uri
from broadsheet.errors import InvalidFileError

_TESSERACT_SIGNATURE = re.compile(rb"""(?i)(<softwareName>|ocr-system['"] content=['"])tesseract""")
_PAGE_START = re.compile(rb"""<(?:Page\s|div class=['"]ocr_page['"])""")
_PAGES_END_TAGS = (b"</Layout>", b"</body>")


def count_pages(file_uri: str, head: bytes) -> int:
    """Return the page count of the OCR file that starts with `head`. Only a file by Tesseract is read in full."""
    if not _TESSERACT_SIGNATURE.search(head):
        return 1
    return max(len(_PAGE_START.findall(xml.read_xml(file_uri))), 1)


def build_page_uri(file_uri: str, frame: int) -> str:
    """Return the `ocr_uri` of a one-based page. The first has a fragment too, which marks the file as multi-page."""
    return f"{file_uri}#frame={frame}"


def read_document(ocr_uri: str) -> bytes:
    """Return the uncompressed OCR file, or for a result of `build_page_uri` a document with only that page.

    Raises:
        InvalidFileError: If the file is unreadable or truncated, or lacks the page.
    """
    file_uri, frame, _ = parse_scan_uri(ocr_uri)
    if file_uri == ocr_uri:
        return xml.read_xml(file_uri)
    header, *pages, trailer = _split_file(file_uri, storage.get_version(file_uri))
    if frame > len(pages):
        raise InvalidFileError(f"the OCR file has no page {frame}")
    return header + pages[frame - 1] + trailer


def read_head(ocr_uri: str) -> bytes:
    """Return `xml.read_head` of the document that `read_document` returns."""
    if parse_scan_uri(ocr_uri).file_uri == ocr_uri:
        return xml.read_head(ocr_uri)
    return read_document(ocr_uri)[: xml.HEAD_BYTES // 2]


@lru_cache(2)  # A page's file, and its alternate in another format.
def _split_file(file_uri: str, _version: str | None) -> list[bytes]:
    """Return the content before the first page, that of each page, and that after the last one."""
    data = xml.read_xml(file_uri)
    starts = [match.start() for match in _PAGE_START.finditer(data)]
    end = max(map(data.rfind, _PAGES_END_TAGS))
    if not starts or end < starts[-1]:
        raise InvalidFileError("the OCR file is truncated: its last page has no end")
    return [data[start:stop] for start, stop in zip([0, *starts, end], [*starts, end, len(data)], strict=True)]
