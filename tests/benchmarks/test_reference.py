import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image

from benchmarks import reference
from benchmarks.model import create_random_page, iter_observations
from broadsheet.workspace.schemas import RECTANGLE_COLUMNS
from models.ads.preprocessing import DecodedPage
from models.artifacts.weights import load_network
from models.inference.scorer import Scorer

CPU = torch.device("cpu")


def test_scorer_matches_the_reference_scores(random_model):
    pages = [create_random_page(random_model.config, np.random.default_rng(seed)) for seed in (0, 1)]
    expected, _ = reference.score_observations(load_network(random_model), iter_observations(pages), CPU)
    scores = Scorer(load_network(random_model), CPU, "fp32", "torch")(pages)
    assert scores == pytest.approx(expected, abs=1e-4)


def test_crop_of_a_full_size_scan_matches_the_reference_crop(random_model):
    scan = Image.effect_noise((333, 517), 60).convert("RGB")
    position = 0.123, 0.456, 0.05, 0.017
    box = dict(zip(RECTANGLE_COLUMNS, position, strict=True), text=None)
    (crop,) = DecodedPage(random_model.load_preprocessor(), scan, None).build_inputs([box])["crops"]
    assert np.array_equal(crop, reference.crop_scan(scan, position, 64))


def test_model_benchmark_imports_no_engine(request):
    program = "import sys, benchmarks.model; print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", program], text=True, cwd=request.config.rootpath)
    assert set(output.split()).isdisjoint({"ray", "pyspark", "deepspeed", "pyarrow", "openvino"})
