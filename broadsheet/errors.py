"""The exception types: `BroadsheetError` stops a job, and `InvalidFileError` rejects one input file."""

import re
from typing import Any

_RELAYED_JOB_ERROR = re.compile(r"^\s*broadsheet\.errors\.BroadsheetError: (.+)$", re.MULTILINE)


class BroadsheetError(Exception):
    """Stops the job. The message is one line that names the cause."""


class NoEvaluationDataError(BroadsheetError):
    """There is no ground truth outside the models' training sets."""


class EditConflictError(BroadsheetError):
    """A label was changed by another client after this one read it."""


class ModelUnavailableError(BroadsheetError):
    """The workspace has a model's predictions, but the model's directory cannot be found."""


class InvalidFileError(Exception):
    """Rejects one input file while the job continues. The message becomes the reject's reason."""


class MissingFileError(InvalidFileError):
    """The storage is reachable, and the file does not exist."""


def format_single_line(error: BaseException | str) -> str:
    """Return the message of `error` with each run of whitespace replaced by one space."""
    return " ".join(str(error).split())


def get_first_validation_error(error: Any) -> tuple[list[str], str]:
    """Return the key path and the message of the first entry in a pydantic or FastAPI validation error."""
    first_error = error.errors()[0]
    key_path = [str(key) for key in first_error["loc"]]
    return key_path, first_error["msg"].removeprefix("Value error, ")


def build_unshared_path_error(path: str) -> BroadsheetError:
    """Return the error for a worker on whose machine the driver's local `path` does not exist."""
    return BroadsheetError(
        f"a worker cannot see {path}; on a cluster, use an s3:// URI or a directory that is mounted on every node"
    )


def find_job_error_message(error: BaseException) -> str | None:
    """Return the message of the `BroadsheetError` that `error` is or that a worker raised, or None if there is none."""
    ray_task_cause = getattr(error, "cause", None)
    if isinstance(ray_task_cause, BroadsheetError):
        return find_job_error_message(ray_task_cause)
    if isinstance(error, BroadsheetError):
        return format_single_line(error)
    # Spark, Ray Data and Ray Train wrap a worker's exception in their own, and relay the original as traceback text.
    relayed_messages = _RELAYED_JOB_ERROR.findall(str(error))
    return relayed_messages[-1] if relayed_messages else None
