"""Saves a network to a model directory, and loads it from one."""

import json
from collections.abc import Mapping
from pathlib import Path

from safetensors.torch import load_file, save_file
from torch import Tensor

from models.artifacts.directory import NETWORK_FILE, WEIGHTS_FILE, ModelDirectory, NetworkDescription
from models.artifacts.publishing import write_manifest
from models.core.network import Network
from models.recipes.schema import NetworkConfig
from models.registry import get_network_class


def save_weights(weights: Mapping[str, Tensor], path: Path) -> None:
    """Write `weights` to `path` in the safetensors format."""
    save_file({name: tensor.contiguous() for name, tensor in weights.items()}, path)


def save_network(network: Network, preprocessor_files: Mapping[str, bytes], output_directory: Path) -> ModelDirectory:
    """Write `network`, `preprocessor_files` and their manifest to `output_directory`, and return the opened model."""
    output_directory.mkdir(parents=True, exist_ok=True)
    save_weights(network.state_dict(), output_directory / WEIGHTS_FILE)
    description = NetworkDescription(config=network.config.model_dump(mode="json"), towers=network.tower_specs)
    (output_directory / NETWORK_FILE).write_text(json.dumps(description, indent=2, sort_keys=True))
    for file_name, content in preprocessor_files.items():
        (output_directory / file_name).write_bytes(content)
    return write_manifest(output_directory, network.config.task)


def load_network(model: ModelDirectory, config: NetworkConfig | None = None) -> Network:
    """Return the network of `model` in evaluation mode.

    Args:
        model: The directory to load from.
        config: Replaces the stored config, and may differ from it only in `OVERRIDABLE_KEYS`.
    """
    config = config or model.config
    with model.download_weights() as weights_path:
        tower_specs = model.network_description["towers"]
        return get_network_class(config).from_state_dict(config, tower_specs, load_file(weights_path))
