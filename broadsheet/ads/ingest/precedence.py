"""The rules that select among discovery records of the same file or page.

Duplicates arise if several METS files list one page, or if sources overlap. The sort orders below define which record
is kept. `deduplicate_records` applies them in the dry run, and `spark_etl.ads.discovery` builds its windows from them.
"""

from collections.abc import Iterable, Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from broadsheet.ads.imaging.scan_uri import parse_scan_uri
from broadsheet.ads.ingest.discovery_records import (
    DiscoveredPage,
    DiscoveryRecord,
    DiscoveryReject,
    build_page_reject,
    is_page,
)


class SortKey(NamedTuple):
    """A column of `DISCOVERY_SCHEMA` to sort by. Nulls sort last in both directions."""

    column: str
    descending: bool = False


# Among records with the same `ocr_uri`, the first in this order is kept. A reject therefore overrides a page.
SAME_FILE_ORDER = (
    SortKey("reason", descending=True),
    SortKey("metadata_count", descending=True),
    SortKey("page_id"),
    SortKey("version"),
)
# Among pages that have one file as their `ocr_uri` or in their `alternate_ocr_uris`, the first in this order is kept.
SHARED_FILE_ORDER = (SortKey("metadata_count", descending=True), SortKey("ocr_uri"))
# The reason for a file whose page id belongs to another one. The arguments are that file and one of the two remedies.
DUPLICATE_ID_REASON = "its id belongs to another file: %s; if they are different pages, %s"
SAME_SOURCE_REMEDY = "rename one of the two"
OTHER_SOURCE_REMEDY = "ingest this source with another --collection"


def deduplicate_records(records: Sequence[DiscoveryRecord]) -> list[DiscoveryRecord]:
    """Return at most one of `records` per `ocr_uri`, in their original order.

    A record is dropped if its file is a scan of another page, or if it shares an OCR file with a preferred page. Of the
    remaining pages with one `page_id`, all but the first in `SHARED_FILE_ORDER` become rejects.
    """
    best_by_uri: dict[str, DiscoveryRecord] = {}
    for record in _sort_records(records, SAME_FILE_ORDER):
        best_by_uri.setdefault(record["ocr_uri"], record)
    pages = list(filter(is_page, records))
    dropped_uris = _find_paired_scans(pages) | _find_superseded_pages(pages)
    kept_records = {uri: record for uri, record in best_by_uri.items() if uri not in dropped_uris}
    return _reject_duplicate_ids([record for record in records if kept_records.get(record["ocr_uri"]) is record])


def _reject_duplicate_ids(records: list[DiscoveryRecord]) -> list[DiscoveryRecord]:
    owner_by_id: dict[str, DiscoveredPage] = {}
    rejects: dict[str, DiscoveryReject] = {}
    for page in _sort_records(filter(is_page, records), SHARED_FILE_ORDER):
        owner = owner_by_id.setdefault(page["page_id"], page)
        if owner is page:
            continue
        remedy = SAME_SOURCE_REMEDY if owner["source"] == page["source"] else OTHER_SOURCE_REMEDY
        rejects[page["ocr_uri"]] = build_page_reject(page, DUPLICATE_ID_REASON % (owner["ocr_uri"], remedy))
    return [rejects.get(record["ocr_uri"], record) for record in records]


def _find_paired_scans(pages: list[DiscoveredPage]) -> set[str]:
    """Return the scan files that belong to `pages`. Their own issue directory may have reported them as unpaired."""
    scan_uris = set()
    for page in pages:
        if page["image_uri"] is None:
            continue
        scan_uris.update(page["alternate_scan_uris"])
        if page["image_uri"] != page["ocr_uri"]:
            scan_uris.add(parse_scan_uri(page["image_uri"]).file_uri)
    return scan_uris


def _find_superseded_pages(pages: list[DiscoveredPage]) -> set[str]:
    """Return the `ocr_uri` of each page that shares an OCR file with a page before it in `SHARED_FILE_ORDER`."""
    owner_by_file: dict[str, str] = {}
    superseded_uris = set()
    for page in _sort_records(pages, SHARED_FILE_ORDER):
        for file_uri in (page["ocr_uri"], *page["alternate_ocr_uris"]):
            owner_uri = owner_by_file.setdefault(file_uri, page["ocr_uri"])
            if owner_uri != page["ocr_uri"]:
                superseded_uris.add(page["ocr_uri"])
    return superseded_uris


def _sort_records[T: Mapping[str, Any]](records: Iterable[T], order: Sequence[SortKey]) -> list[T]:
    sorted_records = list(records)
    for column, descending in reversed(order):  # Each pass is stable, so the first key has the highest priority.
        with_value = [record for record in sorted_records if record.get(column) is not None]
        without_value = [record for record in sorted_records if record.get(column) is None]
        sorted_records = sorted(with_value, key=itemgetter(column), reverse=descending) + without_value
    return sorted_records
