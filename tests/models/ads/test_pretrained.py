"""The pretrained model ads-base, with the weights that are in the package."""

import pickle
import shutil
from pathlib import Path

import pytest
import torch

from broadsheet import Model
from broadsheet.ads.split import attach_boxes, read_labelled_pages
from broadsheet.predictions.pretrained import ADS_BASE, PRETRAINED_MODEL_URIS
from models.ads.training_task import AdsTrainingTask
from models.artifacts.directory import WEIGHTS_FILE, ModelDirectory
from models.artifacts.weights import load_network
from models.core.network import to_batch
from models.recipes.loader import load_recipe
from models.registry import get_network_class
from models.training.task import TrainRequest

MAX_WEIGHTS_BYTES = 25_000_000
FINE_TUNING_OVERRIDES = ["network.page=ads-base"]


@pytest.fixture(scope="module")
def pretrained_model():
    return ModelDirectory.open_pretrained(ADS_BASE)


def test_weights_are_within_the_size_limit(pretrained_model):
    assert Path(pretrained_model.uri, WEIGHTS_FILE).stat().st_size < MAX_WEIGHTS_BYTES


def test_name_resolves_to_the_packaged_model(workspace, pretrained_model):
    assert workspace.resolve_model_uri(ADS_BASE) == pretrained_model.uri


def test_workspace_model_of_the_same_name_takes_precedence(workspace, random_model):
    model_uri = shutil.copytree(random_model.uri, workspace.get_uri("models", ADS_BASE))
    assert workspace.resolve_model_uri(ADS_BASE) == model_uri


def test_unpickled_model_uses_the_package_of_the_receiving_process(pretrained_model, tmp_path, monkeypatch):
    serialized = pickle.dumps(pretrained_model)
    worker_uri = shutil.copytree(pretrained_model.uri, str(tmp_path / ADS_BASE))
    monkeypatch.setitem(PRETRAINED_MODEL_URIS, ADS_BASE, worker_uri)
    assert pickle.loads(serialized).uri == worker_uri


def test_unpickled_model_outside_the_package_keeps_its_uri(random_model):
    assert pickle.loads(pickle.dumps(random_model)) == random_model


def test_training_set_excludes_the_benchmark_pages(pretrained_model):
    page_ids = pretrained_model.read_training_set().page_ids
    assert {page_id.partition("/")[0] for page_id in page_ids} == {"beyond-words", "papers-past", "times-of-india"}
    assert [page_id for page_id in page_ids if "2018-02-01" in page_id] == []


def test_api_detects_the_advertisements_of_a_synthetic_page(workspace):
    page = max(read_labelled_pages(workspace), key=lambda page: page["ad_box_count"])
    regions = Model(ADS_BASE).detect_regions(page["image_uri"])
    assert "advertisement" in {region["category"] for region in regions}


def test_every_member_starts_with_the_logits_of_the_pretrained_model(workspace, pretrained_model):
    image_size = pretrained_model.config.image_size
    config = load_recipe("ads", [*FINE_TUNING_OVERRIDES, f"network.image_size={image_size}"]).network
    network, _ = get_network_class(config).create_for_training(config)
    page = attach_boxes(workspace, read_labelled_pages(workspace))[0]
    inputs = pretrained_model.load_preprocessor().decode_page(page).build_inputs(page["boxes"].to_pylist())
    batch = to_batch(network.collate([inputs]), torch.device("cpu"))
    with torch.no_grad():
        network.fit_feature_normalization([inputs])
        logits = network.eval().compute_logits(batch)
        expected_logits = load_network(pretrained_model).compute_logits(batch)
    torch.testing.assert_close(logits, expected_logits.expand(-1, config.members), atol=1e-4, rtol=0)


def test_pretrained_model_is_the_baseline_of_fine_tuning(workspace):
    request = TrainRequest("ads", load_recipe("ads", FINE_TUNING_OVERRIDES))
    assert AdsTrainingTask(workspace, request).has_baseline


def test_init_with_the_pretrained_model_equals_no_init(pretrained_model):
    recipe = load_recipe("ads", FINE_TUNING_OVERRIDES)
    request = AdsTrainingTask.resolve_request(TrainRequest("ads", recipe, init=pretrained_model))
    assert request == TrainRequest("ads", recipe)


def test_init_model_replaces_the_pretrained_tower(context_model):
    recipe = load_recipe("ads", [*FINE_TUNING_OVERRIDES, "network.members=2"])
    request = AdsTrainingTask.resolve_request(TrainRequest("ads", recipe, init=context_model))
    assert request.recipe.network.page == context_model.config.page
    assert request.recipe.network.image_size == context_model.config.image_size
