"""The driver of `broadsheet train`: prepares the task's data, runs the workers, and publishes the model."""

import json
import logging
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import ray

from broadsheet import storage
from broadsheet.errors import BroadsheetError, find_job_error_message
from broadsheet.progress import ProgressCallback, discard_progress, report_wait
from broadsheet.runtime.system import set_environment_variables
from broadsheet.workspace.hashing import compute_digest
from broadsheet.workspace.workspace import Workspace
from models.artifacts.directory import RECIPE_FILE, ModelDirectory
from models.artifacts.publishing import publish_model
from models.recipes.schema import NetworkConfig
from models.registry import get_training_task_class
from models.training.batches import adjust_config_to_worker_count
from models.training.checkpoint_store import CheckpointStore
from models.training.task import TrainingTask, TrainRequest, TrainSummary
from ray_app import internals
from ray_app.cluster.capacity import ResourceRequest
from ray_app.cluster.connection import Cluster, open_ray_cluster
from ray_app.scoring.driver import ScoreRequest, score_workspace
from ray_app.training.parallel_map import RayParallelMap
from ray_app.training.run_config import TrainingResult, TrainingRunConfig

# A run with other values for these keys resumes from the same checkpoints.
RESUMABLE_TRAINING_KEYS = {"epochs", "patience", "checkpoint_minutes"}
MAX_ATTEMPTS_PER_CHECKPOINT = 3
AUTOSCALING_TIMEOUT_SECONDS = 86_400

logger = logging.getLogger(__name__)


class _CompletedRun(NamedTuple):
    run: TrainingRunConfig  # Of the attempt that succeeded.
    result: TrainingResult
    restart_count: int


def train_model(
    workspace: Workspace, request: TrainRequest, progress: ProgressCallback = discard_progress
) -> TrainSummary:
    """Train `request.recipe`, from its latest checkpoint if it has one, and publish the model in `workspace`."""
    task_class = get_training_task_class(request.recipe.network.task)
    request = task_class.resolve_request(request)
    if request.init:
        _validate_init_model(request.init, request.recipe.network)
    task = task_class(workspace, request)
    lease_name = f"train-{request.name}"
    with workspace.acquire_lease(lease_name), workspace.open_scratch(lease_name) as shared_scratch:
        progress("Starting Ray", 0, None)
        with open_ray_cluster(spare_cpus=request.workers or 1, progress=progress) as cluster:
            resources, resource_notes = _resolve_resources(request, cluster)
            if task.teacher:
                score_workspace(workspace, ScoreRequest(task.teacher, resources=resources), progress)
            local_directory = Path(cluster.scratch_directory)
            task_notes = task.prepare(local_directory, shared_scratch, RayParallelMap(progress), progress)
            completed = _train_with_retries(task, cluster, shared_scratch, resources, progress)

            progress("Saving the model", 0, None)
            model_directory = local_directory / "model"
            storage.download_directory(completed.run.model_uri, model_directory)
            model_id = ModelDirectory.open(str(model_directory)).model_id
            summary = task.extend_summary(_build_summary(completed, model_id, resource_notes + task_notes))
            task.write_model_files(model_directory, completed.run.recipe, summary, completed.result.thresholds)
            previous_model_uri = publish_model(model_directory, summary.model)
            return replace(summary, earlier_model=previous_model_uri)


def _validate_init_model(init_model: ModelDirectory, config: NetworkConfig) -> None:
    """Raise `BroadsheetError` unless the weights of `init_model` fit the network that `config` describes."""
    init_config = init_model.require_task(config.task).config
    for key, init_value in init_config:
        if key not in init_config.OVERRIDABLE_KEYS and init_value != getattr(config, key):
            raise BroadsheetError(
                f"the network of the --init model differs from the recipe's; pass network.{key}="
                f"{json.dumps(init_value)}, or use {init_model.uri}/{RECIPE_FILE} as the recipe"
            )


def _resolve_resources(request: TrainRequest, cluster: Cluster) -> tuple[ResourceRequest, list[str]]:
    """Apply the defaults, and return the resources and notes for the user. A cluster scales up only for --workers.

    The default is one worker for each GPU that is free now, up to `training.batch_size`. More workers would change the
    batch size and the learning rate.
    """
    requested = ResourceRequest(request.workers, request.gpus_per_worker)
    gpus_per_worker = cluster.get_max_capacity().resolve_gpus_per_worker(requested)
    if request.workers or not gpus_per_worker:
        return ResourceRequest(request.workers or 1, gpus_per_worker), []
    free_gpu_count = int(ray.available_resources().get("GPU", 0))
    slot_count = min(free_gpu_count, cluster.get_current_capacity().count_worker_slots(gpus_per_worker))
    batch_size = request.recipe.training.batch_size
    if slot_count <= batch_size:
        return ResourceRequest(max(slot_count, 1), gpus_per_worker), []
    note = (
        f"training used at most {batch_size} of {slot_count} free GPUs, because training.batch_size={batch_size}; "
        f"--workers={slot_count} uses all of them, with a larger batch size and learning rate"
    )
    return ResourceRequest(batch_size, gpus_per_worker), [note]


def _train_with_retries(
    task: TrainingTask,
    cluster: Cluster,
    shared_scratch: Workspace,
    resources: ResourceRequest,
    progress: ProgressCallback,
) -> _CompletedRun:
    """Run the workers, and after a failure resume from the latest checkpoint.

    Without --workers, a new attempt uses the workers that the remaining nodes can run.
    """
    # Importing Ray Train takes a second, so it is deferred until the request has been validated.
    from ray.train import TrainingFailedError

    from ray_app.training.trainer import launch_workers

    requested_workers = task.request.workers
    failed_start_steps: list[int] = []
    while True:
        max_capacity = cluster.get_max_capacity()
        gpus_per_worker = int(max_capacity.resolve_gpus_per_worker(replace(resources, workers=requested_workers)))
        slot_count = cluster.get_current_capacity().count_worker_slots(gpus_per_worker)
        worker_count = requested_workers or max(min(resources.workers or 1, slot_count), 1)
        run = _plan_run(task, cluster, shared_scratch, worker_count, gpus_per_worker)
        variables = {}
        if worker_count > slot_count and not cluster.is_embedded:
            # Each time Ray Train times out, the autoscaler may terminate the nodes that have started so far.
            variables = internals.build_worker_timeout_env(AUTOSCALING_TIMEOUT_SECONDS)
            resource_name = "GPUs" if gpus_per_worker else "CPUs"
            report_wait(progress, f"nodes: the job needs {worker_count} {resource_name}, and {slot_count} are up")
        else:
            progress("Loading the network", 0, None)
        try:
            with set_environment_variables(variables):
                result = launch_workers(run, progress)
        except TrainingFailedError as error:
            if internals.is_worker_startup_timeout(error):
                continue  # Nodes are still starting, or Ray had not yet detected a dead node.
            failed_start_steps.append(run.steps.start)
            attempt_count = failed_start_steps.count(run.steps.start)
            if find_job_error_message(error) or attempt_count >= MAX_ATTEMPTS_PER_CHECKPOINT:
                raise
            logger.warning("training failed; resuming from the latest checkpoint", exc_info=True)
        else:
            return _CompletedRun(run, result, restart_count=len(failed_start_steps))


def _plan_run(
    task: TrainingTask, cluster: Cluster, shared_scratch: Workspace, worker_count: int, gpus_per_worker: int
) -> TrainingRunConfig:
    """Return the plan of an attempt with `worker_count` workers, which starts at the latest matching checkpoint."""
    from ray_app.training.trainer import create_message_queue

    workspace = task.workspace
    request = task.request
    training, notes = adjust_config_to_worker_count(request.recipe.training, worker_count)
    steps_per_epoch = task.count_steps_per_epoch(training)
    last_step = training.epochs * steps_per_epoch
    if request.max_steps:
        last_step = min(last_step, request.max_steps)

    checkpoint_key = _compute_checkpoint_key(task)
    checkpoint_store = CheckpointStore(
        uri=workspace.get_uri("checkpoints", request.name, checkpoint_key),
        partition_count=worker_count if request.recipe.deepspeed.zero_stage else 1,
        steps_per_epoch=steps_per_epoch,
    )
    first_step, checkpoint_uri = checkpoint_store.find_latest(last_step)
    if not checkpoint_uri and storage.list_directory(workspace.get_uri("checkpoints", request.name)):
        notes.append(
            f"training started at step 0, because no checkpoint of {request.name} matches the recipe and labels"
        )

    return TrainingRunConfig(
        task=task,
        recipe=request.recipe.model_copy(update={"training": training}),
        notes=notes,
        worker_count=worker_count,
        gpus_per_worker=gpus_per_worker,
        steps=range(first_step, last_step),
        steps_per_epoch=steps_per_epoch,
        checkpoint_store=checkpoint_store,
        resume_checkpoint_uri=checkpoint_uri,
        tensorboard_uri=workspace.get_uri("curves", request.name, checkpoint_key),
        is_embedded=cluster.is_embedded,
        scratch_directory=tempfile.mkdtemp(prefix="train-", dir=cluster.scratch_directory),
        model_uri=shared_scratch.get_uri("model"),
        message_queue=create_message_queue(),
    )


def _compute_checkpoint_key(task: TrainingTask) -> str:
    """Return a digest of everything that determines the weights after a given step."""
    request = task.request
    excluded_keys = {"network": set(request.recipe.network.INFERENCE_ONLY_KEYS), "training": RESUMABLE_TRAINING_KEYS}
    recipe_json = request.recipe.model_dump_json(exclude=excluded_keys)
    init_model_id = request.init.model_id if request.init else None
    return compute_digest(recipe_json, task.compute_fingerprint(), init_model_id)


def _build_summary(completed: _CompletedRun, model_id: str, notes: list[str]) -> TrainSummary:
    run, result, restart_count = completed
    name = run.task.request.name
    return TrainSummary(
        name=name,
        model=run.task.workspace.get_uri("models", name),
        model_id=model_id,
        earlier_model=None,
        workers=run.worker_count,
        device=result.device,
        precision=result.precision,
        steps=result.steps,
        resumed_from_step=run.steps.start,
        epochs=result.steps / run.steps_per_epoch,
        training_seconds=result.training_seconds,
        restarts=restart_count,
        best_step=result.best_step,
        held_out=result.held_out,
        curves=run.tensorboard_uri,
        validation=result.validation,
        notes=run.notes + notes,
    )
