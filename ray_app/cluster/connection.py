"""Connects to the Ray cluster at RAY_ADDRESS, or starts an embedded one that uses only the loopback interface."""

import os
import secrets
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
import yaml

from broadsheet.errors import BroadsheetError, format_single_line
from broadsheet.progress import ProgressCallback, discard_progress, report_wait
from broadsheet.runtime import code_bundle
from broadsheet.runtime.system import get_cpu_count, set_environment_variables
from broadsheet.storage.retries import get_verified_endpoint_variables
from ray_app import get_cluster_address, internals
from ray_app.cluster.capacity import Capacity, NodeResources

LOOPBACK_INTERFACE = "lo0" if sys.platform == "darwin" else "lo"
LAUNCHER_CONFIG_FILE = "ray_bootstrap_config.yaml"  # `ray up` writes it to the home directory on the head node.
NODE_JOIN_TIMEOUT_SECONDS = 300
MAX_ERROR_LENGTH = 300  # Of a message from Ray that an error of ours quotes.
WORKING_DIRECTORY_VARIABLE = "BROADSHEET_WORKING_DIRECTORY"
WORKER_VARIABLES = {
    "PYTHONSAFEPATH": "1",
    # By default glibc returns every large tensor to the kernel, and page faults take a third of each step.
    "MALLOC_MMAP_THRESHOLD_": str(1 << 30),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1",  # Hides the GPUs from tasks that reserve none, such as a summariser's.
}
_AUTH_TOKEN = secrets.token_hex(32)  # Ray reads the token once per process, so all embedded clusters share it.


@dataclass(frozen=True)
class Cluster:
    """A running Ray cluster, as seen from the driver."""

    scratch_directory: str  # On the driver's node. It is deleted when the job ends.
    is_embedded: bool

    def get_current_capacity(self) -> Capacity:
        """Return the resources of the nodes that are alive."""
        return Capacity([NodeResources.from_ray_resources(node["Resources"]) for node in ray.nodes() if node["Alive"]])

    def get_max_capacity(self) -> Capacity:
        """Return the resources that the cluster can scale up to."""
        config = {} if self.is_embedded else _read_launcher_config()
        if not config or config["provider"]["type"] == "local":  # That provider lists hosts without their resources.
            return self.get_current_capacity()
        return Capacity.from_launcher_config(config)


@contextmanager
def open_ray_cluster(spare_cpus: int = 0, progress: ProgressCallback = discard_progress) -> Iterator[Cluster]:
    """Connect to Ray, or start it, for the duration of the block. A nested call reuses the outer connection.

    Args:
        spare_cpus: Logical CPUs that an embedded cluster gets in addition to the machine's, so that it can run more
            training workers than it has CPUs.
        progress: Receives the hosts that the job waits for.
    """
    with ExitStack() as stack:
        scratch_directory = stack.enter_context(
            tempfile.TemporaryDirectory(prefix="broadsheet-ray-", ignore_cleanup_errors=True)
        )
        address = get_cluster_address()
        if not ray.is_initialized():
            if address:
                stack.enter_context(_connect_to_cluster(address, progress))
            else:
                stack.enter_context(_start_embedded_cluster(scratch_directory, spare_cpus))
        yield Cluster(scratch_directory, is_embedded=not address)


def build_runtime_env(extra_variables: Mapping[str, str]) -> dict[str, Any]:
    """Return the Ray runtime environment that ships this code and its environment variables to a cluster."""
    return {
        "py_modules": code_bundle.list_package_directories(),
        "excludes": ["__pycache__"],
        "env_vars": {**WORKER_VARIABLES, **code_bundle.get_forwarded_variables(), **extra_variables},
    }


def count_threads_per_worker(workers_per_node: int) -> int:
    """Return the thread count for the calling worker, if `workers_per_node` workers share the CPUs of its node."""
    node_id = ray.get_runtime_context().get_node_id()
    resources = next(node["Resources"] for node in ray.nodes() if node["NodeID"] == node_id)
    cpu_count = min(NodeResources.from_ray_resources(resources).cpu_count, get_cpu_count())
    return max(cpu_count // workers_per_node, 1)


def enter_driver_directory() -> None:
    """Change to the driver's working directory, so that a worker resolves relative paths as the user does."""
    os.chdir(os.environ[WORKING_DIRECTORY_VARIABLE])


@contextmanager
def _connect_to_cluster(address: str, progress: ProgressCallback) -> Iterator[None]:
    if "://" in address:
        raise BroadsheetError(
            f"RAY_ADDRESS={address} is a Ray Client address, which is not supported; "
            "run the job with `broadsheet submit`"
        )
    runtime_env = _build_driver_env()
    try:
        with _restore_sigterm_handler():
            ray.init(address=address, runtime_env=runtime_env)
    except (ConnectionError, ray.exceptions.AuthenticationError) as error:
        cause = format_single_line(error)[:MAX_ERROR_LENGTH]
        raise BroadsheetError(f"cannot connect to the Ray cluster at {address}: {cause}") from error
    try:
        _wait_for_static_nodes(progress)
        yield
    finally:
        ray.shutdown()


def _build_driver_env() -> dict[str, Any]:
    """Return the runtime environment for `ray.init`. In a submitted job, it has only what the job's own lacks.

    A job from `broadsheet submit` has all of `WORKER_VARIABLES`, and a job from KubeRay has none. Ray rejects a
    variable that both a submitted job and its driver set.
    """
    if internals.is_submitted_job():
        missing_variables = {name: value for name, value in WORKER_VARIABLES.items() if name not in os.environ}
        runtime_env: dict[str, Any] = {"env_vars": missing_variables}
    else:
        runtime_env = build_runtime_env({})
    runtime_env["env_vars"] |= get_verified_endpoint_variables()
    return runtime_env


def _read_launcher_config() -> dict[str, Any]:
    """Return the autoscaler's configuration, or {} if `ray up` did not start this node."""
    path = Path.home() / LAUNCHER_CONFIG_FILE
    return yaml.safe_load(path.read_text()) if path.is_file() else {}


def _wait_for_static_nodes(progress: ProgressCallback) -> None:
    """Wait until the hosts in `provider.worker_ips` have joined, because `ray up` returns before they have.

    Raises:
        BroadsheetError: If no host has joined within `NODE_JOIN_TIMEOUT_SECONDS`.
    """
    worker_ips = _read_launcher_config().get("provider", {}).get("worker_ips", ())
    deadline = time.monotonic() + NODE_JOIN_TIMEOUT_SECONDS
    # `ray.nodes` includes the head and dead nodes.
    while (joined_count := len(ray.nodes()) - 1) < len(worker_ips):
        if time.monotonic() >= deadline:
            if joined_count:
                return
            raise BroadsheetError(
                f"none of the hosts {', '.join(worker_ips)} joined the cluster within {NODE_JOIN_TIMEOUT_SECONDS} "
                "seconds; check auth.ssh_private_key in the launcher file, and the output of `ray monitor`"
            )
        report_wait(progress, f"{len(worker_ips) - joined_count} of the cluster's {len(worker_ips)} worker hosts")
        time.sleep(1)


@contextmanager
def _start_embedded_cluster(scratch_directory: str, spare_cpus: int) -> Iterator[None]:
    # Ray queries the metadata services of three cloud providers unless this file is in its home directory.
    Path(scratch_directory, LAUNCHER_CONFIG_FILE).write_text("{}")
    variables = {
        **WORKER_VARIABLES,
        "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN") or _AUTH_TOKEN,
        "GLOO_SOCKET_IFNAME": LOOPBACK_INTERFACE,
        "NCCL_SOCKET_IFNAME": LOOPBACK_INTERFACE,
        WORKING_DIRECTORY_VARIABLE: os.getcwd(),
    }
    runtime_env = {
        "env_vars": {"HOME": str(Path.home())},
        "worker_process_setup_hook": f"{__name__}.{enter_driver_directory.__name__}",
    }
    # A socket path has at most 107 bytes, which a long TMPDIR would exceed.
    session_parent = os.environ.get("RAY_TMPDIR", "/tmp")
    with (
        tempfile.TemporaryDirectory(prefix="bs", dir=session_parent, ignore_cleanup_errors=True) as session_directory,
        set_environment_variables(variables),
    ):
        try:
            with (
                set_environment_variables({"HOME": scratch_directory}),
                # Ray adds the working directory to its workers' sys.path, where a user's models/ would shadow ours.
                chdir(scratch_directory),
                _restore_sigterm_handler(),
            ):
                cpu_count = get_cpu_count() + spare_cpus
                internals.start_local_ray(
                    session_directory, num_cpus=cpu_count, include_dashboard=False, runtime_env=runtime_env
                )
            yield
        finally:
            ray.shutdown()


@contextmanager
def _restore_sigterm_handler() -> Iterator[None]:
    """Undo the SIGTERM handlers that `ray.init` installs, which exit without a message.

    A SIGTERM that Ray's handlers receive during the body is passed on to the restored handler.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handler = signal.getsignal(signal.SIGTERM) or signal.SIG_DFL
    try:
        yield
    except SystemExit:
        signal.signal(signal.SIGTERM, handler)
        signal.raise_signal(signal.SIGTERM)
        raise
    finally:
        signal.signal(signal.SIGTERM, handler)
