"""Decides whether the files that ingest has found show a page that is, or was, in the workspace."""

from dataclasses import dataclass

from broadsheet.ads.identity import content_hashes, page_content, scan_fingerprints
from broadsheet.ads.identity.box_ids import parse_ocr_hash
from broadsheet.storage import http
from broadsheet.workspace.records import BoxRecord, PageRecord


@dataclass(frozen=True)
class StoredPage:
    """What the workspace records about the content of a current or withdrawn page.

    Attributes:
        content_hash: The hash from `content_hashes.read_hashes`.
        thumbnail: The thumbnail of the scan on which the page's areas were drawn, if one is stored.
    """

    page: PageRecord
    boxes: list[BoxRecord]
    content_hash: str | None
    thumbnail: bytes | None


def get_ocr_hash(boxes: list[BoxRecord]) -> str | None:
    """Return the hash of the OCR file from which one page's `boxes` were parsed, or None if there is no box."""
    return parse_ocr_hash(boxes[0]["page_id"], boxes[0]["box_id"]) if boxes else None


def compare_pages(stored: StoredPage, image_uri: str | None, boxes: list[BoxRecord]) -> bool | None:
    """Return whether the scan `image_uri` and `boxes` show the page `stored`, or None if nothing can be compared."""
    if boxes and get_ocr_hash(boxes) == stored.content_hash:
        return _compare_scans(stored, image_uri) is not False
    is_same_text = page_content.compare_text(stored.boxes, boxes)
    if is_same_text:
        return True
    is_same_scan = _compare_scans(stored, image_uri)
    if is_same_text is None:
        return is_same_scan
    # An OCR run with the wrong language model shares no text with its correction.
    return is_same_scan is True and page_content.has_same_layout(stored.boxes, boxes)


def _compare_scans(stored: StoredPage, image_uri: str | None) -> bool | None:
    """Return whether `image_uri` shows the page `stored`, or None if that cannot be determined.

    Only thumbnails can show that two scans differ: a rescan of the same page has another URL and another hash.
    """
    if image_uri is None:
        return None
    if http.parse_host(image_uri):
        return True if image_uri == stored.page["image_uri"] else None
    # The hash covers only samples of the file, so a thumbnail takes precedence.
    if stored.thumbnail is None:
        has_scan_hash = stored.page["ocr_uri"] is None and stored.content_hash is not None
        is_same_file = has_scan_hash and content_hashes.hash_scan(image_uri) == stored.content_hash
        return True if is_same_file else None
    thumbnail = scan_fingerprints.compute_thumbnail(image_uri)
    if thumbnail == stored.thumbnail:
        return True
    return scan_fingerprints.compare_thumbnails(stored.thumbnail, thumbnail)
