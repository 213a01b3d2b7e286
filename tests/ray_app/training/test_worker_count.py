from unittest.mock import Mock

import pytest

from models.recipes.loader import load_recipe
from models.training.task import TrainRequest
from ray_app.cluster.capacity import Capacity, NodeResources, ResourceRequest
from ray_app.training import driver


@pytest.fixture
def resolve_resources(monkeypatch):
    """A function that resolves a request on a node with eight GPUs, of which six are free."""
    monkeypatch.setattr(driver.ray, "available_resources", lambda: {"GPU": 6})
    cluster = Mock()
    cluster.get_max_capacity = cluster.get_current_capacity = lambda: Capacity([NodeResources(32, 8)])

    def resolve_request(batch_size, workers=None):
        recipe = load_recipe("ads", [f"training.batch_size={batch_size}"])
        return driver._resolve_resources(TrainRequest("model", recipe, workers), cluster)

    return resolve_request


def test_default_worker_count_is_the_free_gpu_count(resolve_resources):
    assert resolve_resources(batch_size=6) == (ResourceRequest(6, 1), [])


def test_default_worker_count_does_not_exceed_the_batch_size(resolve_resources):
    resources, (note,) = resolve_resources(batch_size=2)
    assert resources.workers == 2
    assert "at most 2 of 6 free GPUs" in note


def test_explicit_worker_count_may_exceed_the_batch_size(resolve_resources):
    assert resolve_resources(batch_size=1, workers=8) == (ResourceRequest(8, 1), [])
