"""The cache of a network's OpenVINO graphs in a workspace. This module does not import torch.

`model_cache/MODEL_ID.npz` holds one model's graphs as plain arrays. A file that is damaged, or that other code has
written, is a cache miss.
"""

import io
import logging
import zipfile
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

import models
from broadsheet import storage
from broadsheet.errors import BroadsheetError, InvalidFileError
from broadsheet.workspace.hashing import compute_digest
from broadsheet.workspace.workspace import Workspace
from models.inference.openvino_runner import ConvertedGraph

CACHE_DIRECTORY = "model_cache"

logger = logging.getLogger(__name__)


class GraphCache:
    """The file of `workspace` that stores the graphs of the model `model_id` by name."""

    def __init__(self, workspace: Workspace, model_id: str) -> None:
        self.uri = workspace.get_uri(CACHE_DIRECTORY, f"{model_id}.npz")
        sources = [path.read_bytes() for path in sorted(Path(models.__file__).parent.rglob("*.py"))]
        self._key = compute_digest(model_id, version("openvino"), sources)

    def read_graphs(self) -> dict[str, ConvertedGraph] | None:
        """Return the stored graphs, or None on a cache miss."""
        try:
            arrays = np.lib.npyio.NpzFile(io.BytesIO(storage.get_store(self.uri).read_file(self.uri)))
            if arrays["key"] != self._key:
                return None
            return {name: _read_graph(arrays, name) for name in arrays["names"].tolist()}
        except InvalidFileError, BroadsheetError, zipfile.BadZipFile, KeyError, ValueError:
            return None

    def write_graphs(self, graphs: Mapping[str, ConvertedGraph]) -> None:
        """Store `graphs`. If the file cannot be written, the next worker converts the network again."""
        arrays: dict[str, Any] = {"key": self._key, "names": list(graphs)}
        for name, graph in graphs.items():
            arrays[f"{name}.xml"] = np.frombuffer(graph.xml, np.uint8)
            arrays[f"{name}.weights"] = np.frombuffer(graph.weights, np.uint8)
            arrays[f"{name}.input_count"] = len(graph.verification_inputs)
            arrays |= {f"{name}.input_{index}": array for index, array in enumerate(graph.verification_inputs)}
            arrays[f"{name}.output"] = graph.expected_output
        buffer = io.BytesIO()
        np.savez(buffer, **arrays)
        try:
            storage.write_file(self.uri, buffer.getvalue())
        except BroadsheetError:
            logger.warning("cannot cache the converted model", exc_info=True)


def _read_graph(arrays: Mapping[str, np.ndarray], name: str) -> ConvertedGraph:
    return ConvertedGraph(
        xml=arrays[f"{name}.xml"].tobytes(),
        weights=arrays[f"{name}.weights"].tobytes(),
        verification_inputs=[arrays[f"{name}.input_{index}"] for index in range(int(arrays[f"{name}.input_count"]))],
        expected_output=arrays[f"{name}.output"],
    )
