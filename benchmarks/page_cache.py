"""Measures the CPU time of scoring around the network, with and without the page cache, and that of the driver."""

import argparse
import json
import tempfile
import time
import uuid
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy as np
import pyarrow as pa

from broadsheet import storage
from broadsheet.ads.page_cache import get_cache_size
from broadsheet.ads.shards import PageShard
from broadsheet.predictions.writer import PredictionWriter
from broadsheet.workspace.schemas import BOXES_TABLE, PAGES_TABLE
from broadsheet.workspace.workspace import Workspace
from models.ads.scoring_task import AdsScoringTask
from models.artifacts.directory import ModelDirectory
from models.core.inputs import Inputs
from models.inference.task import PartResult
from ray_app.cluster.capacity import ResourceRequest
from ray_app.cluster.connection import open_ray_cluster
from ray_app.scoring import pipeline
from ray_app.scoring.driver import ScoreRequest, score_workspace
from ray_app.scoring.stages import ScoringActor, ScoringJob

CONSTANT_REGION_COUNT = 30  # Per page.
CACHED_PASS_COUNT = 3


class ConstantScorer:
    """Returns a constant score for each box, and for a detector constant regions for each scan."""

    def __init__(self, model: ModelDirectory) -> None:
        self._detects_regions = model.config.detects_regions

    def predict(self, parts: Sequence[Inputs]) -> SimpleNamespace:
        scan_count = sum(len(part["pages"]) for part in parts) if self._detects_regions else 0
        return SimpleNamespace(
            scores=np.full(sum(len(part["position"]) for part in parts), 0.25, np.float32),
            regions=[np.full((CONSTANT_REGION_COUNT, 6), 0.25, np.float32)] * scan_count,
        )


class ConstantActor(ScoringActor):
    """A scoring actor that loads no network."""

    def load_scorer(self, job: ScoringJob) -> Any:
        return ConstantScorer(job.model)


def copy_inputs(workspace: Workspace, root: str, copy_count: int | None = None) -> Workspace:
    """Return a workspace at `root` with the pages and boxes of `workspace`.

    With a `copy_count`, each shard becomes that many shards, which are named SHARD-INDEX and have the same page ids.
    """
    copy = Workspace(root)
    copy.create()
    suffixes = [""] if copy_count is None else [f"-{index}" for index in range(copy_count)]
    for table in (PAGES_TABLE, BOXES_TABLE):
        for name in workspace.list_file_names(table):
            rows = workspace.read_table(table, name)
            for suffix in suffixes:
                copy.write_table(table, name + suffix, rows)
    return copy


def delete_predictions(workspace: Workspace, model: ModelDirectory) -> None:
    """Delete the predictions and regions of `model`, so that every shard is pending again."""
    for table in model.open_prediction_store(workspace).prediction_tables:
        storage.delete_directory(workspace.get_table_uri(table))


def score_in_process(workspace: Workspace, model: ModelDirectory, scorer: Any, use_cache: bool) -> float:
    """Read, prepare, score and write every shard as an actor does, and return the CPU seconds."""
    store = model.open_prediction_store(workspace)
    delete_predictions(workspace, model)
    task = AdsScoringTask(store, use_cache)
    preprocessor = model.load_preprocessor()
    fencing_token = workspace.issue_fencing_token()
    shard_tasks = store.plan_scoring(store.list_shards(workspace))
    cpu_start = time.process_time()
    for shard_task in shard_tasks:
        writer = PredictionWriter(store, shard_task)
        summary: Any = task.create_summary()
        for header, inputs in task.decode_shard(shard_task, preprocessor, None):
            predictions = scorer.predict([inputs])
            (regions,) = task.assign_regions([header], predictions)
            task.record_result(PartResult(header, predictions.scores.astype(np.float32), regions), writer, summary)
        writer.commit(fencing_token)
    return time.process_time() - cpu_start


def measure_preparation(workspace: Workspace, model: ModelDirectory) -> dict[str, float]:
    """Return the pages per core-second with a constant network. `workspace` must have no cache yet."""
    pages = [
        page for name in workspace.list_file_names(PAGES_TABLE) for page in PageShard(workspace, name).read_pages()
    ]
    scorer = ConstantScorer(model)
    first_pass_seconds = score_in_process(workspace, model, scorer, use_cache=True)
    uncached_seconds = score_in_process(workspace, model, scorer, use_cache=False)
    cached_seconds = [score_in_process(workspace, model, scorer, use_cache=True) for _ in range(CACHED_PASS_COUNT)]
    return {
        "pages": len(pages),
        "boxes": sum(page["box_count"] for page in pages),
        "cache_bytes_per_page": get_cache_size(workspace) / len(pages),
        "uncached_pages_per_core_second": len(pages) / uncached_seconds,
        "first_pass_pages_per_core_second": len(pages) / first_pass_seconds,
        "cached_pages_per_core_second": len(pages) / float(np.median(cached_seconds)),
    }


def measure_agreement(workspace: Workspace, model: ModelDirectory) -> dict[str, float]:
    """Compare the network's predictions without the cache with those from the filled cache of `workspace`."""
    from models.artifacts.weights import load_network
    from models.devices import get_default_device
    from models.inference.scorer import Scorer

    scorer = Scorer(load_network(model), get_default_device())
    store = model.open_prediction_store(workspace)
    predictions = []
    for use_cache in (False, True):
        score_in_process(workspace, model, scorer, use_cache)
        predictions.append(pa.concat_tables(store.read_file(shard.file_name) for shard in store.list_shards(workspace)))
    uncached, cached = predictions
    return {
        "label_agreement": float((uncached["label"].to_numpy() == cached["label"].to_numpy()).mean()),
        "largest_score_difference": float(np.abs(uncached["score"].to_numpy() - cached["score"].to_numpy()).max()),
    }


def write_one_page_shards(workspace: Workspace, root: str, shard_count: int) -> Workspace:
    """Return a workspace at `root` with `shard_count` shards, each a copy of a page of `workspace` without its scan."""
    shard = PageShard(workspace, workspace.list_file_names(PAGES_TABLE)[0])
    page = next(page for page in shard.read_pages() if page["box_count"])
    pages = pa.Table.from_pylist([{**page, "image_uri": None}], PAGES_TABLE.schema)
    boxes = shard.read_boxes_by_page()[page["page_id"]]
    copy = Workspace(root)
    copy.create()
    for index in range(shard_count):
        copy.write_table(PAGES_TABLE, f"shard-{index}", pages)
        copy.write_table(BOXES_TABLE, f"shard-{index}", boxes)
    return copy


def measure_driver(workspace: Workspace, model: ModelDirectory, directory: str, shard_count: int) -> dict[str, float]:
    """Return the driver's CPU time for each further shard, from jobs with few and with `shard_count` more shards."""
    base_shard_count = 10
    cpu_seconds = []
    with open_ray_cluster(), patch.object(pipeline, "ScoringActor", ConstantActor):
        for count in (1, base_shard_count, base_shard_count + shard_count):  # The first job imports Ray Data.
            shard_workspace = write_one_page_shards(workspace, f"{directory}/shards-{count}", count)
            cpu_start = time.process_time()
            score_workspace(shard_workspace, ScoreRequest(model, resources=ResourceRequest(1, 0)))
            cpu_seconds.append(time.process_time() - cpu_start)
    return {"driver_cpu_milliseconds_per_shard": 1000 * (cpu_seconds[2] - cpu_seconds[1]) / shard_count}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "workspace", type=Workspace.open, help="a workspace of pages with readable scans; it is only read"
    )
    parser.add_argument("model", type=storage.resolve_uri, help="the directory of a model that uses the page cache")
    parser.add_argument("--s3", type=storage.resolve_uri, help="an s3:// prefix for a second, temporary workspace")
    parser.add_argument("--shards", type=int, default=300, help="the number of shards that measure the driver")
    options = parser.parse_args()
    model = ModelDirectory.open(options.model)
    with tempfile.TemporaryDirectory() as directory:
        workspace = copy_inputs(options.workspace, f"{directory}/workspace")
        print(json.dumps({"storage": "disk", **measure_preparation(workspace, model)}), flush=True)
        if options.s3:
            s3_workspace = copy_inputs(options.workspace, f"{options.s3}/{uuid.uuid4().hex}")
            try:
                print(json.dumps({"storage": "s3", **measure_preparation(s3_workspace, model)}), flush=True)
            finally:
                storage.delete_directory(s3_workspace.root)
        print(json.dumps(measure_driver(workspace, model, directory, options.shards)), flush=True)
        print(json.dumps(measure_agreement(workspace, model)))


if __name__ == "__main__":
    main()
