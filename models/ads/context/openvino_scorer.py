"""Scores pages with the OpenVINO graphs of a context network, which `conversion.py` defines."""

from collections.abc import Mapping, Sequence
from typing import override

import numpy as np

from models.ads.detector.suppression import select_regions
from models.ads.preprocessing import NO_IMAGE
from models.artifacts.directory import ModelDirectory
from models.core.inputs import Inputs
from models.inference.openvino_runner import ConvertedGraph
from models.inference.openvino_scorer import TOWER_GRAPH, OpenVinoScorer
from models.inference.predictions import Predictions

MEMBERS_GRAPH, CANDIDATES_GRAPH = "members", "candidates"
BOX_COUNT_MULTIPLE = 16  # OpenVINO generates kernels for each new box count.


class ContextOpenVinoScorer(OpenVinoScorer):
    """Runs the graphs on one page per thread."""

    def __init__(self, graphs: Mapping[str, ConvertedGraph], precision: str, thread_count: int) -> None:
        super().__init__(graphs, precision, thread_count)
        members = graphs[MEMBERS_GRAPH]
        self._unused_map = np.zeros_like(members.verification_inputs[0])  # The input for a page without a scan.
        self._empty_logits = members.expected_output[:0]

    @staticmethod
    @override
    def convert_network(model: ModelDirectory) -> dict[str, ConvertedGraph]:
        from models.ads.context.conversion import convert_network

        return convert_network(model)

    @override
    def predict(self, parts: Sequence[Inputs]) -> Predictions:
        images = [[part["pages"]] for part in parts if len(part["pages"])]
        scan_maps = self._runners[TOWER_GRAPH](images) if images else []
        regions = None
        if scan_maps and CANDIDATES_GRAPH in self._runners:
            candidates = self._runners[CANDIDATES_GRAPH]([[feature_map] for feature_map in scan_maps])
            regions = select_regions(np.concatenate(candidates), np)

        remaining_maps = iter(scan_maps)
        feature_maps = [next(remaining_maps) if len(part["pages"]) else self._unused_map for part in parts]
        pages = [(part, maps) for part, maps in zip(parts, feature_maps, strict=True) if len(part["position"])]
        padded_logits = self._runners[MEMBERS_GRAPH]([build_member_inputs(*page) for page in pages])
        logits = [padded[: len(part["position"])] for padded, (part, _) in zip(padded_logits, pages, strict=True)]
        return Predictions.from_outputs(np.concatenate([self._empty_logits, *logits]), regions)


def build_member_inputs(part: Inputs, feature_map: np.ndarray) -> list[np.ndarray]:
    """Return the arguments of `MembersGraph.forward` for `part`, which has at least one box.

    There is always a padding box, and it gets one n-gram, because OpenVINO rejects an empty last bag of n-grams.
    """
    box_count = len(part["position"])
    offsets = np.arange((box_count // BOX_COUNT_MULTIPLE + 1) * BOX_COUNT_MULTIPLE)
    box_indices = offsets.clip(max=box_count - 1)
    return [
        feature_map,
        np.array([0 if len(part["pages"]) else NO_IMAGE]),
        offsets < box_count,
        np.pad(part["ngrams"], (0, 1)),
        *(part[name][box_indices] for name in ("ngram_counts", "text_statistics", "position", "weekday")),
    ]
