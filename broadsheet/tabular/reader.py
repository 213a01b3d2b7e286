"""Finds users' Parquet, CSV and JSON files, detects their format and encoding, and reads them in batches."""

import codecs
import io
import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from broadsheet import storage
from broadsheet.errors import BroadsheetError, InvalidFileError, format_single_line
from broadsheet.tabular.batch import InputBatch, RejectLog
from broadsheet.tabular.column_mapping import ColumnMapping, ColumnSpec, RawBatch, ReadOptions
from broadsheet.tabular.csv_table import CsvReader
from broadsheet.tabular.encodings import get_encoding
from broadsheet.tabular.json_table import read_json
from broadsheet.tabular.parquet_table import read_parquet
from broadsheet.tabular.timestamps import TimestampParser

TABLE_EXTENSION = re.compile(r"\.(parquet|pq|csv|tsv|jsonl|ndjson|json)(\.(gz|bz2|zst|lz4))?$", re.IGNORECASE)
HEAD_BYTES = 1 << 16
PARQUET_SIGNATURE = b"PAR1"
JSON_START = re.compile(r'\{\s*["}]|\[\s*[{\]]')
UNSUPPORTED_SIGNATURES = {
    (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"): "the file is a spreadsheet or ZIP; save it as UTF-8 CSV, or extract it",
    (b"\x1f\x8b",): "the file is compressed with gzip; add .gz to its name",
}


def find_files(locations: Iterable[str]) -> list[str]:
    """Return the distinct URIs of the table files among the paths or URIs `locations`.

    A directory is searched recursively for files with a table's extension, except names that start with `.` or `_`.

    Raises:
        BroadsheetError: If a location is neither a file nor a directory that contains a table file.
    """
    file_uris = []
    for uri in map(storage.resolve_uri, locations):
        if storage.get_version(uri):
            file_uris.append(uri)
            continue
        table_uris = [file_uri for file_uri in _list_visible_files(uri) if TABLE_EXTENSION.search(file_uri)]
        if not table_uris:
            raise BroadsheetError(f"{uri} is neither a file nor a directory of Parquet, CSV or JSON Lines files")
        file_uris += table_uris
    return list(dict.fromkeys(file_uris))


def find_skipped_files(locations: Iterable[str]) -> list[str]:
    """Return the files in the directories among `locations` that `find_files` omits because of their extension."""
    uris = list(map(storage.resolve_uri, locations))
    files = {file for uri in uris if not storage.get_version(uri) for file in _list_visible_files(uri)}
    return sorted(file for file in files.difference(uris) if not TABLE_EXTENSION.search(file))


def _list_visible_files(directory: str) -> list[str]:
    return [file for file in storage.walk_files(directory) if not re.search("/[._]", file.removeprefix(directory))]


class TableFile:
    """One table file. Iterating it yields an `InputBatch` per batch of rows.

    Iteration raises `InvalidFileError` if the file cannot be read to its end, and `BroadsheetError` if the user must
    pass an option to read it.

    Attributes:
        rejects: The rows that were rejected so far.
        nulled_values: By column, the count of invalid optional values that became null so far.
    """

    def __init__(self, uri: str, column_spec: ColumnSpec, options: ReadOptions) -> None:
        self.uri = uri
        self.options = options
        self.rejects = RejectLog(uri)
        self.nulled_values: Counter[str] = Counter()
        self._column_spec = column_spec
        self._mapping = ColumnMapping(uri, column_spec, options)
        self._encoding = options.encoding or "utf-8"
        self._header_line_number = 1

    @property
    def unread_columns(self) -> list[str]:
        """The names of the file's columns that match no target column."""
        # A JSON key may contain half a surrogate pair, which Arrow and the terminal cannot encode.
        return [name.encode(errors="replace").decode() for name in self._mapping.unread_columns]

    @property
    def mapping_description(self) -> str:
        """The column mapping, and the header's line if lines above it were skipped."""
        if self._header_line_number > 1:
            return f"{self._mapping.format_sources()}, below the header in line {self._header_line_number}"
        return self._mapping.format_sources()

    def __iter__(self) -> Iterator[InputBatch]:
        timestamp_parser = TimestampParser(self.uri, self.options.date_format)
        with tempfile.TemporaryDirectory() as temporary_directory:
            path = Path(temporary_directory, "table" + Path(self.uri).suffix.lower())
            storage.download_file(self.uri, path)
            try:
                for batch in self._read_batches(path):
                    yield InputBatch(
                        batch, self._mapping, self.options.defaults, self.rejects, timestamp_parser, self.nulled_values
                    )
            except (pa.ArrowException, OSError, UnicodeError) as error:
                # Arrow has no exception type for invalid UTF-8.
                if isinstance(error, UnicodeError) or "invalid utf8" in str(error).lower():
                    raise InvalidFileError(self._describe_encoding_error(path)) from error
                detail = format_single_line(error)[:200]
                raise InvalidFileError(f"the file is damaged or not a table: {detail}") from error

    def _read_batches(self, path: Path) -> Iterator[RawBatch]:
        head = _read_head(path)
        if head.startswith(PARQUET_SIGNATURE):
            yield from read_parquet(path, self._mapping, self._column_spec)
            return
        for signatures, reason in UNSUPPORTED_SIGNATURES.items():
            if head.startswith(signatures):
                raise InvalidFileError(reason)
        self._encoding = codecs.lookup(get_encoding(head, self._encoding)).name.removesuffix("-sig")
        # One --encoding applies to all files of a job, and would silently garble those in UTF-8.
        if not self._encoding.startswith("utf") and _is_multibyte_utf8(path):
            self._encoding = "utf-8"
        head_text = head.decode(self._encoding, "replace").lstrip("\ufeff").lstrip()
        if not head_text and len(head) < HEAD_BYTES:
            raise InvalidFileError("the file is empty")
        if "\0" in head_text[:4]:
            raise InvalidFileError(
                "the file contains NUL bytes; for UTF-16 without a byte order mark, pass --encoding utf-16-le"
            )
        if "\x1b$B" in head_text:
            raise InvalidFileError("the file contains ISO-2022-JP escape sequences; pass --encoding iso2022_jp")
        with pa.transcoding_input_stream(pa.input_stream(path), self._encoding, "utf-8") as stream:
            if JSON_START.match(head_text):
                yield from read_json(stream, self._mapping, self.rejects)
            else:
                reader = CsvReader(self.uri, stream, self._mapping, self.rejects, self.options.delimiter)
                self._header_line_number = reader.header.line_index + 1
                yield from reader

    def _describe_encoding_error(self, path: Path) -> str:
        if _read_head(path).startswith(PARQUET_SIGNATURE):
            return "a binary column is not valid utf-8; store it as strings"
        line_number = _find_undecodable_line(path, self._encoding)
        position = f"line {line_number}" if line_number else "the text"
        return (
            f"{position} is not valid {self._encoding}; pass the file's --encoding, such as cp1252 (Western Europe), "
            "cp1250 (Central Europe) or cp932 (Japan)"
        )


def _read_head(path: Path) -> bytes:
    with pa.input_stream(path) as stream:
        return stream.read(HEAD_BYTES)


def _find_undecodable_line(path: Path, encoding: str) -> int | None:
    """Return the 1-based number of the first line that is invalid in `encoding`, if it can be determined."""
    with io.TextIOWrapper(pa.input_stream(path), encoding, errors="replace") as text, suppress(UnicodeError):
        for line_number, line in enumerate(text, 1):
            if "\ufffd" in line:
                return line_number
    return None


def _is_multibyte_utf8(path: Path) -> bool:
    """Return whether the whole file is valid UTF-8 and has a character outside ASCII."""
    is_ascii = True
    with io.TextIOWrapper(pa.input_stream(path), "utf-8") as text:
        try:
            while chunk := text.read(HEAD_BYTES):
                is_ascii &= chunk.isascii()
        except UnicodeDecodeError:
            return False
    return not is_ascii
