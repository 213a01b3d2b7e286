"""The logic around CUDA graphs. Without a GPU, a replay calls the function on the static tensors."""

import numpy as np
import pytest
import torch

from models.artifacts.weights import load_network
from models.inference import cuda
from models.inference import scorer as scorer_module
from models.inference.scorer import CUDA_GRAPHS, Scorer

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


@pytest.fixture(autouse=True)
def captured_shapes(monkeypatch):
    """The input shape of each captured graph."""
    shapes = []
    capture_on_gpu = cuda.capture_graph

    def capture_graph(function, static_input):
        shapes.append(tuple(static_input.shape))
        if static_input.is_cuda:
            return capture_on_gpu(function, static_input)
        static_output = torch.empty_like(function(static_input))
        return cuda.CapturedGraph(lambda: static_output.copy_(function(static_input)), static_input, static_output)

    monkeypatch.setattr(cuda, "capture_graph", capture_graph)
    monkeypatch.setitem(scorer_module.MAX_PIXELS_PER_CHUNK, (CUDA_GRAPHS, "cpu"), 1 << 20)
    return shapes


@pytest.fixture(scope="module")
def parts(detector_model, page):
    """Three pages with different scans and box counts, and one without a scan."""
    preprocessor = detector_model.load_preprocessor()
    parts = [preprocessor.decode_page(page).build_inputs(page["boxes"][:count]) for count in (9, 0, 4)]
    parts = [{**part, "pages": np.roll(part["pages"], 20 * index, axis=1)} for index, part in enumerate(parts)]
    return [*parts, preprocessor.decode_page({**page, "image_uri": None}).build_inputs(page["boxes"])]


def test_each_shape_is_captured_once_and_a_replay_keeps_earlier_results(captured_shapes):
    double = cuda.GraphedFunction(lambda values: 2 * values)
    results = [double(torch.tensor(values, device=DEVICE)) for values in ([1, 2], [3, 4], [5])]
    assert [result.tolist() for result in results] == [[2, 4], [6, 8], [10]]
    assert captured_shapes == [(2,), (1,)]


def test_graphs_of_a_padded_batch_give_the_predictions_of_single_pages(detector_model, parts, captured_shapes):
    eager_scorer = Scorer(load_network(detector_model), DEVICE, "fp32", "torch")
    expected = [eager_scorer.predict([part]) for part in parts]
    scorer = Scorer(load_network(detector_model), DEVICE, "fp32", CUDA_GRAPHS)
    predictions = scorer.predict(scorer.load_parts(parts))
    assert str(scorer) == f"cuda-graphs fp32 on {DEVICE.type}"
    assert [shape[0] for shape in captured_shapes] == [2, 4, 4]  # The verification, the tower and the regions.
    assert predictions.scores == pytest.approx(np.concatenate([page.scores for page in expected]), abs=2e-3)
    best_regions = np.stack([regions[0] for regions in predictions.regions])
    assert best_regions == pytest.approx(np.stack([page.regions[0][0] for page in expected[:3]]), abs=2e-3)


def test_tower_that_cannot_be_captured_runs_without_a_graph(detector_model, monkeypatch):
    def fail_capture(function, static_input):
        raise RuntimeError("operation not permitted when stream is capturing")

    monkeypatch.setattr(cuda, "capture_graph", fail_capture)
    assert str(Scorer(load_network(detector_model), DEVICE, "fp32", CUDA_GRAPHS)) == f"torch fp32 on {DEVICE.type}"


def test_detector_reads_no_tensor_value_on_the_host(detector_model):
    network = load_network(detector_model).to("meta")  # A meta tensor has a shape and no values.
    tower = network.towers["page"]
    assert network.decode_regions(tower(tower.create_example_input())).shape == (1, 100, 6)
