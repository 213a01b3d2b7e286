import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from broadsheet.ads.split import TrainingPageIndex, count_boxes, split_pages
from broadsheet.errors import BroadsheetError
from broadsheet.workspace.parquet import build_table
from broadsheet.workspace.schemas import BOX_GROUND_TRUTH_TABLE
from broadsheet.workspace.workspace import Workspace
from models.artifacts.directory import ModelDirectory
from models.recipes.loader import load_recipe
from models.training.task import TrainRequest
from ray_app.training.driver import train_model
from tests.deliveries import get_modification_times, write_files

HOLDOUT = 0.25
# With these overrides, the weights do not depend on how a batch is divided among workers.
DETERMINISTIC_OVERRIDES = [
    "training.freeze_batch_norm=true",
    "network.dropout=0",
    "network.tower_dropout=false",
    "deepspeed.precision=fp32",
    f"training.holdout={HOLDOUT}",
    "training.learning_rate=1e-4",
]


def train_tiny_model(workspace, *overrides, name="model", **request_fields):
    return train_model(workspace, TrainRequest(name, load_recipe("ads-tiny", overrides), **request_fields))


def split_with_holdout(workspace):
    return split_pages(workspace, None).hold_out_pages(HOLDOUT, 1, TrainingPageIndex())


def load_flat_weights(model_uri):
    tensors = load_file(f"{model_uri}/weights.safetensors").values()
    return torch.cat([tensor.flatten().float() for tensor in tensors])


def compute_weight_distance(first_model_uri, second_model_uri):
    return (load_flat_weights(first_model_uri) - load_flat_weights(second_model_uri)).norm()


def read_curve(summary, tag):
    """Return the value of a TensorBoard scalar at each step."""
    return {event.step: event.value for event in EventAccumulator(summary.curves).Reload().Scalars(tag)}


def flip_page_labels(workspace, page):
    rows = workspace.read_table(BOX_GROUND_TRUTH_TABLE, page["shard"]).to_pylist()
    for row in rows:
        if row["page_id"] == page["page_id"]:
            row["label"] = 1 - row["label"]
    workspace.write_table(BOX_GROUND_TRUTH_TABLE, page["shard"], build_table(rows, BOX_GROUND_TRUTH_TABLE.schema))


@pytest.fixture(scope="module")
def train_deterministically(ray_cluster, labelled_workspace_path, random_model, tmp_path_factory):
    """A function that trains `random_model` for one epoch, whose last batch has one box, and two more steps."""
    root = shutil.copytree(labelled_workspace_path, tmp_path_factory.mktemp("deterministic") / "workspace")
    workspace = Workspace.open(str(root))
    box_count = count_boxes(split_with_holdout(workspace).training)
    batch_size = next(size for size in range(8, box_count) if box_count % size == 1)

    def train_from_random_model(name, *overrides, workers, max_steps=box_count // batch_size + 3):
        all_overrides = [*DETERMINISTIC_OVERRIDES, f"training.batch_size={batch_size}", *overrides]
        return train_tiny_model(
            workspace, *all_overrides, name=name, workers=workers, init=random_model, max_steps=max_steps
        )

    return train_from_random_model


@pytest.fixture(scope="module")
def one_worker_summary(train_deterministically):
    return train_deterministically("one-worker", workers=1)


@pytest.mark.long
@pytest.mark.parametrize(
    "overrides",
    [[], ["deepspeed.zero_stage=2", "deepspeed.offload=optimizer"], ["deepspeed.zero_stage=3"]],
    ids=["zero0", "zero2-offload", "zero3"],
)
def test_one_and_two_workers_reach_the_same_weights(
    train_deterministically, one_worker_summary, random_model, overrides
):
    summary = train_deterministically(f"two-workers-{len(overrides)}", *overrides, workers=2)
    training_distance = compute_weight_distance(one_worker_summary.model, random_model.uri)
    assert training_distance > 0.05
    assert compute_weight_distance(summary.model, one_worker_summary.model) < 0.01 * training_distance
    assert summary.workers == 2
    assert summary.steps == one_worker_summary.steps
    assert summary.best_step == one_worker_summary.best_step
    assert summary.validation.boxes == one_worker_summary.validation.boxes
    assert summary.held_out.boxes == one_worker_summary.held_out.boxes


@pytest.mark.long
def test_resumed_run_matches_an_uninterrupted_run_and_saves_the_best_weights(ray_cluster, workspace):
    # With flipped labels, the held-out loss rises as the network trains, which triggers early stopping.
    (held_out_page,) = split_with_holdout(workspace).held_out
    flip_page_labels(workspace, held_out_page)
    overrides = "network.freeze=[page]", f"training.holdout={HOLDOUT}", "training.patience=2", "training.epochs=20"

    uninterrupted = train_tiny_model(workspace, *overrides, name="uninterrupted")
    steps_per_epoch = round(uninterrupted.steps / uninterrupted.epochs)
    assert uninterrupted.steps == uninterrupted.best_step + 2 * steps_per_epoch
    assert uninterrupted.epochs < 20

    interrupted = train_tiny_model(workspace, *overrides, max_steps=uninterrupted.best_step + 1)
    resumed = train_tiny_model(workspace, *overrides)
    assert interrupted.resumed_from_step == 0
    assert resumed.resumed_from_step == interrupted.steps
    assert resumed.steps == uninterrupted.steps
    assert resumed.best_step == uninterrupted.best_step
    assert resumed.training_pages == 3
    assert torch.allclose(load_flat_weights(resumed.model), load_flat_weights(uninterrupted.model), atol=1e-6)

    (checkpoint_directory,) = Path(workspace.root).glob("checkpoints/model/*/*")
    assert checkpoint_directory.name == f"step-{resumed.steps}-of-{steps_per_epoch}"
    best_weights = load_file(checkpoint_directory / "state/best.safetensors")
    saved_weights = load_file(f"{resumed.model}/weights.safetensors")
    assert torch.equal(saved_weights["head.0.weight"], best_weights["head.0.weight"])
    # Calibration multiplies the output layer by a constant other than 1.
    output_layer_ratios = saved_weights["head.3.weight"] / best_weights["head.3.weight"]
    assert output_layer_ratios.std() < 1e-4
    assert (output_layer_ratios.mean() - 1).abs() > 1e-4

    training_losses = read_curve(resumed, "training/loss")
    assert training_losses == pytest.approx(read_curve(uninterrupted, "training/loss"))
    assert list(training_losses) == list(range(1, resumed.steps + 1))
    held_out_losses = read_curve(uninterrupted, "held_out/loss")
    assert min(held_out_losses, key=held_out_losses.get) == uninterrupted.best_step

    assert held_out_page in ModelDirectory.open(resumed.model).read_training_set()
    assert {path.name for path in Path(resumed.model).iterdir()} == {
        "README.md",
        "metrics.json",
        "model.json",
        "network.json",
        "recipe.yaml",
        "thresholds.json",
        "tokenizer.json",
        "trained_ocr.json",
        "trained_pages.json",
        "weights.safetensors",
    }


def test_init_model_with_a_different_network_is_rejected(workspace, random_model):
    modification_times = get_modification_times(workspace.root)
    with pytest.raises(BroadsheetError, match=r"pass network\.hidden=64"):
        train_tiny_model(workspace, "network.hidden=32", init=random_model)
    assert get_modification_times(workspace.root) == modification_times


@pytest.mark.long
@pytest.mark.parametrize(("zero_stage", "initial_workers", "resumed_workers"), [(0, 2, 1), (2, 2, 1), (3, 1, 2)])
def test_run_resumes_with_its_optimizer_state_on_a_different_worker_count(
    train_deterministically, one_worker_summary, random_model, zero_stage, initial_workers, resumed_workers
):
    name = f"resumed-{zero_stage}"
    override = f"deepspeed.zero_stage={zero_stage}"
    train_deterministically(name, override, workers=initial_workers, max_steps=4)
    resumed = train_deterministically(name, override, workers=resumed_workers)
    assert resumed.resumed_from_step == 4
    assert resumed.workers == resumed_workers
    training_distance = compute_weight_distance(one_worker_summary.model, random_model.uri)
    assert compute_weight_distance(resumed.model, one_worker_summary.model) < 0.01 * training_distance


@pytest.mark.long
def test_run_resumes_at_the_same_epoch_fraction_when_workers_exceed_the_batch_size(
    ray_cluster, workspace, small_ads_overrides
):
    recipe = load_recipe("ads", [*small_ads_overrides, "training.views=2", "training.holdout=0", "training.epochs=2"])
    interrupted = train_model(workspace, TrainRequest("model", recipe, workers=1, max_steps=4))
    resumed = train_model(workspace, TrainRequest("model", recipe, workers=2))
    assert resumed.resumed_from_step == interrupted.steps // 2
    assert resumed.epochs == 2


@pytest.mark.long
def test_workers_resolve_a_relative_backbone_path(workspace, tmp_path):
    config = {"architecture": "test_resnet", "pretrained_cfg": {"architecture": "test_resnet"}}
    write_files(tmp_path, {"backbone/config.json": json.dumps(config)})
    arguments = ["ads-tiny", "network.crop=local-dir:backbone", "--max-steps=1", "--json", "-w", workspace.root]
    output = subprocess.check_output([sys.executable, "-m", "jobs", "train", *arguments], cwd=tmp_path)
    assert json.loads(output)["steps"] == 1
