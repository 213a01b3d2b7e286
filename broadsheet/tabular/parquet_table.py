"""Reads a Parquet file in batches. Structs and lists give the same columns as in JSON."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from broadsheet.tabular.column_mapping import SAMPLE_ROW_COUNT, ColumnMapping, ColumnSpec, RawBatch
from broadsheet.tabular.json_table import format_value

LIST_TYPES = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)


def read_parquet(path: Path, mapping: ColumnMapping, column_spec: ColumnSpec) -> Iterator[RawBatch]:
    """Yield the columns of the file `path` that `mapping` selects."""
    schema = _flatten_structs(pq.read_schema(path).empty_table()).schema
    selected_names = mapping.select_columns([_get_column_name(field) for field in schema])
    scalar_names = {field.name for field in schema if not pa.types.is_nested(field.type)}
    dictionary_names = {name for column in column_spec.dictionary_columns for name in mapping.sources.get(column, ())}
    file = pq.ParquetFile(
        path, read_dictionary=list(dictionary_names & scalar_names), pre_buffer=False, coerce_int96_timestamp_unit="us"
    )

    def read_sample(names: list[str]) -> dict[str, pa.Array]:
        names = [name for name in names if name in scalar_names]
        first_batch = next(pq.ParquetFile(path).iter_batches(SAMPLE_ROW_COUNT, columns=names))
        return _get_columns(first_batch, names)

    first_row_number = 1
    for batch in file.iter_batches(column_spec.batch_size, columns=selected_names):
        columns = {
            name: _stringify_lists_and_bytes(column) for name, column in _get_columns(batch, selected_names).items()
        }
        yield RawBatch(columns, np.arange(first_row_number, first_row_number + len(batch)), read_sample)
        first_row_number += len(batch)


def _flatten_structs(table: pa.Table) -> pa.Table:
    """Return `table` with each field of a struct, at any depth, as a column with a dotted name."""
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return table


def _get_column_name(field: pa.Field) -> str:
    """Return the name of `field`, with the suffix `[]` if it is a map or a list of nested values."""
    value_type = field.type.value_type if isinstance(field.type, LIST_TYPES) else field.type
    return f"{field.name}[]" if pa.types.is_nested(value_type) else field.name


def _get_columns(batch: pa.RecordBatch, names: list[str]) -> dict[str, pa.Array]:
    table = _flatten_structs(pa.Table.from_batches([batch]))
    return {name: table[name].chunk(0) for name in names}


def _stringify_lists_and_bytes(column: pa.Array) -> pa.Array:
    """Return lists and binary values as strings, and other types unchanged."""
    if isinstance(column.type, LIST_TYPES):
        return pa.array(map(format_value, column.to_pylist()), pa.binary()).cast(pa.string())
    if isinstance(column.type, pa.UuidType):
        return pa.array([None if value is None else str(value) for value in column.to_pylist()], pa.string())
    value_type = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if value_type in (pa.binary(), pa.large_binary()) or pa.types.is_fixed_size_binary(value_type):
        return column.cast(pa.string())
    return column
