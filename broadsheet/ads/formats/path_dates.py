"""Extraction of an issue's date from a path or a title that may also contain date ranges and digitisation dates."""

import re
from contextlib import suppress
from datetime import date
from itertools import pairwise
from typing import NamedTuple

from broadsheet.ads.formats import page_warnings

MIN_DIGITISATION_YEAR = 1995
MAX_RANGE_YEARS = 50  # A longer pair such as 19010203_20240115 is an issue's date and a scanning date.
_MONTH_ABBREVIATIONS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
MONTH_NAME_PATTERN = (
    rf"(?<![a-z])(?P<month>{'|'.join(_MONTH_ABBREVIATIONS)})(uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?"
)
_YEAR = r"(?<!\d)(?P<year>1[6-9]\d\d|20\d\d)"
_DATE_PATTERNS = [
    re.compile(_YEAR + r"([-_./])(?P<month>\d\d?)\2(?P<day>\d\d?)(?!\d)"),
    re.compile(_YEAR + r"(?P<month>\d\d)(?P<day>\d\d)(?=(\d\d)?(?!\d))"),  # An edition number may follow.
    re.compile(r"(?<!\d)(?P<day>\d\d?)\.(?P<month>\d\d?)\." + _YEAR + r"(?!\d)"),
    re.compile(rf"(?<!\d)(?P<day>\d\d?)(st|nd|rd|th)?[-_ ]{MONTH_NAME_PATTERN},?[-_ ]{_YEAR}(?!\d)", re.IGNORECASE),
    re.compile(rf"{MONTH_NAME_PATTERN} (?P<day>\d\d?)(st|nd|rd|th)?,? {_YEAR}(?!\d)", re.IGNORECASE),
]
_UNORDERED_DATE = re.compile(r"(?<!\d)\d\d?([-_. /]?)\d\d?\1(1[6-9]|20)\d\d(?!\d)")
_RANGE_SEPARATOR = re.compile(r"[-_ ]*(--|\u2013|\.\.|to|thru|through|until|till|bis|au)[-_ ]*| *- *", re.IGNORECASE)
_PROCESSING_WORD = (
    r"(batch|lot|reel|scan|scanned|ocr|digiti[sz]ed|export|exported|backup|delivery|delivered|shipment|upload|dump"
    r"|download|ingest|import|processed|received|created|run|job|lieferung|livraison)"
)
_PROCESSING_PREFIX = re.compile(rf"(?<![a-z]){_PROCESSING_WORD}([-_ ]?\d{{1,4}}[-_ ])?[-_ ]*((on|date)[-_ ]*)?$", re.I)
MAX_PREFIX_LENGTH = 30  # The number of characters before a date that are searched for a processing word.


class DateMatch(NamedTuple):
    """A date, and the regular expression match that locates it in its text."""

    value: date
    match: re.Match[str]


def find_date(text: str) -> DateMatch | None:
    """Return the issue's date in `text`, or None if there is none or it is ambiguous."""
    return select_date(text)[0]


def select_date(text: str) -> tuple[DateMatch | None, str | None]:
    """Return the issue's date in `text`, and a warning if a date was assumed or is ambiguous.

    The last date in `text` is selected, ignoring the endpoints of ranges and dates of digitisation.
    """
    candidates = _drop_ranges(_find_all_dates(text))
    if not candidates:
        warning = page_warnings.AMBIGUOUS_DATE_ORDER if _UNORDERED_DATE.search(text) else None
        return None, warning
    # A historic date in a name such as scan_19010203 is the issue's, unless a later name has another.
    if candidates[-1].value.year >= MIN_DIGITISATION_YEAR:
        unprefixed = [candidate for candidate in candidates if not _has_processing_prefix(candidate)]
        historic = [candidate for candidate in candidates if candidate.value.year < MIN_DIGITISATION_YEAR]
        if not (unprefixed or historic):
            return candidates[-1], page_warnings.PROCESSING_DATE
        candidates = unprefixed or historic
    first_year = min(candidate.value.year for candidate in candidates)
    max_year = max(first_year + 1, MIN_DIGITISATION_YEAR)
    selected = [candidate for candidate in candidates if candidate.value.year <= max_year][-1]
    if selected is not candidates[-1] and first_year >= MIN_DIGITISATION_YEAR:
        # Either date could be that of digitisation. An issue's directory is often named by its date alone.
        if _is_entire_path_segment(selected) or not _is_entire_path_segment(candidates[-1]):
            return None, page_warnings.CONFLICTING_DATES
        selected = candidates[-1]
    warning = page_warnings.DAY_FIRST_DATE if _is_day_first_assumed(selected) else None
    return selected, warning


def is_period_or_batch(name: str) -> bool:
    """Return whether `name` is only a date range, or only a processing word with a date. Neither is a title."""
    dates = _find_all_dates(name)
    if len(dates) == 1:
        return bool(_PROCESSING_PREFIX.match(name[: dates[0].match.start()]))
    return bool(dates) and dates[0].match.start() == 0 and not _drop_ranges(dates)


def _find_all_dates(text: str) -> list[DateMatch]:
    """Return the valid dates in `text`, ordered by their end offset."""
    dates = []
    for pattern in _DATE_PATTERNS:
        for match in pattern.finditer(text):
            month_name = match["month"].lower()
            with suppress(ValueError):
                month = int(month_name) if month_name.isdigit() else _MONTH_ABBREVIATIONS.index(month_name) + 1
                dates.append(DateMatch(date(int(match["year"]), month, int(match["day"])), match))
    return sorted(dates, key=lambda candidate: candidate.match.end())


def _drop_ranges(dates: list[DateMatch]) -> list[DateMatch]:
    """Return `dates` without the adjacent pairs that form a range."""
    range_endpoints: list[DateMatch] = []
    for start, end in pairwise(dates):
        separator = start.match.string[start.match.end() : end.match.start()]
        is_range = start.value != end.value and bool(_RANGE_SEPARATOR.fullmatch(separator))
        if separator in ("_", "__", " ") and start.value < end.value:
            contains_date = any(start.value <= other.value <= end.value for other in dates if other not in (start, end))
            is_range = contains_date or end.value.year - start.value.year <= MAX_RANGE_YEARS
        if is_range:
            range_endpoints += [start, end]
    return [candidate for candidate in dates if candidate not in range_endpoints]


def _has_processing_prefix(candidate: DateMatch) -> bool:
    start = candidate.match.start()
    return bool(_PROCESSING_PREFIX.search(candidate.match.string, max(start - MAX_PREFIX_LENGTH, 0), start))


def _is_entire_path_segment(candidate: DateMatch) -> bool:
    text = candidate.match.string
    start, end = candidate.match.span()
    return text[start - 1 : start] in ("", "/") and text[end : end + 1] in ("", "/")


def _is_day_first_assumed(candidate: DateMatch) -> bool:
    """Return whether `candidate` is numeric and day-first, and would be another valid date if read month-first."""
    value, match = candidate
    is_day_first = match["month"].isdigit() and match.start("day") < match.start("month")
    return is_day_first and value.day <= 12 and value.day != value.month
