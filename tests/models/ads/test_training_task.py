import numpy as np
import pytest

from benchmarks.training_memory import BOXES_PER_PAGE, write_labelled_pages
from broadsheet.progress import discard_progress
from models.ads.context.preprocessing import ContextPreprocessor
from models.ads.training_task import AdsTrainingTask
from models.recipes.loader import load_recipe
from models.training.task import TrainRequest, WorkerContext


@pytest.fixture
def start_worker(tmp_path):
    """A function that returns the task of one of three workers, without a network. Two of its ten pages validate."""
    workspace = write_labelled_pages(tmp_path / "workspace", page_count=10)
    recipe = load_recipe("ads", ["network.page=off", "network.members=1"])

    def start_rank(rank):
        task = AdsTrainingTask(workspace, TrainRequest("model", recipe))
        task._worker = WorkerContext(rank, 3, rank, 3, tmp_path, "cpu", "fp32", discard_progress)
        task._preprocessor = ContextPreprocessor(recipe.network)
        return task

    return start_rank


def compute_logits(parts):
    return np.concatenate([part["position"][:, 1:2] for part in parts])


@pytest.mark.parametrize(("rank", "expected_count"), [(0, BOXES_PER_PAGE), (2, 0)])
def test_worker_predicts_each_box_of_its_validation_pages(start_worker, rank, expected_count):
    predictions = start_worker(rank).predict_split("validation", compute_logits, lambda *counts: None)
    box_indices = np.arange(expected_count)
    assert predictions.ground_truth.tolist() == (box_indices % 3 == 0).tolist()
    assert predictions.logits == pytest.approx(box_indices / BOXES_PER_PAGE)


def test_batch_has_boxes_of_both_classes(start_worker):
    task = start_worker(rank=0)
    (build_batch,) = task.generate_batch_builders(task.recipe, range(1))
    assert set(build_batch().labels) == {0, 1}
