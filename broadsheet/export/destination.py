"""Prevents an export from overwriting anything but the unmodified files of an earlier export."""

from posixpath import dirname

from pydantic import BaseModel, ValidationError

from broadsheet import storage
from broadsheet.errors import BroadsheetError, InvalidFileError
from broadsheet.export.records import StartedExport
from broadsheet.export.request import ExportRequest
from broadsheet.export.writers import encode_json
from broadsheet.tasks import TASKS
from broadsheet.workspace.workspace import RESERVED_NAMES

_REMEDY = "move or delete it, or choose another output path"


class _StoredNote(BaseModel):
    """The keys of OUT.note.json that identify an earlier export and its files."""

    export_id: str
    file_versions: dict[str, str] = {}  # The storage version of each file as it was written. Absent in 0.6.0.


def check_destination(request: ExportRequest, export_id: str) -> bool:
    """Return whether `request.output_uri` is a directory that has files of the export `export_id`.

    The files in such a directory are not checked here: `write_file` compares each one with its new content.

    Raises:
        BroadsheetError: If the export would replace a file that no export wrote, or that has changed since.
    """
    output_uri = request.output_uri
    _check_outside_workspace_tables(request)
    note = _read_note(request)
    if note is None and storage.get_version(request.note_uri):
        raise _build_exists_error(request.note_uri)
    if not request.extension and storage.get_version(output_uri):
        raise _build_exists_error(output_uri)
    has_entries = bool(storage.list_directory(output_uri))
    is_rerun = has_entries and not request.extension and note is not None and note.export_id == export_id
    if has_entries and not is_rerun:
        raise _build_exists_error(output_uri)
    file_uris = _get_file_uris(request)
    for key, version in _read_file_versions(request).items():
        if note is None:
            raise _build_exists_error(file_uris[key])
        if note.file_versions.get(key) != version:
            raise BroadsheetError(
                f"{file_uris[key]} may have been edited: its version differs from that in {request.note_uri}; {_REMEDY}"
            )
    return is_rerun


def write_note(request: ExportRequest, note: StartedExport) -> None:
    """Write OUT.note.json with `note` and the current versions of the export's single files."""
    content = {**note, "file_versions": _read_file_versions(request)}
    storage.write_file(request.note_uri, encode_json(content, indent=1))


def _check_outside_workspace_tables(request: ExportRequest) -> None:
    output_uri = request.output_uri
    workspace = request.workspace
    task_directories = {table.name.partition("/")[0] for task in TASKS.values() for table in task.load_tables()}
    top_directory = output_uri.removeprefix(workspace.get_uri("")).partition("/")[0]
    is_reserved = top_directory in RESERVED_NAMES | task_directories
    is_bucket = dirname(output_uri) == "s3:/"
    contains_workspace = f"{workspace.root}/".startswith(f"{output_uri}/")
    if is_reserved or is_bucket or contains_workspace:
        raise BroadsheetError(f"{output_uri} is a whole bucket or belongs to the workspace; choose another output path")


def _build_exists_error(uri: str) -> BroadsheetError:
    return BroadsheetError(f"{uri} already exists and does not belong to this export; {_REMEDY}")


def _get_file_uris(request: ExportRequest) -> dict[str, str]:
    """Return the URI of each single file that the export may write, by its key in `file_versions`."""
    return {"out": request.output_uri, "note.txt": request.methods_note_uri, "rejects.csv": request.rejects_uri}


def _read_file_versions(request: ExportRequest) -> dict[str, str]:
    versions = {key: storage.get_version(uri) for key, uri in _get_file_uris(request).items()}
    return {key: version for key, version in versions.items() if version}


def _read_note(request: ExportRequest) -> _StoredNote | None:
    """Return the note of an earlier export to the same path, or None if it is absent or invalid."""
    try:
        return _StoredNote.model_validate_json(storage.read_file(request.note_uri))
    except InvalidFileError, ValidationError:
        return None
