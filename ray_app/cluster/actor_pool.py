"""The size and the resources of the pool of model actors in a Ray Data job."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ray_app.cluster.capacity import Capacity, NodeResources, ResourceRequest
from ray_app.cluster.connection import Cluster, count_threads_per_worker

if TYPE_CHECKING:
    import ray.data
    import torch

# An actor that reserved a whole CPU could starve the decoding tasks, and one that reserved 0 could run on the head.
ACTOR_CPUS = 0.01
DECODER_CPUS = 0.95
DECODER_MEMORY_BYTES = 1 << 30
MAX_DECODERS_PER_ACTOR = 64
MAX_INPUT_BLOCKS = 10_000  # Ray Data starts one task for each block.
AUTOSCALING_CPUS_PER_ACTOR = 4  # For an actor that could use a whole node.
MIN_ROWS_FOR_QUEUEING = 8  # Per actor and concurrent call.


@dataclass(frozen=True)
class ActorRequirements:
    """What determines a job's default pool. The first three attributes apply only without GPUs.

    Attributes:
        cpu_count: The CPUs that one actor can keep busy, or None for a whole node.
        memory_bytes: The memory that one actor needs.
        max_useful_count: The number of actors among which the work divides evenly, or None if there is no limit.
        uses_decoders: Whether an actor on a GPU starts decoding tasks.
    """

    cpu_count: int | None = None
    memory_bytes: int = 0
    max_useful_count: int | None = None
    uses_decoders: bool = False

    def count_actors(self, node: NodeResources) -> int:
        """Return the number of actors that keep the CPUs of `node` busy and fit into its memory, and at least 1."""
        actor_count = math.ceil(node.cpu_count / self.cpu_count) if self.cpu_count else 1
        if node.memory_bytes and self.memory_bytes:
            actor_count = min(actor_count, node.memory_bytes // self.memory_bytes)
        return max(actor_count, 1)


DEFAULT_REQUIREMENTS = ActorRequirements()


@dataclass(frozen=True)
class ActorPoolConfig:
    """The number of actors, and the resources of each.

    Attributes:
        initial_size: The number of actors that start immediately.
        max_size: The number to which the pool grows while inputs are queued.
        gpus_per_actor: A value in [0, 1].
        actors_per_node: Without GPUs and `reserved_cpus`, the number of actors that share the CPUs of a node.
        reserved_cpus: Without GPUs, the CPUs that each actor reserves, so that a node gets actors by its size.
        decoders_per_actor: The limit on an actor's concurrent calls, each of which has one decoding task. With 0, an
            actor takes one call at a time and starts no task.
        decoder_memory_bytes: The memory that a decoding task reserves.
        adds_nodes: Whether the pool needs nodes that an autoscaling cluster has yet to start.
    """

    initial_size: int
    max_size: int
    gpus_per_actor: float
    actors_per_node: int = 1
    reserved_cpus: int = 0
    decoders_per_actor: int = 0
    decoder_memory_bytes: int = 0
    adds_nodes: bool = False

    @classmethod
    def from_cluster(
        cls, cluster: Cluster, request: ResourceRequest, requirements: ActorRequirements = DEFAULT_REQUIREMENTS
    ) -> ActorPoolConfig:
        """Return the pool for `request`: by default one actor per GPU, or without GPUs as `requirements` determine."""
        current_capacity = cluster.get_current_capacity()
        max_capacity = cluster.get_max_capacity()
        gpus_per_actor = max_capacity.resolve_gpus_per_worker(request)
        if gpus_per_actor:
            max_size = request.workers or max_capacity.count_worker_slots(gpus_per_actor)
            initial_size = min(max_size, current_capacity.count_worker_slots(gpus_per_actor))
            pool = cls(max(initial_size, 1), max_size, gpus_per_actor, adds_nodes=initial_size < max_size)
            return pool._add_decoders(current_capacity, max_capacity) if requirements.uses_decoders else pool

        max_cpu_capacity = max_capacity.select_cpu_only_nodes()
        if max_cpu_capacity.cpu_count > current_capacity.select_cpu_only_nodes().cpu_count:
            return cls._from_autoscaling_cpu_nodes(max_cpu_capacity, request.workers, requirements)
        return cls._from_running_nodes(current_capacity, request.workers, requirements)

    def _add_decoders(self, current_capacity: Capacity, max_capacity: Capacity) -> ActorPoolConfig:
        """Return a copy whose decoding tasks fit on the running nodes, or on the CPU nodes and the actors' nodes.

        The autoscaler would satisfy any further demand for CPUs by starting nodes with GPUs that the job does not use.
        """
        cpus_beside_gpus = max_capacity.count_cpus_for_gpus(self.max_size * self.gpus_per_actor)
        cpu_count = max(current_capacity.cpu_count, max_capacity.select_cpu_only_nodes().cpu_count + cpus_beside_gpus)
        # It is 0 if a node type declares no memory, in which case the autoscaler could not satisfy a reservation.
        memory_per_cpu = min(node.memory_bytes // node.cpu_count for node in max_capacity.nodes if node.cpu_count)
        return replace(
            self,
            decoders_per_actor=max(min(cpu_count // self.max_size, MAX_DECODERS_PER_ACTOR), 1),
            decoder_memory_bytes=min(DECODER_MEMORY_BYTES, memory_per_cpu),
        )

    @classmethod
    def _from_running_nodes(
        cls, capacity: Capacity, requested_size: int | None, requirements: ActorRequirements
    ) -> ActorPoolConfig:
        nodes = [node for node in capacity.nodes if node.cpu_count]
        node_count = max(len(nodes), 1)
        slot_count = sum(map(requirements.count_actors, nodes))
        size = requested_size or max(min(slot_count, requirements.max_useful_count or slot_count), node_count)
        if len({node.cpu_count for node in nodes}) <= 1 or size <= node_count:
            return cls(size, size, gpus_per_actor=0, actors_per_node=math.ceil(size / node_count))
        # Ray would give each node the same number of actors, unless they reserve CPUs.
        min_node_cpus = min(node.cpu_count for node in nodes)
        min_node_actor_count = math.ceil(size * min_node_cpus / capacity.cpu_count)
        return cls(size, size, gpus_per_actor=0, reserved_cpus=max(min_node_cpus // min_node_actor_count, 1))

    @classmethod
    def _from_autoscaling_cpu_nodes(
        cls, capacity: Capacity, requested_size: int | None, requirements: ActorRequirements
    ) -> ActorPoolConfig:
        requirements = replace(requirements, cpu_count=requirements.cpu_count or AUTOSCALING_CPUS_PER_ACTOR)
        busy_cpu_count = max(node.cpu_count // requirements.count_actors(node) for node in capacity.nodes)
        reserved_cpus = min(busy_cpu_count, *(node.cpu_count for node in capacity.nodes))
        slot_count = sum(node.cpu_count // reserved_cpus for node in capacity.nodes)
        size = min(requested_size or slot_count, slot_count)
        return cls(size, size, gpus_per_actor=0, reserved_cpus=reserved_cpus, adds_nodes=True)

    def limit_size(self, max_size: int) -> ActorPoolConfig:
        """Return a copy with at most `max_size` actors."""
        return replace(self, initial_size=min(self.initial_size, max_size), max_size=min(self.max_size, max_size))

    def describe_missing_nodes(self, capacity: Capacity) -> str | None:
        """Return what the pool waits for, or None if the running nodes, which have `capacity`, can hold all of it."""
        if self.gpus_per_actor:
            required_count, running_count = math.ceil(self.max_size * self.gpus_per_actor), capacity.gpu_count
        else:
            required_count, running_count = self.max_size * self.reserved_cpus, capacity.cpu_count
        if required_count <= running_count:
            return None
        resource_name = "GPUs" if self.gpus_per_actor else "CPUs"
        return f"nodes: the job can use {required_count} {resource_name}, and {running_count} are up"

    def map_rows(
        self, dataset: ray.data.Dataset, row_count: int, actor_class: type, *constructor_arguments: object
    ) -> ray.data.Dataset:
        """Return the output of this pool of `actor_class`, which is called with a table of one row of `dataset`."""
        import ray.data

        call_count = max(min(self.decoders_per_actor, math.ceil(row_count / self.max_size)), 1)
        # Ray queues a second input for each call. Of few rows, the first actor to start would then take too many.
        queues_inputs = self.adds_nodes or row_count >= MIN_ROWS_FOR_QUEUEING * self.max_size * call_count
        if not queues_inputs:
            dataset.context.autoscaling_config.actor_pool_util_upscaling_threshold = 1
        strategy = ray.data.ActorPoolStrategy(
            min_size=1,  # The job then continues however many nodes are lost.
            initial_size=self.initial_size,
            max_size=self.max_size,
            max_tasks_in_flight_per_actor=None if queues_inputs else call_count,
            max_concurrent_calls_per_actor=call_count,
            enable_true_multi_threading=call_count > 1,
        )
        return dataset.map_batches(
            actor_class,
            fn_constructor_args=constructor_arguments,
            compute=strategy,
            num_cpus=self.reserved_cpus or ACTOR_CPUS,
            num_gpus=self.gpus_per_actor,
            batch_size=1,
            batch_format="pyarrow",
        )

    def count_actor_threads(self) -> int:
        """Return the number of threads with which the calling actor runs its model."""
        if self.gpus_per_actor:
            return 1
        return self.reserved_cpus or count_threads_per_worker(self.actors_per_node)

    def init_actor_device(self) -> torch.device:
        """Set torch's thread count for the calling actor, and return the actor's device."""
        import torch

        from models.devices import get_reserved_device

        torch.set_num_threads(self.count_actor_threads())
        return get_reserved_device(self.gpus_per_actor > 0)
