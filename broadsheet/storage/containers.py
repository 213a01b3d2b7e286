"""Reads ZIP and TAR files without extracting them.

A container's URI followed by `!` denotes its root directory, as in `a.zip!/page.xml`.
"""

import io
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from broadsheet.errors import InvalidFileError, MissingFileError
from broadsheet.storage.compression import COMPRESSION_EXTENSION_PATTERN
from broadsheet.storage.container_readers import ContainerMember, ContainerReader, TarReader, ZipReader
from broadsheet.storage.protocol import DirectoryEntry, Store

CONTAINER_EXTENSION_PATTERN = rf"\.(?i:zip|tar|tgz|tbz2?|txz|tar{COMPRESSION_EXTENSION_PATTERN})"
# Group 1 is the container's URI. Group 2 is the member's path, which the root directory lacks.
CONTAINER_MEMBER_URI = re.compile(rf"(.*?{CONTAINER_EXTENSION_PATTERN})!(?:/(.*))?", re.DOTALL)
MAX_OPEN_CONTAINERS = 4


def is_container(uri: str) -> bool:
    """Return whether `uri` has the extension of a ZIP or TAR file."""
    return bool(re.search(f"{CONTAINER_EXTENSION_PATTERN}$", uri))


class ContainerStore:
    """A read-only view of the containers in another store."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def read_file(self, uri: str, limit: int | None = None) -> bytes:
        """Return the content of the member `uri`, or its first `limit` bytes."""
        reader, member_name = self._resolve_member(uri)
        return reader.read_file(member_name, limit)

    def get_version(self, uri: str) -> str | None:
        """Return the version of the member `uri`, or None if it cannot be found."""
        try:
            reader, member_name = self._resolve_member(uri)
            return reader.get_member(member_name).version
        except InvalidFileError:
            return None

    def list_directory(self, directory: str) -> list[DirectoryEntry]:
        """Return the container file itself if it exists, as an existence check. `iterate_members` lists its content."""
        container_uri = directory.removesuffix("!")
        version = self._store.get_version(container_uri)
        return [DirectoryEntry(container_uri, version)] if version else []

    def iterate_members(self, directory: str) -> Iterator[ContainerMember]:
        """Yield the members at any depth. A corrupt container raises `InvalidFileError` after the intact ones."""
        reader, _ = self._resolve_member(directory)
        return reader.iterate_members()

    def _resolve_member(self, uri: str) -> tuple[ContainerReader, str]:
        """Return the reader of the container that `uri` points into, and the member's path."""
        ((container_uri, member_name),) = CONTAINER_MEMBER_URI.findall(uri)
        version = self._store.get_version(container_uri)
        if not version:
            raise MissingFileError("the file's container does not exist")
        reader = _open_container(type(self._store), container_uri, version)
        if reader.is_interrupted:
            _open_container.cache_clear()
            return self._resolve_member(uri)
        return reader, member_name


@lru_cache(MAX_OPEN_CONTAINERS)
def _open_container(store_class: type[Store], uri: str, version: str) -> ContainerReader:
    file = RandomAccessFile(store_class(), uri)
    if uri.lower().endswith(".zip"):
        return ZipReader(file, file.size)
    return TarReader(file, file.size, version)


class RandomAccessFile(io.RawIOBase):
    """A seekable binary file that reads byte ranges of `uri` from `store`."""

    def __init__(self, store: Store, uri: str) -> None:
        self.size = store.get_size(uri)
        self._store = store
        self._uri = uri
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origin = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self.size}[whence]
        position = origin + offset
        if position < 0:
            raise OSError(f"cannot seek to the negative offset {position}")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self.size:
            return 0
        data = self._store.read_file(self._uri, len(buffer), self._position)
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
