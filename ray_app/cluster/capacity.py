"""The CPUs and GPUs of a cluster, and the number of workers that they can run."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from broadsheet.errors import BroadsheetError


class NodeResources(NamedTuple):
    cpu_count: int
    gpu_count: int
    memory_bytes: int = 0  # The memory that Ray can reserve for workers, or 0 if a node type does not declare it.

    @classmethod
    def from_ray_resources(cls, resources: Mapping[str, float]) -> NodeResources:
        """Convert the resource dictionary of a Ray node or node type."""
        return cls(int(resources.get("CPU", 0)), int(resources.get("GPU", 0)), int(resources.get("memory", 0)))


@dataclass(frozen=True)
class ResourceRequest:
    """The values of --workers and --gpus-per-worker. None selects a default from the cluster's capacity."""

    workers: int | None = None
    gpus_per_worker: float | None = None


@dataclass(frozen=True)
class Capacity:
    """The resources of a set of nodes."""

    nodes: list[NodeResources]

    @classmethod
    def from_launcher_config(cls, config: Mapping[str, Any]) -> Capacity:
        """Return the largest cluster that the autoscaler can start from `config`, preferring nodes with GPUs."""
        node_types = config["available_node_types"]
        head_type_name = config["head_node_type"]
        max_worker_nodes = config["max_workers"]
        worker_nodes = []
        for type_name, node_type in node_types.items():
            default_count = 0 if type_name == head_type_name else max_worker_nodes
            node = NodeResources.from_ray_resources(node_type.get("resources", {}))
            worker_nodes += [node] * node_type.get("max_workers", default_count)
        worker_nodes.sort(key=lambda node: (node.gpu_count, node.cpu_count), reverse=True)
        head_node = NodeResources.from_ray_resources(node_types[head_type_name].get("resources", {}))
        return cls([head_node, *worker_nodes[:max_worker_nodes]])

    @property
    def cpu_count(self) -> int:
        return sum(node.cpu_count for node in self.nodes)

    @property
    def gpu_count(self) -> int:
        return sum(node.gpu_count for node in self.nodes)

    def select_cpu_only_nodes(self) -> Capacity:
        """Return the capacity of the nodes that have CPUs and no GPU."""
        return Capacity([node for node in self.nodes if node.cpu_count and not node.gpu_count])

    def count_cpus_for_gpus(self, gpu_count: float) -> int:
        """Return the minimum number of CPUs on nodes that provide `gpu_count` GPUs."""
        cpus_per_gpu = min((node.cpu_count / node.gpu_count for node in self.nodes if node.gpu_count), default=0)
        return math.ceil(gpu_count * cpus_per_gpu)

    def count_worker_slots(self, gpus_per_worker: float) -> int:
        """Return the maximum number of workers with `gpus_per_worker` in [0, 1]. At 0, each needs one CPU."""
        if not gpus_per_worker:
            return self.cpu_count
        usable_gpu_count = sum(min(node.gpu_count, node.cpu_count) for node in self.nodes)
        workers_per_gpu = math.floor(1 / gpus_per_worker + 1e-9)
        return usable_gpu_count * workers_per_gpu

    def resolve_gpus_per_worker(self, request: ResourceRequest) -> float:
        """Return the GPU count per worker: `request.gpus_per_worker`, or by default 1 if the cluster has a GPU.

        Raises:
            BroadsheetError: If `request.workers` exceeds the cluster's capacity. Ray would wait indefinitely.
        """
        if self.cpu_count == 0:
            raise BroadsheetError("the cluster has 0 CPUs available for jobs; add a worker node")
        gpus_per_worker = request.gpus_per_worker
        if gpus_per_worker is None:
            gpus_per_worker = min(self.gpu_count, 1)
        worker_count = request.workers or 1
        max_workers = self.count_worker_slots(gpus_per_worker)
        if worker_count > max_workers:
            raise BroadsheetError(
                f"--workers={worker_count} with --gpus-per-worker={gpus_per_worker:g} exceeds the cluster's maximum "
                f"of {max_workers} workers ({self.cpu_count} CPUs, {self.gpu_count} GPUs)"
            )
        return gpus_per_worker
