"""File access by URI: an absolute path or `s3://bucket/key`, without a trailing slash.

Members of ZIP and TAR files and files on HTTP servers are read-only. `protocol.Store` specifies the errors.
"""

import io
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from broadsheet.errors import BroadsheetError
from broadsheet.storage import http
from broadsheet.storage.containers import CONTAINER_MEMBER_URI, ContainerStore, RandomAccessFile
from broadsheet.storage.local import LocalStore
from broadsheet.storage.protocol import DirectoryEntry, Store, UpdateFunction

IO_THREAD_COUNT = 16


def map_concurrently[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Yield `function(item)` for each of `items` in order, computed in threads. Use it for I/O-bound functions."""
    with ThreadPoolExecutor(IO_THREAD_COUNT) as executor:
        yield from executor.map(function, items, buffersize=64 * IO_THREAD_COUNT)


def get_store(uri: str) -> Store:
    """Return the store for the scheme of `uri`."""
    if uri.startswith("s3://"):
        from broadsheet.storage.s3 import S3Store  # Imported here so that local jobs do not import boto3.

        return S3Store()
    return LocalStore()


def _get_readable_store(uri: str) -> Store | ContainerStore:
    """Return the store of `uri`, wrapped in a `ContainerStore` if `uri` points into a ZIP or TAR file."""
    store = get_store(uri)
    if "!" in uri and CONTAINER_MEMBER_URI.fullmatch(uri):
        return ContainerStore(store)
    return store


def resolve_uri(location: str) -> str:
    """Return the canonical URI of a path or `s3://` URI that a user gave.

    Raises:
        BroadsheetError: If `location` is empty or has another scheme.
    """
    if location.startswith("s3://"):
        return location.rstrip("/")
    if "://" in location or not location:
        raise BroadsheetError(f"{location!r} is neither a path nor an s3:// URI")
    return os.path.realpath(os.path.expanduser(location))


def get_basename(uri: str) -> str:
    """Return the last path segment of `uri`."""
    return uri.rpartition("/")[2]


def read_file(uri: str, limit: int | None = None) -> bytes:
    """Return the content of the file `uri`, or its first `limit` bytes.

    On a disk or in S3, a negative `limit` selects the last bytes.
    """
    if uri.startswith(http.URL_SCHEMES):
        return http.HttpReader().read_file(uri, limit)
    return _get_readable_store(uri).read_file(uri, limit)


def open_file(uri: str) -> io.RawIOBase | io.BytesIO:
    """Return a seekable file. On a disk or in S3 it reads byte ranges, and a container's member is read at once."""
    if CONTAINER_MEMBER_URI.fullmatch(uri):
        return io.BytesIO(read_file(uri))
    return RandomAccessFile(get_store(uri), uri)


def write_file(uri: str, data: bytes) -> None:
    """Create or replace the file `uri` atomically."""
    get_store(uri).write_file(uri, data)


def update_file(uri: str, update: UpdateFunction) -> None:
    """Replace the content of `uri` with `update(content)`, without losing another process's concurrent update."""
    get_store(uri).update_file(uri, update)


def delete_file(uri: str) -> None:
    """Delete the file `uri` if it exists."""
    get_store(uri).delete_file(uri)


def delete_directory(directory: str) -> None:
    """Delete `directory` recursively if it exists."""
    get_store(directory).delete_directory(directory)


def get_version(uri: str) -> str | None:
    """Return a string that changes when the file `uri` changes, or None if there is no such file."""
    return _get_readable_store(uri).get_version(uri)


def list_directory(directory: str) -> list[DirectoryEntry]:
    """Return the direct children of `directory` in order of name, or none if it does not exist."""
    return _get_readable_store(directory).list_directory(directory)


def walk_files(directory: str) -> Iterator[str]:
    """Yield the URI of each file in `directory`, at any depth."""
    for entry in list_directory(directory):
        if entry.version is None:
            yield from walk_files(entry.uri)
        else:
            yield entry.uri


def download_file(uri: str, path: Path) -> None:
    """Make the file `uri` readable at `path`. A local file is symlinked instead of copied."""
    get_store(uri).download_file(uri, path)


def upload_file(path: Path, uri: str) -> None:
    """Copy the local file `path` to `uri` atomically."""
    get_store(uri).upload_file(path, uri)


def upload_directory(local_directory: Path, directory: str, commit_file_name: str | None = None) -> None:
    """Copy the files of `local_directory` to the URI `directory`, recursively.

    Args:
        commit_file_name: The name of a file to copy last, so that its existence marks the copy as complete.
    """
    for path in sorted(local_directory.rglob("*"), key=lambda path: path.name == commit_file_name):
        if path.is_file():
            upload_file(path, f"{directory}/{path.relative_to(local_directory).as_posix()}")


def download_directory(directory: str, local_directory: Path) -> None:
    """Make the files under the URI `directory` readable in `local_directory`, as `download_file` does."""
    for uri in walk_files(directory):
        path = local_directory / uri.removeprefix(directory + "/")
        path.parent.mkdir(parents=True, exist_ok=True)
        download_file(uri, path)
