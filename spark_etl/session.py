"""Opens a Spark session, in local mode, on a named master or under spark-submit, and reports its progress."""

import os
import sys
import tempfile
import threading
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from py4j.protocol import Py4JError
from pyspark.errors import PySparkRuntimeError
from pyspark.sql import SparkSession

from broadsheet.errors import BroadsheetError, format_single_line
from broadsheet.progress import ProgressCallback
from broadsheet.runtime import code_bundle
from broadsheet.runtime.system import get_cpu_count, set_environment_variables
from broadsheet.storage.retries import get_verified_endpoint_variables
from spark_etl.dataframes import is_local_master
from spark_etl.failures import explain_spark_failures

MASTER_VARIABLE = "BROADSHEET_SPARK_MASTER"
CLASS_ARCHIVE_PATH = Path(sys.prefix, "spark-classes.jsa")  # Written by scripts/archive-spark-classes.
MEGABYTES_PER_CORE = 640  # The JVM uses all the heap that it is given, and spills to disk what does not fit.
MIN_HEAP_MEGABYTES = 1024
EXECUTOR_TIMEOUT_SECONDS = 900  # The workers may still be booting.
EXECUTOR_PACKAGE_NAMES = ("broadsheet", "spark_etl")
MIN_CLUSTER_SHUFFLE_PARTITIONS = 200


@contextmanager
def open_spark_session(is_python_bound: bool = False) -> Iterator[SparkSession]:
    """Yield the active Spark session, or else start one and stop it on exit.

    Spark's exceptions in the body are replaced by ones that name the root cause.

    Args:
        is_python_bound: Whether the job spends most of its time in Python. The JVM's optimizing compiler then costs
            more than it saves, and is disabled.
    """
    active_session = SparkSession.getActiveSession()
    if active_session:
        with explain_spark_failures():
            yield active_session
        return
    master = _get_master_url()
    with tempfile.TemporaryDirectory(prefix="broadsheet-spark-") as scratch_directory:
        settings = _build_settings(master, scratch_directory, is_python_bound)
        with set_environment_variables(_build_environment(master)):
            spark = _start_session(settings)
            try:
                with explain_spark_failures():
                    _configure_session(spark, Path(scratch_directory))
                    yield spark
            finally:
                spark.stop()


def get_java_variables() -> dict[str, str]:
    """Return `JAVA_HOME` for the Java runtime that `make` installs on a machine that has none, if it is installed."""
    java_home = Path(sys.prefix, "jre")
    return {"JAVA_HOME": str(java_home)} if java_home.is_dir() else {}


def _get_master_url() -> str | None:
    """Return the master's URL, or None if spark-submit has already started the JVM with the user's settings."""
    if "PYSPARK_GATEWAY_PORT" in os.environ:
        return None
    return os.environ.get(MASTER_VARIABLE) or f"local[{get_cpu_count()}]"


def _build_environment(master: str | None) -> dict[str, str]:
    """Return the environment variables for the JVM."""
    variables = {"PYSPARK_PYTHON": sys.executable, "PYTHONSAFEPATH": "1", **get_java_variables()}
    if master and master.startswith("local"):
        variables["SPARK_LOCAL_IP"] = "127.0.0.1"
    elif os.environ.get("PYSPARK_PYTHON"):  # The cluster's nodes may have Python at another path.
        variables["PYSPARK_PYTHON"] = os.environ["PYSPARK_PYTHON"]
    return variables


def _build_settings(master: str | None, scratch_directory: str, is_python_bound: bool) -> dict[str, Any]:
    settings: dict[str, Any] = {
        "spark.ui.enabled": False,
        "spark.ui.showConsoleProgress": False,
        "spark.sql.warehouse.dir": scratch_directory,
        "spark.sql.session.timeZone": "UTC",
        "spark.executorEnv.PYTHONSAFEPATH": "1",  # Keeps the user's working directory off the import path.
        # Otherwise glibc spends a third of a page's time on merging the freed small blocks of the previous page's XML.
        "spark.executorEnv.GLIBC_TUNABLES": "glibc.malloc.mxfast=0",
    }
    worker_variables = code_bundle.get_forwarded_variables() | get_verified_endpoint_variables()
    for name, value in worker_variables.items():
        settings[f"spark.executorEnv.{name}"] = value
    if master is None:
        return settings
    settings["spark.master"] = master
    settings["spark.local.dir"] = scratch_directory
    settings["spark.driver.memory"] = f"{_compute_driver_megabytes()}m"
    settings["spark.driver.extraJavaOptions"] = " ".join(_build_java_options(is_python_bound))
    if master.startswith("local"):
        settings["spark.driver.host"] = "127.0.0.1"
        settings["spark.driver.bindAddress"] = "127.0.0.1"
    return settings


def _compute_driver_megabytes() -> int:
    """Return `MEGABYTES_PER_CORE` for each core, limited to a quarter of the physical memory."""
    physical_megabytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") >> 20
    megabytes = min(physical_megabytes // 4, get_cpu_count() * MEGABYTES_PER_CORE)
    return max(megabytes, MIN_HEAP_MEGABYTES)


def _build_java_options(is_python_bound: bool) -> list[str]:
    options = ["-XX:+UseParallelGC"]
    if is_python_bound:
        options.append("-XX:TieredStopAtLevel=1")
    if CLASS_ARCHIVE_PATH.is_file():
        options.append(f'"-XX:SharedArchiveFile={CLASS_ARCHIVE_PATH}"')
    return options


def _start_session(settings: dict[str, Any]) -> SparkSession:
    try:
        return SparkSession.builder.appName("broadsheet").config(map=settings).getOrCreate()
    except PySparkRuntimeError as error:
        raise BroadsheetError("Spark did not start: it needs Java 17 or newer, on PATH or in JAVA_HOME") from error
    except Py4JError as error:
        second_line = "".join(str(error).splitlines()[1:2])  # It contains the Java exception.
        cause = format_single_line(second_line).lstrip(": ")
        raise BroadsheetError(f"Spark did not start on {settings.get('spark.master')}: {cause}") from error


def _configure_session(spark: SparkSession, scratch_directory: Path) -> None:
    """Set the shuffle partition count. On a cluster, first send the code and wait for an executor."""
    context = spark.sparkContext
    if is_local_master(spark):
        spark.conf.set("spark.sql.shuffle.partitions", context.defaultParallelism)
        return
    archive_path = scratch_directory / "broadsheet-code.zip"
    _write_code_archive(archive_path)
    context.addPyFile(str(archive_path))
    _wait_for_executor(spark)
    if not context.getConf().contains("spark.sql.shuffle.partitions"):
        partition_count = max(2 * context.defaultParallelism, MIN_CLUSTER_SHUFFLE_PARTITIONS)
        spark.conf.set("spark.sql.shuffle.partitions", partition_count)


def _write_code_archive(archive_path: Path) -> None:
    with zipfile.ZipFile(archive_path, "w") as archive:
        for package_name in EXECUTOR_PACKAGE_NAMES:
            for path in (code_bundle.PACKAGE_ROOT / package_name).rglob("*.py"):
                archive.write(path, path.relative_to(code_bundle.PACKAGE_ROOT))


def _wait_for_executor(spark: SparkSession) -> None:
    """Run a trivial task within `EXECUTOR_TIMEOUT_SECONDS`. Spark itself would wait for an executor indefinitely."""
    context = spark.sparkContext
    start_time = time.monotonic()
    timer = threading.Timer(EXECUTOR_TIMEOUT_SECONDS, context.cancelAllJobs)
    timer.start()
    try:
        spark.range(1, numPartitions=1).collect()
    except Exception as error:
        if time.monotonic() - start_time >= EXECUTOR_TIMEOUT_SECONDS:
            raise BroadsheetError(
                f"{context.master} started no executor within {EXECUTOR_TIMEOUT_SECONDS} seconds: "
                "it has no free worker with enough cores and memory"
            ) from error
        raise
    finally:
        timer.cancel()


@contextmanager
def report_stage_progress(spark: SparkSession, activity: str, progress: ProgressCallback) -> Iterator[None]:
    """Call `progress` every second with the task counts of the active stages, while the body runs."""
    tracker = spark.sparkContext.statusTracker()
    stop_event = threading.Event()

    def poll_stages() -> None:
        while not stop_event.wait(1):
            stages = [stage for stage in map(tracker.getStageInfo, tracker.getActiveStageIds()) if stage]
            if stages:
                completed_count = sum(stage.numCompletedTasks for stage in stages)
                progress(activity, completed_count, sum(stage.numTasks for stage in stages))

    progress(activity, 0, None)
    thread = threading.Thread(target=poll_stages, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()
