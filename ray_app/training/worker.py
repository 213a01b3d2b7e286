"""The entry point of a training worker."""

import time
from functools import partial
from typing import Any

import torch

from broadsheet import storage
from broadsheet.evaluation.calibration import compute_sigmoid, fit_temperature_scale
from models.artifacts.weights import save_network
from models.core.network import Network
from models.inference.scorer import Scorer
from ray_app.training.deepspeed_engine import create_engine, gather_state_dict
from ray_app.training.loop import TrainingLoop, gather_split_predictions
from ray_app.training.process_group import init_process_group
from ray_app.training.run_config import TrainingResult, TrainingRunConfig


def run_worker(run: TrainingRunConfig) -> None:
    """Train, calibrate and validate the network. Rank 0 also uploads the model, and sends the result to the driver."""
    task = run.task
    with init_process_group(run) as worker:
        torch.manual_seed(run.recipe.training.seed)
        network = task.start_worker(worker)
        load_universal = run.checkpoint_store.needs_conversion(run.resume_checkpoint_uri)
        engine = create_engine(network, run.recipe, worker.precision, load_universal)
        loop = TrainingLoop(run, engine, worker.precision)
        started_at = time.monotonic()
        loop.run_steps(task.generate_batch_builders(run.recipe, run.steps))
        training_seconds = time.monotonic() - started_at

        best_step = loop.early_stopping.step
        best_weights = loop.early_stopping.weights or gather_state_dict(engine)
        best_network = type(network).from_state_dict(run.recipe.network, network.tower_specs, best_weights)
        engine.destroy()

        # `score` uses the same class, so the metrics are those of the predictions that it writes.
        scorer = Scorer(best_network, worker.device)
        held_out_metrics, thresholds = _calibrate_network(run, best_network, scorer)
        if worker.rank == 0:
            model_directory = worker.node_directory / "model"
            save_network(best_network, task.serialize_preprocessor(), model_directory)
            storage.upload_directory(model_directory, run.model_uri)
        result = TrainingResult(
            device=worker.device.type,
            precision=worker.precision,
            training_seconds=training_seconds,
            steps=loop.completed_steps,
            best_step=loop.completed_steps if best_step is None else best_step,
            held_out=held_out_metrics,
            validation=_compute_validation_metrics(run, scorer),
            thresholds=thresholds,
        )
        run.send_to_driver(result)


def _calibrate_network(run: TrainingRunConfig, network: Network, scorer: Scorer) -> tuple[Any, Any]:
    """Apply temperature scaling to `network`, which `scorer` runs.

    Returns:
        The task's held-out metrics and thresholds, or None for both if there is no held-out split.
    """
    task = run.task
    if not task.has_split("held_out"):
        return None, None
    progress = partial(run.report_progress, "Calibrating")
    predictions = gather_split_predictions(task, "held_out", scorer.compute_logits, progress)
    scale, _ = fit_temperature_scale(predictions.ground_truth, predictions.logits)
    network.scale_logits(scale)
    scores = compute_sigmoid(scale * predictions.logits)
    return task.compute_metrics(predictions.ground_truth, scores), task.fit_thresholds(predictions, scores)


def _compute_validation_metrics(run: TrainingRunConfig, scorer: Scorer) -> Any:
    """Return the task's metrics on the validation split, or None if there is no such split."""
    if not run.task.has_split("validation"):
        return None
    progress = partial(run.report_progress, "Validating")
    predictions = gather_split_predictions(run.task, "validation", scorer.compute_logits, progress)
    return run.task.compute_metrics(predictions.ground_truth, compute_sigmoid(predictions.logits))
