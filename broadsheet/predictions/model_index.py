"""Lists the models of a workspace by name, and resolves a name to a model directory.

A model is listed if it is stored in `models/` or has predictions in `labels/`. Beside the predictions, `score`
records the task, and the location of a model outside the workspace, so that later commands can refer to it by name.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

from broadsheet import storage
from broadsheet.errors import (
    BroadsheetError,
    InvalidFileError,
    MissingFileError,
    ModelUnavailableError,
    format_single_line,
)
from broadsheet.predictions.pretrained import PRETRAINED_MODEL_URIS
from broadsheet.tasks import ADS, LOCAL_NEWS, TASKS
from broadsheet.workspace.schemas import TableSpec

MANIFEST_FILE = "model.json"
LOCATION_FILE = "_model.json"  # Parquet readers skip names that start with an underscore.


@dataclass(frozen=True)
class ModelEntry:
    """One model of the index."""

    name: str  # Unique in the workspace: `base_name`, with @MODEL_ID if another model has the same base name.
    base_name: str  # Its predictions are in labels/BASE_NAME/MODEL_ID.
    model_id: str
    task: str
    uri: str | None  # Its directory in the workspace, or the recorded location of an external one.

    @property
    def qualified_name(self) -> str:
        """NAME@MODEL_ID, which identifies the model even if another one has taken its name."""
        return f"{self.base_name}@{self.model_id}"


@dataclass(frozen=True)
class ModelIndex:
    """The models of a workspace, sorted by base name and id."""

    models: list[ModelEntry]
    manifest_errors: dict[str, str]  # The error of each directory in models/ whose manifest is unreadable, by name.

    def find_model(self, name: str) -> ModelEntry | None:
        """Return the model that is listed as `name`, or whose NAME@MODEL_ID it is."""
        return next((model for model in self.models if name in (model.name, model.qualified_name)), None)


def read_model_index(root: str) -> ModelIndex:
    """List the models of the workspace at `root`. A damaged manifest affects only its own model."""
    models: dict[tuple[str, str], ModelEntry] = {}
    manifest_errors = {}
    for name in _list_directories(f"{root}/models"):
        uri = f"{root}/models/{name}"
        try:
            model_id, task = _read_manifest(uri)
        except MissingFileError:  # The manifest is written last, so the model is incomplete.
            continue
        except InvalidFileError as error:
            manifest_errors[name] = f"cannot read {uri}/{MANIFEST_FILE}: {error}"
            continue
        base_name = name.removesuffix(f"@{model_id}")
        models.setdefault((base_name, model_id), ModelEntry(name, base_name, model_id, task, uri))
    prediction_keys = set(iter_model_directories(f"{root}/labels"))
    base_names = [base_name for base_name, _ in prediction_keys | set(models)]
    for base_name, model_id in prediction_keys - set(models):
        is_ambiguous = base_names.count(base_name) > 1 or base_name in manifest_errors
        name = f"{base_name}@{model_id}" if is_ambiguous else base_name
        table_uri = f"{root}/labels/{base_name}/{model_id}"
        task, location = _read_location(table_uri) or (_infer_legacy_task(table_uri), None)
        models[base_name, model_id] = ModelEntry(name, base_name, model_id, task, location)
    return ModelIndex([models[key] for key in sorted(models)], manifest_errors)


def iter_model_directories(table_uri: str) -> Iterator[tuple[str, str]]:
    """Yield the NAME and MODEL_ID of each directory `table_uri`/NAME/MODEL_ID, ignoring any other entry."""
    for name in _list_directories(table_uri):
        for model_id in _list_directories(f"{table_uri}/{name}"):
            yield name, model_id


def resolve_model_uri(root: str, name_or_location: str) -> str:
    """Return the URI of a model directory.

    Args:
        root: The URI of the workspace.
        name_or_location: In order of precedence: a directory name in `models/`, the name of a pretrained model, a path
            or URI of a model directory, or any other name in the workspace's model index, including NAME@MODEL_ID.

    Raises:
        ModelUnavailableError: If the workspace has predictions of the model, but its directory cannot be found.
        BroadsheetError: If there is no such model.
    """
    candidates = [storage.resolve_uri(name_or_location)]
    if name_or_location in PRETRAINED_MODEL_URIS:
        candidates.insert(0, PRETRAINED_MODEL_URIS[name_or_location])
    if "/" not in name_or_location:
        candidates.insert(0, f"{root}/models/{name_or_location}")
    for uri in candidates:
        if storage.get_version(f"{uri}/{MANIFEST_FILE}"):
            return uri
    index = read_model_index(root)
    model = index.find_model(name_or_location)
    if model:
        return _locate_model(model)
    for uri in candidates:
        if storage.list_directory(uri):
            raise BroadsheetError(f"{uri} is not a model directory: it has no {MANIFEST_FILE}")
    names = ", ".join(model.name for model in index.models)
    raise BroadsheetError(f"there is no model {name_or_location}; available models: {names or 'none'}")


def record_model_location(root: str, table: TableSpec, model_uri: str, task: str) -> None:
    """Store `task` in the model's prediction table `table`, with `model_uri` if that is outside `models/`."""
    table_uri = f"{root}/{table.name}"
    stored_location = _read_location(table_uri)
    external_uri = None if model_uri.startswith(f"{root}/models/") else model_uri
    if stored_location is None or (external_uri and stored_location != (task, external_uri)):
        storage.write_file(f"{table_uri}/{LOCATION_FILE}", json.dumps({"uri": external_uri, "task": task}).encode())


def _locate_model(model: ModelEntry) -> str:
    """Return the directory that holds `model` now. Training under the same name moves a model to URI@MODEL_ID."""
    candidates = [model.uri, f"{model.uri}@{model.model_id}"] if model.uri else []
    for uri in candidates:
        try:
            model_id, _ = _read_manifest(uri)
        except InvalidFileError, BroadsheetError:
            # The recorded location may be in a store that this user cannot access.
            continue
        if model_id == model.model_id:
            return uri
    cause = f"{model.uri} does not hold model {model.model_id}" if model.uri else "its location is not recorded"
    raise ModelUnavailableError(
        f"the workspace has predictions of {model.name}, but not the model itself ({cause}); "
        "pass the path of the model directory instead of the name"
    )


def _list_directories(uri: str) -> list[str]:
    """Return the directory names in `uri` that are valid model names, which excludes .ipynb_checkpoints and @eaDir."""
    names = (storage.get_basename(entry.uri) for entry in storage.list_directory(uri) if entry.version is None)
    return [name for name in names if re.match(r"\w", name)]


def _read_manifest(model_uri: str) -> tuple[str, str]:
    """Return the model id and the task. Raises `InvalidFileError` if the manifest is missing or invalid."""
    data = storage.read_file(f"{model_uri}/{MANIFEST_FILE}")
    try:
        manifest = json.loads(data)
    except ValueError as error:
        raise InvalidFileError(f"invalid JSON: {format_single_line(error)}") from error
    if not isinstance(manifest, dict) or not isinstance(manifest.get("model_id"), str):
        raise InvalidFileError("expected a JSON object with a string model_id")
    task = manifest.get("task")
    if task not in list(TASKS):
        raise InvalidFileError(f"expected a task in {list(TASKS)}, got {task!r}")
    return manifest["model_id"], task


def _read_location(table_uri: str) -> tuple[str, str | None] | None:
    """Return the task and the model URI that a prediction table records, or None if it has no valid record."""
    try:
        location = json.loads(storage.read_file(f"{table_uri}/{LOCATION_FILE}"))
        return location["task"], location["uri"]
    except InvalidFileError, ValueError, KeyError, TypeError:
        return None


def _infer_legacy_task(table_uri: str) -> str:
    """Return the task of a prediction table that does not record one, as release 0.6.0 wrote them.

    That release had two tasks. It named page predictions SHARD.FINGERPRINT.parquet, and article predictions
    SHARD.parquet.
    """
    file_names = (storage.get_basename(entry.uri) for entry in storage.list_directory(table_uri))
    has_article_files = any(re.fullmatch(r"[^.]+\.parquet", name) for name in file_names)
    return LOCAL_NEWS.name if has_article_files else ADS.name
