"""Checks that a job with a fault, rerun if necessary, gives the result of an uninterrupted run."""

import random
import shutil

import pytest
import torch
from safetensors.torch import load_file

from broadsheet import storage
from tests import clusters
from tests.cluster.faults import PAGES_PER_SHARD, SHARD_COUNT, STEP_COUNT, fill_disk
from tests.deliveries import read_table_rows

OUTPUT_TABLES = {"ingest": "pages", "score": "labels", "train": "checkpoints"}
PEAK_OUTPUT_BYTES = {"ingest": 100_000, "score": 30_000, "train": 2_500_000}  # Lower bounds.
FAULTS_WITHOUT_RERUN = {"executor", "node", "actor", "writer", "rank", "errors"}


def run_with_fault(job_run, job, fault, seed, expected_root, small_disk=None):
    """Run the job with `fault`, assert that its result equals `expected_root`, and return whether it needed a rerun."""
    rng = random.Random(f"{job} {fault} {seed}")
    output_table = OUTPUT_TABLES[job]
    if fault == "disk":
        filler_path = fill_disk(small_disk, round(PEAK_OUTPUT_BYTES[job] * rng.uniform(0.3, 0.8)))
    else:
        _schedule_fault(job_run, job, fault, rng)
    job_run.start_driver()
    summary = job_run.wait_for_summary()
    if fault == "disk":
        filler_path.unlink()
        assert "No space left on device" in job_run.stderr
    else:
        assert job_run.fault_injected.is_set(), job_run.stderr
    if fault in FAULTS_WITHOUT_RERUN:
        assert summary, job_run.stderr

    interrupted_root = job_run.download_workspace()
    completed_file_versions = job_run.get_file_versions(output_table)
    for table_name in ("boxes", "labels"):
        box_ids = [row["box_id"] for row in read_table_rows(interrupted_root, table_name)]
        assert len(box_ids) == len(set(box_ids))
    needs_rerun = not summary
    if needs_rerun:
        had_checkpoint = any(interrupted_root.glob("checkpoints/**/checkpoint.json"))
        job_run.start_driver()
        summary = job_run.wait_for_summary()
        assert summary, job_run.stderr
        if job == "train":
            assert (summary["resumed_from_step"] > 0) == had_checkpoint
    assert completed_file_versions.items() <= job_run.get_file_versions(output_table).items()

    actual_root = job_run.download_workspace()
    if job == "train":
        _assert_same_model(actual_root, expected_root, summary, fault)
    else:
        # A PUT whose response is lost is repeated, and each worker has at most one shard in flight.
        repeated_paths = [path for path, put_count in job_run.count_put_requests(output_table).items() if put_count > 1]
        assert len(repeated_paths) <= clusters.WORKER_COUNT
        _assert_same_tables(actual_root, expected_root, job)
    return needs_rerun


def _schedule_fault(job_run, job, fault, rng):
    if job == "score" and fault in ("node", "actor", "driver"):
        # The fault comes while scans are still being read, and after the first predictions have been written.
        request_number = rng.randint(4, SHARD_COUNT - 1) * PAGES_PER_SHARD
        job_run.schedule_fault("GET", ".jpg", request_number, fault, rng, lambda: job_run.count_put_requests("labels"))
    else:
        paths = {"ingest": rng.choice(["/boxes/", "/pages/"]), "score": "/labels/", "train": "/checkpoint.json"}
        put_count = STEP_COUNT if job == "train" else SHARD_COUNT
        job_run.schedule_fault("PUT", paths[job], rng.randint(2, put_count - 2), fault, rng)


def read_sorted_rows(root, table_name):
    return sorted(read_table_rows(root, table_name), key=lambda row: row.get("box_id") or row["page_id"])


def _assert_same_tables(actual_root, expected_root, job):
    assert read_sorted_rows(actual_root, "boxes") == read_sorted_rows(expected_root, "boxes")
    expected_page_ids = [page["page_id"] for page in read_sorted_rows(expected_root, "pages")]
    assert [page["page_id"] for page in read_sorted_rows(actual_root, "pages")] == expected_page_ids
    assert read_table_rows(actual_root, "rejects") == []
    if job == "score":
        assert_same_predictions(actual_root, expected_root)


def assert_same_predictions(actual_root, expected_root):
    actual_rows = read_sorted_rows(actual_root, "labels")
    expected_rows = read_sorted_rows(expected_root, "labels")
    assert expected_rows
    assert actual_rows == [{**row, "score": pytest.approx(row["score"], abs=1e-5)} for row in expected_rows]


def _assert_same_model(actual_root, expected_root, summary, fault):
    initial_weights = _load_flat_weights(expected_root / "models/random")
    expected_weights = _load_flat_weights(expected_root / "models/new")
    actual_weights = _load_flat_weights(actual_root / "models/new")
    assert (actual_weights - expected_weights).norm() < 0.01 * (expected_weights - initial_weights).norm()
    assert summary["steps"] == STEP_COUNT
    if fault in ("rank", "node"):
        assert summary["restarts"] > 0
        assert summary["resumed_from_step"] > 0


def _load_flat_weights(model_directory):
    tensors = load_file(model_directory / "weights.safetensors")
    return torch.cat([tensor.flatten().float() for tensor in tensors.values()])


def upload_job_inputs(expected_root, workspace_root, job):
    """Copy to `workspace_root` the tables and the model that `job` reads."""
    if job == "ingest":
        return
    outputs = shutil.ignore_patterns("labels", "checkpoints", "curves", "new", "locks")
    inputs_directory = shutil.copytree(expected_root, expected_root.with_name("inputs"), ignore=outputs)
    storage.upload_directory(inputs_directory, workspace_root)
    shutil.rmtree(inputs_directory)
