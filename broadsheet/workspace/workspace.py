"""The directory layout of a workspace, and access to its tables, leases and scratch directories."""

import json
import os
import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass

import pyarrow as pa

from broadsheet import storage
from broadsheet.errors import BroadsheetError, InvalidFileError, MissingFileError, build_unshared_path_error
from broadsheet.predictions import model_index
from broadsheet.workspace import parquet
from broadsheet.workspace.fencing import FencingToken
from broadsheet.workspace.schemas import TableSpec

FORMAT_VERSION = 1
METADATA_FILE = "workspace.json"
# The top-level files and directories that jobs write.
RESERVED_NAMES = {
    *("pages", "boxes", "areas", "truth", "labels", "rejects"),
    *("models", "checkpoints", "collections", "curves", "evaluations"),
    *("articles", "click_logs", "click_counts", "gap_ratios", "publishers", "translations", "translated", "stories"),
    *("scratch", "picks", "imports", "catalog", "locks", "turn"),
    *("withdrawn", "scan_fingerprints", "content_hashes", "regions", "page_cache", "model_cache", "ocr_results"),
}


@dataclass(frozen=True)
class Workspace:
    """A directory or S3 prefix that contains tables and models.

    Attributes:
        root: The absolute path or `s3://` URI, without a trailing slash.
        file_extension: The extension of table files. Scratch files have another one, so that users' queries skip them.
    """

    root: str
    file_extension: str = ".parquet"

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle the workspace with a check that its directory also exists on the receiving worker."""
        return _unpickle_workspace, (self.root, self.file_extension, os.path.isdir(self.root))

    @classmethod
    def open(cls, location: str, *, allow_missing: bool = False) -> Workspace:
        """Return the workspace at the path or URI `location`, after checking its format version. Nothing is written.

        Args:
            allow_missing: Whether to accept a location in which `create` can make a new workspace.

        Raises:
            BroadsheetError: If `location` is not a workspace, or has another format version.
        """
        workspace = cls(storage.resolve_uri(location))
        metadata_uri = workspace.get_uri(METADATA_FILE)
        try:
            format_version = json.loads(storage.read_file(metadata_uri))["format"]
        except MissingFileError:
            if not allow_missing:
                raise BroadsheetError(f"{workspace.root} is not a workspace; `broadsheet ingest` creates one") from None
            workspace._check_root_available()
            return workspace
        except (InvalidFileError, ValueError, KeyError, TypeError) as error:
            raise BroadsheetError(f"cannot read {metadata_uri}: {error}") from error
        if format_version != FORMAT_VERSION:
            raise BroadsheetError(
                f"{workspace.root} has format version {format_version}, and this release reads version "
                f"{FORMAT_VERSION}; upgrade Broadsheet to open it"
            )
        return workspace

    def _check_root_available(self) -> None:
        """Raise `BroadsheetError` if a new workspace at `root` could overwrite a user's files."""
        if storage.get_version(self.root):
            raise BroadsheetError(f"the workspace {self.root} is a file, not a directory")
        existing_names = {storage.get_basename(entry.uri) for entry in storage.list_directory(self.root)}
        conflicting_names = RESERVED_NAMES & existing_names
        if conflicting_names:
            raise BroadsheetError(
                f"{self.root} already contains {min(conflicting_names)}/, which a workspace would write to; "
                "pass a new directory as the workspace"
            )

    def create(self) -> None:
        """Write the file that marks `root` as a workspace, unless it exists."""
        metadata_uri = self.get_uri(METADATA_FILE)
        if storage.get_version(metadata_uri) is None:
            storage.write_file(metadata_uri, json.dumps({"format": FORMAT_VERSION}).encode())

    def get_uri(self, *path_segments: str) -> str:
        """Return the URI of a path relative to `root`."""
        return "/".join((self.root, *path_segments))

    def get_table_uri(self, table: TableSpec) -> str:
        """Return the URI of the directory of `table`."""
        return self.get_uri(table.name)

    def get_file_uri(self, table: TableSpec, name: str) -> str:
        """Return the URI of a file of `table`. `name` has no extension."""
        return f"{self.get_table_uri(table)}/{name}{self.file_extension}"

    def list_file_names(self, table: TableSpec) -> list[str]:
        """Return the names of the files of `table` without their extension. In most tables these are shard names."""
        basenames = (storage.get_basename(entry.uri) for entry in storage.list_directory(self.get_table_uri(table)))
        return [
            basename.removesuffix(self.file_extension)
            for basename in basenames
            if basename.endswith(self.file_extension) and not basename.startswith(".")
        ]

    def list_model_tables(self, table: TableSpec) -> list[TableSpec]:
        """Return the existing subtables NAME/MODEL_ID of `table`. Stray files such as .DS_Store are ignored."""
        directories = model_index.iter_model_directories(self.get_table_uri(table))
        return [table.get_subtable(name, model_id) for name, model_id in directories]

    def read_table(self, table: TableSpec, name: str) -> pa.Table:
        """Return the rows of the file `name` of `table`, or an empty table if the file does not exist."""
        return parquet.read_table(self.get_file_uri(table, name), table.schema)

    def write_table(self, table: TableSpec, name: str, rows: pa.Table) -> None:
        """Replace the file `name` of `table` with `rows` atomically, or delete the file if `rows` is empty."""
        parquet.write_table(self.get_file_uri(table, name), rows)

    def update_table(self, table: TableSpec, name: str, update: Callable[[pa.Table], pa.Table]) -> None:
        """Apply `update` to the file `name` of `table`, without losing another process's concurrent update."""
        parquet.update_table(self.get_file_uri(table, name), table.schema, update)

    def delete_table_file(self, table: TableSpec, name: str) -> None:
        """Delete the file `name` of `table` if it exists."""
        storage.delete_file(self.get_file_uri(table, name))

    def resolve_model_uri(self, name_or_location: str) -> str:
        """Return the URI of the model directory for a name that `status` lists, a path or a URI."""
        return model_index.resolve_model_uri(self.root, name_or_location)

    def acquire_lease(self, name: str) -> AbstractContextManager[None]:
        """Return a context that holds the lease `name`. Entering it raises `BroadsheetError` if another job does."""
        return storage.get_store(self.root).acquire_lease(self.get_uri("locks", name))

    def issue_fencing_token(self, lease_name: str = "tables") -> FencingToken:
        """Store and return a new token, which invalidates all earlier ones. The caller must hold `lease_name`."""
        token = FencingToken(self.get_uri("turn"), uuid.uuid4().bytes, lease_name)
        storage.write_file(token.uri, token.value)
        return token

    @contextmanager
    def open_scratch(self, lease_name: str) -> Iterator[Workspace]:
        """Yield an empty temporary workspace that all workers can access, and delete it on exit.

        The caller must hold the lease `lease_name`. Files that a failed job left under that name are deleted first.
        """
        directory = self.get_uri("scratch", lease_name)
        storage.delete_directory(directory)
        try:
            yield Workspace(directory, ".tmp")
        finally:
            with suppress(BroadsheetError):
                storage.delete_directory(directory)


def _unpickle_workspace(root: str, file_extension: str, is_local_directory: bool) -> Workspace:
    # Without this check, the worker would read empty tables and write to its own disk.
    if is_local_directory and not os.path.isdir(root):
        raise build_unshared_path_error(root)
    return Workspace(root, file_extension)


def validate_name(name: str, kind: str) -> str:
    """Return `name`, which a user chose for a `kind` such as "model".

    Raises:
        BroadsheetError: If `name` is not usable as a directory name and as part of an id.
    """
    if not re.fullmatch(r"\w[^/\\\x00-\x1f]{0,99}", name):
        raise BroadsheetError(
            f"{name!r} cannot name a {kind}: a name must start with a letter or digit, contain no slash, "
            "and have at most 100 characters"
        )
    return name
