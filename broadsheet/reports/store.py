"""Stores evaluation reports, so that one model's report never replaces another's."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress

from broadsheet import storage
from broadsheet.errors import InvalidFileError, MissingFileError
from broadsheet.predictions.model_index import read_model_index
from broadsheet.predictions.store import PredictionStore
from broadsheet.workspace import hashing
from broadsheet.workspace.workspace import Workspace

MAX_STEM_BYTES = 200


def write_evaluation(
    workspace: Workspace, stores: Sequence[PredictionStore], evaluation: Mapping[str, object], html: str
) -> str:
    """Write `evaluation` and `html` to `evaluations/`, and return their common URI without the extension.

    The files are named after the models as `status` lists them. If those names meant other models when an existing
    report was written, that report first moves to NAME@MODEL_ID.
    """
    listed_names = {(model.base_name, model.model_id): model.name for model in read_model_index(workspace.root).models}
    names = [listed_names.get((store.name, store.model_id), store.name) for store in stores]
    stem = _get_stem_uri(workspace, names)
    model_ids = [store.model_id for store in stores]
    previous_models = _read_reported_models(stem)
    if previous_models and [model_id for _, model_id in previous_models] != model_ids:
        qualified_names = [f"{name.removesuffix(f'@{model_id}')}@{model_id}" for name, model_id in previous_models]
        _copy_report(stem, _get_stem_uri(workspace, qualified_names))
    storage.write_file(f"{stem}.json", json.dumps(evaluation, indent=1).encode())
    storage.write_file(f"{stem}.html", html.encode())
    return stem


def _get_stem_uri(workspace: Workspace, names: list[str]) -> str:
    """Return the URI, without extension, of the report on the models `names`. A long name is truncated."""
    stem = "+".join(names)
    if len(stem.encode()) > MAX_STEM_BYTES:
        prefix = stem.encode()[:MAX_STEM_BYTES].decode(errors="ignore")
        stem = f"{prefix}~{hashing.compute_digest(names)}"
    return workspace.get_uri("evaluations", stem)


def _read_reported_models(stem: str) -> list[tuple[str, str]]:
    """Return the name and id of each model in the report at `stem`, or [] if there is no valid report."""
    try:
        return [(model["name"], model["model_id"]) for model in json.loads(storage.read_file(f"{stem}.json"))["models"]]
    except InvalidFileError, ValueError, KeyError, TypeError:
        return []


def _copy_report(source_stem: str, target_stem: str) -> None:
    for extension in (".html", ".json"):
        with suppress(MissingFileError):
            storage.write_file(target_stem + extension, storage.read_file(source_stem + extension))
