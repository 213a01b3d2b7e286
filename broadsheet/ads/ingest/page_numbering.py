"""Page numbers for a METS that covers several issues."""

from collections import defaultdict
from contextlib import suppress
from datetime import date

from broadsheet.ads.formats.mets import MetsPage
from broadsheet.ads.ingest.issue_directory import IssueDirectory
from broadsheet.ads.ingest.path_metadata import parse_path
from broadsheet.ads.ingest.path_pattern import match_pattern
from broadsheet.errors import InvalidFileError


def compute_page_numbers(directory: IssueDirectory, pages: list[MetsPage], base_uri: str) -> list[int]:
    """Return each page's number within its issue. In a METS of several issues, ORDER may run through all of them."""
    issue_keys = [(page.issue_index, _find_issue_date(directory, page, base_uri)) for page in pages]
    orders_by_issue: dict[tuple[int | None, date | None], list[int]] = defaultdict(list)
    for issue_key, page in zip(issue_keys, pages, strict=True):
        if not page.is_target and issue_key != (None, None):
            orders_by_issue[issue_key].append(page.number)
    offsets = {}
    previous_max_order = None
    for issue_key, orders in sorted(orders_by_issue.items(), key=lambda item: min(item[1])):
        if previous_max_order is not None and min(orders) > previous_max_order:
            offsets[issue_key] = min(orders) - 1
        previous_max_order = max(orders)
    return [page.number - offsets.get(issue_key, 0) for issue_key, page in zip(issue_keys, pages, strict=True)]


def _find_issue_date(directory: IssueDirectory, page: MetsPage, base_uri: str) -> date | None:
    """Return the date of `page` from --pattern, or else from the METS, or else from its path."""
    source = directory.source
    if page.issue_date and not source.pattern:
        return page.issue_date
    href = (page.ocr_hrefs or page.scan_hrefs)[0]
    path = directory.get_expected_uri(href, base_uri).removeprefix(f"{source.uri}/")
    pattern_date = None
    if source.pattern:
        with suppress(InvalidFileError):  # The page is rejected later, when its metadata is merged.
            pattern_date = match_pattern(source.pattern, source.uri, path).issue_date
    return pattern_date or page.issue_date or parse_path(source.uri, path).issue_date
