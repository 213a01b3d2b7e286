"""Completes a local model directory with its manifest, and publishes it to a workspace."""

import json
import tempfile
from pathlib import Path

from broadsheet import storage
from broadsheet.errors import BroadsheetError
from broadsheet.predictions.model_index import MANIFEST_FILE
from broadsheet.workspace.hashing import compute_digest
from models.artifacts.directory import FORMAT_VERSION, ModelDirectory, compute_model_id, hash_file
from models.registry import MODEL_TASKS, get_directory_class


def write_manifest(directory: Path, task: str) -> ModelDirectory:
    """Write the manifest of the files in `directory`, and return the opened model."""
    paths = [directory / name for name in get_directory_class(task).list_hashed_files()]
    hashes = {path.name: hash_file(path) for path in paths if path.exists()}
    manifest = {"format": FORMAT_VERSION, "task": task, "model_id": compute_model_id(hashes), "sha256": hashes}
    (directory / MANIFEST_FILE).write_text(json.dumps(manifest, indent=2))
    return ModelDirectory.open(str(directory))


def publish_model(directory: Path, uri: str) -> str | None:
    """Copy the model in `directory` to `uri`.

    Returns:
        The URI `uri`@MODEL_ID to which a different model at `uri` was moved, or None if there was no such model.
    """
    previous_model_uri = None
    if storage.get_version(f"{uri}/{MANIFEST_FILE}"):
        previous_model_id = _read_model_id(uri)
        if previous_model_id != ModelDirectory.open(str(directory)).model_id:
            previous_model_uri = f"{uri}@{previous_model_id}"
            with tempfile.TemporaryDirectory() as temporary_directory:
                storage.download_directory(uri, Path(temporary_directory))
                _upload_model(Path(temporary_directory), previous_model_uri)
        storage.delete_file(f"{uri}/{MANIFEST_FILE}")
        for file_name in _list_task_specific_files():  # The new model might not overwrite them.
            storage.delete_file(f"{uri}/{file_name}")
    _upload_model(directory, uri)
    return previous_model_uri


def _list_task_specific_files() -> set[str]:
    directory_classes = map(get_directory_class, MODEL_TASKS)
    return {
        file_name
        for directory_class in directory_classes
        for file_name in (*directory_class.PREPROCESSOR_FILES, *directory_class.TRAINING_SET_FILES)
    }


def _read_model_id(uri: str) -> str:
    """Return the id of the model at `uri`, or a substitute if its manifest is invalid."""
    try:
        return ModelDirectory.open(uri).model_id
    except BroadsheetError:
        manifest_content = storage.read_file(f"{uri}/{MANIFEST_FILE}")
        return f"damaged-{compute_digest(manifest_content)}"


def _upload_model(directory: Path, uri: str) -> None:
    """Upload the manifest last, so that readers ignore an incomplete directory."""
    storage.upload_directory(directory, uri, commit_file_name=MANIFEST_FILE)
