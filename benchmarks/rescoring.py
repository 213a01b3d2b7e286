"""Measures the cached pages per second of the network alone and of `score`, on a GPU if there is one."""

import argparse
import json
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from pathlib import Path

from benchmarks.page_cache import ConstantScorer, copy_inputs, score_in_process
from broadsheet import storage
from broadsheet.ads.page_cache import CACHE_DIRECTORY
from broadsheet.workspace.workspace import Workspace
from models.ads.scoring_task import AdsScoringTask
from models.artifacts.directory import ModelDirectory
from ray_app.cluster.capacity import ResourceRequest
from ray_app.scoring.driver import ScoreRequest, score_workspace
from ray_app.scoring.stages import MAX_LOADED_BATCHES


def create_cached_copies(source: Workspace, model: ModelDirectory, directory: str, copy_count: int) -> Workspace:
    """Return a workspace with `copy_count` copies of the shards of `source`, whose cache files are links to one copy.

    The scans are read only if the page cache of `source`, which is on a disk, lacks them.
    """
    original = copy_inputs(source, f"{directory}/original")
    if Path(source.get_uri(CACHE_DIRECTORY)).exists():
        shutil.copytree(source.get_uri(CACHE_DIRECTORY), original.get_uri(CACHE_DIRECTORY))
    score_in_process(original, model, ConstantScorer(model), use_cache=True)
    workspace = copy_inputs(original, f"{directory}/copies", copy_count)
    for path in Path(original.get_uri(CACHE_DIRECTORY)).glob("*/*.images"):
        key_directory = Path(workspace.get_uri(CACHE_DIRECTORY, path.parent.name))
        key_directory.mkdir(parents=True, exist_ok=True)
        for index in range(copy_count):
            (key_directory / f"{path.stem}-{index}.images").symlink_to(path)
    return workspace


def measure_network(workspace: Workspace, model: ModelDirectory, batch_count: int) -> dict[str, object]:
    """Return the throughput of `Scorer` on one batch of inputs in memory, with the copies overlapped as in an actor."""
    from models.artifacts.weights import load_network
    from models.devices import get_default_device
    from models.inference.scorer import Scorer

    store = model.open_prediction_store(workspace)
    preprocessor = model.load_preprocessor()
    all_parts = (
        inputs
        for shard_task in cycle(store.plan_scoring(store.list_shards(workspace)))
        for _, inputs in AdsScoringTask(store).decode_shard(shard_task, preprocessor, None)
    )
    parts = list(islice(all_parts, model.config.GPU_BATCH_SIZE))
    scorer = Scorer(load_network(model), get_default_device())
    scorer.predict(parts)
    start_time = time.perf_counter()
    with ThreadPoolExecutor(MAX_LOADED_BATCHES - 1) as pool:
        for loaded_parts in pool.map(scorer.load_parts, [parts] * batch_count, buffersize=MAX_LOADED_BATCHES - 1):
            scorer.predict(loaded_parts)
    throughput = batch_count * len(parts) / (time.perf_counter() - start_time)
    return {"runtime": str(scorer), "network_pages_per_second": throughput}


def measure_command(workspace: Workspace, model: ModelDirectory, resources: ResourceRequest) -> dict[str, object]:
    """Return the summary of `score`, and its cached pages per second without start-up."""
    summary = vars(score_workspace(workspace, ScoreRequest(model, resources=resources)))
    return {"pages_per_second": summary["cached_pages"] / summary["scoring_seconds"], **summary}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", type=Workspace.open, help="a workspace of pages with scans; it is only read")
    parser.add_argument("model", type=storage.resolve_uri, help="the directory of a model that uses the page cache")
    parser.add_argument("--batches", type=int, default=100, help="the number of batches for the network alone, or 0")
    parser.add_argument("--copies", type=int, default=300, help="the number of copies of the workspace to score")
    parser.add_argument("--gpus-per-worker", type=float, help="the option of `broadsheet score`")
    options = parser.parse_args()
    model = ModelDirectory.open(options.model)
    with tempfile.TemporaryDirectory() as directory:
        workspace = create_cached_copies(options.workspace, model, directory, options.copies)
        if options.batches:
            print(json.dumps(measure_network(workspace, model, options.batches)), flush=True)
        print(json.dumps(measure_command(workspace, model, ResourceRequest(None, options.gpus_per_worker))))


if __name__ == "__main__":
    main()
