"""Lists and reads the members of one ZIP or TAR file, with limits against decompression bombs."""

import io
import posixpath
import tarfile
import tempfile
import threading
import zipfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from broadsheet.errors import InvalidFileError, MissingFileError, format_single_line
from broadsheet.storage.compression import CORRUPTION_ERRORS, DECOMPRESSOR_BY_SIGNATURE, SIGNATURE_LENGTH

MAX_MEMBER_BYTES = 2_000_000_000
# Data may decompress to MAX_EXPANSION_RATIO times its compressed size, plus EXPANSION_ALLOWANCE_BYTES.
MAX_EXPANSION_RATIO = 200
EXPANSION_ALLOWANCE_BYTES = 200_000_000
ZIP_DIRECTORY_ENTRY_SIGNATURE = b"PK\x01\x02"
ZIP_ENCRYPTED_FLAG = 0x1


class ContainerMember(NamedTuple):
    """A file in a container."""

    name: str
    version: str
    error: str | None = None  # The reason for which the member cannot be read.
    locator: Any = None  # What the reader's `_read_member` needs to find the data.


class ContainerReader(ABC):
    """Reads one container. It lists members lazily, only as far as a request needs, and is thread-safe.

    Attributes:
        is_interrupted: Whether a storage outage ended the listing. The caller must then create a new reader.
    """

    FORMAT_NAME: str

    def __init__(self, members: Iterator[ContainerMember]) -> None:
        self.is_interrupted = False
        self._unlisted_members = members
        self._listed_members: list[ContainerMember] = []
        self._member_by_name: dict[str, ContainerMember] = {}
        self._listing_error: InvalidFileError | None = None
        self._lock = threading.RLock()

    def iterate_members(self) -> Iterator[ContainerMember]:
        """Yield all members. If the container is corrupt, raise `InvalidFileError` after the intact ones."""
        index = 0
        while index < len(self._listed_members) or self._list_next_member():
            yield self._listed_members[index]
            index += 1

    def get_member(self, name: str) -> ContainerMember:
        """Return the first member called `name`, or raise `MissingFileError`."""
        with self._lock:
            while name not in self._member_by_name:
                if not self._list_next_member():
                    raise MissingFileError("the file does not exist")
            return self._member_by_name[name]

    def read_file(self, name: str, limit: int | None) -> bytes:
        """Return the content of the member `name`, or its first `limit` bytes."""
        member = self.get_member(name)
        if member.error:
            raise InvalidFileError(member.error)
        with self._lock, self._translate_corruption_errors():
            return self._read_member(member.locator, limit)

    @abstractmethod
    def _read_member(self, locator: Any, limit: int | None) -> bytes:
        """Return the data that a member's `locator` points to. It is called with the lock held."""

    def _list_next_member(self) -> bool:
        """Record the next member, and return False if there is none."""
        with self._lock:
            if self._listing_error:
                raise InvalidFileError(str(self._listing_error))
            try:
                with self._translate_corruption_errors():
                    member = next(self._unlisted_members, None)
            except InvalidFileError as error:
                self._listing_error = error
                raise
            except BaseException:
                self.is_interrupted = True
                raise
            if member is None:
                return False
            name = posixpath.normpath(member.name.replace("\\", "/").lstrip("/"))
            member = member._replace(name=name, error=self._find_name_error(name) or member.error)
            self._listed_members.append(member)
            self._member_by_name.setdefault(name, member)
            return True

    def _find_name_error(self, name: str) -> str | None:
        if name.partition("/")[0] == "..":
            return f"the member's path leads out of the {self.FORMAT_NAME} file"
        if name in self._member_by_name:
            return f"the member's path occurs twice in the {self.FORMAT_NAME} file"
        return None

    @contextmanager
    def _translate_corruption_errors(self) -> Iterator[None]:
        try:
            yield
        except CORRUPTION_ERRORS as error:
            detail = format_single_line(error)[:200]
            raise InvalidFileError(f"the {self.FORMAT_NAME} file is damaged: {detail}") from error


def get_max_uncompressed_size(compressed_size: int) -> int:
    """Return the largest accepted size, in bytes, of one file that is compressed to `compressed_size` bytes."""
    return min(MAX_MEMBER_BYTES, MAX_EXPANSION_RATIO * compressed_size + EXPANSION_ALLOWANCE_BYTES)


def _find_size_error(size: int, compressed_size: int) -> str | None:
    max_size = get_max_uncompressed_size(compressed_size)
    if size <= max_size:
        return None
    return f"the uncompressed size is past the limit: {size:,} > {max_size:,} bytes, from {compressed_size:,} bytes"


class ZipReader(ContainerReader):
    """Reads a ZIP file through its central directory."""

    FORMAT_NAME = "ZIP"

    def __init__(self, file: io.RawIOBase, size: int) -> None:
        super().__init__(self._scan_members(file, size))

    def _scan_members(self, file: io.RawIOBase, size: int) -> Iterator[ContainerMember]:
        self._zip_file = zipfile.ZipFile(io.BufferedReader(file, 1 << 16))
        if sum(info.compress_size for info in self._zip_file.infolist()) > size:
            raise zipfile.BadZipFile("its members overlap")
        for info in self._zip_file.infolist():
            # zipfile trusts a corrupt length field, and then reads the following entries as part of this one.
            if ZIP_DIRECTORY_ENTRY_SIGNATURE in info.filename.encode() + info.extra + info.comment:
                raise zipfile.BadZipFile("an entry of its central directory overlaps the next")
            if not info.filename.endswith(("/", "\\")):
                yield ContainerMember(info.filename, f"{info.file_size}-{info.CRC}", _find_zip_error(info), info)

    def _read_member(self, locator: zipfile.ZipInfo, limit: int | None) -> bytes:
        with self._zip_file.open(locator) as file:
            return file.read(limit or locator.file_size)


def _find_zip_error(info: zipfile.ZipInfo) -> str | None:
    # zipfile decompresses the other methods without a size limit.
    is_supported_method = info.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    if info.flag_bits & ZIP_ENCRYPTED_FLAG or not is_supported_method:
        return "the member is encrypted or not compressed with Deflate; extract the ZIP file first"
    return _find_size_error(info.file_size, info.compress_size)


class _TarLocator(NamedTuple):
    """The position of a member's data in the TAR file, or in the spool file if the TAR file is compressed."""

    offset: int
    stored_size: int
    size: int


class TarReader(ContainerReader):
    """Reads a TAR file. A compressed one has no random access, so its members are spooled to a temporary file."""

    FORMAT_NAME = "TAR"

    def __init__(self, file: io.RawIOBase, size: int, version: str) -> None:
        super().__init__(self._scan_members(file, size, version))

    def _scan_members(self, file: io.RawIOBase, size: int, version: str) -> Iterator[ContainerMember]:
        max_bytes = MAX_EXPANSION_RATIO * size + EXPANSION_ALLOWANCE_BYTES
        stream: Any = _BoundedStream(self._open_stream(file), max_bytes)
        tar_file = tarfile.TarFile(fileobj=stream)
        for info in tar_file:
            if info.isdir():
                continue
            error = _find_tar_error(info, size)
            if error:
                yield ContainerMember(info.name, "none", error)
            elif self._is_spooled:
                yield self._spool_member(tar_file, info)
            else:
                locator = _TarLocator(info.offset_data, info.size, info.size)
                yield ContainerMember(info.name, f"{info.size}-{info.mtime or version}", None, locator)
        # tarfile treats a corrupt header as the end of the archive, whose real marker is a block of zeros.
        if stream.last_block != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("it is truncated")
        while trailing_data := stream.read(1 << 16):  # Reading to the end also verifies the compression's checksum.
            if trailing_data.strip(b"\0"):
                raise tarfile.ReadError("data follows the end-of-archive marker")

    def _open_stream(self, file: io.RawIOBase) -> Any:
        """Return the uncompressed stream of `file`, and set `_data_file` to the file that locators refer to."""
        buffered_file = io.BufferedReader(file, 1 << 13)
        decompressor = DECOMPRESSOR_BY_SIGNATURE.get(buffered_file.peek(SIGNATURE_LENGTH)[:SIGNATURE_LENGTH])
        self._is_spooled = decompressor is not None
        if decompressor is None:
            self._data_file: Any = buffered_file
            return buffered_file
        buffered_file.detach().seek(0)
        self._data_file = tempfile.TemporaryFile()  # noqa: SIM115
        return decompressor(io.BufferedReader(file, 1 << 23))

    def _spool_member(self, tar_file: tarfile.TarFile, info: tarfile.TarInfo) -> ContainerMember:
        import pyarrow as pa

        data = tar_file.extractfile(info).read()  # type: ignore[union-attr]
        offset = self._data_file.seek(0, io.SEEK_END)
        stored_size = self._data_file.write(pa.compress(data, "zstd"))
        locator = _TarLocator(offset, stored_size, len(data))
        return ContainerMember(info.name, f"{info.size}-{zlib.crc32(data)}", None, locator)

    def _read_member(self, locator: _TarLocator, limit: int | None) -> bytes:
        import pyarrow as pa

        self._data_file.seek(locator.offset)
        if self._is_spooled:
            stored_data = self._data_file.read(locator.stored_size)
            return pa.decompress(stored_data, locator.size, "zstd", asbytes=True)[:limit]
        expected_size = min(locator.size, limit or locator.size)
        data = self._data_file.read(expected_size)
        if len(data) < expected_size:
            raise tarfile.ReadError("it is truncated")
        return data


def _find_tar_error(info: tarfile.TarInfo, container_size: int) -> str | None:
    if not info.isreg() or info.issparse() or info.size < 0:
        return "the member is a link or not a regular file"
    return _find_size_error(info.size, container_size)


class _BoundedStream:
    """A view of `file` with its own position, which rejects a read past `max_bytes` before decompressing any of it.

    Attributes:
        last_block: The first TAR block of the most recent read.
    """

    def __init__(self, file: Any, max_bytes: int) -> None:
        self.last_block = b""
        self._file = file
        self._max_bytes = max_bytes
        self._position = 0

    def tell(self) -> int:
        return self._position

    def seek(self, position: int) -> None:
        if position < self._position - 1:  # tarfile steps back one byte to check that a member is complete.
            raise tarfile.ReadError("a header points backwards")
        self._position = position

    def read(self, size: int) -> bytes:
        if not 0 <= size <= min(self._max_bytes - self._position, MAX_MEMBER_BYTES):
            raise InvalidFileError(
                f"the uncompressed size is past the limit: over {MAX_EXPANSION_RATIO} times the size of the TAR file"
            )
        self._file.seek(self._position)
        data = self._file.read(size)
        self._position += len(data)
        self.last_block = data[: tarfile.BLOCKSIZE]
        return data
