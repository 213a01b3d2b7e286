"""Verification that OCR files which were paired by name are versions of one page."""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise

from broadsheet.ads.formats import multipage, registry
from broadsheet.ads.identity import page_content
from broadsheet.ads.ingest.discovery_records import DiscoveredPage, DiscoveryRecord, is_page
from broadsheet.errors import InvalidFileError
from broadsheet.storage import http

MIN_SHARED_BIGRAM_FRACTION = 0.5  # Of the file head that has fewer bigrams.
MIN_SHARED_BIGRAM_COUNT = 20  # Fewer may come from the masthead alone, which different pages have in common.
_OCR_TEXT = re.compile(rb'CONTENT="([^"]*)"|>([^<>]+)</(?:span|(?:\w+:)?Unicode)>')  # In ALTO, hOCR or PAGE.


def separate_different_pages(records: Iterable[DiscoveryRecord]) -> Iterator[DiscoveryRecord]:
    """Yield `records`, with each of a page's `alternate_ocr_uris` that contains another page removed and rejected.

    Examples are `a.zip/1.xml` beside `a/1.xml`, `P1.xml` beside `p1.xml`, and `alto/1.xml` beside an `hocr/1.html`
    that counts pages from 0.
    """
    record_list = list(records)
    recorded_uris = {record["ocr_uri"] for record in record_list}
    for record in record_list:
        if is_page(record) and record["alternate_ocr_uris"]:
            yield from _reject_mismatched_alternates(record, recorded_uris)
        else:
            yield record


def _reject_mismatched_alternates(page: DiscoveredPage, recorded_uris: set[str]) -> Iterator[DiscoveryRecord]:
    """Yield `page` without its mismatched alternates, and a reject for each of them that is not in `recorded_uris`."""
    mismatched_uris = [uri for uri in page["alternate_ocr_uris"] if _is_different_page(page["ocr_uri"], uri)]
    matching_page = page.copy()
    matching_page["alternate_ocr_uris"] = [uri for uri in page["alternate_ocr_uris"] if uri not in mismatched_uris]
    yield matching_page
    reason = f"the file's name pairs it with a different page: {page['ocr_uri']}; rename one of the two"
    for uri in mismatched_uris:
        if uri not in recorded_uris:
            yield {"source": page["source"], "ocr_uri": uri, "page_id": None, "reason": reason}


def _is_different_page(ocr_uri: str, alternate_uri: str) -> bool:
    """Return whether the two files have clearly different text. Remote and unreadable files give False.

    Two formats of one page usually start with the same words, and are then not parsed.
    """
    uris = (ocr_uri, alternate_uri)
    if any(map(http.parse_host, uris)):
        return False
    try:
        first_head, second_head = map(multipage.read_head, uris)
        has_different_formats = registry.detect_format(first_head) != registry.detect_format(second_head)
        if has_different_formats and _has_shared_bigrams(first_head, second_head):
            return False
        first_content, second_content = map(multipage.read_document, uris)
        if first_content == second_content:
            return False
        first_boxes = registry.read_page(first_content, {}, None).boxes
        second_boxes = registry.read_page(second_content, {}, None).boxes
    except InvalidFileError:
        return False
    return page_content.compare_text(first_boxes, second_boxes) is False


def _has_shared_bigrams(first_head: bytes, second_head: bytes) -> bool:
    """Return whether the heads of two OCR files have most of their pairs of consecutive words in common."""
    first_bigrams = _extract_bigrams(first_head)
    second_bigrams = _extract_bigrams(second_head)
    bigram_count = min(len(first_bigrams), len(second_bigrams))
    required_count = max(MIN_SHARED_BIGRAM_FRACTION * bigram_count, MIN_SHARED_BIGRAM_COUNT)
    return len(first_bigrams & second_bigrams) >= required_count


def _extract_bigrams(head: bytes) -> set[tuple[bytes, bytes]]:
    texts = (attribute_text + element_text for attribute_text, element_text in _OCR_TEXT.findall(head))
    return set(pairwise(b" ".join(texts).split()))
