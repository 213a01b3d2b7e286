"""Counts the attempts and the progress of a job's tasks, in an actor that outlives the workers.

Ray Data restarts a crashed actor and repeats its input without limit, and it has deprecated the options for a limit.
"""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from broadsheet.errors import BroadsheetError

MAX_ATTEMPTS = 5
PROGRESS_INTERVAL_SECONDS = 1


class _TrackerActor:
    def __init__(self) -> None:
        self._attempt_counts = Counter[str]()
        self._completed_counts = Counter[str]()
        self._total_completed_count = 0

    def count_attempt(self, task_name: str) -> int:
        self._attempt_counts[task_name] += 1
        return self._attempt_counts[task_name]

    def reset_attempts(self, task_name: str) -> None:
        del self._attempt_counts[task_name]

    def set_completed_count(self, task_name: str, completed_count: int) -> None:
        self._total_completed_count += completed_count - self._completed_counts[task_name]
        self._completed_counts[task_name] = completed_count

    def get_total_completed_count(self) -> int:
        return self._total_completed_count


@dataclass(frozen=True)
class TaskTracker:
    """A handle that workers can receive. A `task_name` identifies a task, and is a phrase such as "scoring X"."""

    actor: Any

    @classmethod
    @contextmanager
    def open(cls) -> Iterator[TaskTracker]:
        """Yield a tracker whose actor runs on the driver's node until the block ends."""
        driver_node = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        actor = ray.remote(_TrackerActor).options(num_cpus=0, scheduling_strategy=driver_node).remote()
        try:
            yield cls(actor)
        finally:
            ray.kill(actor)

    def start_attempt(self, task_name: str) -> None:
        """Count an attempt, and raise `BroadsheetError` if `MAX_ATTEMPTS` earlier ones have not finished."""
        if ray.get(self.actor.count_attempt.remote(task_name)) > MAX_ATTEMPTS:
            raise BroadsheetError(
                f"the worker process died {MAX_ATTEMPTS} times while {task_name}; "
                "an input may crash its decoder, or the node may have too little memory"
            )

    def finish_attempt(self, task_name: str) -> None:
        """Reset the attempt count, since Ray repeats a finished task if a later one of the same block crashes."""
        self.actor.reset_attempts.remote(task_name)

    def report_progress(self, task_name: str, completed_count: int) -> None:
        """Replace the completed count of a task."""
        self.actor.set_completed_count.remote(task_name, completed_count)

    @contextmanager
    def poll_progress(self, callback: Callable[[int], None]) -> Iterator[None]:
        """Pass the sum of all completed counts to `callback` from a thread, periodically once it is above 0."""
        stop_event = threading.Event()

        def run_polling() -> None:
            while not stop_event.wait(PROGRESS_INTERVAL_SECONDS):
                with suppress(ray.exceptions.RayError):  # The job itself reports a failure of the cluster.
                    reference = self.actor.get_total_completed_count.remote()
                    completed_count = ray.get(reference, timeout=PROGRESS_INTERVAL_SECONDS)
                    if completed_count:
                        callback(completed_count)

        thread = threading.Thread(target=run_polling, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop_event.set()
            thread.join()
