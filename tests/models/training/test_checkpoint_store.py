from dataclasses import replace

import pytest

from broadsheet import storage
from models.training.checkpoint_store import CheckpointStore


@pytest.fixture
def store(tmp_path):
    """A store with complete checkpoints at steps 4 and 8, and an incomplete one at step 12."""
    store = CheckpointStore(str(tmp_path), partition_count=2, steps_per_epoch=4)
    store.commit_checkpoint(store.get_checkpoint_uri(4), [(4, 0.5)])
    store.commit_checkpoint(store.get_checkpoint_uri(8), [(4, 0.5), (8, 0.25)])
    storage.write_file(f"{store.get_checkpoint_uri(12)}/state/weights.pt", b"")
    return store


@pytest.mark.parametrize(("max_step", "expected_step"), [(100, 8), (8, 8), (7, 4)])
def test_latest_checkpoint_is_complete_and_not_after_the_last_step(store, max_step, expected_step):
    assert store.find_latest(max_step) == (expected_step, store.get_checkpoint_uri(expected_step))


def test_run_without_an_earlier_checkpoint_starts_at_step_0(store):
    assert store.find_latest(3) == (0, None)


def test_steps_are_rescaled_to_the_current_epoch_length(store):
    rescaled_store = replace(store, steps_per_epoch=2)
    step, uri = rescaled_store.find_latest(100)
    assert step == 4
    assert rescaled_store.read_losses(uri) == [(2, 0.5), (4, 0.25)]


def test_checkpoint_with_another_partition_count_needs_conversion(store):
    uri = store.get_checkpoint_uri(8)
    assert not store.needs_conversion(uri)
    assert replace(store, partition_count=1).needs_conversion(uri)
