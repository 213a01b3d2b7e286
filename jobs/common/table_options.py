"""The options and summary lines of the commands that read users' table files."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from broadsheet.errors import BroadsheetError
from jobs.common.formatting import format_count

if TYPE_CHECKING:
    from broadsheet.tabular.column_mapping import ReadOptions

MAX_LISTED_COLUMNS = 30
MAX_LISTED_MAPPINGS = 5

FILES_HELP = "Parquet, CSV or JSON files, or directories that contain them, as paths or s3:// URIs."
ColumnOption = Annotated[
    list[str] | None,
    typer.Option(
        "--column", metavar="TARGET=SOURCE", help="Read the file's column SOURCE as the column TARGET. Repeatable."
    ),
]
PublisherOption = Annotated[str | None, typer.Option(metavar="NAME", help="The publisher of rows that have none.")]
DelimiterOption = Annotated[
    str | None,
    typer.Option(
        metavar="CHARACTER", help="The CSV delimiter, such as ';' or tab. By default, it is detected from the header."
    ),
]
EncodingOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="The encoding of text tables that are not in UTF-8, such as cp1252.")
]
DateFormatOption = Annotated[
    str | None, typer.Option(metavar="FORMAT", help="The strptime format of ambiguous dates, such as %d/%m/%Y.")
]


def build_read_options(
    columns: list[str] | None,
    encoding: str | None,
    date_format: str | None,
    delimiter: str | None = None,
    **defaults: str | None,
) -> ReadOptions:
    """Return the `ReadOptions` for a command's options.

    Args:
        columns: The values of `--column`, each of the form TARGET=SOURCE.
        defaults: By target column, the value for rows that have none. An empty value is ignored.
    """
    from broadsheet.tabular.column_mapping import ReadOptions

    column_pairs = []
    for assignment in columns or []:
        target_column, equals_sign, source_column = assignment.partition("=")
        if not equals_sign:
            raise BroadsheetError(f"--column={assignment!r} must have the form TARGET=SOURCE, as in title=headline")
        column_pairs.append((target_column, source_column))
    if delimiter in ("tab", "\\t"):
        delimiter = "\t"
    return ReadOptions(
        # Sorted, so that the digest of the options does not depend on their order in the command line.
        columns={target_column.strip(): source_column for target_column, source_column in sorted(column_pairs)},
        defaults={name: value for name, value in defaults.items() if value},
        encoding=encoding,
        date_format=date_format,
        delimiter=delimiter,
    )


def format_column_mappings(descriptions: list[str]) -> list[str]:
    """Return the summary lines for the distinct column mappings of a job's files."""
    lines = [f"Read the columns {description}." for description in descriptions[:MAX_LISTED_MAPPINGS]]
    unlisted_count = len(descriptions) - MAX_LISTED_MAPPINGS
    if unlisted_count > 0:
        lines.append(f"--json lists {format_count(unlisted_count, 'further column mapping')}.")
    return lines


def format_ignored_input(
    unread_columns: list[str], nulled_values: dict[str, int], skipped_files: Sequence[str] = ()
) -> list[str]:
    """Return the summary lines for files and columns that were not read, and invalid values that became null."""
    lines = []
    if skipped_files:
        file_count = format_count(len(skipped_files), "file")
        lines.append(f"Skipped {file_count} without a table's extension, such as {skipped_files[0]}.")
    if unread_columns:
        names = ", ".join(repr(name[:60]) for name in unread_columns[:MAX_LISTED_COLUMNS])
        if len(unread_columns) > MAX_LISTED_COLUMNS:
            names += f" and {len(unread_columns) - MAX_LISTED_COLUMNS:,} more, which --json lists"
        lines.append(f"Columns that were not read: {names}.")
    if nulled_values:
        counts = ", ".join(f"{value_count:,} in {name}" for name, value_count in nulled_values.items())
        lines.append(f"Invalid optional values that became null: {counts}.")
    return lines


def format_table_rejects(
    row_count: int, file_count: int, first_reject: str | None, location_suffix: str = ", listed in rejects/"
) -> str:
    """Return the summary line for rejected rows and files, with `first_reject` as an example."""
    counts = []
    if file_count:
        counts.append(format_count(file_count, "file"))
    if row_count:
        counts.append(format_count(row_count, "row"))
    if not counts:
        return "Rejected nothing."
    return f"Rejected {' and '.join(counts)}{location_suffix}. Example: {first_reject}"
