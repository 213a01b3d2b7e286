"""Compares the first pass and rescoring of `score` with KBLab's method, a plain process pool and Daft.

The pool and Daft run the same decoding and model on the same cores. They have the boxes in memory and write nothing.
"""

import argparse
import json
import multiprocessing
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from benchmarks.command import track_cpu_time
from benchmarks.page_cache import copy_inputs, delete_predictions
from broadsheet import storage
from broadsheet.ads.shards import PageShard
from broadsheet.runtime.system import get_cpu_count, set_environment_variables
from broadsheet.workspace.schemas import PAGES_TABLE
from broadsheet.workspace.workspace import Workspace
from models.ads.preprocessing import Box, PageFields, decode_training_page
from models.ads.scoring_task import BOX_COLUMNS
from models.artifacts.directory import ModelDirectory
from models.inference.openvino_scorer import load_openvino_scorer
from ray_app.cluster.capacity import ResourceRequest
from ray_app.cluster.connection import WORKER_VARIABLES
from ray_app.scoring.driver import ScoreRequest, score_workspace

DAFT_BATCH_SIZE = 16

Interval = tuple[float, float]  # The times at which the first worker had loaded the model, and the last one finished.


class LoadedPage(PageFields):
    """A page with its boxes in memory."""

    boxes: list[Box]


@dataclass(frozen=True)
class Workload:
    """One pass of `model` over `workspace`, from its page cache if `is_cached`, or else from the scans."""

    workspace: Workspace
    model: ModelDirectory
    is_cached: bool


class PageScorer:
    """Decodes and scores pages on one thread. `ready_time` is the time at which the model was loaded."""

    def __init__(self, workload: Workload) -> None:
        self._preprocessor = workload.model.load_preprocessor()
        self._preprocessor.cache_workspace = workload.workspace if workload.is_cached else None
        scorer = load_openvino_scorer(workload.model, "auto", 1, workload.workspace)
        assert scorer, "the model must be a context network that runs in OpenVINO"
        self._scorer = scorer
        self.ready_time = time.time()

    def score_page(self, page: LoadedPage) -> None:
        """Score `page`. Like `score`, it also decodes a detector's regions."""
        for _, inputs in decode_training_page(self._preprocessor, page).iter_parts(page["boxes"]):
            self._scorer.predict([inputs])


def iter_pages(workspace: Workspace) -> Iterator[LoadedPage]:
    """Yield each page of `workspace`, all of which must have boxes."""
    for shard_name in workspace.list_file_names(PAGES_TABLE):
        shard = PageShard(workspace, shard_name)
        boxes_by_page = shard.read_boxes_by_page()
        for page in shard.read_pages("page_id", "image_uri", "issue_date", "version"):
            boxes = boxes_by_page[page["page_id"]].select(BOX_COLUMNS).to_pylist()
            yield {**page, "shard": shard_name, "boxes": boxes}


def run_score_command(workload: Workload) -> Interval:
    """Run `score`, which also writes the predictions and fills the page cache."""
    delete_predictions(workload.workspace, workload.model)
    start_time = time.time()
    summary = score_workspace(workload.workspace, ScoreRequest(workload.model, resources=ResourceRequest(None, 0)))
    ready_time = start_time + summary.startup_seconds
    return ready_time, ready_time + summary.scoring_seconds


def _score_pages(workload: Workload, pages: list[LoadedPage]) -> float:
    scorer = PageScorer(workload)
    for page in pages:
        scorer.score_page(page)
    return scorer.ready_time


def run_process_pool(workload: Workload, pages: list[LoadedPage]) -> Interval:
    """Score `pages` in one process per core."""
    process_count = get_cpu_count()
    arguments = [(workload, pages[rank::process_count]) for rank in range(process_count)]
    with multiprocessing.get_context("spawn").Pool(process_count) as pool:
        return min(pool.starmap(_score_pages, arguments)), time.time()


def run_daft(workload: Workload, pages: list[LoadedPage]) -> Interval:
    """Score `pages` with a class UDF on Daft's native runner."""
    import daft

    @daft.cls(max_concurrency=get_cpu_count(), use_process=True)
    class ScoringUdf:
        def __init__(self) -> None:
            self.scorer = PageScorer(workload)

        def score_page(self, page: dict) -> float:
            """Score `page`, and return the scorer's `ready_time`."""
            self.scorer.score_page(page)
            return self.scorer.ready_time

    frame = daft.from_pydict({"page": pages}).into_batches(DAFT_BATCH_SIZE)
    ready_times = frame.select(ScoringUdf().score_page(frame["page"]).alias("ready_time")).to_pydict()["ready_time"]
    return min(ready_times), time.time()


def measure_throughput(run: Callable[[], Interval], page_count: int) -> dict[str, float]:
    """Return the pages per second of `run`, by the clock and by the CPU time of all its processes."""
    with track_cpu_time() as usage:
        start_time, end_time = run()
    return {
        "pages_per_second": page_count / (end_time - start_time),
        "pages_per_core_second": page_count / usage.compute_seconds(start_time, end_time),
    }


def measure_reference(sample_size: int) -> dict[str, float]:
    """Return the boxes per second of KBLab's method, by the clock and by CPU time."""
    from benchmarks.scoring import measure_reference_throughput

    with track_cpu_time() as usage:
        throughput = measure_reference_throughput(sample_size)
        end_time = time.time()
    cpu_seconds = usage.compute_seconds(end_time - sample_size / throughput, end_time)
    return {"boxes_per_second": throughput, "boxes_per_core_second": sample_size / cpu_seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", type=Workspace.open, help="a workspace of pages with scans; it is only read")
    parser.add_argument("model", type=storage.resolve_uri, help="the directory of a context or detector model")
    parser.add_argument("--copies", type=int, default=25, help="the number of copies of the workspace to score")
    parser.add_argument("--sample", type=int, default=200, help="the number of boxes that the reference scores")
    options = parser.parse_args()
    model = ModelDirectory.open(options.model)
    with (
        tempfile.TemporaryDirectory() as directory,
        set_environment_variables({**WORKER_VARIABLES, "DO_NOT_TRACK": "true"}),
    ):
        workspace = copy_inputs(options.workspace, directory, options.copies)
        pages = list(iter_pages(workspace))
        print(json.dumps({"pages": len(pages), "boxes": sum(len(page["boxes"]) for page in pages)}), flush=True)
        PageScorer(Workload(workspace, model, is_cached=False))  # Converts the model, so that no run has to.
        for is_cached in (False, True):
            workload = Workload(workspace, model, is_cached)
            runs = {
                "score": partial(run_score_command, workload),
                "bare_loop": partial(run_process_pool, workload, pages),
                "daft": partial(run_daft, workload, pages),
            }
            for name, run in runs.items():
                print(json.dumps({"run": name, "cached": is_cached, **measure_throughput(run, len(pages))}), flush=True)
        print(json.dumps({"run": "reference", **measure_reference(options.sample)}))


if __name__ == "__main__":
    main()
