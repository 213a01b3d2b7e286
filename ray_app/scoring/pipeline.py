"""The Ray Data pipeline of scoring, which distributes the names of shards to a pool of model actors."""

import math
import pickle
from collections.abc import Iterator, Sequence
from dataclasses import asdict

import ray.data
from ray import cloudpickle

from broadsheet.errors import BroadsheetError
from broadsheet.predictions.store import ShardScoringTask
from broadsheet.progress import ProgressCallback, discard_progress
from models.artifacts.directory import ModelDirectory
from models.inference.task import ScoringTask
from ray_app.cluster.actor_pool import MAX_INPUT_BLOCKS, ActorPoolConfig, ActorRequirements
from ray_app.cluster.capacity import ResourceRequest
from ray_app.cluster.connection import Cluster
from ray_app.cluster.task_tracker import TaskTracker
from ray_app.scoring.stage_timings import StageTimings
from ray_app.scoring.stages import ScoringActor, ScoringJob, ShardReport

# An actor on a CPU needs memory for its libraries and a decoded scan, and for copies of the weights during conversion.
ACTOR_BASE_MEMORY_BYTES = 3 << 29
WEIGHT_COPY_COUNT = 5
# A block is one Ray task. Shards share it to save the driver's time, although a crash repeats all of them.
MAX_SHARDS_PER_BLOCK = 8
MIN_BLOCKS_PER_CALL = 16  # For each concurrent call of an actor, so that all calls end at about the same time.


def plan_actor_pool(
    cluster: Cluster,
    resources: ResourceRequest,
    task: ScoringTask,
    model: ModelDirectory,
    shard_tasks: Sequence[ShardScoringTask],
) -> ActorPoolConfig:
    """Return the pool that scores `shard_tasks`, which all have pending rows."""
    pending_counts = [shard_task.pending_count for shard_task in shard_tasks]
    requirements = ActorRequirements(
        cpu_count=task.CPUS_PER_ACTOR,
        memory_bytes=ACTOR_BASE_MEMORY_BYTES + WEIGHT_COPY_COUNT * model.get_weights_size(),
        # More actors would wait for the one that has the largest shard, which is faster with their CPUs.
        max_useful_count=round(sum(pending_counts) / max(pending_counts)),
        uses_decoders=True,
    )
    return ActorPoolConfig.from_cluster(cluster, resources, requirements).limit_size(len(shard_tasks))


def count_input_blocks(shard_count: int, pool: ActorPoolConfig) -> int:
    """Return the number of Ray tasks among which `pool` divides `shard_count` shards."""
    call_count = pool.max_size * max(pool.decoders_per_actor, 1)
    block_count = max(MIN_BLOCKS_PER_CALL * call_count, math.ceil(shard_count / MAX_SHARDS_PER_BLOCK))
    return min(block_count, shard_count, MAX_INPUT_BLOCKS)


class ScoringPipeline:
    """Scores shards on a running Ray cluster, and accumulates the `timings` of the stages."""

    def __init__(self, job: ScoringJob) -> None:
        self._job = job
        self.timings = StageTimings(
            uses_gpus=job.pool.gpus_per_actor > 0, shards_per_actor=max(job.pool.decoders_per_actor, 1)
        )

    def score_shards(
        self, shard_tasks: Sequence[ShardScoringTask], progress: ProgressCallback = discard_progress
    ) -> Iterator[ShardReport]:
        """Yield the report of each of `shard_tasks` once its worker has written it, in any order.

        Raises:
            BroadsheetError: After the last report, if a shard was skipped because it crashed its workers.
        """
        pending_count = sum(shard_task.pending_count for shard_task in shard_tasks)
        errors = []
        with (
            TaskTracker.open() as tracker,
            tracker.poll_progress(lambda completed_count: progress("Scoring", completed_count, pending_count)),
        ):
            dataset = self._build_dataset(shard_tasks, tracker)
            for batch in dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
                for report in map(pickle.loads, batch["report"].to_pylist()):
                    if report.error:
                        errors.append(report.error)
                        continue
                    self.timings.add_shard(report.timings)
                    yield report
        if errors:
            raise BroadsheetError(f"{len(errors):,} of {len(shard_tasks):,} shards were not scored: {min(errors)}")

    def _build_dataset(self, shard_tasks: Sequence[ShardScoringTask], tracker: TaskTracker) -> ray.data.Dataset:
        ray.data.DataContext.get_current().enable_progress_bars = False
        if len(shard_tasks) <= MAX_INPUT_BLOCKS:  # The actors then finish at about the same time.
            shard_tasks = sorted(shard_tasks, key=lambda shard_task: -shard_task.pending_count)
        shards = ray.data.from_items(
            [asdict(shard_task) for shard_task in shard_tasks],
            override_num_blocks=count_input_blocks(len(shard_tasks), self._job.pool),
        )
        return self._job.pool.map_rows(shards, len(shard_tasks), ScoringActor, cloudpickle.dumps(self._job), tracker)
