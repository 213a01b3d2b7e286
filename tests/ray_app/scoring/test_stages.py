"""Both layouts of the workers: an actor that decodes its shards, and an actor with decoding tasks, as on a GPU."""

import os
import shutil
from dataclasses import replace
from pathlib import Path
from queue import SimpleQueue
from types import SimpleNamespace

import numpy as np
import pytest

import broadsheet
from broadsheet.errors import BroadsheetError, find_job_error_message
from broadsheet.workspace.workspace import Workspace
from models.ads.scoring_task import AdsScoringTask
from models.artifacts.directory import ModelDirectory
from ray_app.cluster import task_tracker
from ray_app.cluster.actor_pool import ActorPoolConfig
from ray_app.cluster.task_tracker import TaskTracker
from ray_app.scoring import driver, pipeline
from ray_app.scoring.cost_estimate import Prices, estimate_cost
from ray_app.scoring.driver import ScoreRequest, score_workspace
from ray_app.scoring.stages import ScoringActor
from tests.deliveries import get_modification_times, read_table_rows
from tests.page_shards import write_scanned_pages

pytestmark = pytest.mark.usefixtures("ray_cluster")

CPU_POOL = ActorPoolConfig(initial_size=1, max_size=1, gpus_per_actor=0)
TWO_ACTOR_POOL = replace(CPU_POOL, initial_size=2, max_size=2, actors_per_node=2)
DECODER_POOL = replace(CPU_POOL, decoders_per_actor=2, decoder_memory_bytes=1 << 20)


@pytest.fixture
def workspace(tmp_path):
    """Two shards, whose pages have four boxes each."""
    workspace = Workspace(str(tmp_path / "workspace"))
    write_scanned_pages(workspace, tmp_path / "source", {"a": 1, "b": 2, "c": 3}, "first")
    write_scanned_pages(workspace, tmp_path / "source", {"d": 4}, "second")
    return workspace


def use_pool(monkeypatch, pool):
    monkeypatch.setattr(pipeline, "plan_actor_pool", lambda *_: pool)


def use_network_free_actor(monkeypatch):
    """Replace the network with the mean pixel value of each page, so that the actor does not import torch."""

    def predict(parts):
        scores = [np.full(len(part["position"]), part["pages"].mean() / 255) for part in parts]
        return SimpleNamespace(scores=np.concatenate(scores), regions=[])

    class NetworkFreeActor(ScoringActor):
        def load_scorer(self, job):
            return SimpleNamespace(predict=predict, load_parts=list)

    monkeypatch.setattr(pipeline, "ScoringActor", NetworkFreeActor)


def read_scores(workspace):
    return sorted((row["box_id"], row["score"]) for row in read_table_rows(workspace.root, "labels"))


def test_decoding_tasks_give_the_same_scores_from_the_cache(workspace, context_model, tmp_path, monkeypatch):
    use_network_free_actor(monkeypatch)
    use_pool(monkeypatch, CPU_POOL)
    first_summary = score_workspace(workspace, ScoreRequest(context_model))
    expected_scores = read_scores(workspace)
    shutil.rmtree(workspace.get_uri("labels"))
    shutil.rmtree(tmp_path / "source")
    use_pool(monkeypatch, DECODER_POOL)
    second_summary = score_workspace(workspace, ScoreRequest(context_model))
    assert len(expected_scores) == 16
    assert read_scores(workspace) == expected_scores
    assert first_summary.cached_pages == 0
    assert second_summary.cached_pages == 4
    assert second_summary.scored == 16
    assert not list(Path(workspace.root).glob("scratch/*"))


@pytest.mark.long
@pytest.mark.parametrize("pool", [DECODER_POOL, TWO_ACTOR_POOL], ids=["decoding_tasks", "two_actors"])
def test_batches_get_the_scores_of_single_pages(workspace, detector_model, monkeypatch, pool):
    use_pool(monkeypatch, pool)
    score_workspace(workspace, ScoreRequest(detector_model, "fp32"))
    model = broadsheet.Model(detector_model.uri, "fp32")
    scores_by_block = {
        (row["page_id"], row["box_id"].rpartition(":")[2]): row["score"]
        for row in read_table_rows(workspace.root, "labels")
    }
    expected_scores = {
        (page["page_id"], box["block_id"]): box["score"]
        for page in read_table_rows(workspace.root, "pages")
        for box in model.score_page(page["ocr_uri"], page["image_uri"])
    }
    assert scores_by_block == pytest.approx(expected_scores, abs=1e-5)
    assert {row["page_id"] for row in read_table_rows(workspace.root, "regions")} == set("abcd")


@pytest.mark.long
@pytest.mark.parametrize("pool", [DECODER_POOL, CPU_POOL], ids=["decoding_task", "actor"])
def test_shard_that_kills_its_worker_fails_the_job_after_the_other_shards(workspace, context_model, monkeypatch, pool):
    class CrashingTask(AdsScoringTask):
        def decode_shard(self, shard_task, preprocessor, sample_size):
            if shard_task.shard == "first":
                os._exit(1)
            return super().decode_shard(shard_task, preprocessor, sample_size)

    use_network_free_actor(monkeypatch)
    use_pool(monkeypatch, pool)
    monkeypatch.setattr(driver, "get_scoring_task_class", lambda task: CrashingTask)
    with pytest.raises(BroadsheetError, match=r"1 of 2 shards were not scored: the worker .* the shard first; an"):
        score_workspace(workspace, ScoreRequest(context_model))
    assert {row["page_id"] for row in read_table_rows(workspace.root, "labels")} == {"d"}


@pytest.mark.long
def test_error_from_loading_the_model_fails_the_job_with_its_message(workspace, context_model, tmp_path):
    model_directory = shutil.copytree(context_model.uri, tmp_path / "model")
    (model_directory / "weights.safetensors").write_bytes(b"")
    with pytest.raises(Exception, match=r"weights\.safetensors is corrupt") as error_info:
        score_workspace(workspace, ScoreRequest(ModelDirectory.open(str(model_directory))))
    assert "weights.safetensors is corrupt" in find_job_error_message(error_info.value)


@pytest.mark.long
def test_dry_run_estimates_from_all_sampled_shards(workspace, context_model, monkeypatch):
    use_network_free_actor(monkeypatch)
    modification_times = get_modification_times(workspace.root)
    estimate = estimate_cost(workspace, ScoreRequest(context_model), Prices(core_hour=1, gpu_hour=0))
    assert estimate.sampled == 16
    assert estimate.seconds > 0
    assert get_modification_times(workspace.root) == modification_times


def test_tracker_counts_only_unfinished_attempts():
    with TaskTracker.open() as tracker:
        tracker.start_attempt("testing")
        tracker.finish_attempt("testing")
        for _ in range(task_tracker.MAX_ATTEMPTS):
            tracker.start_attempt("testing")
        with pytest.raises(BroadsheetError, match="while testing"):
            tracker.start_attempt("testing")


def test_progress_of_a_repeated_task_is_counted_once():
    completed_counts = SimpleQueue()
    with TaskTracker.open() as tracker:
        for task_name, completed_count in [("first", 5), ("second", 2), ("first", 3)]:
            tracker.report_progress(task_name, completed_count)
        with tracker.poll_progress(completed_counts.put):
            assert completed_counts.get(timeout=60) == 5
