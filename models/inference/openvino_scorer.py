"""Scoring with the whole network in OpenVINO. Once the converted network is cached, it does not import torch."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pkgutil import resolve_name

from broadsheet.errors import BroadsheetError
from broadsheet.workspace.workspace import Workspace
from models.artifacts.directory import ModelDirectory
from models.core.inputs import Inputs
from models.inference.graph_cache import GraphCache
from models.inference.openvino_runner import OPENVINO_PRECISIONS, ConvertedGraph, import_openvino
from models.inference.predictions import Predictions
from models.recipes.schema import Precision
from models.registry import get_network_spec

TOWER_GRAPH = "tower"  # The only graph that may run in bf16, which would round the positions of boxes and regions.

logger = logging.getLogger(__name__)


class OpenVinoScorer(ABC):
    """Runs the `graphs` of one kind of network on the CPU. A subclass is a `NetworkSpec.openvino_scorer_class`."""

    def __init__(self, graphs: Mapping[str, ConvertedGraph], precision: str, thread_count: int) -> None:
        self._precision = precision
        self._runners = {
            name: graph.create_runner(precision if name == TOWER_GRAPH else "fp32", thread_count)
            for name, graph in graphs.items()
        }

    def __str__(self) -> str:
        return f"openvino {self._precision if TOWER_GRAPH in self._runners else 'fp32'} on cpu"

    @staticmethod
    @abstractmethod
    def convert_network(model: ModelDirectory) -> dict[str, ConvertedGraph]:
        """Return the graphs of `model` by name. It is called on a cache miss, and imports torch."""

    @abstractmethod
    def predict(self, parts: Sequence[Inputs]) -> Predictions:
        """Return the result that `Scorer.predict` gives for `parts`."""


def load_openvino_scorer(
    model: ModelDirectory, precision: Precision, thread_count: int, workspace: Workspace, *, writes_cache: bool = True
) -> OpenVinoScorer | None:
    """Return the scorer of `model`, whose graphs are cached in `workspace`.

    The result is None if the network has no such scorer, or OpenVINO does not reproduce its output in `precision`. The
    caller then uses `Scorer`, which has the fallbacks.
    """
    class_name = get_network_spec(model.config).openvino_scorer_class
    if not class_name or precision not in ("auto", *OPENVINO_PRECISIONS):
        return None
    if precision == "auto":
        capabilities = import_openvino().Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        precision = "bf16" if "BF16" in capabilities else "fp32"
    scorer_class: type[OpenVinoScorer] = resolve_name(class_name)
    cache = GraphCache(workspace, model.model_id)
    cached_graphs = cache.read_graphs()
    try:
        graphs = cached_graphs or scorer_class.convert_network(model)
        scorer = scorer_class(graphs, precision, thread_count)
    except BroadsheetError:
        raise
    except Exception:  # A converter propagates any exception of the backbone's code.
        logger.warning("OpenVINO cannot run the whole network in %s", precision, exc_info=True)
        return None
    if writes_cache and not cached_graphs:
        cache.write_graphs(graphs)
    return scorer
