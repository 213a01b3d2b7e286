"""Detection of the PDF files that only repeat other pages of their issue directory, and are therefore not read."""

from collections import Counter
from collections.abc import Iterable
from datetime import date

from broadsheet.ads.imaging.scan_uri import parse_scan_uri
from broadsheet.ads.ingest.discovery_records import DiscoveredPage
from broadsheet.ads.ingest.path_normalization import get_page_stem


class RenditionDetector:
    """Compares PDF files with `pages`, the pages that the other files of their issue directory give.

    Args:
        assigned_uris: The OCR files of those pages, and the files of reel targets.
    """

    def __init__(self, pages: list[DiscoveredPage], assigned_uris: Iterable[str]) -> None:
        scan_pages = [page for page in pages if page["ocr_uri"] == page["image_uri"]]
        self._has_mets_pages = any(page["metadata_count"] for page in pages)
        self._ocr_stems = set(map(get_page_stem, assigned_uris))
        self._ocr_dates = {page["issue_date"] for page in pages if page["ocr_uri"] != page["image_uri"]}
        self._scan_count_by_date = Counter(page["issue_date"] for page in scan_pages)
        self._scan_count_by_stem = Counter(
            get_page_stem(parse_scan_uri(page["ocr_uri"]).file_uri) for page in scan_pages
        )

    def is_rendition_of_ocr_pages(self, uri: str, issue_date: date | None) -> bool:
        """Return whether a METS describes the directory, or a page with OCR has the PDF's stem or may have its date."""
        is_same_issue = issue_date in self._ocr_dates if issue_date else bool(self._ocr_dates)
        return self._has_mets_pages or is_same_issue or get_page_stem(uri) in self._ocr_stems

    def is_rendition_of_scans(self, uri: str, issue_date: date | None, page_count: int) -> bool:
        """Return whether scans with the PDF's stem or date can account for all its pages. A cover image cannot."""
        if self._scan_count_by_stem[get_page_stem(uri)] >= page_count:
            return True
        return self._scan_count_by_date[issue_date] >= page_count > 1
