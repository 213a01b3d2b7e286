"""The training loop of a worker: optimizer steps, a held-out evaluation after each epoch, and checkpoints."""

from collections.abc import Callable, Mapping, Sequence
from time import monotonic
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from broadsheet.errors import BroadsheetError
from broadsheet.evaluation.calibration import compute_sigmoid, fit_temperature_scale
from broadsheet.evaluation.metrics import is_positive
from models.core.inputs import Inputs
from models.core.network import TOWER_INPUT_KEYS, Batch, OptimizedTower, to_batch
from models.devices import DTYPES, create_torch_thread_pool
from models.inference.scorer import Scorer
from models.recipes.schema import Precision
from models.training.batches import BatchBuilders, TrainingBatch, compute_learning_rate
from models.training.early_stopping import EarlyStopping
from models.training.task import CountCallback, LogitsFunction, SplitName, SplitPredictions, TrainingTask
from models.training.tensorboard_logger import TensorBoardLogger
from ray_app.training.deepspeed_checkpoint import load_checkpoint, save_checkpoint
from ray_app.training.deepspeed_engine import gather_state_dict
from ray_app.training.run_config import TrainingRunConfig

GPU_PREFETCH_THREAD_COUNT = 4
PREFETCHED_BATCHES_PER_THREAD = 2


class TrainingLoop:
    """Trains the network of a DeepSpeed engine. Every rank must make the same calls.

    Attributes:
        completed_steps: The number of completed steps, including those before the checkpoint that the run resumed from.
        early_stopping: The held-out evaluations and the best weights.
    """

    def __init__(self, run: TrainingRunConfig, engine: Any, precision: Precision) -> None:
        """Evaluate the initial weights if the task has a baseline, and load the checkpoint if the run has one."""
        self._run = run
        self._config = run.recipe.training
        self._engine = engine
        self._precision = precision
        self._logger = TensorBoardLogger(run.tensorboard_uri if dist.get_rank() == 0 else None)
        self._thread_count = torch.get_num_threads()
        self._checkpoint_uri = run.resume_checkpoint_uri
        self.completed_steps = run.steps.start
        self.early_stopping = EarlyStopping()

        # The prefetch threads run these frozen towers outside the engine, for later steps.
        self._frozen_towers: Mapping[str, OptimizedTower] = {}
        if engine.module.can_precompute_features:
            self._frozen_towers = Scorer(engine.module, engine.device, precision, "torch", allow_fallback=True).towers

        self._min_accuracy = 0.0
        if run.task.has_baseline and run.task.has_split("held_out"):
            self._min_accuracy = self._evaluate_held_out(step=0)
        if run.resume_checkpoint_uri:
            self.early_stopping = load_checkpoint(run.checkpoint_store, engine, run.resume_checkpoint_uri)

    def run_steps(self, batch_builders: BatchBuilders) -> None:
        """Run one step for each of `batch_builders`, or until early stopping ends the run."""
        run = self._run
        self._engine.module.set_training_mode(self._config.freeze_batch_norm)
        prefetch_thread_count, torch_thread_count = self._allocate_threads()
        with create_torch_thread_pool(prefetch_thread_count, torch_thread_count) as pool:
            buffer_size = PREFETCHED_BATCHES_PER_THREAD * prefetch_thread_count
            batches = pool.map(self._load_batch, batch_builders, buffersize=buffer_size)
            last_saved_at = monotonic()
            run.report_progress("Training", self.completed_steps, run.steps.stop)
            for batch, tensors in batches:
                if self._should_stop():
                    break
                self.completed_steps += 1
                torch.set_num_threads(torch_thread_count)
                loss, learning_rate = self._train_step(batch, tensors)

                is_checkpoint_due = monotonic() - last_saved_at > 60 * self._config.checkpoint_minutes
                total_loss, is_checkpoint_due = _reduce_step_results(loss, is_checkpoint_due)
                self._record_loss(total_loss, learning_rate)
                if self.completed_steps % run.steps_per_epoch == 0:
                    self._finish_epoch()
                if is_checkpoint_due or self.completed_steps == run.steps.stop or self._should_stop():
                    self._save_checkpoint()
                    last_saved_at = monotonic()
                run.report_progress("Training", self.completed_steps, run.steps.stop)
            # A partial epoch is evaluated after the last checkpoint, because a longer run would not evaluate here.
            if self.completed_steps % run.steps_per_epoch:
                self._finish_epoch()

    def _allocate_threads(self) -> tuple[int, int]:
        """Return the number of prefetch threads, and torch's thread count for each of them and for the step."""
        prefetch_thread_count = 1
        torch_thread_count = self._thread_count
        if self._frozen_towers:
            # Two concurrent passes with half of the threads each are faster than two consecutive ones with all.
            prefetch_thread_count = 2
            torch_thread_count = max(self._thread_count // 2, 1)
        if self._engine.device.type == "cuda":
            prefetch_thread_count = min(self._thread_count, GPU_PREFETCH_THREAD_COUNT)
        return prefetch_thread_count, torch_thread_count

    @torch.no_grad()
    def _load_batch(self, build_batch: Callable[[], TrainingBatch]) -> tuple[TrainingBatch, Batch]:
        """Build a batch in a prefetch thread. Return it, and its tensors with the features of the frozen towers."""
        batch = build_batch()
        tensors = to_batch({**batch.inputs, "labels": batch.labels, "weights": batch.weights}, self._engine.device)
        features = {
            f"{name}_features": tower(tensors[TOWER_INPUT_KEYS[name]]) for name, tower in self._frozen_towers.items()
        }
        return batch, {**tensors, **features}

    def _train_step(self, batch: TrainingBatch, tensors: Batch) -> tuple[torch.Tensor, float]:
        """Run the forward pass, the backward pass and the optimizer. Return this rank's loss and the learning rate."""
        # A seed for each step gives a resumed run the same dropout masks as an uninterrupted one.
        seed_sequence = np.random.SeedSequence([self._config.seed, self.completed_steps, dist.get_rank()])
        torch.manual_seed(int(seed_sequence.generate_state(1)[0]))
        schedule_fraction = (self.completed_steps - 0.5) / (self._config.epochs * self._run.steps_per_epoch)
        learning_rate = compute_learning_rate(self._config, batch, schedule_fraction)
        for parameter_group in self._engine.optimizer.param_groups:
            parameter_group["lr"] = learning_rate
        loss = self._engine(tensors)
        self._engine.backward(loss * dist.get_world_size())  # DeepSpeed averages the gradients, and we need their sum.
        self._engine.step()
        return loss.detach(), learning_rate

    def _record_loss(self, loss: float, learning_rate: float) -> None:
        if not np.isfinite(loss):
            raise BroadsheetError(
                f"the loss is not finite at step {self.completed_steps}; lower training.learning_rate"
            )
        self._logger.add_scalars(self.completed_steps, {"training/loss": loss, "training/learning_rate": learning_rate})

    def _should_stop(self) -> bool:
        return self.early_stopping.should_stop(self._config.patience)

    def _save_checkpoint(self) -> None:
        self._logger.flush()
        self._checkpoint_uri = save_checkpoint(
            self._run.checkpoint_store, self._engine, self.early_stopping, self.completed_steps, self._checkpoint_uri
        )

    def _finish_epoch(self) -> None:
        if self._run.task.has_split("held_out"):
            self._evaluate_held_out(self.completed_steps)
        self._logger.flush()

    def _evaluate_held_out(self, step: int) -> float:
        """Record the current weights for early stopping as those of `step`, and return their held-out accuracy.

        It runs a full copy of the network, because under ZeRO 3 the engine's network needs equal work on all ranks.
        """
        torch.set_num_threads(self._thread_count)
        device = self._engine.device
        engine_network = self._engine.module
        weights = gather_state_dict(self._engine)
        network = type(engine_network).from_state_dict(engine_network.config, engine_network.tower_specs, weights)
        network.to(device)

        def compute_logits(parts: Sequence[Inputs]) -> np.ndarray:
            with torch.no_grad(), torch.autocast(device.type, DTYPES[self._precision], self._precision != "fp32"):
                tensors = to_batch(network.collate(parts), device)
                return network.compute_logits(tensors, self._frozen_towers).cpu().numpy()

        task = self._run.task
        predictions = gather_split_predictions(task, "held_out", compute_logits, lambda *counts: None)
        _, loss = fit_temperature_scale(predictions.ground_truth, predictions.logits)
        accuracy = float(np.mean(is_positive(compute_sigmoid(predictions.logits)) == predictions.ground_truth))
        stopping_metric = task.compute_stopping_metric(predictions) if accuracy >= self._min_accuracy else np.inf
        self.early_stopping.record_evaluation(step, stopping_metric, weights)
        self._logger.add_scalars(step, {"held_out/loss": loss, "held_out/accuracy": accuracy})
        return accuracy


def _reduce_step_results(loss: torch.Tensor, is_checkpoint_due: bool) -> tuple[float, bool]:
    """Return the sum of `loss` over all ranks, and whether a checkpoint is due on any rank, with one all-reduce."""
    sums = torch.stack([loss, loss.new_tensor(is_checkpoint_due)])
    dist.all_reduce(sums)
    total_loss, due_count = sums.tolist()
    return total_loss, due_count > 0


def gather_split_predictions(
    task: TrainingTask, split: SplitName, compute_logits: LogitsFunction, progress: CountCallback
) -> SplitPredictions:
    """Predict this rank's part of `split`, and return the predictions of all ranks. Every rank must call it."""
    predictions_by_rank: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(predictions_by_rank, task.predict_split(split, compute_logits, progress))
    return SplitPredictions(
        ground_truth=np.concatenate([predictions.ground_truth for predictions in predictions_by_rank]),
        logits=np.concatenate([predictions.logits for predictions in predictions_by_rank]),
        row_metadata=np.concatenate([predictions.row_metadata for predictions in predictions_by_rank]),
    )
