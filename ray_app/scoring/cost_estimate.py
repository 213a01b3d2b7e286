"""`score --dry-run`: counts the pending rows, and extrapolates their time and cost from a sample that is not stored."""

import math
from dataclasses import dataclass

from broadsheet.progress import ProgressCallback, discard_progress
from broadsheet.workspace.workspace import Workspace
from models.registry import get_scoring_task_class
from ray_app.scoring.driver import ScoreRequest, plan_shard_tasks

MAX_SAMPLED_SHARDS = 16
SAMPLED_PART_COUNT = 64  # It is divided among the sampled shards.
SECONDS_PER_HOUR = 3600


@dataclass(frozen=True)
class Prices:
    """The price of one CPU core and of one GPU for an hour."""

    core_hour: float
    gpu_hour: float


@dataclass
class CostEstimate:
    """The result of a dry run. The fields are the keys of `score --dry-run --json`."""

    already_labelled: int  # Rows that have predictions.
    left: int  # Pending rows. A part without rows, such as a scan without boxes, counts as one.
    shards: int  # With pending rows.
    sampled: int = 0  # In the unit of `left`.
    cores: int = 0  # `cores` and `gpus` are the resources that the estimate assumes.
    gpus: float = 0
    seconds: float = 0  # Without start-up.
    core_hours: float = 0
    gpu_hours: float = 0
    cost: float = 0


def estimate_cost(
    workspace: Workspace, request: ScoreRequest, prices: Prices, progress: ProgressCallback = discard_progress
) -> CostEstimate:
    """Estimate the time and the cost of `score_workspace` by scoring a sample with one actor. It writes nothing."""
    store = request.model.open_prediction_store(workspace)
    shard_tasks = plan_shard_tasks(store, request, progress)
    pending_tasks = [shard_task for shard_task in shard_tasks if shard_task.pending_count]
    estimate = CostEstimate(
        already_labelled=sum(shard_task.scored_row_count for shard_task in shard_tasks),
        left=sum(shard_task.pending_count for shard_task in pending_tasks),
        shards=len(pending_tasks),
    )
    if not pending_tasks:
        return estimate

    # These modules import Ray, which a run without pending rows does not need.
    from ray_app.cluster.connection import open_ray_cluster
    from ray_app.scoring.pipeline import ScoringPipeline, plan_actor_pool
    from ray_app.scoring.stages import ScoringJob

    task = get_scoring_task_class(request.model.task)(store, request.use_cache)
    stride = math.ceil(len(pending_tasks) / MAX_SAMPLED_SHARDS)
    sampled_tasks = pending_tasks[::stride]
    with open_ray_cluster(progress=progress) as cluster:
        pool = plan_actor_pool(cluster, request.resources, task, request.model, pending_tasks)
        current_capacity = cluster.get_current_capacity()
        max_capacity = cluster.get_max_capacity()
        progress("Scoring a sample", 0, None)
        sample_size = SAMPLED_PART_COUNT // len(sampled_tasks)
        job = ScoringJob(task, request.model, request.precision, pool.limit_size(1), None, sample_size)
        pipeline = ScoringPipeline(job)
        estimate.sampled = sum(report.completed_count for report in pipeline.score_shards(sampled_tasks))

    timings = pipeline.timings
    sample_seconds = timings.estimate_duration(max_capacity.cpu_count, pool.max_size)
    estimate.seconds = sample_seconds * estimate.left / estimate.sampled
    estimate.gpus = pool.max_size * pool.gpus_per_actor
    # An autoscaling cluster adds only as many CPUs as the slowest stage keeps busy.
    busy_cpu_count = math.ceil((timings.decoding_seconds + timings.model_cpu_seconds) / sample_seconds)
    min_cpu_count = max(current_capacity.cpu_count, max_capacity.count_cpus_for_gpus(estimate.gpus))
    estimate.cores = min(max(busy_cpu_count, min_cpu_count), max_capacity.cpu_count)
    estimate.core_hours = estimate.cores * estimate.seconds / SECONDS_PER_HOUR
    estimate.gpu_hours = estimate.gpus * estimate.seconds / SECONDS_PER_HOUR
    estimate.cost = estimate.core_hours * prices.core_hour + estimate.gpu_hours * prices.gpu_hour
    return estimate
