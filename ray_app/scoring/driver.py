"""The driver of `broadsheet score`: finds the shards that lack predictions, and has workers score them."""

import time
from collections.abc import Collection
from dataclasses import dataclass, field

from broadsheet.errors import BroadsheetError
from broadsheet.predictions.model_index import record_model_location
from broadsheet.predictions.store import PredictionStore, ShardScoringTask
from broadsheet.progress import ProgressCallback, discard_progress, report_wait
from broadsheet.workspace.filters import NO_FILTER, RowFilter
from broadsheet.workspace.workspace import Workspace
from models.artifacts.directory import ModelDirectory
from models.inference.task import ScoreSummary
from models.recipes.schema import Precision
from models.registry import get_scoring_task_class
from ray_app.cluster.capacity import ResourceRequest


@dataclass(frozen=True)
class ScoreRequest:
    """The arguments of `broadsheet score`."""

    model: ModelDirectory
    precision: Precision = "auto"
    resources: ResourceRequest = field(default_factory=ResourceRequest)
    row_filter: RowFilter = NO_FILTER  # Selects the shards that have a matching row.
    shards: Collection[str] | None = None  # By default, all shards.
    use_cache: bool = True  # Whether to read and fill the page cache.


def score_workspace(
    workspace: Workspace, request: ScoreRequest, progress: ProgressCallback = discard_progress
) -> ScoreSummary:
    """Write the predictions of `request.model` that `workspace` lacks, and return the task's `SUMMARY_CLASS`."""
    started_at = time.time()
    model = request.model
    store = model.open_prediction_store(workspace)
    task = get_scoring_task_class(model.task)(store, request.use_cache)
    lease_name = f"score-{store.model_id}"
    with workspace.acquire_lease(lease_name):
        record_model_location(workspace.root, store.table, model.uri, model.task)
        shard_tasks = plan_shard_tasks(store, request, progress)
        store.delete_stale_files(shard_tasks)
        pending_tasks = [shard_task for shard_task in shard_tasks if shard_task.pending_count]
        summary = task.create_summary()
        summary.already_labelled = sum(shard_task.scored_row_count for shard_task in shard_tasks)
        summary.shards = len(pending_tasks)
        if not pending_tasks:
            return summary

        # These modules import Ray, which a run without pending rows does not need.
        from ray_app.cluster.connection import open_ray_cluster
        from ray_app.scoring.pipeline import ScoringPipeline, plan_actor_pool
        from ray_app.scoring.stages import ScoringJob

        # The token is deleted with the scratch directory, after which no worker of this job can write.
        with workspace.open_scratch(lease_name) as scratch, open_ray_cluster(progress=progress) as cluster:
            pool = plan_actor_pool(cluster, request.resources, task, model, pending_tasks)
            job = ScoringJob(task, model, request.precision, pool, scratch.issue_fencing_token(lease_name))
            pipeline = ScoringPipeline(job)
            if missing_nodes := pool.describe_missing_nodes(cluster.get_current_capacity()):
                report_wait(progress, missing_nodes)
            else:
                progress("Loading the model", 0, None)
            for report in pipeline.score_shards(pending_tasks, progress):
                summary.add_counts(report.summary)
                summary.runtime = report.runtime
            finished_at = time.time()

    timings = pipeline.timings
    first_actor_ready_at = min(timings.actor_intervals)
    summary.startup_seconds = first_actor_ready_at - started_at
    summary.scoring_seconds = finished_at - first_actor_ready_at
    summary.actors = len(timings.actor_intervals)
    summary.model_busy = timings.compute_model_utilization()
    summary.limited_by = timings.find_bottleneck()
    return summary


def plan_shard_tasks(
    store: PredictionStore, request: ScoreRequest, progress: ProgressCallback
) -> list[ShardScoringTask]:
    """Return the pending and the scored row count of each shard that `request` selects, including complete shards."""
    progress("Finding unscored shards", 0, None)
    shards = store.list_shards(store.workspace, request.shards, request.row_filter)
    if request.row_filter and not shards:
        raise BroadsheetError(f"no row in the workspace matches the {store.GROUP_COLUMN} and date filters")
    return store.plan_scoring(shards)
