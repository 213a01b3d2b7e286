"""Divides a context network into the graphs that `ContextOpenVinoScorer` runs, and converts them."""

from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from models.ads.context.network import ContextNetwork, PageGroup
from models.ads.context.openvino_scorer import CANDIDATES_GRAPH, MEMBERS_GRAPH, build_member_inputs
from models.ads.context.text_features import encode_texts
from models.ads.detector.decoding import compute_candidates
from models.ads.detector.tower import DetectorOutput
from models.artifacts.directory import ModelDirectory
from models.artifacts.weights import load_network
from models.core.towers import MapTower
from models.inference.conversion import convert_graph
from models.inference.openvino_runner import ConvertedGraph
from models.inference.openvino_scorer import TOWER_GRAPH

# They differ after padding, which makes the box count a dynamic axis.
EXAMPLE_BOX_COUNT, VERIFICATION_BOX_COUNT = 20, 40


class MembersGraph(nn.Module):
    """Maps the feature map and the padded boxes of one page to their logits, [boxes, members]."""

    def __init__(self, network: ContextNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(
        self,
        feature_map: Tensor,
        page_indices: Tensor,
        box_mask: Tensor,
        ngrams: Tensor,
        ngram_counts: Tensor,
        text_statistics: Tensor,
        position: Tensor,
        weekday: Tensor,
    ) -> Tensor:
        batch = {
            "page_indices": page_indices,
            "ngram_counts": ngram_counts,
            "text_statistics": text_statistics,
            "position": position,
            "weekday": weekday,
        }
        group = PageGroup(torch.arange(box_mask.shape[0])[None], box_mask[None], ngrams)
        feature_maps = torch.cat([feature_map, self.network.get_blank_map()])
        return self.network.classify_group(batch, feature_maps, group)[0]


class CandidatesGraph(nn.Module):
    """Maps a detector's feature map to the input of `select_regions`."""

    def forward(self, feature_map: Tensor) -> Tensor:
        return compute_candidates(DetectorOutput.from_maps(feature_map))


def convert_network(model: ModelDirectory) -> dict[str, ConvertedGraph]:
    """Return the graphs of `model` by name. A network without a page tower has only `MEMBERS_GRAPH`."""
    network = cast(ContextNetwork, load_network(model))
    graphs = {}
    feature_map = network.get_blank_map().contiguous()
    if network.towers:
        tower = cast(MapTower, network.towers["page"])
        images = [tower.create_verification_input()[:1]]
        graphs[TOWER_GRAPH] = convert_graph(tower, images, images)
        feature_map = torch.from_numpy(graphs[TOWER_GRAPH].expected_output).contiguous()
    if network.config.detects_regions:
        graphs[CANDIDATES_GRAPH] = convert_graph(CandidatesGraph(), [feature_map], [feature_map])
    examples = _create_member_inputs(feature_map, EXAMPLE_BOX_COUNT)
    verification_inputs = _create_member_inputs(feature_map, VERIFICATION_BOX_COUNT)
    graphs[MEMBERS_GRAPH] = convert_graph(MembersGraph(network), examples, verification_inputs)
    return graphs


def _create_member_inputs(feature_map: Tensor, box_count: int) -> list[Tensor]:
    """Return the inputs of `MembersGraph` for a page of `box_count` random boxes, some of which have no text."""
    position = np.random.default_rng(0).random((box_count, 4), np.float32) / 2
    texts = [f"Sale, {index} Main St. " * (index % 4) for index in range(box_count)]
    part = {
        **encode_texts(texts, areas=position[:, 2] * position[:, 3]),
        "pages": feature_map.numpy(),  # Only its length is read.
        "position": position,
        "weekday": np.full(box_count, 1),
    }
    return [torch.from_numpy(array) for array in build_member_inputs(part, feature_map.numpy())]
