"""Connects the training workers in a torch process group, and assigns each its device, threads and directory."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import psutil
import ray.train
import torch
import torch.distributed as dist
from ray.train.collective import broadcast_from_rank_zero

from broadsheet.runtime.system import create_server_socket
from models.devices import get_reserved_device
from models.training.task import WorkerContext
from ray_app.cluster.connection import count_threads_per_worker
from ray_app.training.deepspeed_engine import resolve_training_precision
from ray_app.training.run_config import TrainingRunConfig

# It allows for a rank that downloads a backbone or uploads a checkpoint. Ray detects dead workers independently.
PROCESS_GROUP_TIMEOUT = timedelta(hours=2)


@contextmanager
def init_process_group(run: TrainingRunConfig) -> Iterator[WorkerContext]:
    """Join the process group for the duration of the block, and yield the calling worker's context."""
    device = _select_device(uses_gpu=run.gpus_per_worker > 0)
    rank = ray.train.get_context().get_world_rank()
    world_size = ray.train.get_context().get_world_size()
    node_id = ray.get_runtime_context().get_node_id()
    if run.is_embedded:
        store: dist.Store = dist.FileStore(f"{run.scratch_directory}/workers", world_size)
    else:
        store = _create_tcp_store(rank, world_size)
    node_ranks = _gather_node_ranks(store, node_id, rank, world_size)
    local_rank = node_ranks.index(rank)

    os.environ.update(
        DS_ACCELERATOR=device.type,
        RANK=str(rank),
        WORLD_SIZE=str(world_size),
        LOCAL_RANK=str(local_rank if device.index is None else device.index),  # DeepSpeed uses it as the device index.
        LOCAL_SIZE=str(len(node_ranks)),
    )
    # By default Gloo resolves the host name, which may give the loopback address.
    os.environ.setdefault("GLOO_SOCKET_IFNAME", _find_cluster_interface())
    torch.set_num_threads(count_threads_per_worker(len(node_ranks)))
    node_directory = Path(run.scratch_directory, node_id)
    node_directory.mkdir(parents=True, exist_ok=True)

    is_cuda = device.type == "cuda"
    dist.init_process_group(
        backend="nccl" if is_cuda else "gloo",
        store=store,
        rank=rank,
        world_size=world_size,
        timeout=PROCESS_GROUP_TIMEOUT,
        device_id=device if is_cuda else None,
    )
    worker = WorkerContext(
        rank=rank,
        world_size=world_size,
        local_rank=local_rank,
        local_world_size=len(node_ranks),
        node_directory=node_directory,
        device=device,
        precision=resolve_training_precision(run.recipe.deepspeed, device),
        progress=run.report_progress,
    )
    try:
        yield worker
        dist.barrier()
        dist.destroy_process_group()
    finally:
        if local_rank == 0:
            shutil.rmtree(node_directory, ignore_errors=True)


def _select_device(uses_gpu: bool) -> torch.device:
    """Return the worker's device. A GPU also becomes torch's current CUDA device."""
    device = get_reserved_device(uses_gpu)  # It raises an error if torch cannot use the reserved GPU.
    if uses_gpu:
        from ray.train.torch import get_device

        device = get_device()
        torch.cuda.set_device(device)
    return device


def _gather_node_ranks(store: dist.Store, node_id: str, rank: int, world_size: int) -> list[int]:
    """Return the ranks of the workers on the node `node_id`.

    Ray's local ranks group workers by IP address, which containers with separate file systems may share.
    """
    store.set(f"node-of-{rank}", node_id)
    return [peer_rank for peer_rank in range(world_size) if store.get(f"node-of-{peer_rank}").decode() == node_id]


def _find_cluster_interface() -> str:
    """Return the name of the network interface that has the node's cluster address, or "" if there is none."""
    node_address = ray.util.get_node_ip_address()
    for interface_name, addresses in psutil.net_if_addrs().items():
        if any(address.address == node_address for address in addresses):
            return interface_name
    return ""


def _create_tcp_store(rank: int, world_size: int) -> dist.Store:
    """Return a store that listens only on the cluster address of rank 0."""
    if rank > 0:
        host, port = broadcast_from_rank_zero(None)
        return dist.TCPStore(host, port, world_size, timeout=PROCESS_GROUP_TIMEOUT)
    server_socket = create_server_socket(ray.util.get_node_ip_address(), 0)
    host, port = broadcast_from_rank_zero(server_socket.getsockname()[:2])
    return dist.TCPStore(
        host, port, world_size, is_master=True, timeout=PROCESS_GROUP_TIMEOUT, master_listen_fd=server_socket.detach()
    )
