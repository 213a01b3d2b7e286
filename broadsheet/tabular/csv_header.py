"""The header of a CSV file: the line and delimiter that give the required column names."""

import re
from dataclasses import dataclass

from broadsheet.errors import BroadsheetError
from broadsheet.tabular.column_mapping import ColumnMapping
from broadsheet.tabular.csv_records import NO_DELIMITER, RecordParser, find_line_end

DELIMITERS = (b",", b";", b"\t", b"|")
MAX_LINES_ABOVE_HEADER = 20
MAX_HEADER_BYTES = 4 << 20
EXCEL_DELIMITER_LINE = re.compile(rb'"?sep=([^"\r\n\x80-\xff])"?[,;\t]*[\r\n]', re.IGNORECASE)


@dataclass(frozen=True)
class Header:
    """A line of the file, split at one delimiter, as a candidate for the header."""

    names: list[str]
    delimiter: bytes
    line_index: int
    end: int  # The offset of the first data row.
    missing_count: int  # The count of required column groups that `names` lack.
    match_count: int  # The count of target columns that `names` match.
    is_caption: bool  # A single value above a blank line, such as `Title`.

    def count_names(self) -> int:
        """Return the number of non-blank names."""
        return sum(1 for name in self.names if name.strip())


def find_header(uri: str, buffer: bytes, mapping: ColumnMapping, delimiter: str | None) -> Header:
    """Return the first line of `buffer` with the most known column names. Data rows never select the delimiter.

    Raises:
        BroadsheetError: If two delimiters give equally many known names.
    """
    declaration = EXCEL_DELIMITER_LINE.match(buffer)
    delimiters: tuple[bytes, ...] = DELIMITERS
    if delimiter:
        delimiters = (delimiter.encode(),)
    elif declaration:
        delimiters = (declaration[1],)
    candidates = [header for delimiter in delimiters for header in _parse_lines(buffer, delimiter, mapping)]
    if not candidates:
        raise BroadsheetError(f"{uri} has no header in its first {MAX_LINES_ABOVE_HEADER + 1} lines")
    candidates.sort(key=lambda header: (header.line_index, -len(header.names)))
    best = min(candidates, key=lambda header: (header.missing_count, -header.match_count, header.is_caption))
    if not best.match_count:
        return max(candidates, key=Header.count_names)
    for other in candidates:
        if other.line_index == best.line_index and other.names != best.names:
            if (other.missing_count, other.match_count) == (best.missing_count, best.match_count):
                raise BroadsheetError(
                    f"the header of {uri} can be split at {best.delimiter.decode()!r} or at "
                    f"{other.delimiter.decode()!r}; pass --delimiter"
                )
        elif other.line_index < best.line_index and _is_data_row(best, other):
            return other
    return best


def _is_data_row(candidate: Header, earlier: Header) -> bool:
    """Return whether `candidate` is a row below the header `earlier` in which one value resembles a column name."""
    is_same_shape = earlier.delimiter == candidate.delimiter and earlier.count_names() >= len(candidate.names) > 1
    return candidate.match_count == 1 and is_same_shape and not earlier.names[0].startswith("#")


def _parse_lines(buffer: bytes, delimiter: bytes, mapping: ColumnMapping) -> list[Header]:
    """Return a candidate for each of the first lines of `buffer`, split at `delimiter`."""
    parser = RecordParser(delimiter)
    headers = []
    start = 0
    for line_index in range(MAX_LINES_ABOVE_HEADER + 1):
        if start == len(buffer):
            break
        line_end = find_line_end(buffer, start)
        if line_end > MAX_HEADER_BYTES:
            break
        values, end = parser.parse_record(buffer, start)
        start = line_end
        if values:
            names = [value.decode(errors="replace") for value in values]
            sources = mapping.match_names(names)
            header_delimiter = delimiter if len(names) > 1 else NO_DELIMITER
            missing_count = len(mapping.list_missing(sources))
            is_caption = len(names) == 1 and buffer.startswith((b"\r", b"\n"), end)
            headers.append(Header(names, header_delimiter, line_index, end, missing_count, len(sources), is_caption))
    return headers
