"""Runs the workers under Ray Train, and receives their messages on the driver."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import ray
from ray.train import FailureConfig, RunConfig, ScalingConfig
from ray.util.queue import Queue
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from broadsheet.progress import ProgressCallback
from ray_app import internals
from ray_app.training.run_config import ProgressMessage, TrainingResult, TrainingRunConfig

# The driver retries instead. Ray would reuse the worker count and the checkpoint, and both may be unavailable by then.
NO_RETRIES = FailureConfig(max_failures=0, controller_failure_limit=0, max_preemption_failures=0)


def create_message_queue() -> Queue:
    """Return a queue on the driver's node, so that it survives the loss of any other node."""
    driver_node = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    return Queue(actor_options={"num_cpus": 0, "scheduling_strategy": driver_node})


def launch_workers(run: TrainingRunConfig, progress: ProgressCallback) -> TrainingResult:
    """Call `run_worker` on each worker, wait for all of them, and return the result that rank 0 sends.

    Raises:
        ray.train.TrainingFailedError: If a worker fails or does not start in time.
    """

    def import_and_run_worker() -> None:
        from ray_app.training.worker import run_worker  # It imports torch, which the driver must not.

        run_worker(run)

    trainer = internals.create_trainer(
        import_and_run_worker,
        scaling_config=ScalingConfig(num_workers=run.worker_count, use_gpu=run.gpus_per_worker > 0),
        run_config=RunConfig(
            name=Path(run.scratch_directory).name, storage_path=run.scratch_directory, failure_config=NO_RETRIES
        ),
    )
    with _receive_messages(run.message_queue, progress) as results:
        sigint_handler = signal.getsignal(signal.SIGINT)
        try:
            trainer.fit()
        except SystemExit:  # Ray Train's SIGINT handler exits with status 0.
            raise KeyboardInterrupt from None
        finally:  # Ray Train leaves that handler installed, and it would start a new Ray after ours has shut down.
            signal.signal(signal.SIGINT, sigint_handler)
    return results[0]


@contextmanager
def _receive_messages(queue: Queue, progress: ProgressCallback) -> Iterator[list[TrainingResult]]:
    """Read `queue` in a thread during the block. Yield the list to which a `TrainingResult` is appended."""
    results = []

    def dispatch_messages() -> None:
        for message in iter(queue.get, None):
            if isinstance(message, ProgressMessage):
                progress(*message)
            else:
                results.append(message)

    thread = threading.Thread(target=dispatch_messages, daemon=True)
    thread.start()
    try:
        yield results
    finally:
        queue.put(None)
        thread.join()
