"""Reads JSON and JSON Lines in batches. A nested value is a column with a dotted name, such as `title.rendered`.

Arrow's reader is not used, because it fails on a whole file for one invalid line or one change of type.
"""

import io
import json
import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import batched, chain
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from broadsheet.errors import InvalidFileError
from broadsheet.tabular.batch import RejectLog
from broadsheet.tabular.column_mapping import SAMPLE_ROW_COUNT, ColumnMapping, RawBatch

BATCH_SIZE = 20_000
MAX_DEPTH = 8
# A feed itself has a title, so these keys contain the records even if their parent has the required columns.
RECORD_LIST_KEYS = ("articles", "items", "entries", "posts", "results", "records", "rows")
OUTER_PREFIX = "$."  # Prepended to the keys beside the list of records, so that they are reported as unread.
INDEX_COLUMN = "(key)"  # The column for the keys of an object whose values are the records.
DECODER = json.JSONDecoder(strict=False)
WHITESPACE = re.compile(r"[\s,\ufeff\x1a]*")

JsonObject = dict[str, Any]  # Its keys are arbitrary, because it comes from a user's file.


def read_json(stream: pa.NativeFile, mapping: ColumnMapping, rejects: RejectLog) -> Iterator[RawBatch]:
    """Yield the records of `stream`, which is in UTF-8. The columns are the keys of all records so far."""
    names: dict[str, None] = {}
    with io.TextIOWrapper(stream, "utf-8-sig") as text:
        for numbered_records in batched(_iterate_records(text, mapping, rejects), BATCH_SIZE, strict=False):
            row_numbers, records = zip(*numbered_records, strict=True)
            names.update(dict.fromkeys(chain.from_iterable(records)))
            columns = _build_columns(records, mapping.select_columns(list(names)))
            yield RawBatch(columns, np.array(row_numbers), partial(_build_columns, records[:SAMPLE_ROW_COUNT]))


def format_value(value: object) -> bytes | None:
    """Return `value` as UTF-8 text. The elements of a list, such as paragraphs, are joined by line breaks."""
    if isinstance(value, str):
        # Text that was truncated within an emoji ends with half a surrogate pair, which is valid JSON but not UTF-8.
        return value.encode(errors="ignore")
    if isinstance(value, list | tuple | np.ndarray):
        return b"\n".join(filter(None, map(format_value, value)))
    if value is None or isinstance(value, dict) or pd.isna(value) is True:
        return None
    if isinstance(value, bytes):
        return value
    return str(value).encode()


def _build_columns(records: tuple[JsonObject, ...], names: list[str]) -> dict[str, pa.Array]:
    return {name: pa.array([format_value(record.get(name)) for record in records], pa.string()) for name in names}


def _iterate_records(
    text: io.TextIOWrapper, mapping: ColumnMapping, rejects: RejectLog
) -> Iterator[tuple[int, JsonObject]]:
    """Yield flattened records with their row numbers, which in JSON Lines are the line numbers."""
    values = _iterate_values(text)
    # The first two objects determine the structure: a file with only one may be a table by columns or by index.
    leading_values: list[object] = []
    objects: list[JsonObject] = []
    for value in values:
        leading_values.append(value)
        if value and isinstance(value, dict):
            objects.append(value)
            if len(objects) == 2:
                break
    is_only_object = len(objects) == 1
    list_key = _find_record_list(objects[0], mapping, is_only_object) if objects else None
    row_number = 0
    for value in chain(leading_values, values):
        elements: Sequence[object] = [value]
        outer_values: JsonObject = {}
        if isinstance(value, dict) and list_key:
            outer_values = flatten_record(value, OUTER_PREFIX)
            elements = outer_values.pop(f"{OUTER_PREFIX}{list_key}[]", elements)
        elif isinstance(value, dict) and is_only_object:
            elements = _expand_data_frame(value, mapping) or elements
        for element in elements:
            row_number += 1
            if not isinstance(element, dict):
                rejects.add_rows([row_number], "it is not a valid JSON object")
            elif element:
                yield row_number, flatten_record(element) | outer_values


def _iterate_values(text: io.TextIOWrapper) -> Iterator[object]:
    """Yield the value of each line, or the values of a document with its top-level arrays expanded."""
    leading_lines = []
    for line in text:
        leading_lines.append(line)
        if line.strip():
            break
    first_line = leading_lines[-1].strip()
    is_multiline_document = _parse_line(first_line) is None and first_line.endswith(("{", "[", ",", ":"))
    if not first_line.startswith("[") and not is_multiline_document:
        yield from map(_parse_line, chain(leading_lines, text))
        return
    document = "".join(leading_lines) + text.read()
    offset = _skip_whitespace(document, 0)
    while offset < len(document):
        try:
            value, offset = DECODER.raw_decode(document, offset)
        except (ValueError, RecursionError) as error:
            raise InvalidFileError(f"the file is not valid JSON: {error}") from error
        if isinstance(value, list):
            yield from value
        else:
            yield value
        offset = _skip_whitespace(document, offset)


def _skip_whitespace(document: str, offset: int) -> int:
    match = WHITESPACE.match(document, offset)
    assert match
    return match.end()


def _parse_line(line: str) -> object:
    """Return the value of `line`: an empty object for a blank line, and None for invalid JSON."""
    try:
        return DECODER.decode(line.strip().strip("\ufeff\x1a,") or "{}")
    except ValueError, RecursionError:
        return None


def _count_matches(candidate: object, mapping: ColumnMapping) -> int:
    """Return the number of target columns that `candidate` has, or 0 unless it is an object with the required ones."""
    if not isinstance(candidate, dict):
        return 0
    sources = mapping.match_names(flatten_record(candidate))
    return 0 if mapping.list_missing(sources) else len(sources)


def _find_record_list(value: JsonObject, mapping: ColumnMapping, is_only_object: bool) -> str | None:
    """Return the key of the list that holds the records, as in `{"articles": [...]}`, or None if `value` is one."""
    top_level_match_count = _count_matches(value, mapping)
    # In JSON Lines, a record may list related records, which have fewer columns than it has.
    min_count = 1 if is_only_object else max(top_level_match_count, 1)
    keys = [
        name.removesuffix("[]")
        for name, elements in flatten_record(value).items()
        if name.endswith("[]") and isinstance(elements, list)
        if any(_count_matches(element, mapping) >= min_count for element in elements)
    ]
    if top_level_match_count or len(keys) > 1:
        keys = [key for key in keys if key in RECORD_LIST_KEYS]
    return keys[0] if len(keys) == 1 else None


def _expand_data_frame(value: JsonObject, mapping: ColumnMapping) -> list[JsonObject]:
    """Return the rows of an object that is a table by columns or by index, as pandas writes it, or else no rows."""
    members = list(value.values())
    if all(isinstance(member, list) for member in members):
        has_equal_lengths = len(set(map(len, members))) == 1
        if not has_equal_lengths or not _count_matches(value, mapping):
            return []
        return [dict(zip(value, row, strict=True)) for row in zip(*members, strict=True)]
    if not all(isinstance(member, dict) for member in members) or _count_matches(value, mapping):
        return []
    if _count_matches(dict.fromkeys(value), mapping):
        indices = dict.fromkeys(chain.from_iterable(members))
        return [{name: column.get(index) for name, column in value.items()} for index in indices]
    rows = [row | {INDEX_COLUMN: index} for index, row in value.items()]
    return rows if any(_count_matches(row, mapping) for row in rows) else []


def flatten_record(record: JsonObject, prefix: str = "", depth: int = 0) -> JsonObject:
    """Return `record` with dotted keys. A list of objects is named `key[]`, and so is reported as unread."""
    flat_record: JsonObject = {}
    for key, value in record.items():
        name = prefix + key
        if isinstance(value, dict) and depth < MAX_DEPTH:
            flat_record |= flatten_record(value, f"{name}.", depth + 1)
        elif isinstance(value, list) and any(isinstance(element, dict | list) for element in value):
            flat_record[f"{name}[]"] = value
            paragraphs = [element for element in value if isinstance(element, str)]
            if paragraphs:
                flat_record[name] = paragraphs
        else:
            flat_record[name] = value
    return flat_record
