"""Reads and writes the workspace's Parquet files, and builds, filters and joins Arrow tables."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from broadsheet import storage
from broadsheet.errors import BroadsheetError, InvalidFileError, MissingFileError, format_single_line

FOOTER_READ_BYTES = 1 << 17  # Enough for most footers, so that a row count takes one request.


def read_table(uri: str, schema: pa.Schema, dictionary_columns: Sequence[str] = ()) -> pa.Table:
    """Return the columns of `schema` from the file `uri`, or an empty table if the file does not exist.

    Args:
        schema: The columns to read. A column that was added to the schema after the file was written is all null.
        dictionary_columns: The columns to return dictionary-encoded.

    Raises:
        BroadsheetError: If the file is corrupt or unreadable.
    """
    try:
        with _translate_read_errors(uri):
            return _decode_table(storage.read_file(uri), schema, dictionary_columns)
    except MissingFileError:
        return schema.empty_table()


def read_all_columns(uri: str) -> pa.Table | None:
    """Return the rows of the file `uri` in the file's own schema, or None if the file does not exist."""
    try:
        with _translate_read_errors(uri):
            return pq.ParquetFile(pa.BufferReader(storage.read_file(uri))).read(use_threads=False)
    except MissingFileError:
        return None


def read_row_count(uri: str) -> int:
    """Return the row count in the footer of the file `uri`, or 0 if the file does not exist."""
    try:
        with _translate_read_errors(uri):
            tail = storage.read_file(uri, -FOOTER_READ_BYTES)
            # A Parquet file ends with its metadata, the metadata's length in 4 bytes, and a 4-byte magic number.
            footer_size = int.from_bytes(tail[-8:-4], "little") + 8
            if footer_size > len(tail):
                tail = storage.read_file(uri, -footer_size)
            return pq.read_metadata(pa.BufferReader(tail)).num_rows
    except MissingFileError:
        return 0


def write_table(uri: str, table: pa.Table) -> None:
    """Replace the file `uri` with `table` atomically, or delete the file if `table` is empty."""
    write_row_groups(uri, [table], table.schema)


def write_even_if_empty(uri: str, table: pa.Table) -> None:
    """Replace the file `uri` with `table`, also if it is empty. Use it where the file marks work as complete."""
    data, _ = _encode_row_groups([table], table.schema)
    storage.write_file(uri, data)


def write_row_groups(uri: str, row_groups: Iterable[pa.Table], schema: pa.Schema) -> int:
    """Write `row_groups` as `write_table` does, and return the row count. Only compressed data is held in memory."""
    data, row_count = _encode_row_groups(row_groups, schema)
    if row_count:
        storage.write_file(uri, data)
    else:
        storage.delete_file(uri)
    return row_count


def update_table(uri: str, schema: pa.Schema, update: Callable[[pa.Table], pa.Table]) -> None:
    """Replace the rows of the file `uri` with `update(rows)`, without losing another process's concurrent update.

    `update` may be called more than once. The file is written also if the result is empty.
    """

    def update_bytes(old_data: bytes | None) -> bytes:
        with _translate_read_errors(uri):
            rows = _decode_table(old_data, schema) if old_data else schema.empty_table()
        new_data, _ = _encode_row_groups([update(rows)], schema)
        return new_data

    storage.update_file(uri, update_bytes)


def build_table(rows: Iterable[Mapping[str, object]], schema: pa.Schema) -> pa.Table:
    """Return `rows` as a table. A missing key becomes null, and a key outside `schema` is ignored."""
    return pa.Table.from_pylist(list(rows), schema)


def lookup_column(ids: pa.ChunkedArray, table: pa.Table, column: str) -> pa.ChunkedArray:
    """Return, for each of `ids`, `column` of the row of `table` that has the id in its first column, or null."""
    import pyarrow.compute as pc

    row_indices = pc.index_in(ids, table[0].combine_chunks())
    return table[column].take(row_indices)


def filter_by_values(table: pa.Table, column: str, values: Iterable[str], *, keep: bool = True) -> pa.Table:
    """Return the rows of `table` whose `column` is one of `values`, or with `keep=False` all other rows."""
    import pyarrow.compute as pc

    is_listed = pc.is_in(table[column], pa.array(values, pa.string()))
    return table.filter(is_listed if keep else pc.invert(is_listed))


def upsert_rows(table: pa.Table, new_rows: pa.Table, key: str) -> pa.Table:
    """Return `table` with `new_rows` in place of all rows that have one of their values in the column `key`."""
    replaced_keys = new_rows[key].unique().to_pylist()
    return pa.concat_tables([filter_by_values(table, key, replaced_keys, keep=False), new_rows])


def _decode_table(data: bytes, schema: pa.Schema, dictionary_columns: Sequence[str] = ()) -> pa.Table:
    file = pq.ParquetFile(pa.BufferReader(data), read_dictionary=dictionary_columns)
    table = file.read(schema.names, use_threads=False)
    if table.num_columns < len(schema):
        for index, field in enumerate(schema):
            if field.name not in table.column_names:
                table = table.add_column(index, field, pa.nulls(len(table), field.type))
    return table


def _encode_row_groups(row_groups: Iterable[pa.Table], schema: pa.Schema) -> tuple[bytes, int]:
    """Return the bytes of a Parquet file that contains `row_groups`, and its row count."""
    sink = pa.BufferOutputStream()
    row_count = 0
    with pq.ParquetWriter(sink, schema, compression="zstd", store_schema=False) as writer:
        for row_group in row_groups:
            writer.write_table(row_group)
            row_count += len(row_group)
    return sink.getvalue().to_pybytes(), row_count


@contextmanager
def _translate_read_errors(uri: str) -> Iterator[None]:
    """Raise `BroadsheetError` for an unreadable workspace file, which unlike an input file cannot be rejected."""
    try:
        yield
    except MissingFileError:
        raise
    except (InvalidFileError, pa.ArrowException, OSError) as error:
        raise BroadsheetError(f"cannot read the workspace file {uri}: {format_single_line(error)}") from error
