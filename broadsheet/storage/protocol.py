"""The interface that local file systems and object stores implement."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from datetime import datetime
from pathlib import Path
from typing import NamedTuple, Protocol

# Maps a file's content, or None if the file does not exist, to its new content.
UpdateFunction = Callable[[bytes | None], bytes]


class DirectoryEntry(NamedTuple):
    """A file or subdirectory in a directory listing."""

    uri: str
    version: str | None  # As `Store.get_version` returns it. None for a directory.


class Store(Protocol):
    """A storage backend. Every write is atomic: a reader sees the old content or the new.

    Methods raise `MissingFileError` if the file to read does not exist, `InvalidFileError` if only that file is
    unreadable, and `BroadsheetError` if the storage itself fails.
    """

    def read_file(self, uri: str, limit: int | None = None, start: int = 0) -> bytes:
        """Return the whole file, or `limit` bytes from offset `start`, or the last bytes if `limit` is negative."""

    def get_size(self, uri: str) -> int:
        """Return the size of the file in bytes."""

    def get_modification_time(self, uri: str) -> datetime:
        """Return the timezone-aware time of the file's last modification."""

    def write_file(self, uri: str, data: bytes) -> None:
        """Create or replace the file, and create its parent directories."""

    def update_file(self, uri: str, update: UpdateFunction) -> None:
        """Replace the file's content with `update(content)`, without losing another process's concurrent update.

        `update` may be called more than once.
        """

    def upload_file(self, path: Path, uri: str) -> None:
        """Copy the local file `path` to `uri`."""

    def download_file(self, uri: str, path: Path) -> None:
        """Make the file `uri` readable at the local `path`, as a copy or as a symbolic link."""

    def delete_file(self, uri: str) -> None:
        """Delete the file if it exists."""

    def delete_directory(self, directory: str) -> None:
        """Delete `directory` recursively if it exists."""

    def get_version(self, uri: str) -> str | None:
        """Return a string that changes when the file changes, or None if there is no such file."""

    def list_directory(self, directory: str) -> list[DirectoryEntry]:
        """Return the direct children of `directory` in order of name, or none if it does not exist."""

    def acquire_lease(self, uri: str) -> AbstractContextManager[None]:
        """Return a context that holds an exclusive lease on `uri`. The lease expires if its holder dies.

        Entering the context raises `BroadsheetError` if another job holds the lease.
        """


def format_lease_conflict(uri: str) -> str:
    """Return the error message for a job that cannot acquire the lease `uri`."""
    return f"another job holds the lease {uri}; run the command again after that job has finished"
