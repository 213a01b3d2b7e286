import pytest

from ray_app.scoring.stage_timings import StageTimings


@pytest.mark.parametrize(
    ("fields", "expected_stage"),
    [
        ({"uses_gpus": True, "model_seconds": 40}, "decoding"),
        ({"uses_gpus": True, "model_seconds": 95, "decoding_seconds": 900}, "model"),
        ({"model_seconds": 95, "decoding_seconds": 98}, "decoding"),
        ({"model_seconds": 70, "decoding_seconds": 10}, "model"),
        ({"model_seconds": 20, "writing_seconds": 90}, "writing"),
    ],
)
def test_bottleneck_is_the_stage_that_does_not_wait(fields, expected_stage):
    timings = StageTimings(**fields, actor_intervals={0: 100})
    assert timings.find_bottleneck() == expected_stage
