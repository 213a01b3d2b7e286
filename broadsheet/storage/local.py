"""The store for local and mounted file systems."""

import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from broadsheet.errors import BroadsheetError, InvalidFileError, MissingFileError
from broadsheet.storage.protocol import DirectoryEntry, UpdateFunction, format_lease_conflict

MAX_WRITE_SECONDS = 600  # A temporary file that has not changed for longer has no writer.


class LocalStore:
    """Implements `protocol.Store` for absolute paths."""

    def read_file(self, uri: str, limit: int | None = None, start: int = 0) -> bytes:
        with _translate_read_errors(uri), open(uri, "rb") as file:
            if limit is not None and limit < 0:
                limit = -limit
                start = max(os.fstat(file.fileno()).st_size - limit, 0)
            file.seek(start)
            return file.read(limit)

    def get_size(self, uri: str) -> int:
        with _translate_read_errors(uri):
            return os.path.getsize(uri)

    def get_modification_time(self, uri: str) -> datetime:
        with _translate_read_errors(uri):
            return datetime.fromtimestamp(os.path.getmtime(uri), UTC)

    def write_file(self, uri: str, data: bytes) -> None:
        with _replace_atomically(uri) as temporary_path:
            temporary_path.write_bytes(data)

    def update_file(self, uri: str, update: UpdateFunction) -> None:
        from filelock import FileLock

        with _prepare_write(uri), FileLock(Path(uri).with_name(".lock")):
            old_data = self.read_file(uri) if self.get_version(uri) else None
            self.write_file(uri, update(old_data))

    def upload_file(self, path: Path, uri: str) -> None:
        with _replace_atomically(uri) as temporary_path:
            shutil.copyfile(path, temporary_path)

    def download_file(self, uri: str, path: Path) -> None:
        if self.get_version(uri) is None:
            raise MissingFileError("the file does not exist")
        path.symlink_to(uri)

    def delete_file(self, uri: str) -> None:
        Path(uri).unlink(missing_ok=True)

    def delete_directory(self, directory: str) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(directory)

    def get_version(self, uri: str) -> str | None:
        if not os.path.isfile(uri):
            return None
        stat = os.stat(uri)
        return f"{stat.st_size}-{stat.st_mtime_ns}"

    def list_directory(self, directory: str) -> list[DirectoryEntry]:
        try:
            children = sorted(os.scandir(directory), key=lambda child: child.name)
        except FileNotFoundError, NotADirectoryError:
            return []
        except OSError as error:
            raise BroadsheetError(f"cannot list {directory}: {error.strerror}") from error
        entries = []
        for child in children:
            if child.is_symlink() and _is_link_to_ancestor(Path(child.path)):
                continue
            if child.is_dir():
                entries.append(DirectoryEntry(child.path, None))
            else:  # A broken link has no version, but must not be listed as a directory.
                entries.append(DirectoryEntry(child.path, self.get_version(child.path) or "unreadable"))
        return entries

    @contextmanager
    def acquire_lease(self, uri: str) -> Iterator[None]:
        from filelock import FileLock, Timeout

        try:
            lock = FileLock(uri).acquire(blocking=False)
        except Timeout:
            raise BroadsheetError(format_lease_conflict(uri)) from None
        with lock:
            yield


def delete_abandoned_files(directory: str) -> None:
    """Delete the temporary files that killed writers have left in `directory`, at any depth, as far as permitted."""
    for path in Path(directory).rglob(".*.tmp"):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > MAX_WRITE_SECONDS:
                path.unlink()


def _is_link_to_ancestor(link: Path) -> bool:
    """Return whether a recursive listing that follows `link` would never end."""
    target = os.path.realpath(link)
    return any(target == os.path.realpath(parent) for parent in link.parents)


@contextmanager
def _translate_read_errors(uri: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError, NotADirectoryError, IsADirectoryError:
        raise MissingFileError("the file does not exist") from None
    except PermissionError:
        raise InvalidFileError("permission to read the file is denied") from None
    except OSError as error:
        raise BroadsheetError(f"cannot read {uri}: {error.strerror}") from error


@contextmanager
def _prepare_write(uri: str) -> Iterator[None]:
    """Create the parent directory of `uri`, and translate an `OSError` of the body to `BroadsheetError`."""
    try:
        Path(uri).parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise BroadsheetError(f"cannot write {uri}: {error.strerror}") from error


@contextmanager
def _replace_atomically(uri: str) -> Iterator[Path]:
    """Yield a hidden temporary path. After the body has written it, sync it to disk and rename it to `uri`."""
    temporary_path = Path(uri).with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with _prepare_write(uri):
            yield temporary_path
            with temporary_path.open("rb") as file:
                os.fsync(file.fileno())
            temporary_path.replace(uri)
    finally:
        with suppress(OSError):
            temporary_path.unlink()
