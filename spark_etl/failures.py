"""Reduces the stack trace of a failed Spark job to its cause."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException

from broadsheet.errors import BroadsheetError

# A Python worker's OSError, as in "PermissionError: [Errno 13] Permission denied: '/data/file'".
_OS_ERROR = re.compile(r"\b(?!Connection|BrokenPipe)\w+Error: \[Errno \d+\] (.+)")
_JAVA_FILE_ERROR = re.compile(
    r"\bjava\.(?:io\.(?:IO|FileNotFound)|nio\.file\.\w+)Exception: "
    r"(.*(?:No space left|quota exceeded|File too large|Read-only|Permission denied|Failed to create|open files).*)"
)
_ANY_ERROR = re.compile(r"^\s*(?:Caused by: |: )?([\w.$]+(?:Error|Exception): .+)", re.MULTILINE)


class SparkJobError(Exception):
    """An unexpected failure. Unlike `BroadsheetError`, it keeps the log with the full stack trace."""


@contextmanager
def explain_spark_failures() -> Iterator[None]:
    """Replace Spark's exceptions, whose messages end in a Java stack trace, by ones that name the cause."""
    try:
        yield
    except (Py4JJavaError, PySparkException) as error:
        raise convert_stack_trace(str(error)) from error


def convert_stack_trace(stack_trace: str) -> Exception:
    """Return an exception whose message is the root cause in `stack_trace`."""
    relayed_messages = re.findall(r"\bbroadsheet\.errors\.BroadsheetError: (.+)", stack_trace)
    if relayed_messages:
        return BroadsheetError(relayed_messages[-1])
    java_error = _JAVA_FILE_ERROR.search(stack_trace)
    if java_error:
        return BroadsheetError(
            f"Spark cannot write its temporary files: {java_error[1]}; "
            "free some space, or set TMPDIR to another directory"
        )
    os_error = _OS_ERROR.search(stack_trace)
    if os_error:
        return BroadsheetError(f"a file operation failed in a Spark task: {os_error[1]}")
    causes = _ANY_ERROR.findall(stack_trace) or [stack_trace.strip().partition("\n")[0]]
    return SparkJobError(causes[-1][:250])
