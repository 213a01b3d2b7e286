"""Every use of a private or undocumented API of Ray or DeepSpeed. Each has a test that detects a breaking upgrade."""

import os
from collections.abc import Callable
from typing import Any


def start_local_ray(session_directory: str, **options: Any) -> None:
    """Start Ray on this machine with its logs and sockets in `session_directory`. `options` are for `ray.init`."""
    import ray

    ray.init(address="local", _temp_dir=session_directory, **options)


def build_backpressure_options(max_queued_count: int) -> dict[str, int]:
    """Return the options that pause a generator task while `max_queued_count` of its results are unread."""
    return {"_generator_backpressure_num_objects": max_queued_count}


def is_submitted_job() -> bool:
    """Return whether the Ray Jobs API started this process."""
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def strip_job_log_header(log: str, job_id: str) -> str | None:
    """Return the part of `log` after Ray's line that announces the job's entrypoint, or None without that line."""
    _, marker, remainder = log.partition(f"Running entrypoint for job {job_id}: ")
    if not marker:
        return None
    return remainder.partition("\n")[2]


def create_trainer(worker_function: Callable[[], None], **options: Any) -> Any:
    """Return a Ray Train trainer that runs `worker_function` on each worker and creates no process group.

    `TorchTrainer` would listen on every network interface, and would import torch on the driver.
    """
    from ray.train.backend import Backend, BackendConfig
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    class SharedGpuBackend(Backend):
        share_cuda_visible_devices = True  # NCCL needs each worker to see all GPUs of its node.

    class SharedGpuBackendConfig(BackendConfig):
        backend_cls = SharedGpuBackend

    return DataParallelTrainer(worker_function, backend_config=SharedGpuBackendConfig(), **options)


def build_worker_timeout_env(timeout_seconds: int) -> dict[str, str]:
    """Return the driver's environment variables that set how long Ray Train waits for its workers to start."""
    return {"RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": str(timeout_seconds)}


def is_worker_startup_timeout(error: Exception) -> bool:
    """Return whether Ray Train raised `error` because its workers did not start in time."""
    cause = getattr(error, "controller_failure", None)
    return type(cause).__name__ == "WorkerGroupStartupTimeoutError"


def bind_replica_to_loopback() -> None:
    """Bind the gRPC port that a Ray Serve replica opens after its constructor to 127.0.0.1.

    By default it listens on every network interface, and Ray has no setting for the address.
    """
    from ray.serve._private import replica

    add_port = replica.add_port_to_grpc_server
    replica.add_port_to_grpc_server = lambda server, address: add_port(server, "127.0.0.1:0")


def disable_deepspeed_op_builds() -> None:
    """Stop DeepSpeed from probing the compilers and, on a CPU, compiling an unused operator for 30 seconds."""
    import deepspeed

    deepspeed.ops.__compatible_ops__ = {}


def disable_gradient_averaging(engine: Any) -> None:
    """Skip the all-reduce of gradients in the backward pass of the DeepSpeed `engine`."""
    engine.enable_backward_allreduce = False
