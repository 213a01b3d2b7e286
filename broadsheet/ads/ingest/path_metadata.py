"""Inference of a page's title, date and number from its path."""

import re
from datetime import date
from typing import NamedTuple

from broadsheet.ads.formats.path_dates import (
    MONTH_NAME_PATTERN,
    DateMatch,
    find_date,
    is_period_or_batch,
    select_date,
)
from broadsheet.ads.ingest.path_normalization import FILE_KIND_PATTERN, get_page_path, strip_container_extensions

PAGE_NUMBER_LIMIT = 10**6  # Exclusive.

# A name that consists only of digits, punctuation and words that any delivery may use.
_GENERIC_NAME = re.compile(
    rf"([\W\d_]|({FILE_KIND_PATTERN}|issues?|editions?|ed|no|nr|p|vol|volume|year|data)(?![a-z]))*", re.IGNORECASE
)
_TITLE_CODE_PREFIX = re.compile(r"(?P<code>[0-9]{7,})[-_]")  # As in 0002647_18240217.


class PageMetadata(NamedTuple):
    """The title, date and number of a page."""

    title: str
    issue_date: date | None
    page_number: int | None
    date_warning: str | None  # Set if `issue_date` was assumed, or is None because it is ambiguous.


class MetadataOverride(NamedTuple):
    """The values that a METS, an option or a manifest gives for a page. None keeps the previous value."""

    title: str | None = None
    issue_date: date | None = None
    page_number: int | None = None
    date_warning: str | None = None

    def apply_to(self, metadata: PageMetadata) -> PageMetadata:
        """Return `metadata` with the values of this override. A new date also replaces the date warning."""
        if self.title is not None:
            metadata = metadata._replace(title=self.title)
        if self.issue_date is not None:
            metadata = metadata._replace(issue_date=self.issue_date, date_warning=self.date_warning)
        if self.page_number is not None:
            metadata = metadata._replace(page_number=self.page_number)
        return metadata


def parse_path(source_uri: str, path: str) -> PageMetadata:
    """Return the title, date and page number of the page at `path`, which is relative to `source_uri`."""
    names = _get_source_names(source_uri) + get_page_path(path).split("/")
    # The double slash keeps a date from including the file name: in 1901/12/10.xml, 10 is the page number.
    text = f"{'/'.join(names[:-1])}//{names[-1]}"
    date_match, date_warning = select_date(text)
    if date_match is None:
        return PageMetadata(_select_title(names[:-1], default=names[0]), None, _parse_page_number(text), date_warning)
    names_before_date = text[: _find_first_occurrence(text, date_match)].split("/")
    if title_code := _TITLE_CODE_PREFIX.fullmatch(names_before_date[-1]):
        title = title_code["code"]
    else:
        title = _select_title(names_before_date, default=names[0])
    start, end = date_match.match.span()
    page_number = _parse_page_number(f"{text[:start]}-{text[end:]}")
    return PageMetadata(title, date_match.value, page_number, date_warning)


def _get_source_names(source_uri: str) -> list[str]:
    """Return the trailing names of `source_uri`, starting at the last one that is not generic.

    A source such as gazette/1900/01 has its title in a parent directory. Directories above that are not the delivery's.
    """
    names = [name for name in strip_container_extensions(f"{source_uri}/").removeprefix("s3://").split("/") if name]
    for index in reversed(range(len(names))):
        if not _GENERIC_NAME.fullmatch(names[index]):
            return names[index:]
    return names


def _find_first_occurrence(text: str, date_match: DateMatch) -> int:
    """Return the offset of the first repetition in `text` of the date in `date_match`. The title precedes it."""
    offset = date_match.match.start()
    while True:
        earlier_match = find_date(text[:offset])
        if earlier_match is None or earlier_match.value != date_match.value:
            return offset
        offset = earlier_match.match.start()


def _select_title(names: list[str], default: str) -> str:
    return next((name.strip(" ._-") for name in reversed(names) if _is_title(name)), default)


def _is_title(name: str) -> bool:
    is_month = re.fullmatch(MONTH_NAME_PATTERN, name.lower())
    return not (_GENERIC_NAME.fullmatch(name) or is_month or is_period_or_batch(name))


def _parse_page_number(path: str) -> int | None:
    """Return the last number in the file name of `path`, if it is below `PAGE_NUMBER_LIMIT`."""
    numbers = [int(digits) for digits in re.findall(r"[0-9]+", path.rpartition("/")[2])]
    return numbers[-1] if numbers and numbers[-1] < PAGE_NUMBER_LIMIT else None
