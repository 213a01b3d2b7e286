"""Runs a command as a job: it shows progress, and then prints a summary or a one-line error.

The output of Spark, Ray and other libraries is redirected to a log file.
"""

import json
import os
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from datetime import timedelta
from typing import Any, NoReturn, TextIO

import typer

from broadsheet.errors import find_job_error_message, format_single_line
from broadsheet.progress import WAITING_PREFIX, ProgressCallback
from jobs.common.formatting import sanitize_for_terminal
from jobs.common.signals import handle_signals, terminate_child_processes

PROGRESS_LINE_INTERVAL_SECONDS = 30


@dataclass(frozen=True)
class JobReport:
    """The result of a job.

    Attributes:
        summary: A dataclass or a dict, which is printed with `--json`.
        lines: The text that is printed without `--json`.
    """

    summary: Any
    lines: list[str]


@dataclass
class JobContext:
    """The state of a running job.

    Attributes:
        progress: Updates the progress display.
        terminal: The process's original stderr. `sys.stdout` and `sys.stderr` write to the log file.
        report: The job must set this before it ends.
    """

    progress: ProgressCallback
    terminal: TextIO
    report: JobReport | None = None

    def print_notice(self, line: str) -> None:
        """Print `line` immediately, for information that the user needs before the job ends."""
        print(sanitize_for_terminal(line), file=self.terminal)


@contextmanager
def run_job(as_json: bool) -> Iterator[JobContext]:
    """Run the body as a job, and print the `report` that it sets on the yielded context.

    An exception or a termination signal prints one error line and exits with a non-zero status. The log file is kept
    after an unexpected exception, and after a successful job that wrote to it.
    """
    log_descriptor, log_path = tempfile.mkstemp(prefix="broadsheet-", suffix=".log")
    received_signals: list[signal.Signals] = []
    try:
        with (
            handle_signals(received_signals),
            _redirect_output(log_descriptor) as terminal,
            _display_progress(terminal) as progress,
        ):
            job = JobContext(progress, terminal)
            yield job
    except KeyboardInterrupt:
        _exit_on_signal(received_signals[0] if received_signals else signal.SIGINT, log_path)
    except Exception as error:
        if received_signals:  # If the whole process group was signalled, an engine's failure may arrive first.
            _exit_on_signal(received_signals[0], log_path)
        _exit_on_exception(error, log_path)
    assert job.report
    if os.path.getsize(log_path) == 0:
        os.unlink(log_path)
        _print_report(job.report, as_json, log_path=None)
    else:
        _print_report(job.report, as_json, log_path)


def exit_with_error(message: str, status: int = 1) -> NoReturn:
    """Print `message` to stderr as an error line, and exit with `status`."""
    print(f"error: {sanitize_for_terminal(message)}", file=sys.stderr)
    raise typer.Exit(status)


def _print_report(report: JobReport, as_json: bool, log_path: str | None) -> None:
    if as_json:
        summary = report.summary if isinstance(report.summary, dict) else asdict(report.summary)
        print(json.dumps({**summary, "log": log_path}, default=str))
    elif report.lines:
        lines = [f"Engine log: {log_path}", *report.lines] if log_path else report.lines
        print("\n".join(map(sanitize_for_terminal, lines)))


def _exit_on_signal(received_signal: signal.Signals, log_path: str) -> NoReturn:
    terminate_child_processes()
    os.unlink(log_path)
    cause = "interrupted" if received_signal == signal.SIGINT else f"terminated by {received_signal.name}"
    exit_with_error(f"{cause}; run the same command again to resume", 128 + received_signal)


def _exit_on_exception(error: Exception, log_path: str) -> NoReturn:
    job_error_message = find_job_error_message(error)
    if job_error_message:
        os.unlink(log_path)
        exit_with_error(job_error_message)
    with open(log_path, "a", encoding="utf-8", errors="replace") as log_file:
        traceback.print_exception(error, file=log_file)
    exit_with_error(f"{type(error).__name__}: {format_single_line(error)[-300:]} (the log is {log_path})")


@contextmanager
def _redirect_output(log_descriptor: int) -> Iterator[TextIO]:
    """Redirect stdout and stderr to `log_descriptor`, which is closed on exit, and yield the original stderr.

    The file descriptors themselves are redirected, because the JVM and Ray's processes inherit them.
    """
    stream_by_descriptor = {1: sys.stdout, 2: sys.stderr}
    saved_descriptors = {descriptor: os.dup(descriptor) for descriptor in stream_by_descriptor}
    for descriptor, stream in stream_by_descriptor.items():
        stream.flush()
        os.dup2(log_descriptor, descriptor)
    try:
        with open(saved_descriptors[2], "w", buffering=1, closefd=False) as terminal:
            yield terminal
    finally:
        for descriptor, stream in stream_by_descriptor.items():
            stream.flush()
            os.dup2(saved_descriptors[descriptor], descriptor)
            os.close(saved_descriptors[descriptor])
        os.close(log_descriptor)


@contextmanager
def _display_progress(terminal: TextIO) -> Iterator[ProgressCallback]:
    """Yield a callback that draws a progress bar if `terminal` is a TTY.

    Otherwise it prints a line every `PROGRESS_LINE_INTERVAL_SECONDS`, so that a short job prints only its result.
    """
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    bar = Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=Console(file=terminal),
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
        speed_estimate_period=300,
        disable=not terminal.isatty(),
    )
    last_line_time = time.monotonic()

    def update_progress(activity: str, completed_count: int, total_count: int | None) -> None:
        nonlocal last_line_time
        if [(task.description, task.total) for task in bar.tasks] != [(activity, total_count)]:
            for task_id in bar.task_ids:
                bar.remove_task(task_id)
            bar.add_task(activity, total=total_count, completed=completed_count)
            if bar.disable and activity.startswith(WAITING_PREFIX):
                print(activity, file=terminal)
        task = bar.tasks[0]
        bar.update(task.id, completed=completed_count)
        is_line_due = bar.disable and time.monotonic() - last_line_time > PROGRESS_LINE_INTERVAL_SECONDS
        if is_line_due and task.time_remaining:
            remaining_time = timedelta(seconds=task.time_remaining)
            print(f"{activity}: {completed_count:,} of {total_count:,}, {remaining_time} left", file=terminal)
            last_line_time = time.monotonic()

    with bar:
        yield update_progress
