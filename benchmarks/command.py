"""Helpers that run the `broadsheet` command in a subprocess, and measure its time and memory."""

import json
import resource
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import psutil

PROGRAM = sys.executable, "-m", "jobs"
SAMPLING_INTERVAL_SECONDS = 0.2


@dataclass
class MemoryUsage:
    """The highest total resident set size of a process tree so far."""

    peak_bytes: int = 0

    @property
    def peak_gigabytes(self) -> float:
        return self.peak_bytes / 1e9


@dataclass
class CpuUsage:
    """The total CPU time of a process tree at each of `timestamps`."""

    timestamps: list[float] = field(default_factory=list)
    cpu_seconds: list[float] = field(default_factory=list)

    def compute_seconds(self, start_time: float, end_time: float) -> float:
        """Return the CPU time between two values of `time.time()`."""
        start_seconds, end_seconds = np.interp([start_time, end_time], self.timestamps, self.cpu_seconds)
        return float(end_seconds - start_seconds)


def run_command(*arguments: str) -> dict[str, Any]:
    """Run `broadsheet` with `arguments` and `--json`, and return its summary."""
    return json.loads(subprocess.run([*PROGRAM, *arguments, "--json"], check=True, stdout=subprocess.PIPE).stdout)


def time_command(*arguments: str) -> tuple[dict[str, Any], float]:
    """Return the summary from `run_command`, and the wall-clock time in seconds."""
    start_time = time.perf_counter()
    summary = run_command(*arguments)
    return summary, time.perf_counter() - start_time


def copy_source(source: Path, output_directory: str, copy_count: int) -> list[str]:
    """Copy the directory `source` into `output_directory` `copy_count` times, and return the copies' paths."""
    return [shutil.copytree(source, f"{output_directory}/copy-{index}") for index in range(copy_count)]


@contextmanager
def track_peak_memory(only_new_processes: bool = False) -> Iterator[MemoryUsage]:
    """Sample the memory of this process and its descendants while the body runs.

    Args:
        only_new_processes: Count only the processes that start in the body.
    """
    usage = MemoryUsage()
    excluded_processes = _list_process_tree() if only_new_processes else set()

    def sample_memory() -> None:
        total_bytes = sum(process.memory_info().rss for process in _list_process_tree() - excluded_processes)
        usage.peak_bytes = max(usage.peak_bytes, total_bytes)

    with _call_periodically(sample_memory):
        yield usage


@contextmanager
def track_cpu_time() -> Iterator[CpuUsage]:
    """Sample the CPU time of this process and its descendants, except that of the sampling, while the body runs."""
    usage = CpuUsage()
    seconds_by_process = {}  # It keeps the last value of a process that has exited.

    def sample_cpu_time() -> None:
        for process in _list_process_tree():
            times = process.cpu_times()
            seconds_by_process[process] = times.user + times.system
        usage.cpu_seconds.append(sum(seconds_by_process.values()) - time.thread_time())
        usage.timestamps.append(time.time())

    with _call_periodically(sample_cpu_time):
        yield usage


def _list_process_tree() -> set[psutil.Process]:
    return {psutil.Process(), *psutil.Process().children(recursive=True)}


@contextmanager
def _call_periodically(sample: Callable[[], None]) -> Iterator[None]:
    stop_event = threading.Event()

    def run_sampling() -> None:
        while not stop_event.wait(SAMPLING_INTERVAL_SECONDS):
            with suppress(psutil.Error):  # A process may exit while it is sampled.
                sample()

    thread = threading.Thread(target=run_sampling, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()


def get_child_cpu_seconds() -> float:
    """Return the CPU time of all child processes that have ended."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
