"""The page cache, which stores the preprocessed image of each scan, so that later jobs do not decode the scan again.

`page_cache/KEY/SHARD.images` holds the images of one shard, and KEY names the preprocessing. The compression is
lossless, so a cached page gets exactly the scores of an uncached one. An entry is keyed by its page's `version`, which
an ingest changes when the scan has changed. An entry that is absent, damaged or unreadable is a cache miss.

A file consists of `FILE_HEADER`, a JSON index and the entries. An entry is `ENTRY_HEADER` and a Zstandard frame.
"""

import json
import math
import shutil
import struct
import zlib
from collections.abc import Collection, Mapping
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from broadsheet import storage
from broadsheet.ads.shards import PageShard
from broadsheet.errors import BroadsheetError, InvalidFileError, format_single_line
from broadsheet.storage.local import delete_abandoned_files
from broadsheet.workspace.workspace import Workspace

CACHE_DIRECTORY = "page_cache"
FILE_SIGNATURE = b"BSP1"
FILE_HEADER = struct.Struct("<4sII")  # `FILE_SIGNATURE`, and the length and the CRC-32 of the index.
ENTRY_HEADER = struct.Struct("<4I")  # The shape of the image: [1, height, width, channels].
INDEX_READ_BYTES = 1 << 14  # Enough for the index of a full shard, so that reading it takes one request.
COMPRESSION_LEVEL = 1
# The cache leaves the smaller of these two amounts of a disk free, so that predictions still fit on it.
RESERVED_DISK_FRACTION = 0.05
MAX_RESERVED_DISK_BYTES = 10**10


class EntryLocation(NamedTuple):
    """The byte range of an entry in its file, and the CRC-32 of those bytes."""

    start: int
    length: int
    checksum: int


class ShardCache:
    """The cached images of `shard` for the preprocessing `key`. Unless `load` is called, each read is one request."""

    def __init__(self, shard: PageShard, key: str) -> None:
        self._shard = shard
        self.uri = shard.workspace.get_uri(CACHE_DIRECTORY, key, f"{shard.name}.images")
        self._loaded_entries: dict[str, bytes] | None = None
        self._new_entries: dict[str, bytes] = {}

    def load(self) -> None:
        """Read the whole file into memory with one request."""
        data = self._read_bytes()
        self._loaded_entries = {
            version: data[start : start + length]
            for version, (start, length, checksum) in _parse_index(data).items()
            if zlib.crc32(memoryview(data)[start : start + length]) == checksum
        }

    def read_image(self, version: str) -> np.ndarray | None:
        """Return the stored uint8 image of the page that has `version`, or None on a cache miss."""
        entry = self._read_entry(version) if self._loaded_entries is None else self._loaded_entries.get(version)
        return None if entry is None else _decompress_image(entry)

    def add_image(self, version: str, image: np.ndarray) -> None:
        """Buffer the uint8 `image` of the page that has `version` until `save` is called."""
        self._new_entries[version] = _compress_image(image)

    def save(self) -> str | None:
        """Merge the added images into the file. Return None, or the error message if the file cannot be written."""
        if not self._new_entries:
            return None
        new_entries, self._new_entries = self._new_entries, {}
        entries = self._get_all_entries() | new_entries
        try:
            _check_free_space(self.uri, sum(map(len, entries.values())))
            # An ingest may withdraw a page between the check and the write, so the check is repeated after the write.
            versions = self._read_page_versions()
            while True:
                entries = {version: entry for version, entry in entries.items() if version in versions}
                self._write_entries(entries)
                versions = self._read_page_versions()
                if entries.keys() <= versions:
                    return None
        except (BroadsheetError, OSError) as error:
            return format_single_line(error)

    def retain_entries(self, versions: Collection[str]) -> None:
        """Remove the entries of all pages but those that have `versions`.

        Raises:
            BroadsheetError: If the file has another entry, and can be neither rewritten nor deleted.
        """
        if not storage.get_version(self.uri) or (self._index and self._index.keys() <= set(versions)):
            return
        entries = {version: entry for version, entry in self._get_all_entries().items() if version in versions}
        try:
            self._write_entries(entries)
        except BroadsheetError, OSError:
            self._delete_file()  # A full disk still permits this.

    def _delete_file(self) -> None:
        try:
            storage.delete_file(self.uri)
        except (BroadsheetError, OSError) as error:
            raise BroadsheetError(
                f"cannot remove the images of changed or withdrawn pages from {self.uri}: "
                f"{format_single_line(error)}; delete that file or make it writable, and run the command again"
            ) from error

    def _get_all_entries(self) -> dict[str, bytes]:
        if self._loaded_entries is None:
            self.load()
        assert self._loaded_entries is not None
        return self._loaded_entries

    def _read_page_versions(self) -> set[str]:
        return {page["version"] for page in self._shard.read_pages("version")}

    def _write_entries(self, entries: dict[str, bytes]) -> None:
        if entries:
            storage.write_file(self.uri, _serialize_entries(entries))
        else:
            storage.delete_file(self.uri)
        self._loaded_entries = entries

    @cached_property
    def _index(self) -> dict[str, EntryLocation]:
        data = self._read_bytes(INDEX_READ_BYTES)
        if len(data) == INDEX_READ_BYTES and data.startswith(FILE_SIGNATURE):
            _, index_length, _ = FILE_HEADER.unpack_from(data)
            if FILE_HEADER.size + index_length > INDEX_READ_BYTES:
                data = self._read_bytes()
        return _parse_index(data)

    def _read_entry(self, version: str) -> bytes | None:
        location = self._index.get(version)
        if location is None:
            return None
        entry = self._read_bytes(location.length, location.start)
        if zlib.crc32(entry) != location.checksum:
            vars(self).pop("_index", None)  # Another job may have rewritten the file.
            return None
        return entry

    def _read_bytes(self, limit: int | None = None, start: int = 0) -> bytes:
        """Return the file's content, or `limit` bytes from `start`, or no bytes if the file is unreadable."""
        try:
            return storage.get_store(self.uri).read_file(self.uri, limit, start)
        except InvalidFileError, BroadsheetError:
            return b""


def retain_cached_pages(shard: PageShard, pages: pa.Table) -> None:
    """Remove from the cache of `shard`, for every preprocessing, each image that is not that of a row of `pages`."""
    versions = pages["version"].to_pylist()
    for directory in storage.list_directory(shard.workspace.get_uri(CACHE_DIRECTORY)):
        if directory.version is None:
            ShardCache(shard, storage.get_basename(directory.uri)).retain_entries(versions)


def delete_partial_cache_files(workspace: Workspace) -> None:
    """Delete what killed jobs were writing to the page cache. An object store keeps no such files."""
    if "://" not in workspace.root:
        delete_abandoned_files(workspace.get_uri(CACHE_DIRECTORY))


def get_cache_size(workspace: Workspace) -> int:
    """Return the total size in bytes of the files in the page cache of `workspace`."""
    return sum(storage.map_concurrently(_get_file_size, storage.walk_files(workspace.get_uri(CACHE_DIRECTORY))))


def _get_file_size(uri: str) -> int:
    try:
        return storage.get_store(uri).get_size(uri)
    except InvalidFileError:  # A running job has renamed its temporary file.
        return 0


def _check_free_space(uri: str, byte_count: int) -> None:
    """Raise `BroadsheetError` if `uri` is on a disk on which `byte_count` more bytes would use the reserved space."""
    if "://" in uri:
        return
    usage = shutil.disk_usage(next(directory for directory in Path(uri).parents if directory.exists()))
    reserved_bytes = min(RESERVED_DISK_FRACTION * usage.total, MAX_RESERVED_DISK_BYTES)
    if usage.free - byte_count < reserved_bytes:
        raise BroadsheetError(
            f"the disk of {uri} has {usage.free:,} bytes free, and {reserved_bytes:,.0f} are reserved for other files"
        )


def _compress_image(image: np.ndarray) -> bytes:
    frame = pa.Codec("zstd", COMPRESSION_LEVEL).compress(image.tobytes(), asbytes=True)
    return ENTRY_HEADER.pack(*image.shape) + frame


def _decompress_image(entry: bytes) -> np.ndarray:
    shape = ENTRY_HEADER.unpack_from(entry)
    pixels = pa.Codec("zstd").decompress(memoryview(entry)[ENTRY_HEADER.size :], math.prod(shape))
    return np.frombuffer(pixels, np.uint8).reshape(shape)


def _serialize_entries(entries: Mapping[str, bytes]) -> bytes:
    offsets = accumulate(map(len, entries.values()), initial=0)  # From the end of the index.
    locations = {
        version: (offset, len(entry), zlib.crc32(entry))
        for (version, entry), offset in zip(entries.items(), offsets, strict=False)
    }
    index = json.dumps(locations).encode()
    return b"".join([FILE_HEADER.pack(FILE_SIGNATURE, len(index), zlib.crc32(index)), index, *entries.values()])


def _parse_index(data: bytes) -> dict[str, EntryLocation]:
    """Return the location of each entry by page version, or {} unless `data` starts with an intact index."""
    if len(data) < FILE_HEADER.size:
        return {}
    signature, index_length, index_checksum = FILE_HEADER.unpack_from(data)
    index_end = FILE_HEADER.size + index_length
    index = data[FILE_HEADER.size : index_end]
    if signature != FILE_SIGNATURE or not index or zlib.crc32(index) != index_checksum:
        return {}
    return {
        version: EntryLocation(index_end + offset, length, checksum)
        for version, (offset, length, checksum) in json.loads(index).items()
    }
