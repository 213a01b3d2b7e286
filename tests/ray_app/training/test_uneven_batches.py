"""One run on two workers, with pages, batches and a validation split that do not divide evenly between them."""

from datetime import date

import pytest
import torch
from safetensors.torch import load_file

from broadsheet import Model
from broadsheet.workspace.workspace import Workspace
from models.recipes.loader import load_recipe
from models.training.task import TrainRequest
from ray_app.training.driver import train_model
from tests.deliveries import (
    build_alto,
    build_alto_block,
    build_coco_json,
    encode_image,
    format_position_attributes,
    write_files,
)

BATCH_SIZE = 20  # The 301 training boxes leave a last batch of one box.
VALIDATION_BOX_COUNT = 11
VALIDATION_DATE = date(1901, 1, 1)
AD_AREA = [0, 1000, 1000, 1000]  # The lower half of a page.


def build_alternating_page(box_count):
    """Return an ALTO page whose blocks alternate between "News" in the upper half and "Buy" in `AD_AREA`."""
    blocks = []
    for index in range(box_count):
        text, top = ("Buy", 1000) if index % 2 else ("News", 0)
        blocks.append(build_alto_block(f"b{index}", text, (0, top + index, 900, 300)))
    return build_alto(*blocks)


def load_weights(model_uri):
    return load_file(f"{model_uri}/weights.safetensors")


@pytest.fixture(scope="module")
def source_directory(tmp_path_factory):
    files = {
        "1900-01-01/1.xml": build_alternating_page(300),
        "1900-01-01/1.jpg": encode_image(),
        "1900-01-01/2.xml": build_alto(f'<Illustration ID="i" {format_position_attributes(0, 0, 500, 500)}/>'),
        "1901-01-01/1.xml": build_alternating_page(VALIDATION_BOX_COUNT),
        "1901-01-01/1.jpg": encode_image(),
    }
    directory = tmp_path_factory.mktemp("uneven") / "post"
    write_files(directory, files)
    return directory


@pytest.fixture(scope="module")
def summary(source_directory, ingest_pages, label_ads, random_model):
    root = source_directory.with_name("workspace")
    ingest_pages(root, source_directory)
    areas = {str(path.relative_to(source_directory)): [AD_AREA] for path in source_directory.rglob("*.xml")}
    write_files(source_directory.parent, {"areas.json": build_coco_json(areas)})
    label_ads(root, source_directory.with_name("areas.json"))
    overrides = [
        f"training.batch_size={BATCH_SIZE}",
        "training.epochs=1",
        "training.holdout=0",
        "network.freeze=[page]",
        "deepspeed.precision=bf16",
        "deepspeed.zero_stage=2",
    ]
    recipe = load_recipe("ads-tiny", overrides)
    request = TrainRequest("model", recipe, workers=2, validate_from=VALIDATION_DATE, init=random_model)
    return train_model(Workspace.open(str(root)), request)


def test_validation_includes_the_boxes_of_all_workers(summary):
    assert summary.workers == 2
    assert summary.validation.boxes == VALIDATION_BOX_COUNT


def test_workers_stay_synchronized_on_pages_of_1_and_300_boxes(summary):
    """The page of one box has neither text nor a scan."""
    assert summary.training_pages == 2
    assert summary.steps == 16
    assert summary.restarts == 0


def test_batch_norm_statistics_are_updated_in_fp32_under_bf16(summary, random_model):
    assert summary.precision == "bf16"
    initial_weights = load_weights(random_model.uri)
    trained_weights = load_weights(summary.model)
    names = [name for name in trained_weights if name.startswith("towers.crop") and name.endswith("running_var")]
    assert names
    for name in names:
        variance = trained_weights[name]
        assert variance.dtype == torch.float32
        assert not torch.equal(variance, initial_weights[name])
        assert not torch.equal(variance, variance.bfloat16().float())


def test_saved_model_reproduces_the_validation_accuracy(summary, source_directory):
    issue_directory = source_directory / "1901-01-01"
    boxes = Model(summary.model).score_page(issue_directory / "1.xml", issue_directory / "1.jpg", VALIDATION_DATE)
    correct_count = sum(box["label"] == (box["text"] == "Buy") for box in boxes)
    assert correct_count / VALIDATION_BOX_COUNT == pytest.approx(summary.validation.accuracy)


def test_frozen_tower_is_unchanged(summary, random_model):
    initial_weights = load_weights(random_model.uri)
    trained_weights = load_weights(summary.model)
    changed_names = [name for name, tensor in initial_weights.items() if not tensor.equal(trained_weights[name])]
    changed_towers = {name.split(".")[1] for name in changed_names if name.startswith("towers")}
    assert changed_towers == {"crop", "text"}
