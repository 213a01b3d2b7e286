from models.recipes.schema import TrainingConfig
from models.training.batches import adjust_config_to_worker_count

CONFIG = TrainingConfig(batch_size=16, learning_rate=1e-5)


def test_config_is_unchanged_for_few_workers():
    config, notes = adjust_config_to_worker_count(CONFIG, 4)
    assert config == CONFIG
    assert notes == []


def test_batch_size_is_unchanged_if_it_equals_the_worker_count():
    config, _ = adjust_config_to_worker_count(CONFIG, 16)
    assert config.batch_size == 16


def test_batch_size_and_learning_rate_grow_if_worker_count_exceeds_batch_size():
    config, notes = adjust_config_to_worker_count(CONFIG, 64)
    assert config.batch_size == 64
    assert config.learning_rate == 2e-5
    assert config.freeze_batch_norm
    assert "the batch size was raised to 64 and the learning rate to 2e-05" in notes[0]
