"""Grouping of positioned words into lines and paragraphs.

Arrays have a row of left, top, right and bottom for each item, with the same unit on both axes. The thresholds are
multiples of the height of the text.
"""

from itertools import pairwise
from statistics import median_low

import numpy as np

from broadsheet.ads.formats.blocks import MAX_BLOCKS_PER_PAGE
from broadsheet.errors import InvalidFileError

MAX_WORD_GAP = 2.5  # A wider gap always ends a line.
MIN_GUTTER_WIDTH = 0.5  # A narrower gap never ends a line.
MIN_GUTTER_RATIO = 1.3  # Of a gutter's width to the median gap between the words of its row.
GUTTER_TOLERANCE = 0.1  # The lines beside a gutter start at one position, within this distance.
GUTTER_RANGE = 5.0  # The vertical distance within which other lines can confirm a gutter.
MIN_GUTTER_LINES = 3
MAX_MARKER_WIDTH = 1.5  # A narrower word at the start of a line is the marker of a list item, and not a column.
MAX_LINE_GAP = 0.9
MAX_HEIGHT_RATIO = 1.4  # Between consecutive lines of a paragraph.
MIN_INDENT = 0.6
MAX_INDENT = 3.0
MAX_LINES_PER_PAGE = MAX_BLOCKS_PER_PAGE


def group_paragraphs(words: np.ndarray) -> list[list[range]]:
    """Return the word indices of each line of each paragraph. The words of a line must be consecutive in `words`.

    Raises:
        InvalidFileError: If there are more than `MAX_LINES_PER_PAGE` lines.
    """
    if not len(words):
        return []
    starts = _find_line_starts(words)
    lines = [range(start, end) for start, end in pairwise([*starts, len(words)])]
    corners = np.hstack([np.minimum.reduceat(words[:, :2], starts), np.maximum.reduceat(words[:, 2:], starts)])
    return [[lines[index] for index in line_indices] for line_indices in _link_lines(corners)]


def _find_line_starts(words: np.ndarray) -> list[int]:
    """Return the index of the first word of each line. A row that runs across columns is split at the gutters."""
    left, top, right, bottom = words.T
    heights = bottom - top
    pair_heights = np.minimum(heights[:-1], heights[1:])
    gaps = np.maximum(left[1:] - right[:-1], left[:-1] - right[1:])
    overlaps = np.minimum(bottom[:-1], bottom[1:]) - np.maximum(top[:-1], top[1:])
    is_start = np.append(True, (overlaps < pair_heights / 2) | (gaps > MAX_WORD_GAP * pair_heights))
    is_wide_gap = np.append(False, gaps > MIN_GUTTER_WIDTH * pair_heights)
    # The ordinary spaces of monospaced text are wide and aligned too, so a gutter must be wider than those of its row.
    for start, end in pairwise([*np.flatnonzero(is_start), len(words)]):
        if row_gaps := gaps[start : end - 1].tolist():
            is_wide_gap[start + 1 : end] &= gaps[start : end - 1] > MIN_GUTTER_RATIO * median_low(row_gaps)
    candidates = np.flatnonzero(is_start | is_wide_gap)
    if len(candidates) > MAX_LINES_PER_PAGE:
        raise InvalidFileError(f"the PDF page has {len(candidates):,} lines; the limit is {MAX_LINES_PER_PAGE:,}")
    candidate_lefts = left[candidates]
    candidate_tops = top[candidates]
    for index in candidates[~is_start[candidates]]:
        if is_start[index - 1] and right[index - 1] - left[index - 1] < MAX_MARKER_WIDTH * heights[index]:
            continue
        is_aligned = abs(candidate_lefts - left[index]) <= GUTTER_TOLERANCE * heights[index]
        is_near = abs(candidate_tops - top[index]) <= GUTTER_RANGE * heights[index]
        is_start[index] = np.count_nonzero(is_aligned & is_near) >= MIN_GUTTER_LINES
    return list(np.flatnonzero(is_start))


def _link_lines(lines: np.ndarray) -> list[list[int]]:
    """Return the line indices of each paragraph. A line continues a paragraph whose last line is directly above it."""
    paragraphs: list[list[int]] = []
    last_lines = np.empty_like(lines)
    for index in np.argsort(lines[:, 1], kind="stable"):
        left, top, right, bottom = lines[index]
        height = bottom - top
        candidates = last_lines[: len(paragraphs)]
        is_above = (candidates[:, 3] >= top - MAX_LINE_GAP * height) & (candidates[:, 1] < top - height / 2)
        matches = np.flatnonzero(is_above & (candidates[:, 0] < right) & (candidates[:, 2] > left))
        # A line below several paragraphs spans their columns, and continues none of them.
        if len(matches) == 1 and _is_continuation(candidates[matches[0]], lines[index]):
            paragraph_index = matches[0]
        else:
            paragraph_index = len(paragraphs)
            paragraphs.append([])
            last_lines[matches] = np.nan  # No later line continues those paragraphs.
        paragraphs[paragraph_index].append(index)
        last_lines[paragraph_index] = lines[index]
    return paragraphs


def _is_continuation(previous_line: np.ndarray, line: np.ndarray) -> bool:
    """Return whether `line` has the font size of `previous_line`, and is not the indented start of a paragraph."""
    smaller_height, larger_height = sorted((previous_line[3] - previous_line[1], line[3] - line[1]))
    if larger_height > MAX_HEIGHT_RATIO * smaller_height:
        return False
    indent = line[0] - previous_line[0]
    is_centered = abs(indent - (previous_line[2] - line[2])) < MIN_INDENT * smaller_height
    return bool(is_centered or not MIN_INDENT * smaller_height < indent < MAX_INDENT * smaller_height)
