from datetime import date, timedelta

import numpy as np
import pyarrow as pa
import pytest

from models.ads.context.batches import generate_batch_builders
from models.ads.context.preprocessing import ContextPreprocessor
from models.ads.preprocessing import NO_WEEKDAY
from models.recipes.loader import load_recipe


def create_page(labels, issue_date=None):
    """Return a page without a scan, with one box per label on a 10x10 grid."""
    boxes = [
        {"x": index % 10 / 10, "y": index // 10 % 10 / 10, "width": 0.1, "height": 0.1, "text": "word " * 30}
        | {"label": label}
        for index, label in enumerate(labels)
    ]
    labelled_count = sum(label is not None for label in labels)
    return {
        "image_uri": None,
        "issue_date": issue_date,
        "read_boxes": lambda: pa.Table.from_pylist(boxes),
        "labelled_box_count": labelled_count,
    }


def build_batches(pages, steps, *overrides, rank=0, worker_count=1):
    recipe = load_recipe("ads", ["network.members=2", *overrides])
    builders = generate_batch_builders(pages, ContextPreprocessor(recipe.network), recipe, steps, rank, worker_count)
    return [build_batch() for build_batch in builders]


def build_uneven_batches(steps, **worker_options):
    """Return batches of two pages, out of two with one advertisement and one with 300 editorial boxes."""
    pages = [create_page([1]), create_page([0] * 300), create_page([1])]
    return build_batches(pages, steps, "training.batch_size=2", "training.views=1", **worker_options)


def test_two_workers_divide_the_batches_of_one_worker():
    expected_batches = build_uneven_batches(range(8))[3:]
    batches_by_rank = [build_uneven_batches(range(3, 8), rank=rank, worker_count=2) for rank in (0, 1)]
    for expected, *worker_batches in zip(expected_batches, *batches_by_rank, strict=True):
        positions = np.concatenate([batch.inputs["position"][batch.weights[:, 0] > 0] for batch in worker_batches])
        assert np.array_equal(positions, expected.inputs["position"])
        assert sum(batch.weights.sum() for batch in worker_batches) == pytest.approx(expected.weights.sum())


def test_page_weight_is_proportional_to_its_box_count():
    batch = next(batch for batch in build_uneven_batches(range(8)) if 0 < batch.labels.mean() < 1)
    large_page_weight = batch.weights[batch.labels == 0].sum()
    small_page_weight = batch.weights[batch.labels == 1].sum()
    assert large_page_weight == pytest.approx(300 * small_page_weight, rel=1e-4)


def test_unlabelled_boxes_have_zero_weight():
    for batch in build_batches([create_page([None, 1] * 50)], range(6)):
        assert np.array_equal(batch.weights[:, 0] > 0, batch.labels == 1)


def test_held_out_page_has_zero_weight_only_for_its_member():
    page = {**create_page([1] * 100), "held_out_by": 1}
    for batch in build_batches([page], range(6)):
        assert batch.weights[:, 0].all()
        assert not batch.weights[:, 1].any()


def test_weekday_with_too_few_issues_is_hidden():
    four_mondays = [date(1921, 3, 7) + timedelta(weeks=week) for week in range(4)]
    same_tuesday = [date(1921, 3, 8)] * 4
    pages = [create_page([1], issue_date) for issue_date in four_mondays + same_tuesday]
    weekdays = {batch.inputs["weekday"][0] for batch in build_batches(pages, range(32))}
    assert weekdays == {0, NO_WEEKDAY}
