"""The reading order of the boxes of a page, by recursive XY-cut: columns from left to right, each from the top."""

import numpy as np

# If no straight cut exists, boxes are shrunk about their centers to these fractions of their size, until one does.
SHRINK_FACTORS = (1, 0.95, 0.85, 0.7, 0.5, 0.25)
X_AXIS = 0
Y_AXIS = 1


def sort_in_columns(corners: np.ndarray) -> list[int]:
    """Return the row indices of `corners`, whose rows are left, top, right and bottom, in reading order."""
    order: list[int] = []
    pending_groups = [np.arange(len(corners))]
    while pending_groups:
        indices = pending_groups.pop()
        parts = _split_group(corners[indices])
        if len(parts) > 1:
            pending_groups += [indices[part] for part in reversed(parts)]
        else:
            order += sorted(indices, key=lambda index: corners[index, 1])
    return order


def _split_group(corners: np.ndarray) -> list[np.ndarray]:
    """Return the row indices of each column of `corners`, or else of each section, or else one part or none."""
    if len(corners) < 2:
        return []
    half_sizes = (corners[:, 2:] - corners[:, :2]) / 2
    for factor in SHRINK_FACTORS:
        shrunk_corners = corners + np.hstack([half_sizes, -half_sizes]) * (1 - factor)
        parts = _split_at_gaps(shrunk_corners, X_AXIS)
        if len(parts) == 1:
            parts = _split_sections(shrunk_corners)
        if len(parts) > 1:
            return parts
    return []


def _split_sections(corners: np.ndarray) -> list[np.ndarray]:
    """Split at horizontal gaps, except where a gutter continues: paragraphs of adjacent columns may end together."""
    first_band, *bands = _split_at_gaps(corners, Y_AXIS)
    sections = [first_band]
    for band in bands:
        merged_section = np.concatenate([sections[-1], band])
        if _count_columns(corners[merged_section]) >= _count_columns(corners[sections[-1]]) > 1:
            sections[-1] = merged_section
        else:
            sections.append(band)
    return sections


def _count_columns(corners: np.ndarray) -> int:
    return len(_split_at_gaps(corners, X_AXIS))


def _split_at_gaps(corners: np.ndarray, axis: int) -> list[np.ndarray]:
    """Return the row indices of the groups whose projections on `axis` are disjoint, in ascending order."""
    order = np.argsort(corners[:, axis], kind="stable")
    ends = np.maximum.accumulate(corners[order, axis + 2])
    return np.split(order, np.flatnonzero(corners[order[1:], axis] >= ends[:-1]) + 1)
