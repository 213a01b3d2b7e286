"""Writes rows as Parquet, CSV, JSON Lines or text files, and converts ids to safe file names."""

import codecs
import json
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from broadsheet import storage
from broadsheet.errors import BroadsheetError
from broadsheet.workspace.hashing import compute_digest

MAX_NAME_BYTES = 200
_TRUNCATED_NAME_LENGTH = 40
_CONVERSION_BATCH_SIZE = 1000
_CSV_LIST_SEPARATOR = "; "
_UNSAFE_NAME_CHARACTER = re.compile(r'^\.|[\x00-\x1f/\\:*?"<>|%]')
_UNICODE_LINE_SEPARATOR = re.compile(rb"\xc2\x85|\xe2\x80[\xa8\xa9]")  # U+0085, U+2028 and U+2029 in UTF-8.
_FORMULA_PREFIX = r"^(\s*[=+\-@]|[\t\r])"


class OutputFile(NamedTuple):
    """A file of an export that is a directory."""

    path: str  # Relative to the output directory.
    data: bytes


def sanitize_path(path: str) -> str:
    """Apply `sanitize_name` to each segment of `path`, so that it cannot leave the output directory."""
    return "/".join(map(sanitize_name, path.split("/")))


def sanitize_name(name: str) -> str:
    """Return `name` as a portable file name: unsafe characters are percent-encoded, and a long name is truncated."""
    encoded_name = _UNSAFE_NAME_CHARACTER.sub(lambda match: f"%{ord(match[0]):02X}", name) or "%"
    if len(encoded_name.encode()) <= MAX_NAME_BYTES:
        return encoded_name
    return f"{encoded_name[:_TRUNCATED_NAME_LENGTH]}-{compute_digest(encoded_name)}"


def encode_json(content: object, indent: int | None = None) -> bytes:
    """Return `content` as UTF-8 JSON, with dates and other unsupported values as strings."""
    return json.dumps(content, ensure_ascii=False, default=str, indent=indent).encode()


def write_file(uri: str, data: bytes, *, overwrite: bool = True) -> None:
    """Write `data` to `uri`.

    Raises:
        BroadsheetError: If `overwrite` is false and `uri` exists with other content.
    """
    if overwrite or storage.get_version(uri) is None:
        storage.write_file(uri, data)
    elif storage.read_file(uri) != data:
        raise BroadsheetError(
            f"{uri} differs from the file that this export writes and may have been edited; "
            "move or delete it, or choose another output directory"
        )


def write_rows(
    uri: str, file_format: str, tables: Iterable[pa.Table], schema: pa.Schema, *, overwrite: bool = True
) -> None:
    """Write `tables` to one file atomically, with one table in memory at a time.

    Args:
        file_format: "parquet", "csv", "jsonl", or "txt" for only the column `text`.
        overwrite: As in `write_file`.
    """
    with _open_for_upload(uri, overwrite) as file:
        if file_format == "parquet":
            _write_parquet(file, tables, schema)
        elif file_format == "csv":
            _write_csv(file, tables, schema)
        elif file_format == "txt":
            file.writelines(f"{row['text']}\n\n".encode() for row in _iter_rows(tables))
        else:
            file.writelines(map(_encode_json_line, _iter_rows(tables)))


def _write_parquet(file: BinaryIO, tables: Iterable[pa.Table], schema: pa.Schema) -> None:
    with pq.ParquetWriter(file, schema, compression="zstd") as writer:
        for table in tables:
            writer.write_table(table)


def _write_csv(file: BinaryIO, tables: Iterable[pa.Table], schema: pa.Schema) -> None:
    file.write(codecs.BOM_UTF8)  # Without it, Excel decodes the file with the system's code page.
    with pyarrow.csv.CSVWriter(file, _join_lists(schema.empty_table()).schema) as writer:
        for table in tables:
            writer.write_table(_escape_csv_formulas(_join_lists(table)))


def _join_lists(table: pa.Table) -> pa.Table:
    """Convert each list column to strings, because CSV has no lists."""
    columns = [
        pc.binary_join(column.cast(pa.list_(pa.string())), _CSV_LIST_SEPARATOR)
        if pa.types.is_list(column.type)
        else column
        for column in table.columns
    ]
    return pa.table(columns, names=table.column_names)


def _iter_rows(tables: Iterable[pa.Table]) -> Iterator[dict[str, object]]:
    for table in tables:
        for batch in table.to_batches(_CONVERSION_BATCH_SIZE):
            yield from batch.to_pylist()


def _encode_json_line(row: dict[str, object]) -> bytes:
    """Return `row` as one line of JSON. Unicode line separators are escaped, as some readers split lines at them."""
    line = _UNICODE_LINE_SEPARATOR.sub(lambda match: b"\\u%04x" % ord(match[0].decode()), encode_json(row))
    return line + b"\n"


def _escape_csv_formulas(table: pa.Table) -> pa.Table:
    """Prefix an apostrophe to each string that a spreadsheet would evaluate as a formula."""
    columns = [
        pc.replace_substring_regex(column, _FORMULA_PREFIX, r"'\1") if column.type == pa.string() else column
        for column in table.columns
    ]
    return pa.table(columns, schema=table.schema)


@contextmanager
def _open_for_upload(uri: str, overwrite: bool) -> Iterator[BinaryIO]:
    """Yield a temporary file, and store its content at `uri` if the block succeeds."""
    with tempfile.TemporaryDirectory() as directory:
        temporary_path = Path(directory, "output")
        with temporary_path.open("wb") as file:
            yield file
        if overwrite:
            storage.upload_file(temporary_path, uri)
        else:
            write_file(uri, temporary_path.read_bytes(), overwrite=False)
