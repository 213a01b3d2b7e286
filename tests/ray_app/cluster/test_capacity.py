import pytest

from broadsheet.errors import BroadsheetError
from ray_app.cluster.capacity import Capacity, NodeResources, ResourceRequest


@pytest.mark.parametrize(
    ("resources", "message"),
    [
        (ResourceRequest(workers=9), "--workers=9 with --gpus-per-worker=1 exceeds .* 8 workers"),
        (ResourceRequest(workers=129, gpus_per_worker=0), "--workers=129 with --gpus-per-worker=0 .* 128 workers"),
    ],
)
def test_request_above_the_capacity_is_rejected(resources, message):
    capacity = Capacity([NodeResources(16, 0), NodeResources(48, 4)] * 2)
    with pytest.raises(BroadsheetError, match=message):
        capacity.resolve_gpus_per_worker(resources)


def test_launcher_capacity_respects_the_global_worker_limit():
    node_types = {
        "head": {},
        "cpu": {"resources": {"CPU": 8}},
        "gpu": {"resources": {"CPU": 4, "GPU": 1}, "max_workers": 2},
    }
    config = {"available_node_types": node_types, "head_node_type": "head", "max_workers": 3}
    capacity = Capacity.from_launcher_config(config)
    assert capacity.cpu_count == 16
    assert capacity.gpu_count == 2
