"""The callback through which a long job reports its progress."""

from collections.abc import Callable

# The arguments are the activity's label, the completed count, and the total count or None if it is unknown.
ProgressCallback = Callable[[str, int, int | None], None]

WAITING_PREFIX = "Waiting for "


def discard_progress(activity: str, completed_count: int, total_count: int | None) -> None:
    """Ignore a progress update. This is the `ProgressCallback` for callers that display no progress."""


def report_wait(progress: ProgressCallback, description: str) -> None:
    """Report that the job waits for `description`. Unlike other activities, this is also printed without a terminal."""
    progress(f"{WAITING_PREFIX}{description}", 0, None)
