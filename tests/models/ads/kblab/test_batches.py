import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from models.ads.kblab.batches import generate_batch_builders, plan_lanes
from models.ads.kblab.preprocessing import KblabPreprocessor
from models.recipes.loader import load_recipe
from models.recipes.schema import TrainingConfig

STEPS_PER_EPOCH = 31  # For 301 boxes in batches of 10.


def create_page(first_number, labelled_count):
    """Return a page with one unlabelled box, and boxes whose labels are consecutive numbers that identify them."""
    box = {"x": 0, "y": 0, "width": 1, "height": 1, "text": None}
    labels = [None, *range(first_number, first_number + labelled_count)]
    boxes = pa.Table.from_pylist([{**box, "label": label} for label in labels])
    return {"image_uri": None, "issue_date": None, "read_boxes": lambda: boxes, "labelled_box_count": labelled_count}


def collect_box_weights(steps, worker_count):
    """Return, for each of `steps`, the nonzero weights in all workers' batches by box number."""
    recipe = load_recipe("ads-tiny", ["training.batch_size=10"])
    preprocessor = KblabPreprocessor(recipe.network, None)
    pages = [create_page(1, 1), create_page(2, 300)]
    step_weights = [{} for _ in steps]
    for rank in range(worker_count):
        builders = generate_batch_builders(pages, preprocessor, recipe, steps, rank, worker_count)
        for weights, build_batch in zip(step_weights, builders, strict=True):
            batch = build_batch()
            weights |= {number: weight for number, (weight,) in zip(batch.labels, batch.weights, strict=True) if weight}
    return step_weights


@settings(deadline=None)
@given(st.lists(st.integers(1, 40), min_size=1, max_size=30), st.integers(1, 20))
def test_lanes_have_equal_lengths_and_contain_every_box_once(box_counts, batch_size):
    lanes = plan_lanes(box_counts, TrainingConfig(batch_size=batch_size), epoch=0)
    expected = [[page_index, box_index] for page_index, count in enumerate(box_counts) for box_index in range(count)]
    assert sorted(np.concatenate(lanes).tolist()) == expected
    assert max(map(len, lanes)) - min(map(len, lanes)) <= 1


def test_weights_of_each_step_sum_to_one():
    step_weights = collect_box_weights(range(2 * STEPS_PER_EPOCH), worker_count=1)
    assert [len(weights) for weights in step_weights] == ([10] * 30 + [1]) * 2
    assert [sum(weights.values()) for weights in step_weights] == pytest.approx([1] * len(step_weights))


def test_each_epoch_has_a_different_order():
    step_weights = collect_box_weights(range(2 * STEPS_PER_EPOCH), worker_count=1)
    assert step_weights[:STEPS_PER_EPOCH] != step_weights[STEPS_PER_EPOCH:]


@pytest.mark.parametrize("worker_count", [2, 3, 10])
def test_resumed_steps_do_not_depend_on_the_worker_count(worker_count):
    expected = collect_box_weights(range(2 * STEPS_PER_EPOCH), worker_count=1)[25:]
    assert collect_box_weights(range(25, 2 * STEPS_PER_EPOCH), worker_count) == expected
