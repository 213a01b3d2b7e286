"""The worker side of scoring. An actor takes the name of a shard, scores and writes the shard, and returns counts.

An actor on a CPU decodes its shard itself, so that no decoded page leaves the process. An actor on a GPU needs many
CPUs to keep it busy, so it scores several shards at a time, and each has a decoding task that streams batches to it.
"""

import pickle
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import ray

from broadsheet.errors import BroadsheetError
from broadsheet.predictions.store import ShardScoringTask
from broadsheet.predictions.writer import PredictionWriter
from broadsheet.workspace.fencing import FencingToken
from models.artifacts.directory import ModelDirectory
from models.core.inputs import Inputs
from models.inference.openvino_scorer import OpenVinoScorer, load_openvino_scorer
from models.inference.task import PartHeader, PartResult, ScoreSummary, ScoringTask
from models.recipes.schema import Precision
from ray_app import internals
from ray_app.cluster.actor_pool import DECODER_CPUS, ActorPoolConfig
from ray_app.cluster.task_tracker import PROGRESS_INTERVAL_SECONDS, TaskTracker
from ray_app.scoring.stage_timings import ShardTimings

if TYPE_CHECKING:
    from models.inference.scorer import Scorer

PARTS_PER_THREAD = 4  # In a batch on a CPU. Larger batches are no faster, and overlap less with decoding.
MAX_QUEUED_BATCHES = 2  # Of a decoding task, which then waits for its actor.
MAX_LOADED_BATCHES = 3  # On the GPU of an actor: one is scored while the next ones are copied.


class RepeatedCrashError(Exception):
    """Skips a shard whose worker process has died in each permitted attempt."""


@dataclass(frozen=True)
class ScoringJob:
    """The settings that all workers of a job share."""

    task: ScoringTask
    model: ModelDirectory
    precision: Precision
    pool: ActorPoolConfig
    fencing_token: FencingToken | None  # None for a dry run, which writes nothing.
    sample_size: int | None = None  # The limit per shard for `ScoringTask.decode_shard` in a dry run.


@dataclass
class DecodedBatch:
    """Consecutive parts of a shard (see `models/inference/task.py`), and the time that decoding them took."""

    headers: list[PartHeader] = field(default_factory=list)
    inputs: list[Inputs] = field(default_factory=list)
    wall_seconds: float = 0
    cpu_seconds: float = 0


@dataclass(frozen=True)
class ShardReport:
    """All that the driver receives for one shard."""

    shard: str
    summary: ScoreSummary  # The counts of this shard alone.
    completed_count: int  # In the unit of `ShardScoringTask.pending_count`.
    timings: ShardTimings
    runtime: str
    error: str | None = None  # Why the shard was skipped. The other shards are still scored.


def decode_shard(
    job: ScoringJob, shard_task: ShardScoringTask, tracker: TaskTracker, max_part_count: int
) -> Iterator[DecodedBatch]:
    """Yield the pending parts of a shard in batches of at most `max_part_count`, which a retry reproduces."""
    try:
        tracker.start_attempt(_format_task_name(shard_task))
    except BroadsheetError as error:
        raise RepeatedCrashError(str(error)) from None
    max_byte_count = float("inf") if job.pool.gpus_per_actor else job.task.CPU_BATCH_BYTES
    parts = job.task.decode_shard(shard_task, _load_preprocessor(job.model), job.sample_size)
    while True:
        wall_start, cpu_start = time.perf_counter(), time.thread_time()
        batch = DecodedBatch()
        byte_count = 0
        for header, inputs in parts:
            batch.headers.append(header)
            batch.inputs.append(inputs)
            byte_count += sum(array.nbytes for array in inputs.values())
            if len(batch.headers) == max_part_count or byte_count >= max_byte_count:
                break
        if not batch.headers:
            return
        batch.wall_seconds = time.perf_counter() - wall_start
        batch.cpu_seconds = time.thread_time() - cpu_start
        yield batch


# The tracker limits the attempts, including those that Ray's memory monitor ends, which `max_retries` does not count.
_remote_decode_shard = ray.remote(num_cpus=DECODER_CPUS, max_retries=-1)(decode_shard)


@cache
def _load_preprocessor(model: ModelDirectory) -> Any:
    return model.load_preprocessor()


def _format_task_name(shard_task: ShardScoringTask) -> str:
    return f"scoring the shard {shard_task.shard}"


def _prefetch_batches(batches: Iterator[DecodedBatch]) -> Iterator[DecodedBatch]:
    """Yield `batches` while a thread decodes the next one, so that the model runs during a request to storage."""
    with ThreadPoolExecutor(1) as executor:
        next_batch = executor.submit(next, batches, None)
        while batch := next_batch.result():
            next_batch = executor.submit(next, batches, None)
            yield batch


class ScoringActor:
    """A Ray Data actor that holds one copy of the model. Up to `pool.decoders_per_actor` threads call it at a time."""

    def __init__(self, pickled_job: bytes, tracker: TaskTracker) -> None:
        """Load the model of a `ScoringJob`, whose unpickling fails on a node that cannot see the workspace."""
        self._tracker = tracker
        self._model_thread = ThreadPoolExecutor(1)  # It serializes the use of the model.
        self._loaded_batch_slots = threading.Semaphore(MAX_LOADED_BATCHES)
        self._load_error: Exception | None = None
        task_name = f"loading the model in the actor {ray.get_runtime_context().get_actor_id()}"
        try:
            self._job: ScoringJob = pickle.loads(pickled_job)
            tracker.start_attempt(task_name)
            self._thread_count = self._job.pool.count_actor_threads()
            self._scorer: Any = self._model_thread.submit(self.load_scorer, self._job).result()
            tracker.finish_attempt(task_name)
        except Exception as error:  # Ray Data would report it only as the actor's death, so `__call__` raises it.
            self._load_error = error
        self._ready_at = time.time()

    def load_scorer(self, job: ScoringJob) -> Scorer | OpenVinoScorer:
        """Return the scorer of `job.model` on this actor's device."""
        if not job.pool.decoders_per_actor:
            workspace = job.task.store.workspace
            writes_cache = job.fencing_token is not None
            scorer = load_openvino_scorer(
                job.model, job.precision, self._thread_count, workspace, writes_cache=writes_cache
            )
            if scorer:
                return scorer
        return _load_torch_scorer(job.model, job.precision, job.pool)

    def __call__(self, shard_tasks: pa.Table) -> pa.Table:
        """Return the column `report`, with a pickled `ShardReport` for each `ShardScoringTask` in `shard_tasks`."""
        if self._load_error:
            raise self._load_error
        reports = [self.score_shard(ShardScoringTask(**fields)) for fields in shard_tasks.to_pylist()]
        return pa.table({"report": [pickle.dumps(report) for report in reports]})

    def score_shard(self, shard_task: ShardScoringTask) -> ShardReport:
        """Score the pending rows of a shard, and write the results unless the job is a dry run."""
        job = self._job
        task_name = _format_task_name(shard_task)
        writer = PredictionWriter(job.task.store, shard_task)
        summary = job.task.create_summary()
        timings = ShardTimings(actor_ready_at=self._ready_at)
        cpu_start = time.process_time()
        reported_at = time.monotonic()
        try:
            for batch in self._iterate_batches(shard_task):
                timings.decoding_seconds += batch.wall_seconds
                timings.decoding_cpu_seconds += batch.cpu_seconds
                for result in self._submit_batch(batch, timings):
                    job.task.record_result(result, writer, summary)
                if time.monotonic() - reported_at > PROGRESS_INTERVAL_SECONDS:
                    self._tracker.report_progress(task_name, writer.completed_count)
                    reported_at = time.monotonic()
        except RepeatedCrashError as error:
            message = str(getattr(error, "cause", error))  # Ray wraps the exception of a decoding task.
            timings.finished_at = time.time()
            return ShardReport(shard_task.shard, job.task.create_summary(), 0, timings, str(self._scorer), message)
        if not job.pool.decoders_per_actor:  # The process's clock also counted the decoding thread.
            timings.model_cpu_seconds = max(time.process_time() - cpu_start - timings.decoding_cpu_seconds, 0)

        if job.fencing_token:
            writing_start = time.perf_counter()
            writer.commit(job.fencing_token)
            timings.writing_seconds = time.perf_counter() - writing_start
        self._tracker.finish_attempt(task_name)
        self._tracker.report_progress(task_name, writer.completed_count)
        timings.finished_at = time.time()
        return ShardReport(shard_task.shard, summary, writer.completed_count, timings, str(self._scorer))

    def _iterate_batches(self, shard_task: ShardScoringTask) -> Iterator[DecodedBatch]:
        job = self._job
        if not job.pool.decoders_per_actor:
            max_part_count = PARTS_PER_THREAD * self._thread_count
            return _prefetch_batches(decode_shard(job, shard_task, self._tracker, max_part_count))
        backpressure_options = internals.build_backpressure_options(MAX_QUEUED_BATCHES)
        decoder = _remote_decode_shard.options(memory=job.pool.decoder_memory_bytes or None, **backpressure_options)
        return map(ray.get, decoder.remote(job, shard_task, self._tracker, job.model.config.GPU_BATCH_SIZE))

    def _submit_batch(self, batch: DecodedBatch, timings: ShardTimings) -> list[PartResult]:
        """Wait for the model thread to score `batch`. With decoding tasks, this thread first copies it to the GPU."""
        with self._loaded_batch_slots:
            if self._job.pool.decoders_per_actor:
                batch = replace(batch, inputs=self._scorer.load_parts(batch.inputs))
            return self._model_thread.submit(self._score_batch, batch, timings).result()

    def _score_batch(self, batch: DecodedBatch, timings: ShardTimings) -> list[PartResult]:
        """Return the result of each part of `batch`, and add the model's time to `timings`."""
        if self._job.sample_size is not None and self._job.pool.gpus_per_actor:
            # A GPU's first pass on each input shape is slow, and would dominate the time of a small sample.
            self._predict_parts(batch.headers, batch.inputs)
        wall_start, cpu_start = time.perf_counter(), time.process_time()
        results = self._predict_parts(batch.headers, batch.inputs)
        timings.model_seconds += time.perf_counter() - wall_start
        timings.model_cpu_seconds += time.process_time() - cpu_start
        return results

    def _predict_parts(self, headers: Sequence[PartHeader], inputs: Sequence[Inputs]) -> list[PartResult]:
        if all("reject" in header for header in headers):
            return [PartResult(header, np.empty(0, np.float32), None) for header in headers]
        predictions = self._scorer.predict(inputs)
        score_counts = [0 if "reject" in header else len(header["ids"]) for header in headers]
        scores = np.split(predictions.scores.astype(np.float32), np.cumsum(score_counts)[:-1])
        regions = self._job.task.assign_regions(headers, predictions)
        return list(map(PartResult, headers, scores, regions, strict=True))


def _load_torch_scorer(model: ModelDirectory, precision: Precision, pool: ActorPoolConfig) -> Scorer:
    from models.artifacts.weights import load_network
    from models.inference.scorer import Scorer

    return Scorer(load_network(model), pool.init_actor_device(), precision)
