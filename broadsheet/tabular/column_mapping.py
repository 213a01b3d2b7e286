"""The mapping from the columns of a user's table to the columns that a job reads."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from broadsheet.errors import BroadsheetError

SAMPLE_ROW_COUNT = 1000
PARTITION_DIRECTORY = re.compile(r"/(\w+)=([^/]*)(?=/)")
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class ColumnSpec:
    """The target columns that a job reads from its files, and the source column names that match them.

    Attributes:
        aliases: For each target column, the matching source names, separated by spaces and in order of priority. The
            target's name also matches, and has the highest priority unless it is listed.
        required_groups: Groups of target columns. A file must provide at least one column of each group.
        dictionary_columns: Target columns with few distinct values, which are read from Parquet dictionary-encoded.
        batch_size: The row count of a Parquet batch.
        requires_mapped_columns: Whether every file must have all source columns that `--column` names.
        single_source_columns: Target columns whose empty cells are not filled from another matching source column.
    """

    aliases: Mapping[str, str]
    required_groups: Sequence[Sequence[str]]
    dictionary_columns: Sequence[str] = ()
    batch_size: int = 20_000
    requires_mapped_columns: bool = True
    single_source_columns: Sequence[str] = ()


@dataclass(frozen=True)
class ReadOptions:
    """The user's options for reading a file.

    The stored digests of click logs contain this class's `repr`. Do not rename the class or its fields, and give any
    new field `repr=False`.

    Attributes:
        columns: The source column for each target column that `--column` maps. With "", the target is not read.
        defaults: By target column, the value for rows that have none.
    """

    columns: Mapping[str, str] = field(default_factory=dict)
    defaults: Mapping[str, str] = field(default_factory=dict)
    encoding: str | None = None
    date_format: str | None = None
    delimiter: str | None = field(default=None, repr=False)

    def validate(self, column_spec: ColumnSpec) -> None:
        """Raise `BroadsheetError` if a target column is not in `column_spec`, or the encoding or delimiter is bad."""
        unknown_columns = set(self.columns) - set(column_spec.aliases)
        if unknown_columns:
            raise BroadsheetError(
                f"--column takes TARGET=SOURCE, and {min(unknown_columns)!r} is not one of the target columns: "
                f"{', '.join(column_spec.aliases)}"
            )
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise BroadsheetError(
                f"--encoding={self.encoding} is not a known text encoding; pass one such as utf-8 or cp1252"
            ) from None
        if self.delimiter and not re.fullmatch(r'(?![\0"\r\n])[\0-\x7f]', self.delimiter):
            raise BroadsheetError(
                f"--delimiter={self.delimiter!r} must be 'tab' or one ASCII character other than a quote or line break"
            )


@dataclass(frozen=True)
class RawBatch:
    """Consecutive rows of a file, under the file's column names."""

    columns: Mapping[str, pa.Array]
    row_numbers: np.ndarray
    read_sample: Callable[[list[str]], Mapping[str, pa.Array]]  # Returns up to SAMPLE_ROW_COUNT rows of any columns.


class ColumnMapping:
    """Matches the column names of one file against a `ColumnSpec`, and records the result.

    Attributes:
        sources: For each target column, the file's matching columns in order of priority.
        unread_columns: The file's columns that match no target column.
        partition_values: The values of the partition directories in the file's path, by name with a trailing slash.
    """

    def __init__(self, uri: str, column_spec: ColumnSpec, options: ReadOptions) -> None:
        self._uri = uri
        self._column_spec = column_spec
        self._options = options
        self.sources: dict[str, list[str]] = {}
        self.unread_columns: list[str] = []
        # Spark and Arrow move a partition column from the files to directory names, such as `language=de/`.
        self.partition_values = {
            f"{name}/": None if value == NULL_PARTITION else unquote(value)
            for name, value in PARTITION_DIRECTORY.findall(uri)
        }
        partition_names = [name.removesuffix("/") for name in self.partition_values]
        self._partition_sources = {
            column: [f"{name}/" for name in names] for column, names in self.match_names(partition_names).items()
        }

    def match_names(self, names: Iterable[str]) -> dict[str, list[str]]:
        """Return the elements of `names` that match each target column, without recording them."""
        return match_columns(self._column_spec, names, self._options.columns)

    def list_missing(self, sources: Mapping[str, list[str]]) -> list[Sequence[str]]:
        """Return the groups of required target columns that neither `sources` nor a default provides."""
        sources = {**self._partition_sources, **sources}
        missing_groups: list[Sequence[str]] = []
        if self._column_spec.requires_mapped_columns:
            missing_groups += [
                [column] for column, name in self._options.columns.items() if name and column not in sources
            ]
        available_columns = {*sources, *self._options.defaults}
        return missing_groups + [
            group for group in self._column_spec.required_groups if available_columns.isdisjoint(group)
        ]

    def select_columns(self, names: Sequence[str]) -> list[str]:
        """Record `names` as the file's columns, and return those to read.

        Raises:
            BroadsheetError: If a required column is missing, or a column to read occurs twice.
        """
        self.sources = self.match_names(names)
        missing_groups = self.list_missing(self.sources)
        if missing_groups:
            raise BroadsheetError(self._describe_missing_group(missing_groups[0], names))
        selected_names = list(dict.fromkeys(name for matches in self.sources.values() for name in matches))
        name_counts = Counter(names)
        for name in selected_names:
            if name_counts[name] > 1:
                raise BroadsheetError(f"{self._uri} has two columns called {name!r}; rename one")
        self.sources |= {
            column: names for column, names in self._partition_sources.items() if column not in self.sources
        }
        read_names = {name for matches in self.sources.values() for name in matches}
        self.unread_columns = [name for name in (*name_counts, *self.partition_values) if name not in read_names]
        return selected_names

    def format_sources(self) -> str:
        """Return `sources` as text such as `title=headline, url`."""
        pairs = (f"{column}={'|'.join(names)}".removesuffix(f"={column}") for column, names in self.sources.items())
        return ", ".join(pairs)

    def _describe_missing_group(self, group: Sequence[str], file_columns: Sequence[str]) -> str:
        mapped_name = self._options.columns.get(group[0])
        if mapped_name:
            description = repr(mapped_name)
        else:
            description = f"for {' or '.join(group)}; name one with --column {group[0]}=NAME"
        listed_columns = ", ".join(map(repr, file_columns))
        return f"{self._uri} has no column {description}. Its columns are: {listed_columns[:1000]}"


def match_columns(column_spec: ColumnSpec, names: Iterable[str], column_map: Mapping[str, str]) -> dict[str, list[str]]:
    """Return the elements of `names` that match each column of `column_spec`, in order of priority.

    Args:
        column_map: The user's `--column` options, which replace the aliases of their columns.
    """
    names_by_key = defaultdict(list)
    for name in dict.fromkeys(names):
        names_by_key[normalize_name(name)].append(name)
    mapped_keys = set(map(normalize_name, column_map.values()))
    sources = {}
    for column, alias_text in column_spec.aliases.items():
        mapped_name = column_map.get(column)
        if mapped_name is None:
            keys = _list_alias_keys(column, alias_text)
            matches = [name for key in keys if key not in mapped_keys for name in names_by_key.get(key, ())]
        elif mapped_name:
            matches = names_by_key[normalize_name(mapped_name)]
            if mapped_name in matches:
                matches = [mapped_name]
        else:
            continue
        if matches:
            sources[column] = matches[:1] if column in column_spec.single_source_columns else matches
    return sources


@cache
def _list_alias_keys(column: str, alias_text: str) -> list[str]:
    aliases = alias_text.split()
    if column not in aliases:
        aliases.insert(0, column)
    return list(dict.fromkeys(map(normalize_name, aliases)))


def normalize_name(name: str) -> str:
    """Return the key by which column names are compared: case-folded, without separators or invisible characters."""
    return re.sub(r"[\s_.\-\ufeff\u200b]", "", name).casefold()
