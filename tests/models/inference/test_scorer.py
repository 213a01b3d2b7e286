import sys
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torch import nn

from broadsheet.errors import BroadsheetError
from models.ads.preprocessing import collate_page_inputs
from models.artifacts.weights import load_network
from models.core.network import to_batch
from models.inference import scorer as scorer_module
from models.inference.runtimes import create_torch_runtime
from models.inference.scorer import Scorer

CPU = torch.device("cpu")
DEVICES_AND_RUNTIMES = [("cpu", "openvino"), ("cpu", "torch")]
if torch.cuda.is_available():
    DEVICES_AND_RUNTIMES += [("cuda", "torch"), ("cuda", "cuda-graphs")]


@pytest.fixture(scope="module")
def decoded_pages(random_model, page):
    """The same page with and without its scan."""
    preprocessor = random_model.load_preprocessor()
    return [preprocessor.decode_page(page), preprocessor.decode_page({**page, "image_uri": None})]


@pytest.fixture(scope="module")
def parts(decoded_pages, page):
    return [decoded_page.build_inputs(page["boxes"]) for decoded_page in decoded_pages]


@pytest.fixture(scope="module")
def expected_scores(random_model, decoded_pages, page):
    """The scores of `parts` from the unoptimized network, one box at a time."""
    network = load_network(random_model)
    scores = []
    for decoded_page in decoded_pages:
        for box in page["boxes"]:
            batch = to_batch(collate_page_inputs([decoded_page.build_inputs([box])]), CPU)
            scores.append(network.compute_logits(batch).sigmoid().item())
    assert np.std(scores) > 0.02
    return scores


def create_failing_runtime(tower, precision, low_latency=False):
    raise RuntimeError("unsupported operator")


def create_inaccurate_runtime(tower, precision, low_latency=False):
    runtime = create_torch_runtime(tower, "fp32")
    return lambda chunks: -runtime(chunks)


@pytest.fixture(params=[create_failing_runtime, create_inaccurate_runtime])
def broken_half_precision(request, monkeypatch):
    """Makes "auto" resolve to bf16, and every backend except torch fp32 fail its verification."""

    def create_runtime(tower, precision):
        return create_torch_runtime(tower, precision) if precision == "fp32" else request.param(tower, precision)

    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})
    monkeypatch.setattr(scorer_module, "create_openvino_runtime", request.param)
    monkeypatch.setattr(scorer_module, "create_torch_runtime", create_runtime)


@pytest.mark.parametrize(("device", "runtime"), DEVICES_AND_RUNTIMES)
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 2e-4), ("auto", 0.02)])
def test_scorer_matches_the_unoptimized_network(
    random_model, parts, expected_scores, device, runtime, precision, tolerance
):
    scorer = Scorer(load_network(random_model), torch.device(device), precision, runtime)
    assert scorer(parts) == pytest.approx(expected_scores, abs=tolerance)
    assert str(scorer).startswith(runtime)
    assert (" and " in str(scorer)) == (runtime == "cuda-graphs")  # That runtime leaves the text tower to torch.
    assert sys.modules.get("openvino_telemetry") is None


def test_page_image_and_duplicate_texts_run_once_without_padding(random_model, decoded_pages, page, monkeypatch):
    chunk_shapes = []

    def create_recording_runtime(tower, precision):
        runtime = create_torch_runtime(tower, precision)

        def run_chunks(chunks):
            chunk_shapes.append([tuple(chunk.shape[:2]) for chunk in chunks])
            return runtime(chunks)

        return run_chunks

    monkeypatch.setattr(scorer_module, "create_torch_runtime", create_recording_runtime)
    scorer = Scorer(load_network(random_model), CPU, "fp32", "torch")
    scorer([decoded_pages[0].build_inputs([{**box, "text": "Sale"} for box in page["boxes"][:6]])])
    crop_shapes, page_shapes, text_shapes = chunk_shapes
    assert crop_shapes == [(6, 64)]
    assert page_shapes == [(1, 64)]
    assert text_shapes == [(1, 5)]


@pytest.mark.parametrize("create_runtime", [create_failing_runtime, create_inaccurate_runtime])
def test_tower_that_fails_in_openvino_runs_in_torch(random_model, parts, expected_scores, monkeypatch, create_runtime):
    monkeypatch.setattr(scorer_module, "create_openvino_runtime", create_runtime)
    scorer = Scorer(load_network(random_model), CPU, "fp32")
    assert str(scorer) == "torch fp32 on cpu"
    assert scorer(parts) == pytest.approx(expected_scores, abs=2e-4)


@pytest.mark.usefixtures("broken_half_precision")
@pytest.mark.parametrize("options", [{"precision": "auto"}, {"precision": "bf16", "allow_fallback": True}])
def test_tower_that_fails_in_half_precision_falls_back_to_fp32(random_model, options):
    assert str(Scorer(load_network(random_model), CPU, **options)) == "torch fp32 on cpu"


@pytest.mark.usefixtures("broken_half_precision")
def test_tower_that_fails_in_an_explicit_precision_raises(random_model):
    with pytest.raises(BroadsheetError, match="crop tower cannot run with --precision=bf16 on cpu"):
        Scorer(load_network(random_model), CPU, "bf16")


def test_batch_that_overflows_is_scored_again_in_fp32(random_model, parts, expected_scores, monkeypatch):
    def create_overflowing_runtime(tower, precision, low_latency):
        runtime = create_torch_runtime(tower, "fp32")

        def run_chunks(chunks):
            features = runtime(chunks)
            is_verification_input = len(features) <= 3
            return features if is_verification_input else features * torch.inf

        return run_chunks

    monkeypatch.setattr(scorer_module, "create_openvino_runtime", create_overflowing_runtime)
    assert Scorer(load_network(random_model), CPU, "bf16")(parts) == pytest.approx(expected_scores, abs=2e-4)


def test_batch_that_runs_out_of_memory_is_split(random_model, parts, expected_scores):
    network = load_network(random_model)
    scorer = Scorer(network, CPU, "fp32", "torch")
    failed_stages = set()

    def simulate_memory_limit(module, inputs):
        """Fail the classifier on more than one part, and an image tower on more than four images."""
        if module is network.head and len(inputs[0]) > len(expected_scores) // 2:
            failed_stages.add("classifier")
            raise torch.OutOfMemoryError
        if inputs and inputs[0].dim() == 4 and len(inputs[0]) > 4:
            failed_stages.add("image tower")
            raise torch.OutOfMemoryError

    with nn.modules.module.register_module_forward_pre_hook(simulate_memory_limit):
        assert scorer(parts) == pytest.approx(expected_scores, abs=2e-4)
    assert failed_stages == {"classifier", "image tower"}


def test_only_predict_decodes_regions(detector_model, page, monkeypatch):
    parts = [detector_model.load_preprocessor().decode_page(page).build_inputs(page["boxes"])]
    scorer = Scorer(load_network(detector_model), CPU, "fp32", "torch")
    predictions = scorer.predict(parts)
    assert len(predictions.regions) == 1

    decode_regions = Mock()
    monkeypatch.setattr("models.ads.detector.network.select_regions", decode_regions)
    assert np.array_equal(scorer.compute_logits(parts), predictions.logits)
    assert np.array_equal(scorer(parts), predictions.scores)
    decode_regions.assert_not_called()
