from dataclasses import dataclass

import pytest

from broadsheet.errors import BroadsheetError
from ray_app.cluster.actor_pool import ActorPoolConfig, ActorRequirements
from ray_app.cluster.capacity import Capacity, NodeResources, ResourceRequest

HEAD_NODE = NodeResources(cpu_count=0, gpu_count=0)
CPU_NODE = NodeResources(cpu_count=16, gpu_count=0)
GPU_NODE = NodeResources(cpu_count=48, gpu_count=4)


@dataclass
class FakeAutoscalingCluster:
    """A cluster that has `running_nodes`, and can add `additional_nodes`."""

    additional_nodes: list[NodeResources]
    running_nodes: tuple[NodeResources, ...] = (CPU_NODE, CPU_NODE)

    def get_current_capacity(self):
        return Capacity([HEAD_NODE, *self.running_nodes])

    def get_max_capacity(self):
        return Capacity(self.get_current_capacity().nodes + self.additional_nodes)


@pytest.mark.parametrize(
    ("resources", "expected_pool"),
    [
        (ResourceRequest(), ActorPoolConfig(initial_size=1, max_size=8, gpus_per_actor=1, adds_nodes=True)),
        (
            ResourceRequest(gpus_per_worker=0.5),
            ActorPoolConfig(initial_size=1, max_size=16, gpus_per_actor=0.5, adds_nodes=True),
        ),
        (ResourceRequest(workers=3), ActorPoolConfig(initial_size=1, max_size=3, gpus_per_actor=1, adds_nodes=True)),
        (ResourceRequest(gpus_per_worker=0), ActorPoolConfig(initial_size=2, max_size=2, gpus_per_actor=0)),
    ],
)
def test_pool_is_sized_for_the_maximum_capacity(resources, expected_pool):
    cluster = FakeAutoscalingCluster([GPU_NODE, GPU_NODE])
    assert ActorPoolConfig.from_cluster(cluster, resources) == expected_pool


def test_pool_above_the_maximum_capacity_is_rejected():
    cluster = FakeAutoscalingCluster([GPU_NODE, GPU_NODE])
    with pytest.raises(BroadsheetError, match="maximum of 8 workers"):
        ActorPoolConfig.from_cluster(cluster, ResourceRequest(workers=9))


def test_cpu_actors_reserve_cpus_if_the_cluster_can_add_cpu_nodes():
    cluster = FakeAutoscalingCluster([*[CPU_NODE] * 6, GPU_NODE])
    pool = ActorPoolConfig.from_cluster(cluster, ResourceRequest(gpus_per_worker=0))
    assert pool.max_size == 32
    assert pool.reserved_cpus == 4


@pytest.mark.parametrize(
    ("requirements", "expected_actors_per_node"),
    [
        (ActorRequirements(cpu_count=1), 16),
        (ActorRequirements(cpu_count=8), 2),
        (ActorRequirements(cpu_count=1, memory_bytes=8 << 30), 4),
        (ActorRequirements(cpu_count=1, memory_bytes=64 << 30), 1),
        (ActorRequirements(cpu_count=1, max_useful_count=3), 3),
    ],
)
def test_cpu_actors_are_limited_by_cpus_memory_and_work(requirements, expected_actors_per_node):
    cluster = FakeAutoscalingCluster([], (NodeResources(16, 0, memory_bytes=32 << 30),))
    pool = ActorPoolConfig.from_cluster(cluster, ResourceRequest(), requirements)
    assert pool.max_size == expected_actors_per_node
    assert pool.actors_per_node == expected_actors_per_node
    assert pool.decoders_per_actor == 0


def test_cpu_actors_reserve_cpus_on_nodes_of_different_sizes():
    cluster = FakeAutoscalingCluster([], (CPU_NODE, NodeResources(64, 0)))
    pool = ActorPoolConfig.from_cluster(cluster, ResourceRequest(), ActorRequirements(cpu_count=8))
    assert pool.max_size == 10
    assert pool.reserved_cpus == 8


def test_decoders_do_not_need_more_gpu_nodes_than_the_actors():
    cluster = FakeAutoscalingCluster([NodeResources(16, 1)] * 18, running_nodes=(CPU_NODE,))
    pool = ActorPoolConfig.from_cluster(cluster, ResourceRequest(workers=2), ActorRequirements(uses_decoders=True))
    assert pool.max_size * pool.decoders_per_actor == CPU_NODE.cpu_count + 2 * 16


@pytest.mark.parametrize(("node_memory", "expected_memory"), [(64 << 30, 1 << 30), (8 << 30, 1 << 29), (0, 0)])
def test_decoders_reserve_only_memory_that_every_node_has(node_memory, expected_memory):
    cluster = FakeAutoscalingCluster([], (NodeResources(16, 1, node_memory),))
    pool = ActorPoolConfig.from_cluster(cluster, ResourceRequest(), ActorRequirements(uses_decoders=True))
    assert pool.decoder_memory_bytes == expected_memory


@pytest.mark.parametrize(
    ("additional_nodes", "expected"),
    [
        ([GPU_NODE, GPU_NODE], "nodes: the job can use 8 GPUs, and 0 are up"),
        ([CPU_NODE], "nodes: the job can use 48 CPUs, and 32 are up"),
        ([], None),
    ],
)
def test_pool_describes_the_nodes_that_it_waits_for(additional_nodes, expected):
    cluster = FakeAutoscalingCluster(additional_nodes)
    pool = ActorPoolConfig.from_cluster(cluster, ResourceRequest())
    assert pool.describe_missing_nodes(cluster.get_current_capacity()) == expected
