import pytest

from ray_app.cluster.actor_pool import ActorPoolConfig
from ray_app.scoring.pipeline import count_input_blocks


@pytest.mark.parametrize(("shard_count", "expected"), [(3, 3), (128, 128), (500, 128), (8000, 1000), (10**6, 10_000)])
def test_shards_share_a_block_only_if_each_call_still_gets_many_blocks(shard_count, expected):
    pool = ActorPoolConfig(initial_size=2, max_size=2, gpus_per_actor=1, decoders_per_actor=4)
    assert count_input_blocks(shard_count, pool) == expected
