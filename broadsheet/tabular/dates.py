"""Parses calendar dates from text, and infers the order of day and month in a file."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date, datetime

from broadsheet.errors import BroadsheetError

MONTH_NAMES = (  # English, German, Spanish, French and Italian.
    "january jan januar jänner enero ene janvier janv gennaio gen",
    "february feb februar febrero février févr febbraio",
    "march mar märz mär mrz marzo mars",
    "april apr abril abr avril avr aprile",
    "may mai mayo maggio mag",
    "june jun juni junio juin giugno giu",
    "july jul juli julio juillet juil luglio lug",
    "august aug agosto ago août",
    "september sep sept septiembre septembre settembre set",
    "october oct oktober okt octubre octobre ottobre ott",
    "november nov noviembre novembre",
    "december dec dezember dez diciembre dic décembre déc dicembre",
)
MONTH_BY_NAME = {name: number for number, names in enumerate(MONTH_NAMES, 1) for name in names.split()}
YEAR_FIRST = re.compile(r"(\d{4})[-/. 年년]+(\d\d?)[-/. 月월]+(\d\d?)[.日일]?(?: ?\(\w+\))?")
YEAR_LAST = re.compile(r"(?:[^\W\d]+\.?,? )?(\d\d?)([-/. ]) ?(\d\d?)\2 ?(\d{4}|\d\d)\.?")
TIME_DIRECTIVES = re.compile(r"[ ,T]*%[HI].*")
MIN_EVIDENCE_COUNT = 3  # Distinct dates with only one valid order. Fewer may be typing errors.


@dataclass
class OrderEvidence:
    """The dates of one numeric format, such as 25/12/2024, seen so far."""

    day_first: set[date] = field(default_factory=set)  # Valid only in this order.
    month_first: set[date] = field(default_factory=set)
    ambiguous_row_count: int = 0
    ambiguous_example: str = ""
    is_day_first: bool | None = None  # The order in which ambiguous dates have been read.


class DateParser:
    """Parses the dates of one file. The order of day and month is established separately for each separator."""

    def __init__(self, uri: str, date_format: str | None) -> None:
        self._uri = uri
        self._date_format = date_format
        self._evidence: dict[str, OrderEvidence] = defaultdict(OrderEvidence)

    def parse_dates(self, texts: Sequence[str], row_counts: Sequence[int]) -> list[date | None]:
        """Return the date of each of the distinct `texts`, which occur in `row_counts` rows, or None if it is invalid.

        Raises:
            BroadsheetError: If a date is ambiguous and no date format was given.
        """
        dates: list[date | None] = []
        ambiguous_dates = []
        for text, row_count in zip(texts, row_counts, strict=True):
            match = YEAR_LAST.fullmatch(text)
            if not match:
                dates.append(self._parse_unambiguous(text))
                continue
            first, separator, second, year = match.groups()
            full_year = year if len(year) == 4 else f"20{year}"
            day_first = _build_date(full_year, second, first)
            month_first = _build_date(full_year, first, second)
            if len(year) == 2:
                example_format = f"%d{separator}%m{separator}%y"
                is_valid_date = day_first is not None or month_first is not None
                dates.append(self._parse_short_year(text, example_format) if is_valid_date else None)
            elif self._date_format and f"%d{separator}%m" in self._date_format:
                dates.append(day_first)
            elif self._date_format and f"%m{separator}%d{separator}" in self._date_format:
                dates.append(month_first)
            else:
                evidence = self._evidence[separator]
                if day_first and not month_first:
                    evidence.day_first.add(day_first)
                elif month_first and not day_first:
                    evidence.month_first.add(month_first)
                elif day_first != month_first:
                    evidence.ambiguous_row_count += row_count
                    evidence.ambiguous_example = evidence.ambiguous_example or text
                    ambiguous_dates.append((len(dates), separator, day_first, month_first))
                dates.append(day_first or month_first)
        is_day_first_by_separator = {separator: self._resolve_order(separator) for separator in self._evidence}
        for index, separator, day_first, month_first in ambiguous_dates:
            is_day_first = is_day_first_by_separator[separator]
            if is_day_first is None:
                dates[index] = None
            else:
                dates[index] = day_first if is_day_first else month_first
        return dates

    def _resolve_order(self, separator: str) -> bool | None:
        """Return whether the day comes first in the ambiguous dates with `separator`, or None if they stay unread."""
        evidence = self._evidence[separator]
        if not evidence.ambiguous_row_count:
            return None
        min_count = min(MIN_EVIDENCE_COUNT, evidence.ambiguous_row_count)
        is_day_first = None
        # No locale writes the month first with dots.
        if not evidence.month_first and (separator == "." or len(evidence.day_first) >= min_count):
            is_day_first = True
        elif not evidence.day_first and len(evidence.month_first) >= min_count:
            is_day_first = False
        if is_day_first is not None and evidence.is_day_first in (None, is_day_first):
            evidence.is_day_first = is_day_first
            return is_day_first
        if self._date_format and evidence.is_day_first is None:
            return None
        conflict = ", and other dates have both orders" if evidence.day_first and evidence.month_first else ""
        raise BroadsheetError(
            f"in {self._uri}, {evidence.ambiguous_example} could start with the day or the month{conflict}; "
            f"pass --date-format '%d{separator}%m{separator}%Y' or '%m{separator}%d{separator}%Y'"
        )

    def _parse_unambiguous(self, text: str) -> date | None:
        """Parse a date that starts with the year or names the month."""
        if match := YEAR_FIRST.fullmatch(text):
            return _build_date(*match.groups())
        months = [MONTH_BY_NAME[word] for word in re.findall(r"[^\W\d]+", text.lower()) if word in MONTH_BY_NAME]
        numbers = sorted(re.findall(r"\d+", text), key=len)
        if not months or len(numbers) != 2 or len(numbers[0]) > 2:
            return None
        if len(numbers[1]) == 2 and re.fullmatch(r"(\w+, )?\d\d?[-/ ]\w+[-/ ]\d\d", text):
            return self._parse_short_year(text, "%d-%b-%y")
        # The last name is the month, because "mar" is also a weekday.
        return _build_date(numbers[1], months[-1], numbers[0]) if len(numbers[1]) == 4 else None

    def _parse_short_year(self, text: str, example_format: str) -> date | None:
        """Parse `text` with the date part of the date format, so that a time of day may follow in some rows only.

        Raises:
            BroadsheetError: If no date format was given.
        """
        if not self._date_format:
            raise BroadsheetError(
                f"in {self._uri}, {text} has no four-digit year; pass a --date-format such as '{example_format}', "
                "in which %y is a year from 1969 to 2068"
            )
        try:
            return datetime.strptime(text, TIME_DIRECTIVES.sub("", self._date_format)).date()
        except ValueError:
            return None


def _build_date(year: str, month: str | int, day: str) -> date | None:
    try:
        return date(int(year), int(month), int(day))
    except ValueError:
        return None
