"""Reads a CSV file in batches. Row 1 is the first record after the header."""

import codecs
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from broadsheet.tabular.batch import RejectLog
from broadsheet.tabular.column_mapping import SAMPLE_ROW_COUNT, ColumnMapping, RawBatch
from broadsheet.tabular.csv_header import Header, find_header
from broadsheet.tabular.csv_records import Block, RecordParser, iterate_chunks

SAMPLE_RECORD_COUNT = 20


class CsvReader:
    """Iterating it yields the columns that `mapping` selects, and adds the malformed rows to `rejects`."""

    def __init__(
        self, uri: str, stream: pa.NativeFile, mapping: ColumnMapping, rejects: RejectLog, delimiter: str | None
    ) -> None:
        """Read the header from `stream`, which is in UTF-8."""
        chunks = iterate_chunks(stream)
        first_chunk = next(chunks, b"\n").removeprefix(codecs.BOM_UTF8)
        self.header: Header = find_header(uri, first_chunk, mapping, delimiter)
        first_chunk[: self.header.end].decode()  # Raises for a wrong encoding, which would garble the names.
        self._chunks = chain([first_chunk[self.header.end :]], chunks)
        names = _align_trailing_fields(self.header, first_chunk)
        self._names = [name or f"(column {index + 1})" for index, name in enumerate(names)]
        self._index_by_name = {name: index for index, name in enumerate(self._names)}
        self._selected_names = mapping.select_columns(self._names)
        self._rejects = rejects

    def __iter__(self) -> Iterator[RawBatch]:
        blocks = RecordParser(self.header.delimiter, len(self._names)).iterate_blocks(self._chunks)
        first_row_number = 1
        with ThreadPoolExecutor(1) as executor:
            next_block = executor.submit(next, blocks, None)
            while block := next_block.result():
                # The next block's quoting is validated in the thread while Arrow parses this one.
                next_block = executor.submit(next, blocks, None)
                batch, record_count = self._read_block(block, first_row_number)
                first_row_number += record_count
                if len(batch.row_numbers):
                    yield batch

    def _read_block(self, block: Block, first_row_number: int) -> tuple[RawBatch, int]:
        """Return the data rows of `block` and the number of its records, which includes blank and invalid ones."""
        indices = [self._index_by_name[name] for name in self._selected_names]
        is_valid_utf8 = _is_valid_utf8(block.data)
        if not is_valid_utf8:  # Arrow cannot report a row with invalid bytes. In unread columns they are ignored.
            block.data = block.data.decode(errors="replace").encode()
        table, invalid_rows = self._parse_block(block, indices)
        if not is_valid_utf8 and any(pc.any(pc.match_substring(column, "\ufffd")).as_py() for column in table.columns):
            raise UnicodeError("a selected column is not valid UTF-8")
        record_count = len(table) + len(invalid_rows)
        row_numbers = np.arange(first_row_number, first_row_number + record_count)
        self._rejects.add_rows(row_numbers[block.unclosed_indices], "it has an unclosed quotation mark")
        for row in invalid_rows:
            if row.text.strip(self.header.delimiter.decode() + ' \t"'):
                reason = f"it has {row.actual_columns} fields, and the header has {row.expected_columns}"
                self._rejects.add_rows([row_numbers[row.number - 1]], reason)
        if invalid_rows:
            row_numbers = np.delete(row_numbers, [row.number - 1 for row in invalid_rows])
        is_skipped = self._find_repeated_headers(table)
        self._rejects.add_rows(row_numbers[is_skipped], "it repeats the header")
        if _find_blank_rows(table).any():  # The columns that are not read may have values.
            is_skipped |= _find_blank_rows(self._parse_block(block, range(len(self._names)))[0])
        if is_skipped.any():
            table = table.filter(~is_skipped)
            row_numbers = row_numbers[~is_skipped]
        arrays = [_combine_chunks(column).view(pa.string()) for column in table.columns]
        columns = dict(zip(self._selected_names, arrays, strict=True))
        return RawBatch(columns, row_numbers, partial(self._read_sample, block)), record_count

    def _parse_block(self, block: Block, indices: Sequence[int]) -> tuple[pa.Table, list[pyarrow.csv.InvalidRow]]:
        """Return the columns `indices` as binary, and the records that have another field count than the header."""
        invalid_rows = []

        def skip_row(row: pyarrow.csv.InvalidRow) -> str:
            invalid_rows.append(row)
            return "skip"

        included_names = list(map(str, indices))
        table = pyarrow.csv.read_csv(
            pa.BufferReader(block.data),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(block.data) + 1, column_names=list(map(str, range(len(self._names))))
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.header.delimiter.decode(), ignore_empty_lines=False, invalid_row_handler=skip_row
            ),
            pyarrow.csv.ConvertOptions(
                include_columns=included_names, column_types=dict.fromkeys(included_names, pa.binary())
            ),
        )
        return table, invalid_rows

    def _find_repeated_headers(self, table: pa.Table) -> np.ndarray:
        """Return the mask of the rows that equal the header, as in concatenated files."""
        mask = np.ones(len(table), bool)
        for name, column in zip(self._selected_names, table.columns, strict=True):
            spellings = [name.encode()]
            if self._index_by_name[name] == 0:
                spellings += [f"\ufeff{name}".encode(), f'\ufeff"{name}"'.encode()]
            mask &= np.logical_or.reduce([pc.equal(column, spelling).to_numpy() for spelling in spellings])
            if not mask.any():
                break
        return mask

    def _read_sample(self, block: Block, names: list[str]) -> dict[str, pa.Array]:
        table = self._parse_block(block, [self._index_by_name[name] for name in names])[0].slice(0, SAMPLE_ROW_COUNT)
        return {
            name: _combine_chunks(column).view(pa.string()) for name, column in zip(names, table.columns, strict=True)
        }


def _align_trailing_fields(header: Header, buffer: bytes) -> list[str]:
    """Return the column names, adjusted for trailing delimiters that either the header or all the first rows lack."""
    parser = RecordParser(header.delimiter)
    records: list[list[bytes]] = []
    offset = header.end
    while offset < len(buffer) and len(records) < SAMPLE_RECORD_COUNT:
        values, offset = parser.parse_record(buffer, offset)
        if values and any(values):
            records.append(values)
    field_counts = set(map(len, records))
    if len(field_counts) != 1:
        return header.names
    field_count = field_counts.pop()
    column_count = len(header.names)
    if field_count <= column_count:
        return header.names if any(header.names[field_count:]) else header.names[:field_count]
    # In a single row, an unquoted delimiter may have shifted an empty value to the end.
    if len(records) == 1 or any(any(values[column_count:]) for values in records):
        return header.names
    return header.names + [""] * (field_count - column_count)


def _is_valid_utf8(data: bytes) -> bool:
    try:
        if not data.isascii():
            pa.array([data], pa.large_binary()).cast(pa.large_string())
    except pa.ArrowInvalid:
        return False
    return True


def _find_blank_rows(table: pa.Table) -> np.ndarray:
    mask = np.ones(len(table), bool)
    for column in table.columns:
        text = _combine_chunks(column).view(pa.string())
        is_blank = pc.or_(pc.equal(pc.binary_length(text), 0), pc.ascii_is_space(text))
        mask &= is_blank.to_numpy(zero_copy_only=False)
        if not mask.any():
            break
    return mask


def _combine_chunks(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
