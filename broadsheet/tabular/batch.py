"""Parses a batch of a user's table into text, counts, booleans and timestamps, and records the rejected rows."""

import copy
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from broadsheet.tabular.column_mapping import ColumnMapping, RawBatch
from broadsheet.tabular.timestamps import TIMESTAMP_TYPE, TimestampParser
from broadsheet.workspace.records import RejectRecord

MAX_LISTED_REJECTS = 1000  # Per file. Further rejected rows are only counted.
TRUE_TOKENS = ("1", "1.0", "1,0", "true", "t", "yes", "y")
FALSE_TOKENS = ("0", "0.0", "0,0", "false", "f", "no", "n")
# The lowercase forms in which programs write a null cell.
NULL_TOKENS = ("na", "n/a", "#n/a", "nan", "nat", "null", "none", "\\n", "-", "0000-00-00", "0000-00-00 00:00:00")
MAX_COUNT_DIGITS = 12  # So that sums do not overflow int64.
TRAILING_ZONE = r"(:\d\d(?:\.\d+)?(?: ?[AP]M)?) ?(?:(?:GMT|UTC)?[+-]\d\d?:?(?:\d\d)?|[A-Z]{2,3}T)$"

# Maps an array to another of the same length.
ArrayFunction = Callable[[pa.Array], pa.Array]


class RejectLog:
    """The rejected rows of one file.

    Reasons identify rows by number and must quote no cell, because any cell of a malformed row may contain a user id.

    Attributes:
        count: The number of rejected rows, including those beyond `MAX_LISTED_REJECTS`.
    """

    def __init__(self, uri: str) -> None:
        self.count = 0
        self._uri = uri
        self._reasons: list[str] = []

    def add_rows(self, row_numbers: Sequence[int] | np.ndarray, reason: str) -> None:
        """Record that the rows `row_numbers` were rejected for `reason`."""
        remaining_capacity = MAX_LISTED_REJECTS - len(self._reasons)
        self._reasons += [f"row {row_number}: {reason}" for row_number in row_numbers[:remaining_capacity]]
        self.count += len(row_numbers)

    def to_records(self) -> list[RejectRecord]:
        """Return one record per listed row, and a last one with the count of unlisted rows if there are any."""
        reasons = list(self._reasons)
        if self.count > MAX_LISTED_REJECTS:
            reasons.append(f"{self.count - MAX_LISTED_REJECTS:,} more rows")
        return [RejectRecord(uri=self._uri, stage="ingest", reason=reason) for reason in reasons]


class InputBatch:
    """A batch of rows, accessed by the column names of a `ColumnSpec`. A column that the file lacks is all null.

    The `parse_` methods turn an invalid value into null and count it. With `required=True` they reject its row instead.
    Every returned array has all rows of the batch, and `build_table` finally removes the rejected ones.

    Attributes:
        row_numbers: The number of each row in its file.
        accepted_mask: Whether each row has not been rejected so far.
    """

    def __init__(
        self,
        raw_batch: RawBatch,
        mapping: ColumnMapping,
        defaults: Mapping[str, str],
        rejects: RejectLog,
        timestamp_parser: TimestampParser,
        nulled_values: Counter[str],
    ) -> None:
        self.row_numbers = raw_batch.row_numbers
        self.accepted_mask = np.ones(len(self.row_numbers), bool)

        def get_source_array(name: str) -> pa.Array:
            if name in raw_batch.columns:
                return raw_batch.columns[name]
            return pa.repeat(pa.scalar(mapping.partition_values[name], pa.string()), len(self.row_numbers))

        self._source_arrays = {column: list(map(get_source_array, names)) for column, names in mapping.sources.items()}
        self._raw_batch = raw_batch
        self._unread_columns = [name for name in mapping.unread_columns if name not in mapping.partition_values]
        self._defaults = defaults
        self._rejects = rejects
        self._timestamp_parser = timestamp_parser
        self._nulled_values = nulled_values
        self._invalid_masks: dict[str, np.ndarray] = {}

    def has_column(self, name: str) -> bool:
        """Return whether the file or a default provides the column `name`."""
        return name in self._source_arrays or name in self._defaults

    def get_default(self, name: str) -> pa.Scalar:
        """Return the default value of the column `name`, or a null string."""
        return pa.scalar(self._defaults.get(name), pa.string())

    def drop_defaults(self) -> InputBatch:
        """Return a view of this batch that applies no defaults. It shares the rejects and the counts."""
        view = copy.copy(self)
        view._defaults = {}
        return view

    def reject_rows(self, mask: pa.Array, reason: str) -> None:
        """Reject the rows in which `mask` is true. A row that is already rejected keeps its first reason."""
        if not mask.true_count:
            return
        indices = np.flatnonzero(self.accepted_mask & _to_numpy_mask(mask))
        self.accepted_mask[indices] = False
        self._rejects.add_rows(self.row_numbers[indices], reason)

    def sample_unread_columns(self) -> dict[str, pa.Array]:
        """Return the first values of each column that is not read."""
        return dict(self._raw_batch.read_sample(self._unread_columns)) if self._unread_columns else {}

    def count_nulled(self, name: str, mask: pa.Array) -> None:
        """Record that the optional column `name` became null in the rows of `mask`. A row counts once per column."""
        if mask.true_count:
            self._invalid_masks[name] = _to_numpy_mask(mask) | self._invalid_masks.get(name, False)

    def build_table(self, columns: Mapping[str, pa.Array]) -> pa.Table:
        """Return `columns` without the rejected rows, and add the other rows' invalid values to the file's counts."""
        while self._invalid_masks:
            name, mask = self._invalid_masks.popitem()
            self._nulled_values += Counter({name: int(np.count_nonzero(mask & self.accepted_mask))})
        table = pa.table(columns)
        return table if self.accepted_mask.all() else table.filter(self.accepted_mask)

    def get_text_column(self, name: str) -> pa.Array:
        """Return each row's first non-empty value among the sources of `name`, trimmed, or else the default."""
        defaults = pa.repeat(self.get_default(name), len(self.row_numbers))
        return pc.coalesce(*map(_cast_to_text, self._source_arrays.get(name, [])), defaults)

    def get_dictionary_column(
        self, name: str, function: ArrayFunction = lambda values: values, null_tokens: Sequence[str] = NULL_TOKENS
    ) -> pa.DictionaryArray:
        """Return the text of the column `name`, dictionary-encoded.

        Args:
            function: Applied to the distinct values, after those in `null_tokens` were replaced by null.
            null_tokens: The lowercase values that denote null.
        """
        arrays = self._source_arrays.get(name, [])
        if len(arrays) == 1 and name not in self._defaults:
            column = arrays[0].dictionary_encode()  # Then only the distinct values are cast to text.
        else:
            column = self.get_text_column(name).dictionary_encode()

        def convert_values(values: pa.Array) -> pa.Array:
            texts = _cast_to_text(values)
            is_null_token = pc.is_in(pc.ascii_lower(texts), pa.array(null_tokens))
            return function(pc.if_else(is_null_token, None, texts))

        return map_dictionary(column, convert_values)

    def parse_optional(self, name: str, function: ArrayFunction) -> pa.Array:
        """Return `function` of the column `name`, and count the values that it maps to null."""
        return self._parse_text(name, function, "", required=False)

    def parse_count_column(self, name: str, *, required: bool = False) -> pa.Array:
        """Return the column `name` as non-negative int64 values of at most `MAX_COUNT_DIGITS` digits."""
        column = self._get_typed_array(name, pa.types.is_integer)
        if column is None:
            reason = "is not a count, or has an ambiguous separator as in 1.000"
            return self._parse_text(name, parse_counts, reason, required)
        counts = column.cast(pa.int64(), safe=False)
        is_invalid = pc.or_(pc.less(counts, 0), pc.greater_equal(counts, 10**MAX_COUNT_DIGITS))
        self._report_invalid(name, is_invalid, "is not a count", required)
        return pc.if_else(is_invalid, None, counts) if is_invalid.true_count else counts

    def parse_boolean_column(
        self,
        name: str,
        true_tokens: Sequence[str] = TRUE_TOKENS,
        false_tokens: Sequence[str] = FALSE_TOKENS,
        *,
        required: bool = False,
    ) -> pa.Array:
        """Return the column `name` as booleans. A value is valid if its lowercase form is one of the tokens."""

        def parse_booleans(values: pa.Array) -> pa.Array:
            tokens = pc.utf8_lower(_normalize_numbers(values))
            token_indices = pc.index_in(tokens, pa.array([*true_tokens, *false_tokens]))
            return pc.less(token_indices, len(true_tokens))

        return self._parse_text(name, parse_booleans, f"is neither {true_tokens[0]} nor {false_tokens[0]}", required)

    def parse_timestamp_column(self, name: str, *, required: bool = False) -> pa.Array:
        """Return the column `name` as timestamps in UTC."""
        parser = self._timestamp_parser
        column = self._get_typed_array(name, pa.types.is_timestamp, pa.types.is_date, _is_number)
        if column is not None and not _is_number(column.type):
            timestamps = parser.null_out_of_range(column.cast(TIMESTAMP_TYPE, safe=False))
        elif column is not None and not parser.date_format:
            timestamps = parser.parse_numbers(column)
        else:
            column = self.get_dictionary_column(name)
            timestamps = parser.parse_text(column).take(column.indices)
        if timestamps.null_count:
            is_invalid = pc.and_not(timestamps.is_null(), column.is_null(nan_is_null=True))
            self._report_invalid(name, is_invalid, "is not a recognized date; pass --date-format", required)
        return timestamps

    def parse_local_dates(self, name: str) -> pa.Array:
        """Return the calendar dates of the optional column `name` as written, whatever their UTC offset."""
        column = self._get_typed_array(name, pa.types.is_timestamp)
        if column is not None and column.type.tz:
            is_valid = self.parse_timestamp_column(name).is_valid()
            return pc.if_else(is_valid, pc.local_timestamp(column).cast(pa.date32()), None)
        if column is not None or self._timestamp_parser.date_format:
            return self.parse_timestamp_column(name).cast(pa.date32())
        column = self.get_dictionary_column(name, _remove_trailing_zones)
        dates = self._timestamp_parser.parse_text(column).cast(pa.date32()).take(column.indices)
        self.count_nulled(name, pc.and_(dates.is_null(), column.is_valid()))
        return dates

    def _get_typed_array(self, name: str, *type_predicates: Callable[[pa.DataType], bool]) -> pa.Array | None:
        """Return the first source of `name` if its type satisfies a predicate, or None if text must be parsed."""
        arrays = self._source_arrays.get(name)
        if not arrays:
            return None
        if len(arrays) > 1 and arrays[0].null_count:  # The other sources fill these nulls, which is done as text.
            return None
        return arrays[0] if any(predicate(arrays[0].type) for predicate in type_predicates) else None

    def _parse_text(self, name: str, function: ArrayFunction, reason: str, required: bool) -> pa.Array:
        column = self.get_dictionary_column(name)
        parsed_values = function(column.dictionary).take(column.indices)
        self._report_invalid(name, pc.and_(parsed_values.is_null(), column.is_valid()), reason, required)
        return parsed_values

    def _report_invalid(self, name: str, mask: pa.Array, reason: str, required: bool) -> None:
        if required:
            self.reject_rows(mask, f"{name} {reason}")
        else:
            self.count_nulled(name, mask)


def map_dictionary(column: pa.DictionaryArray, function: ArrayFunction = lambda values: values) -> pa.DictionaryArray:
    """Return `column` with `function` applied to its dictionary, which stays free of duplicates and nulls."""
    values = function(column.dictionary).dictionary_encode()
    if len(values.dictionary) == len(values):  # No values became equal or null, so the indices are still valid.
        return pa.DictionaryArray.from_arrays(column.indices, values.dictionary, safe=False)
    return pa.DictionaryArray.from_arrays(values.indices.take(column.indices), values.dictionary, safe=False)


def to_array_function(function: Callable[[str], str | None]) -> ArrayFunction:
    """Return an `ArrayFunction` that calls `function` for each value that is neither null nor empty."""
    return lambda values: pa.array([function(value) if value else value for value in values.to_pylist()], pa.string())


def parse_counts(values: pa.Array) -> pa.Array:
    """Return the strings `values` as int64, with null where a value is not a count.

    The point in a value such as 1.000 is a thousands separator only if the other values show that it is.
    """
    values = _normalize_numbers(values)
    has_grouped_digits = pc.match_substring_regex(values, r"^[1-9]\d{0,2}([,.'\x{2019}\pZ]\d{3})+([.,]00?)?$")
    integer_parts = pc.replace_substring_regex(values, r"^\+|[.,]00?$|\.0{4,}$|^(0|\d{4,})\.000$", r"\1")
    digits = pc.if_else(has_grouped_digits, pc.replace_substring_regex(integer_parts, r"\D", ""), integer_parts)
    is_valid = pc.match_substring_regex(digits, rf"^\d{{1,{MAX_COUNT_DIGITS}}}$")
    has_decimals = pc.and_not(pc.match_substring_regex(values, r"^\d+\.\d+$"), has_grouped_digits).true_count
    has_integers = pc.and_not(is_valid, pc.ends_with(values, ".000")).true_count
    if has_decimals or not has_integers:
        is_valid = pc.and_not(is_valid, pc.match_substring_regex(values, r"^[1-9]\d{0,2}\.\d{3}$"))
    return pc.if_else(is_valid, digits, None).cast(pa.int64())


def _is_number(data_type: pa.DataType) -> bool:
    return pa.types.is_integer(data_type) or pa.types.is_floating(data_type)


def _to_numpy_mask(mask: pa.Array) -> np.ndarray:
    return mask.fill_null(False).to_numpy(zero_copy_only=False)


def _remove_trailing_zones(values: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(values, TRAILING_ZONE, r"\1")


def _cast_to_text(column: pa.Array) -> pa.Array:
    """Return `column` as trimmed strings, with null in place of an empty one."""
    values = pc.utf8_trim_whitespace(pc.ascii_rtrim(column.cast(pa.string()), "\0"))
    # pandas stores an integer column with nulls as floats, and Arrow would format large ones with an exponent.
    if pa.types.is_floating(column.type):
        is_integer = pc.and_(pc.equal(column, pc.floor(column)), pc.less(pc.abs(column), 2.0**63))
        values = pc.if_else(is_integer, column.cast(pa.int64(), safe=False).cast(pa.string()), values)
    return pc.if_else(pc.equal(values, ""), None, values)


def _normalize_numbers(values: pa.Array) -> pa.Array:
    """Return `values` with ASCII digits and without exponents, such as the 1e+05 that R writes."""
    values = pc.utf8_normalize(values, "NFKC")
    has_exponent = pc.match_substring_regex(values, r"^\d(\.\d+)?[eE]\+?\d\d?$")
    if not has_exponent.true_count:
        return values
    numbers = pc.if_else(has_exponent, values, None).cast(pa.float64())
    return pc.coalesce(_cast_to_text(numbers), values)
