"""Submits, follows, stops and lists `broadsheet` commands through the Ray Jobs API."""

import asyncio
import os
import shlex
import shutil
import signal
import tempfile
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import TypedDict

from ray.exceptions import AuthenticationError
from ray.job_submission import JobDetails, JobStatus, JobSubmissionClient

from broadsheet.errors import BroadsheetError, format_single_line
from broadsheet.runtime.secret_check import check_no_secrets
from broadsheet.runtime.system import set_environment_variables
from ray_app import internals
from ray_app.cluster.connection import MAX_ERROR_LENGTH, build_runtime_env

ENTRYPOINT = "python -m jobs"
MAX_UPLOAD_BYTES = 100 << 20
SIGNAL_EXIT_CODE_BASE = 128  # A shell reports a process that signal N terminated as 128 + N.


class JobListing(TypedDict):
    """An element of `submit --list --json`."""

    job: str
    status: str
    started: datetime
    exit_code: int | None
    command: str


class JobClient:
    """A client of the Jobs API at one address. Its methods raise `BroadsheetError` if a request fails."""

    def __init__(self, address: str) -> None:
        check_no_secrets([address], "the address")
        self._address = address
        # These variables take precedence over the client's argument.
        variables = {"RAY_ADDRESS": address, "RAY_API_SERVER_ADDRESS": address}
        with self._translate_api_errors(), set_environment_variables(variables):
            self._client = JobSubmissionClient(address)

    def submit_job(self, arguments: Sequence[str], workspace_uri: str) -> str:
        """Start `broadsheet` with `arguments`, and return the job id. Files at relative paths in them are uploaded."""
        runtime_env = build_runtime_env({"BROADSHEET_WORKSPACE": workspace_uri})
        with tempfile.TemporaryDirectory() as upload_directory, self._translate_api_errors():
            paths = _find_files_to_upload(arguments)
            _copy_files(paths, Path(upload_directory))
            if paths:
                runtime_env["working_dir"] = upload_directory
            return self._client.submit_job(entrypoint=f"{ENTRYPOINT} {shlex.join(arguments)}", runtime_env=runtime_env)

    def follow_output(self, job_id: str) -> Iterator[str]:
        """Yield each line of the job's output once, until the job ends."""
        log = ""
        yielded_count = 0
        with self._translate_api_errors():
            self._client.get_job_status(job_id)  # Unlike the stream, it reports an unknown job or a wrong token.
            for chunk in _iterate_synchronously(self._client.tail_job_logs(job_id)):
                log += chunk
                lines = _split_output_lines(log, job_id, has_ended=False)
                yield from lines[yielded_count:]
                yielded_count = len(lines)
            # The stream can close before it has sent what the job wrote last.
            log = self._client.get_job_logs(job_id)
        yield from _split_output_lines(log, job_id, has_ended=True)[yielded_count:]

    def get_exit_code(self, job_id: str) -> int:
        """Return the exit code of a job that has ended, as a shell would report it."""
        with self._translate_api_errors():
            details = self._client.get_job_info(job_id)
        if details.status == JobStatus.STOPPED:
            return SIGNAL_EXIT_CODE_BASE + signal.SIGTERM
        exit_code = details.driver_exit_code
        if exit_code is None:
            cause = format_single_line(details.message or "")[-MAX_ERROR_LENGTH:]
            raise BroadsheetError(f"the cluster could not run the job: {cause}")
        if exit_code < 0:  # The negated signal number.
            return SIGNAL_EXIT_CODE_BASE - exit_code
        return exit_code

    def stop_job(self, job_id: str) -> bool:
        """Request that the job stops, and return whether it was still running."""
        with self._translate_api_errors():
            return self._client.stop_job(job_id)

    def list_jobs(self) -> list[JobListing]:
        """Return the submitted jobs in the order of their start."""
        with self._translate_api_errors():
            submitted_jobs = [job for job in self._client.list_jobs() if job.submission_id]
        submitted_jobs.sort(key=lambda job: job.start_time)
        return [_build_job_listing(job) for job in submitted_jobs]

    @contextmanager
    def _translate_api_errors(self) -> Iterator[None]:
        try:
            yield
        except AuthenticationError as error:
            raise BroadsheetError(
                f"{self._address} refused the token; put the cluster's token in ~/.ray/auth_token or RAY_AUTH_TOKEN"
            ) from error
        except OSError as error:
            raise BroadsheetError(
                f"cannot reach Ray Jobs at {self._address}; `ray dashboard cluster.yaml` opens a tunnel to it"
            ) from error
        except RuntimeError as error:
            cause = format_single_line(error)[-MAX_ERROR_LENGTH:]
            raise BroadsheetError(f"the request to {self._address} failed: {cause}") from error


def _iterate_synchronously(chunks: AsyncIterator[str]) -> Iterator[str]:
    async def receive_chunk() -> str | None:
        return await anext(chunks, None)

    with asyncio.Runner() as runner:
        while (chunk := runner.run(receive_chunk())) is not None:
            yield chunk


def _split_output_lines(log: str, job_id: str, has_ended: bool) -> list[str]:
    """Return the complete lines that the command has written to `log`."""
    output = internals.strip_job_log_header(log, job_id)
    if output is None:
        # Ray may write its header late. If the job ended without one, the whole log is the output.
        output = log if has_ended else ""
    *lines, unterminated_line = output.split("\n")
    if has_ended and unterminated_line:
        lines.append(unterminated_line)
    return lines


def _find_files_to_upload(arguments: Sequence[str]) -> list[Path]:
    """Return the relative paths of the files that an argument, or the value of a `key=value` argument, names."""
    values = [argument.partition("=")[2] for argument in arguments]
    candidates = {Path(os.path.normpath(text)) for text in (*arguments, *values)}
    paths = [path for path in candidates if not path.is_absolute() and os.path.isfile(path)]
    for path in paths:
        if ".." in path.parts:
            raise BroadsheetError(f"cannot upload {path} with the job; move it into the working directory")
    total_bytes = sum(path.stat().st_size for path in paths)
    if total_bytes > MAX_UPLOAD_BYTES:
        raise BroadsheetError(
            f"the files in the command total {total_bytes:,} bytes, and at most {MAX_UPLOAD_BYTES >> 20} MB can be "
            "uploaded with a job; put them on S3"
        )
    return paths


def _copy_files(relative_paths: Sequence[Path], output_directory: Path) -> None:
    for path in relative_paths:
        (output_directory / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(path, output_directory / path)


def _build_job_listing(job: JobDetails) -> JobListing:
    return JobListing(
        job=job.submission_id,
        status=job.status.value.lower(),
        started=datetime.fromtimestamp(job.start_time // 1000, UTC),
        exit_code=job.driver_exit_code,
        command=job.entrypoint.removeprefix(f"{ENTRYPOINT} "),
    )
