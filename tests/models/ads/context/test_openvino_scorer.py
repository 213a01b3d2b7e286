import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from broadsheet.workspace.workspace import Workspace
from models.ads.context.openvino_scorer import MEMBERS_GRAPH, ContextOpenVinoScorer
from models.artifacts.weights import load_network
from models.inference import graph_cache
from models.inference.graph_cache import GraphCache
from models.inference.openvino_scorer import load_openvino_scorer
from models.inference.scorer import Scorer
from tests.conftest import create_untrained_model

LOAD_PROGRAM = """
import sys
from broadsheet.workspace.workspace import Workspace
from models.artifacts.directory import ModelDirectory
from models.inference.openvino_scorer import load_openvino_scorer
print(load_openvino_scorer(ModelDirectory.open(sys.argv[1]), "fp32", 1, Workspace(sys.argv[2])), "torch" in sys.modules)
"""


@pytest.fixture(scope="module")
def filled_workspace(tmp_path_factory, detector_model):
    """A workspace that has the converted `detector_model`."""
    workspace = Workspace(str(tmp_path_factory.mktemp("workspace")))
    load_openvino_scorer(detector_model, "fp32", 1, workspace)
    return workspace


@pytest.fixture(scope="module")
def graphs(filled_workspace, detector_model):
    return GraphCache(filled_workspace, detector_model.model_id).read_graphs()


@pytest.fixture
def convert_network(monkeypatch, graphs):
    """Replaces the conversion with a mock that returns `graphs`."""
    mock = Mock(return_value=graphs)
    monkeypatch.setattr(ContextOpenVinoScorer, "convert_network", mock)
    return mock


def build_parts(model, page):
    """Return pages with many, one and no boxes, without text, and without a scan."""
    preprocessor = model.load_preprocessor()
    decoded_page = preprocessor.decode_page(page)
    boxes = page["boxes"]
    box_lists = boxes, boxes[:16], boxes[:1], [], [{**box, "text": None} for box in boxes[:3]]
    parts = [decoded_page.build_inputs(box_list) for box_list in box_lists]
    parts = [{**part, "pages": np.roll(part["pages"], 9 * index, axis=1)} for index, part in enumerate(parts)]
    parts.insert(1, preprocessor.decode_page({**page, "image_uri": None}).build_inputs(boxes))
    return parts


def predict_with_torch(model, parts):
    return Scorer(load_network(model), torch.device("cpu"), "fp32", "torch").predict(parts)


def test_cached_detector_gives_the_predictions_of_torch(detector_model, filled_workspace, page, convert_network):
    parts = build_parts(detector_model, page)
    expected = predict_with_torch(detector_model, parts)
    predictions = load_openvino_scorer(detector_model, "fp32", 2, filled_workspace).predict(parts)
    convert_network.assert_not_called()
    assert predictions.scores == pytest.approx(expected.scores, abs=1e-4)
    best_regions = np.stack([regions[0] for regions in predictions.regions])
    assert best_regions == pytest.approx(np.stack([regions[0] for regions in expected.regions]), abs=1e-4)


@pytest.mark.long
@pytest.mark.parametrize("overrides", [(), ("network.page=off", "network.text=false")], ids=["scans", "geometry"])
def test_ensemble_gives_the_logits_of_torch(tmp_path, page, small_ads_overrides, overrides):
    model = create_untrained_model(tmp_path / "model", "ads", *small_ads_overrides, *overrides)
    parts = build_parts(model, page)
    predictions = load_openvino_scorer(model, "fp32", 1, Workspace(str(tmp_path))).predict(parts)
    assert predictions.logits == pytest.approx(predict_with_torch(model, parts).logits, abs=1e-3)
    assert predictions.regions == []


def test_cached_model_loads_without_torch(detector_model, filled_workspace):
    command = [sys.executable, "-c", LOAD_PROGRAM, detector_model.uri, filled_workspace.root]
    assert subprocess.check_output(command, text=True) == "openvino fp32 on cpu False\n"


@pytest.mark.parametrize("damage", ["truncated", "flipped bit", "other OpenVINO"])
def test_invalid_file_is_a_cache_miss(tmp_path, graphs, monkeypatch, damage):
    cache = GraphCache(Workspace(str(tmp_path)), "id")
    cache.write_graphs(graphs)
    data = bytearray(Path(cache.uri).read_bytes())
    if damage == "truncated":
        del data[-100:]
    elif damage == "flipped bit":
        data[len(data) // 2] ^= 1
    else:
        monkeypatch.setattr(graph_cache, "version", lambda name: "0")
    Path(cache.uri).write_bytes(data)
    assert GraphCache(Workspace(str(tmp_path)), "id").read_graphs() is None


def test_graph_with_a_wrong_output_is_neither_used_nor_cached(tmp_path, detector_model, graphs, convert_network):
    members = graphs[MEMBERS_GRAPH]
    convert_network.return_value = {MEMBERS_GRAPH: members._replace(expected_output=-members.expected_output)}
    assert load_openvino_scorer(detector_model, "fp32", 1, Workspace(str(tmp_path))) is None
    assert list(tmp_path.iterdir()) == []


def test_unwritable_cache_is_not_an_error(tmp_path, graphs):
    (tmp_path / "model_cache").touch()
    cache = GraphCache(Workspace(str(tmp_path)), "id")
    cache.write_graphs(graphs)
    assert cache.read_graphs() is None
