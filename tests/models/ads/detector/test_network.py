from pathlib import Path

import numpy as np
import pytest
import torch

from broadsheet.ads.box_spool import spool_boxes
from broadsheet.ads.split import read_labelled_pages
from broadsheet.workspace import parquet
from broadsheet.workspace.schemas import BOX_GROUND_TRUTH_TABLE, PAGES_TABLE
from models.ads.context.preprocessing import ContextPreprocessor
from models.ads.detector.batches import generate_batch_builders
from models.core.network import to_batch
from models.recipes.loader import load_recipe
from models.registry import get_network_class

CPU = torch.device("cpu")
SMALL_OVERRIDES = (
    "network.page=test_efficientnet",
    "network.pretrained=false",
    "network.image_size=128",
    "training.batch_size=4",
)


@pytest.fixture
def recipe():
    return load_recipe("ads-base", SMALL_OVERRIDES)


def read_pages(workspace):
    return spool_boxes(workspace, read_labelled_pages(workspace, with_regions=True), Path(workspace.root).parent)


def build_first_batch(pages, recipe, rank=0, worker_count=1):
    (build_batch,) = generate_batch_builders(
        pages, ContextPreprocessor(recipe.network), recipe, range(1), rank, worker_count
    )
    return build_batch()


def compute_gradients(batch, recipe):
    """Return the network after one backward pass on `batch`."""
    torch.manual_seed(0)
    network, _ = get_network_class(recipe.network).create_for_training(recipe.network)
    network.set_training_mode(freeze_batch_norm=False)
    network(to_batch({**batch.inputs, "labels": batch.labels, "weights": batch.weights}, CPU)).backward()
    return network


def test_pages_with_only_areas_or_only_boxes_train_together(workspace, recipe):
    scan_page, box_page, *_ = read_pages(workspace)
    pages = [
        {**scan_page, "labelled_box_count": 0},
        {**box_page, "image_uri": None, "region_truth": None},
    ]
    network = compute_gradients(build_first_batch(pages, recipe), recipe)
    assert network.towers["page"].heads.weight.grad.abs().sum() > 0
    assert network.members[0].verdict[1].weight.grad.abs().sum() > 0
    trainable = [(name, parameter) for name, parameter in network.named_parameters() if parameter.requires_grad]
    assert [name for name, parameter in trainable if parameter.grad is None] == []


def test_scan_with_delivery_labels_trains_only_the_mask(workspace, recipe):
    batch = build_first_batch([{**page, "region_truth": None} for page in read_pages(workspace)], recipe)
    assert not batch.inputs["is_annotated"].any()
    assert batch.inputs["mask_rectangles"][..., 4].any()


def test_views_do_not_depend_on_the_worker_count(workspace, recipe):
    pages = read_pages(workspace)
    expected = build_first_batch(pages, recipe).inputs
    second_worker_inputs = build_first_batch(pages, recipe, rank=1, worker_count=2).inputs
    assert np.array_equal(second_worker_inputs["scans"], expected["scans"][1::2])
    assert np.array_equal(second_worker_inputs["windows"], expected["windows"][1::2])


def test_annotated_scan_without_boxes_is_a_training_page(workspace):
    (name,) = workspace.list_file_names(PAGES_TABLE)
    pages = workspace.read_table(PAGES_TABLE, name).to_pylist()
    boxless_pages = [{**page, "box_count": 0} for page in pages]
    workspace.write_table(PAGES_TABLE, name, parquet.build_table(boxless_pages, PAGES_TABLE.schema))
    workspace.delete_table_file(BOX_GROUND_TRUTH_TABLE, name)
    training_pages = read_labelled_pages(workspace, with_regions=True)
    assert len(training_pages) == len(pages)
    assert any(page["region_truth"].has_advertisements for page in training_pages)
