"""Detects an aggregated click report whose count column has an unknown name, and would be read as an event log."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from broadsheet.errors import BroadsheetError
from broadsheet.tabular.batch import NULL_TOKENS, InputBatch, parse_counts
from broadsheet.tabular.column_mapping import SAMPLE_ROW_COUNT

# Words in the names of integer columns that are not counts.
NON_COUNT_NAME_PATTERN = re.compile(
    r"\b(id|uid|userid|sessionid|key|hash|code|zip|postcode|postal|fips|dma|asn|ip|port|status|version|type|user|"
    r"session|visitor|index|row|unnamed|column|position|rank|slot|year|month|week|weekday|day|hour|minute|time|"
    r"timestamp|ms|sec|seconds|duration|dwell|age|width|height|size|bytes|latitude|longitude|lat|lon|population)\b"
)
COUNT_NAME_PATTERN = re.compile(
    r"\b(\w*count|cnt|total|sum|num|number|\w*views|clicks|hits|visits|sessions|users|events|visitors|reads|readers|"
    r"opens|taps|freq|frequency|weight|per)\b"
)
ABBREVIATED_COUNT_PATTERN = r"^\d+([.,]\d+)? ?[kKM]$"
DECIMAL_PATTERN = r"^\d+[.,]\d+$"
MAX_COUNT = 10**9  # Larger integers are ids or Unix times.


def check_unread_counts(uri: str, batch: InputBatch) -> None:
    """Raise `BroadsheetError` if each row of `batch` would count as 1 although an unread column may be its count."""
    if batch.has_column("count"):
        return
    names = [name for name, sample in batch.sample_unread_columns().items() if _is_possible_count(name, sample)]
    if names and _has_event_times(batch):
        names = [name for name in names if COUNT_NAME_PATTERN.search(_split_words(name))]
    if names:
        raise BroadsheetError(
            f"{uri} has no known count column, but has unread numeric columns: {', '.join(map(repr, names[:20]))}; "
            f"pass --column 'count={names[0]}' if that is the number of clicks, or --column count= if each row is one"
        )


def _is_possible_count(name: str, sample: pa.Array) -> bool:
    """Return whether the column `name`, whose first values are `sample`, may contain click counts."""
    words = _split_words(name)
    has_count_name = bool(COUNT_NAME_PATTERN.search(words))
    if NON_COUNT_NAME_PATTERN.search(words) and not has_count_name:
        return False
    try:
        texts = pc.utf8_trim_whitespace(sample.cast(pa.string())).drop_null()
    except pa.ArrowException:
        return False
    texts = texts.filter(pc.invert(pc.is_in(pc.ascii_lower(texts), pa.array(["", *NULL_TOKENS]))))
    counts = parse_counts(texts).drop_null()
    inexact_pattern = f"{ABBREVIATED_COUNT_PATTERN}|{DECIMAL_PATTERN}" if has_count_name else ABBREVIATED_COUNT_PATTERN
    inexact_count = pc.match_substring_regex(texts, inexact_pattern).true_count
    if inexact_count > 0 and inexact_count >= len(texts) / 2:
        return True
    if len(counts) <= len(texts) / 2:
        return False
    # A report in ascending order may have only ones in the sample.
    min_count = 1 if has_count_name and len(sample) == SAMPLE_ROW_COUNT else 2
    return min_count <= pc.max(counts).as_py() < MAX_COUNT


def _has_event_times(batch: InputBatch) -> bool:
    """Return whether any time has nonzero seconds. The times of an aggregated report do not."""
    return batch.has_column("time") and bool(pc.max(pc.second(batch.parse_timestamp_column("time"))).as_py())


def _split_words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name).lower()
