"""Loads a recipe. Command-line overrides take precedence over the YAML file, then its `base`, then the defaults."""

import difflib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from pydantic import ValidationError

from broadsheet import storage
from broadsheet.errors import BroadsheetError, InvalidFileError, format_single_line, get_first_validation_error
from broadsheet.tabular.encodings import decode_text
from models.recipes.schema import Recipe
from models.registry import DEFAULT_NETWORK_KIND, NETWORKS, get_config_class, get_recipe_class

BUILT_IN_DIRECTORY = Path(__file__).parent


class _Setting(NamedTuple):
    value: Any
    source: str  # The recipe or the command line that set the value, for error messages.


def list_built_in_recipes() -> list[str]:
    """Return the sorted names of the recipes in this package."""
    return sorted(path.stem for path in BUILT_IN_DIRECTORY.glob("*.yaml"))


def load_recipe(name_or_file: str, overrides: Sequence[str] = ()) -> Recipe:
    """Return a validated recipe, as an instance of the recipe class of its network's task.

    Args:
        name_or_file: The name of a built-in recipe, or the path or URI of a YAML file.
        overrides: Strings of the form `section.key=value`, where the value is YAML.

    Raises:
        BroadsheetError: If the file is unreadable, a key is unknown or a value is invalid.
    """
    settings = _read_settings(name_or_file)
    settings.update(map(_parse_override, overrides))
    kind, kind_source = settings.setdefault("network.kind", _Setting(DEFAULT_NETWORK_KIND, name_or_file))
    if not isinstance(kind, str) or kind not in NETWORKS:
        raise BroadsheetError(f"{kind_source}: network.kind must be one of {', '.join(NETWORKS)}, not {kind!r}")

    recipe_class = get_recipe_class(NETWORKS[kind].task)
    valid_keys = _list_valid_keys(recipe_class, kind)
    sections: dict[str, dict[str, Any]] = {name: {} for name in recipe_class.model_fields}
    for key_or_alias, setting in settings.items():
        key = recipe_class.KEY_ALIASES.get(key_or_alias, key_or_alias)
        if key not in valid_keys:
            closest_key = _find_closest_key(key, valid_keys)
            raise BroadsheetError(f"{setting.source}: unknown key {key}; did you mean {closest_key}?")
        section_name, _, field_name = key.partition(".")
        sections[section_name][field_name] = setting.value

    try:
        return recipe_class.model_validate(sections)
    except ValidationError as error:
        key_parts, message = get_first_validation_error(error)
        location = f"{name_or_file}: {'.'.join(key_parts)}" if key_parts else name_or_file
        raise BroadsheetError(f"{location}: {message}") from error


def _parse_override(override: str) -> tuple[str, _Setting]:
    key, separator, value = override.partition("=")
    if not separator:
        raise BroadsheetError(f"invalid override {override!r}; expected key=value, such as training.epochs=2")
    return key, _Setting(_parse_yaml(value, source=override), "the command line")


def _read_settings(name_or_file: str) -> dict[str, _Setting]:
    """Return the settings of a recipe file and of its `base`, by dotted key."""
    built_in_names = list_built_in_recipes()
    if name_or_file in built_in_names:
        uri = str(BUILT_IN_DIRECTORY / f"{name_or_file}.yaml")
    else:
        uri = storage.resolve_uri(name_or_file)
    try:
        document = _parse_yaml(storage.read_file(uri), source=name_or_file)
    except InvalidFileError as error:
        raise BroadsheetError(
            f"cannot read the recipe {name_or_file}: {error}; built-in recipes: {', '.join(built_in_names)}"
        ) from error
    if not isinstance(document, dict):
        raise BroadsheetError(
            f"{name_or_file} is not a recipe: expected a YAML mapping with keys such as base and training"
        )
    base_name = document.pop("base", None)
    if base_name is not None and base_name not in built_in_names:
        raise BroadsheetError(f"{name_or_file}: base must be one of {', '.join(built_in_names)}, not {base_name!r}")
    base_settings = _read_settings(base_name) if base_name else {}
    return base_settings | {key: _Setting(value, name_or_file) for key, value in _flatten_sections(document)}


def _flatten_sections(document: dict[Any, Any]) -> Iterator[tuple[str, Any]]:
    """Yield each dotted key and its value. An empty section, which YAML parses as null, yields nothing."""
    for name, section in document.items():
        if isinstance(section, dict):
            for key, value in section.items():
                yield f"{name}.{key}", value
        elif section is not None or name not in _list_section_names():
            yield str(name), section


def _list_section_names() -> set[str]:
    """Return the names of the recipe sections of all tasks."""
    return {name for spec in NETWORKS.values() for name in get_recipe_class(spec.task).model_fields}


def _list_valid_keys(recipe_class: type[Recipe], kind: str) -> list[str]:
    """Return the dotted keys of `recipe_class` for a network of `kind`."""
    section_classes: dict[str, Any] = {name: field.annotation for name, field in recipe_class.model_fields.items()}
    section_classes["network"] = get_config_class(kind)
    return [f"{name}.{key}" for name, section_class in section_classes.items() for key in section_class.model_fields]


def _find_closest_key(unknown_key: str, valid_keys: list[str]) -> str:
    """Return the valid key with the most similar field name. The similarity of the whole key breaks ties."""

    def compute_similarity(valid_key: str) -> tuple[float, float]:
        field_matcher = difflib.SequenceMatcher(None, unknown_key.rpartition(".")[2], valid_key.partition(".")[2])
        key_matcher = difflib.SequenceMatcher(None, unknown_key, valid_key)
        return field_matcher.ratio(), key_matcher.ratio()

    return max(valid_keys, key=compute_similarity)


def _parse_yaml(content: str | bytes, source: str) -> Any:
    try:
        return yaml.safe_load(decode_text(content) if isinstance(content, bytes) else content)
    except (yaml.YAMLError, ValueError) as error:
        raise BroadsheetError(f"{source} is not valid YAML: {format_single_line(error)}") from error
