"""Group-by sums over dictionary codes. Hashing one packed key is faster than Arrow's `group_by` on several keys."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa


class EncodedColumn(NamedTuple):
    """A column as indices into its distinct values. The code of null is `len(dictionary)`."""

    codes: np.ndarray
    dictionary: pa.Array


def sum_by_group(tables: Iterable[pa.Table], sum_columns: Sequence[str]) -> pa.Table:
    """Concatenate `tables`, group the rows by all other columns, and sum those of `sum_columns` that exist.

    Nulls count as 0. In the result, each key column is dictionary-encoded and has one chunk.
    """
    table = pa.concat_tables(tables, promote_options="permissive")
    keys = {name: encode_column(table[name]) for name in table.column_names if name not in sum_columns}
    group_indices, representative_rows = assign_groups(keys.values(), len(table))
    columns = {}
    for name, (codes, dictionary) in keys.items():
        group_codes = codes[representative_rows]
        indices = pa.array(group_codes, mask=group_codes == len(dictionary))
        columns[name] = pa.DictionaryArray.from_arrays(indices, dictionary, safe=False)
    for name in set(sum_columns) & set(table.column_names):
        columns[name] = np.zeros(len(representative_rows), np.int64)
        np.add.at(columns[name], group_indices, table[name].fill_null(0).to_numpy().astype(np.int64))
    return pa.table(columns).select(table.column_names)


def encode_column(column: pa.ChunkedArray) -> EncodedColumn:
    """Encode all chunks of `column` with one common dictionary."""
    column = column.dictionary_encode()
    chunk_dictionaries = pa.chunked_array([chunk.dictionary for chunk in column.chunks], column.type.value_type)
    unified = chunk_dictionaries.combine_chunks().dictionary_encode()
    unified_codes = unified.indices.to_numpy()
    null_code = np.int32(len(unified.dictionary))
    codes = np.empty(len(column), np.int32)
    dictionary_offset = 0
    row_offset = 0
    for chunk in column.chunks:
        dictionary_size = len(chunk.dictionary)
        code_by_index = np.append(unified_codes[dictionary_offset : dictionary_offset + dictionary_size], null_code)
        indices = chunk.indices.fill_null(dictionary_size).to_numpy()
        np.take(code_by_index, indices, out=codes[row_offset : row_offset + len(chunk)], mode="clip")
        dictionary_offset += dictionary_size
        row_offset += len(chunk)
    return EncodedColumn(codes, unified.dictionary)


def assign_groups(columns: Iterable[EncodedColumn], row_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Group the rows by their codes in `columns`. Return each row's group index, and one row index for each group."""
    packed_keys = np.zeros(row_count, np.int64)
    key_limit = 1  # Every packed key is below this value.
    for codes, dictionary in columns:
        code_count = len(dictionary) + 1
        if key_limit * code_count >= 1 << 63:
            # Renumber the keys densely, so that the next column cannot overflow them.
            _, packed_keys = np.unique(packed_keys, return_inverse=True)
            key_limit = row_count
        if code_count > 1:
            packed_keys *= code_count
            packed_keys += codes
            key_limit *= code_count
    encoded_keys = pa.array(packed_keys).dictionary_encode()
    group_indices = encoded_keys.indices.to_numpy()
    representative_rows = np.empty(len(encoded_keys.dictionary), np.int32)
    representative_rows[group_indices] = np.arange(row_count, dtype=np.int32)
    return group_indices, representative_rows
