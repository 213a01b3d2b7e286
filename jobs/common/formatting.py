"""Formats counts, tables and other lines of a command's summary."""

import re
import shlex
import sys
from collections.abc import Mapping

CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def format_count(count: int, noun: str, plural: str | None = None) -> str:
    """Return text such as "1 page" or "1,200 pages". `plural` defaults to `noun` with an s."""
    if count == 1:
        return f"{count:,} {noun}"
    return f"{count:,} {plural or noun + 's'}"


def format_count_lines(count_by_description: Mapping[str, int]) -> list[str]:
    """Return a line "DESCRIPTION: COUNT." for each non-zero count."""
    return [f"{description}: {count:,}." for description, count in count_by_description.items() if count]


def format_table(header: list[str], rows: list[list[str]]) -> list[str]:
    """Return the lines of an aligned table.

    The first column and columns with an empty heading are left-aligned, as text. The others are right-aligned.
    """
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    alignments = [">" if heading and index > 0 else "<" for index, heading in enumerate(header)]
    lines = []
    for row in (header, *rows):
        cells = (f"{cell:{alignment}{width}}" for cell, alignment, width in zip(row, alignments, widths, strict=True))
        lines.append("  ".join(cells).rstrip())
    return lines


def format_rejects(count: int, noun: str, first_reject: str | None) -> str:
    """Return the summary line for `count` rejected inputs of the kind `noun`, with `first_reject` as an example."""
    if not count:
        return "Rejected nothing."
    return f"Rejected {format_count(count, noun)}, listed in rejects/. Example: {first_reject}"


def format_next_command(workspace: str, *arguments: str) -> str:
    """Return the summary line that suggests running `broadsheet ARGUMENTS` on `workspace`."""
    return f"Next: {shlex.join(['broadsheet', *arguments, '-w', workspace])}"


def sanitize_for_terminal(text: str) -> str:
    """Return `text` with `?` in place of control characters and of characters that stdout cannot encode.

    File names and titles come from users' data, and could contain terminal escape sequences.
    """
    encoding = sys.stdout.encoding
    return CONTROL_CHARACTER.sub("?", text).encode(encoding, "replace").decode(encoding)
