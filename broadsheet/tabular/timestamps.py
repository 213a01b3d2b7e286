"""Parses timestamps from text and numbers, and converts them to UTC. A value without a zone is taken to be in UTC."""

import re
import zoneinfo
from datetime import datetime
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from broadsheet.errors import BroadsheetError
from broadsheet.tabular.dates import DateParser

TIMESTAMP_TYPE = pa.timestamp("us")
# Values outside this range are placeholders, such as the year 9999.
MIN_TIMESTAMP = datetime(1600, 1, 1)
MAX_TIMESTAMP = datetime(2200, 1, 1)
UNIX_UNIT_BOUNDARIES = (1e11, 1e14, 1e17)  # Between seconds, milliseconds, microseconds and nanoseconds.
MICROSECONDS_PER_UNIX_UNIT = np.array([1e6, 1e3, 1, 1e-3])
MIN_UNIX_MICROSECONDS = 1e14  # In 1973. A smaller number of seconds has 8 digits, like the date 20240131.
MIN_TEXT_LENGTH = 6
MAX_TEXT_LENGTH = 100
COMPACT_FORMATS = {10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}  # By number of digits.
DATE_AND_TIME = (
    r"(?i)^(?P<date>.*?)(?:[ ,T:_-]+(?:(?:at|um|à|a las|ore|[|@]) )?"
    r"(?P<hour>\d\d?)[:h](?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))?"
    r" ?(?:(?P<meridiem>[ap])\.? ?m\b\.?|uhr|h\b)? ?(?P<zone>.*?)(?P<year> \d{4})?)?$"
)
REPLACEMENT_BY_PATTERN = {  # To the forms that DATE_AND_TIME matches.
    r"\s{2,}": " ",
    r"(?i)( \d\d?) ?([ap]\.?m\b)": r"\1:00 \2",
    r"(\d{4},? \d\d?)\.(\d\d)\.(\d\d)\b": r"\1:\2:\3",
    r"(\d{4},? \d\d?)\.(\d\d)\b": r"\1:\2",
    r"(:\d\d:\d\d),(\d)": r"\1.\2",
    r"^(\d\d?:\d\d[^,]*), (.*\d{4})$": r"\2 \1",
}
# North American names are those of RFC 5322. Names with several common meanings, such as IST and AST, are omitted.
ZONE_NAMES_BY_HOURS = {
    -10: "HST",
    -9: "AKST",
    -8: "PST AKDT",
    -7: "MST PDT",
    -6: "CST MDT",
    -5: "EST CDT",
    -4: "EDT",
    -3: "BRT ART",
    0: "Z UT UTC GMT WET",
    1: "CET MEZ BST WEST WAT",
    2: "CEST MESZ EET SAST CAT",
    3: "EEST MSK EAT",
    8: "HKT SGT AWST",
    9: "JST KST",
    9.5: "ACST",
    10: "AEST",
    10.5: "ACDT",
    11: "AEDT",
    12: "NZST",
    13: "NZDT",
}
MINUTES_BY_ZONE = {name: int(60 * hours) for hours, names in ZONE_NAMES_BY_HOURS.items() for name in names.split()}
ZONE_ALIASES = {"ET": "America/New_York", "CT": "America/Chicago", "MT": "America/Denver", "PT": "America/Los_Angeles"}


class TimestampParser:
    """Parses the times of one file."""

    def __init__(self, uri: str, date_format: str | None) -> None:
        self.date_format = date_format
        self._uri = uri
        self._date_parser = DateParser(uri, date_format)

    def null_out_of_range(self, times: pa.Array) -> pa.Array:
        """Return `times` with null in place of the values outside [`MIN_TIMESTAMP`, `MAX_TIMESTAMP`)."""
        low, high = (bound.value for bound in pc.min_max(times).values())
        if low is None or pa.scalar(MIN_TIMESTAMP).value <= low <= high < pa.scalar(MAX_TIMESTAMP).value:
            return times
        is_in_range = pc.and_(pc.greater_equal(times, MIN_TIMESTAMP), pc.less(times, MAX_TIMESTAMP))
        return pc.if_else(is_in_range, times, None)

    def parse_numbers(self, column: pa.Array) -> pa.Array:
        """Return the time of each number in `column`, or null if it is invalid.

        A number is a Unix time, whose unit follows from its magnitude, or a date such as 20240131 or 2024013123.
        """
        numbers = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        unit_indices = np.searchsorted(UNIX_UNIT_BOUNDARIES, numbers)
        microseconds = numbers * MICROSECONDS_PER_UNIX_UNIT[unit_indices]
        is_unix_time = (microseconds >= MIN_UNIX_MICROSECONDS) & (microseconds < pa.scalar(MAX_TIMESTAMP).value)
        times = pa.array(np.where(is_unix_time, microseconds, 0).astype(np.int64), TIMESTAMP_TYPE, mask=~is_unix_time)
        times = _replace_compact_times(numbers, times)
        if is_unix_time.all():
            return times
        has_eight_digits = (numbers > 1e7) & (numbers < 1e8)
        dates = _parse_digits(numbers, has_eight_digits, "%Y%m%d")
        return pc.coalesce(times, self.null_out_of_range(dates))

    def parse_text(self, column: pa.DictionaryArray) -> pa.Array:
        """Return the time of each value in the dictionary of `column`, or null if it is invalid.

        Raises:
            BroadsheetError: If a date is ambiguous, or the date format is invalid.
        """
        values = column.dictionary
        times = pa.nulls(len(values), TIMESTAMP_TYPE)
        if self.date_format:
            try:
                times = _parse_format(values, self.date_format)
            except (ValueError, re.error) as error:
                raise BroadsheetError(
                    f"--date-format={self.date_format!r} is not a strptime format such as %d/%m/%Y: {error}"
                ) from error
            values = pc.if_else(times.is_null(), values, None)
        if pc.string_is_ascii(values).false_count:
            values = pc.utf8_normalize(values, "NFKC")
        self._check_not_serial_numbers(values)
        is_numeric = pc.match_substring_regex(values, r"^\d{8,19}(\.\d+)?$")
        times = pc.coalesce(times, self.parse_numbers(pc.if_else(is_numeric, values, None).cast(pa.float64())))
        lengths = pc.utf8_length(values)
        is_excluded = pc.or_(
            is_numeric, pc.or_(pc.less(lengths, MIN_TEXT_LENGTH), pc.greater(lengths, MAX_TEXT_LENGTH))
        )
        values = pc.if_else(is_excluded, None, values)
        times = pc.coalesce(times, _parse_format(values, "ISO8601"))
        is_pending = pc.and_(times.is_null(), values.is_valid())
        if is_pending.true_count:
            row_counts = np.bincount(column.indices.drop_null().to_numpy(), minlength=len(values))
            parsed = self._parse_parts(values.filter(is_pending), pa.array(row_counts).filter(is_pending).to_numpy())
            times = pc.replace_with_mask(times, is_pending, parsed)
        return self.null_out_of_range(times)

    def _check_not_serial_numbers(self, values: pa.Array) -> None:
        """Raise `BroadsheetError` if all `values` are five-digit numbers, whose unit and epoch are unknown."""
        if len(values) and pc.match_substring_regex(values, r"^\d{5}([.,]\d+)?$").true_count == len(values):
            raise BroadsheetError(
                f"in {self._uri}, the dates are numbers such as {values[0]}, which may be a spreadsheet's serial "
                "numbers; format the column as dates and save it again"
            )

    def _parse_parts(self, values: pa.Array, row_counts: np.ndarray) -> pa.Array:
        """Split `values` into date, time of day and zone, so that Python parses only the distinct dates and zones."""
        for pattern, replacement in REPLACEMENT_BY_PATTERN.items():
            if pc.match_substring_regex(values, pattern).true_count:
                values = pc.replace_substring_regex(values, pattern, replacement)
        parts = pc.extract_regex(values, DATE_AND_TIME)

        def get_part(name: str) -> pa.Array:
            return pc.struct_field(parts, name).fill_null("")

        def get_number(name: str) -> np.ndarray:
            return pc.utf8_lpad(get_part(name), 1, "0").cast(pa.float64()).to_numpy()

        date_texts = pc.binary_join_element_wise(get_part("date"), get_part("year"), "").dictionary_encode()
        date_row_counts = np.bincount(date_texts.indices.to_numpy(), row_counts).astype(int).tolist()
        dates = self._date_parser.parse_dates(date_texts.dictionary.to_pylist(), date_row_counts)
        midnights = pa.array(dates, pa.date32()).cast(TIMESTAMP_TYPE).take(date_texts.indices)
        hours, minutes, seconds = map(get_number, ("hour", "minute", "second"))
        meridiems = pc.ascii_lower(get_part("meridiem"))
        is_am, is_pm = (pc.equal(meridiems, letter).to_numpy(zero_copy_only=False) for letter in "ap")
        hours = np.where(is_am & (hours == 12), 0, hours)
        hours = np.where(is_pm & (hours < 12), hours + 12, hours)
        is_invalid = (hours * 60 + minutes > 24 * 60) | (minutes > 59) | (seconds >= 61)
        microseconds = np.round((hours * 3600 + minutes * 60 + seconds) * 1e6).astype(np.int64)
        local_times = pc.add(midnights, pa.array(microseconds, pa.duration("us"), mask=is_invalid))
        return _convert_to_utc(local_times, get_part("zone").dictionary_encode())


def _convert_to_utc(local_times: pa.Array, zone_texts: pa.DictionaryArray) -> pa.Array:
    """Return `local_times`, which are in the zones `zone_texts`, in UTC, or null where the zone is unknown."""
    zones = list(map(_parse_zone, zone_texts.dictionary.to_pylist()))
    offsets = pa.array([60 * zone if isinstance(zone, int) else None for zone in zones], pa.duration("s"))
    times = pc.subtract(local_times, offsets.take(zone_texts.indices))
    for index, zone in enumerate(zones):
        if isinstance(zone, str):
            times_in_zone = pc.if_else(pc.equal(zone_texts.indices, index), local_times, None)
            zoned_times = pc.assume_timezone(times_in_zone, zone, ambiguous="earliest", nonexistent="latest")
            times = pc.coalesce(times, zoned_times.cast(TIMESTAMP_TYPE))
    return times


def _parse_zone(text: str) -> int | str | None:
    """Return minutes east of UTC, the name of a zone in the IANA database, or None for an unknown zone."""
    if offset := re.match(r"(?i)\(?(?:GMT|UTC?)? ?([-+\u2212])([01]?\d)(?::?([0-5]\d))?(?![\d:])", text):
        minutes = 60 * int(offset[2]) + int(offset[3] or 0)
        return minutes if offset[1] == "+" else -minutes
    name = text.strip("()[] ") or "UTC"
    if name.upper() in MINUTES_BY_ZONE:
        return MINUTES_BY_ZONE[name.upper()]
    return name if "/" in name and name in _list_iana_zones() else ZONE_ALIASES.get(name)


@cache
def _list_iana_zones() -> set[str]:
    return zoneinfo.available_timezones()


def _replace_compact_times(numbers: np.ndarray, times: pa.Array) -> pa.Array:
    """Return `times` with numbers such as 2024013123 read as an hour, if most numbers of that size are valid hours."""
    low = np.fmin.reduce(numbers, initial=np.inf)
    high = np.fmax.reduce(numbers, initial=-np.inf)
    for digit_count, time_format in COMPACT_FORMATS.items():
        start, end = (year * 10.0 ** (digit_count - 4) for year in (1900, 2100))
        if high < start or low >= end:
            continue
        mask = (numbers >= start) & (numbers < end)
        compact = _parse_digits(numbers, mask, time_format)
        if 2 * (len(compact) - compact.null_count) > np.count_nonzero(mask):
            times = pc.if_else(pa.array(mask), compact, times)
    return times


def _parse_digits(numbers: np.ndarray, mask: np.ndarray, time_format: str) -> pa.Array:
    """Return the digits of `numbers` parsed with `time_format` where `mask` is true, and null elsewhere."""
    encoded = pa.array(np.where(mask, numbers, 0).astype(np.int64), mask=~mask).dictionary_encode()
    return _parse_format(encoded.dictionary.cast(pa.string()), time_format).take(encoded.indices)


def _parse_format(values: pa.Array, time_format: str) -> pa.Array:
    times = pd.to_datetime(values.to_pandas(), format=time_format, errors="coerce", utc=True)
    return pa.array(times).cast(TIMESTAMP_TYPE, safe=False)
