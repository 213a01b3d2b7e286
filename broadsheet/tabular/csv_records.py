"""Validates the quoting in CSV text.

Arrow's parser accepts any quoting: an unclosed quote absorbs the following rows, and a quote that ends before its field
does is dropped. This module rewrites such records as RFC 4180 before Arrow reads them.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

BLOCK_BYTES = 16 << 20
MAX_QUOTED_BYTES = 128 << 20  # A quote that is still open after this many bytes is unclosed.
MAX_COINCIDENTAL_LINES = 4  # This many lines of text may have the field count of a row by coincidence.
NO_DELIMITER = b"\x1f"  # For a file of one column. Arrow needs a delimiter, and text does not contain this one.
LINE_END = rb"(?:\r\n|\n|\r)"
LINE = re.compile(rb"[^\r\n]*+" + LINE_END)
STANDARD_CONTENT = rb'[^"]*+(?:""[^"]*+)*+'
BACKSLASH_CONTENT = rb'[^"\\]*+(?:\\[\s\S][^"\\]*+)*+'
# Delimiters as punctuation: before a space or an escaped quote, or within a number such as 1,000 or 1,5.
PROSE = re.compile(rb'[,;|] |,""[^,]|(?:^|[ $])\d{1,3}(?:,\d{3})+[ .]| \d+,\d\d?[ %]')
NUMERIC_FIELD = re.compile(rb"[\d:./ -]+")
OPEN_QUOTE = re.compile(rb' *"(?:%b|%b)\Z' % (STANDARD_CONTENT, BACKSLASH_CONTENT))


@dataclass
class Block:
    """Complete RFC 4180 records. A line with an unclosed quote is replaced by an empty line."""

    data: bytes = b""
    unclosed_indices: list[int] = field(default_factory=list)  # The record index of each such line.


class IncompleteRecordError(Exception):
    """A quoted field continues beyond the end of the buffer."""


class RecordParser:
    """Parses UTF-8 buffers that end with a line break."""

    def __init__(self, delimiter: bytes, column_count: int = 0) -> None:
        self._delimiter = delimiter
        self._column_count = column_count
        # Databases write tab-separated values without quoting.
        self._allows_unclosed_quotes = delimiter in (b"\t", NO_DELIMITER)
        escaped = rb"\x%02x" % delimiter[0]
        padding = b"" if delimiter == b" " else b" *"
        field_end = rb"(?=[%b\r\n])" % escaped
        self._standard_field = re.compile(rb'%b"(%b)"%b%b' % (padding, STANDARD_CONTENT, padding, field_end))
        self._backslash_field = re.compile(rb'%b"(%b)"%b%b' % (padding, BACKSLASH_CONTENT, padding, field_end))
        self._literal_field = re.compile(rb"[^%b\r\n]*+" % escaped)
        unquoted = rb'%b(?:[^" %b\r\n][^%b\r\n]*)?' % (padding, escaped, escaped)
        single_line = rb'(?:"[^"\r\n]*(?:""[^"\r\n]*)*"|%b)' % unquoted
        self._single_line_block = (rb"\A(?:%b[%b\r\n])*\z" % (single_line, escaped)).decode()
        record = rb"(?>%b)(?:%b(?>%b))*+%b"
        self._single_line_records = re.compile(rb"(?:%b)*+" % (record % (single_line, escaped, single_line, LINE_END)))
        multiline = rb'"%b"|%b' % (STANDARD_CONTENT, unquoted)
        self._standard_record = re.compile(record % (multiline, escaped, multiline, LINE_END))
        self._standard_block = (rb'\A(?:(?:"[^"]*(?:""[^"]*)*"|%b)[%b\r\n])*\z' % (unquoted, escaped)).decode()

    def iterate_blocks(self, chunks: Iterator[bytes]) -> Iterator[Block]:
        """Regroup `chunks`, each of which ends with a line break, into blocks of complete records."""
        remainder = b""
        for chunk in chunks:
            block, remainder = self._split_block(remainder + chunk, is_final=False)
            if block.data:
                yield block
        if remainder:
            yield self._split_block(remainder, is_final=True)[0]

    def parse_record(self, buffer: bytes, start: int, is_final: bool = True) -> tuple[list[bytes] | None, int]:
        """Return the values of the record at offset `start`, or None if a quote is unclosed, and the record's end.

        Raises:
            IncompleteRecordError: If `is_final` is false and a quoted field may end after `buffer`.
        """
        values = []
        offset = start
        while True:
            if match := self._standard_field.match(buffer, offset):
                values.append(match[1].replace(b'""', b'"'))
            elif match := self._backslash_field.match(buffer, offset):
                values.append(_unescape_quotes(match[1]))
            else:
                if not is_final and len(buffer) - offset < MAX_QUOTED_BYTES and OPEN_QUOTE.match(buffer, offset):
                    raise IncompleteRecordError
                match = self._literal_field.match(buffer, offset)
                assert match
                is_unclosed = match[0].lstrip().startswith(b'"') and match[0].count(b'"') == 1
                if is_unclosed and not self._allows_unclosed_quotes:
                    return None, find_line_end(buffer, start)
                values.append(match[0])
            if not buffer.startswith(self._delimiter, match.end()):
                return values, find_line_end(buffer, match.end())
            offset = match.end() + 1

    def _split_block(self, buffer: bytes, is_final: bool) -> tuple[Block, bytes]:
        """Return the complete records of `buffer`, and the bytes after them."""
        if b'"' not in buffer or _matches_pattern(buffer, self._single_line_block):
            return Block(buffer), b""
        records = buffer if is_final else buffer[: _find_balanced_end(buffer)]
        # A program that quotes line breaks writes no stray quotes.
        if _matches_pattern(records, self._standard_block) and self._has_multiline_value(records):
            return Block(records), buffer[len(records) :]
        block = Block()
        parts = []
        offset = record_count = 0
        while offset < len(buffer):
            match = self._single_line_records.match(buffer, offset)
            assert match
            if match.end() > offset:
                parts.append(match[0])
                record_count += len(match[0].splitlines())
                offset = match.end()
                continue
            try:
                record, offset = self._normalize_record(buffer, offset, is_final)
            except IncompleteRecordError:
                break
            if record is None:
                block.unclosed_indices.append(record_count)
            parts.append(record or b"\r\n")
            record_count += 1
        block.data = b"".join(parts)
        return block, buffer[offset:]

    def _has_multiline_value(self, records: bytes) -> bool:
        """Return whether the RFC 4180 text `records` has a record of several lines that do not resemble rows."""
        offset = 0
        while match := self._single_line_records.match(records, offset):
            record = self._standard_record.match(records, match.end())
            if record is None:
                break
            if not self._is_sequence_of_rows(record[0]):
                return True
            offset = record.end()
        return False

    def _normalize_record(self, buffer: bytes, start: int, is_final: bool) -> tuple[bytes | None, int]:
        """Return the record at offset `start` as RFC 4180, or None if a quote is unclosed, and the record's end."""
        record: bytes | None
        if match := self._standard_record.match(buffer, start):
            record, end = match[0], match.end()
        else:
            values, end = self.parse_record(buffer, start, is_final)
            record = self._format_record(values)
        if self._is_sequence_of_rows(buffer[start:end]):
            end = find_line_end(buffer, start)
            record = self._format_record(self.parse_record(buffer[start:end], 0)[0])
        return record, end

    def _format_record(self, values: list[bytes] | None) -> bytes | None:
        if values is None:
            return None
        return self._delimiter.join(b'"%b"' % value.replace(b'"', b'""') for value in values) + b"\r\n"

    def _is_prose(self, line: bytes) -> bool:
        return any(self._delimiter in match for match in PROSE.findall(line))

    def _is_sequence_of_rows(self, record: bytes) -> bool:
        """Return whether the lines of `record` are rows that two unrelated quotes happen to enclose."""

        def is_row(line: bytes) -> bool:
            return line.count(self._delimiter) == self._column_count - 1 and not self._is_prose(line)

        if self._column_count < 2 or not is_row(record.partition(b"\n")[0].partition(b"\r")[0]):
            return False
        lines = list(filter(None, record.splitlines()))
        first_field_types = (_classify_field(line.partition(self._delimiter)[0]) for line in lines)
        if len(lines) <= MAX_COINCIDENTAL_LINES and len(set(first_field_types)) > 1:
            return False
        row_count = sum(map(is_row, lines))
        min_row_count = 3 if self._column_count == 2 and self._delimiter != b"\t" else 2
        return row_count >= min_row_count and 3 * row_count > 2 * len(lines)


def _classify_field(value: bytes) -> Literal["empty", "quoted", "numeric", "text"]:
    if not value.strip():
        return "empty"
    if value.startswith(b'"') and value.endswith(b'"'):
        return "quoted"
    return "numeric" if NUMERIC_FIELD.fullmatch(value) else "text"


def _matches_pattern(buffer: bytes, pattern: str) -> bool:
    # Arrow's RE2 is several times as fast as `re`, and releases the GIL.
    return pc.match_substring_regex(pa.scalar(buffer, pa.large_binary()), pattern).as_py()


def _find_balanced_end(buffer: bytes) -> int:
    """Return the offset after the last line feed of `buffer` that follows an even number of quotes, or 0."""
    end = len(buffer)
    quote_count = buffer.count(b'"')
    while quote_count % 2:
        line_start = buffer.rfind(b"\n", 0, buffer.rfind(b'"', 0, end)) + 1
        quote_count -= buffer.count(b'"', line_start, end)
        end = line_start
    return end


def find_line_end(buffer: bytes, offset: int) -> int:
    """Return the offset after the first line break at or after `offset`."""
    match = LINE.match(buffer, offset)
    assert match
    return match.end()


def iterate_chunks(stream: pa.NativeFile) -> Iterator[bytes]:
    """Yield `stream` in chunks of about BLOCK_BYTES that end with a line break."""
    remainder = b""
    data = stream.read(BLOCK_BYTES)
    while next_data := stream.read(BLOCK_BYTES):
        # A final CR may be the first half of a CRLF.
        end = data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1
        if end:
            yield remainder + memoryview(data)[:end]
            remainder = b""
        remainder += data[end:]
        data = next_data
    remainder = (remainder + data).rstrip(b"\x1a\0")  # Some programs append an end-of-file character or padding.
    if remainder:
        yield remainder if remainder.endswith(b"\n") else remainder + b"\n"


def _unescape_quotes(content: bytes) -> bytes:
    """Return `content` with each `\\"` as a quote. If it has any other backslash, all its backslashes are text."""
    unescaped = content.replace(b'\\"', b'"')
    return content if b"\\" in unescaped else unescaped
