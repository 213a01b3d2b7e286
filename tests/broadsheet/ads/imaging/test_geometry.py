import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from broadsheet.ads.imaging.geometry import compute_covered_fractions

RECTANGLES = st.tuples(st.integers(0, 9), st.integers(0, 9), st.integers(1, 10), st.integers(1, 10))


@settings(deadline=None)
@given(RECTANGLES, st.lists(RECTANGLES, max_size=5))
def test_covered_fraction_of_overlapping_areas_equals_the_pixel_count(box, areas):
    covered = np.zeros((20, 20))
    for x, y, width, height in areas:
        covered[y : y + height, x : x + width] = 1
    x, y, width, height = box
    fraction = compute_covered_fractions(np.array([box]) / 20, np.array(areas) / 20)[0]
    assert fraction == pytest.approx(covered[y : y + height, x : x + width].mean(), abs=1e-9)


def test_box_without_area_is_fully_inside_or_outside():
    boxes = np.array([[0.2, 0.2, 0, 0], [0.8, 0.8, 0.1, 0]])
    assert compute_covered_fractions(boxes, np.array([[0, 0, 0.5, 0.5]])) == pytest.approx([1, 0])


def test_10000_areas_give_the_pixel_count_in_linear_memory():
    rng = np.random.default_rng(0)
    areas = np.hstack([rng.integers(0, 3950, (10_000, 2)), rng.integers(1, 50, (10_000, 2))])
    boxes = np.hstack([rng.integers(0, 3000, (50, 2)), rng.integers(1, 1000, (50, 2))])
    covered = np.zeros((4000, 4000), bool)
    for x, y, width, height in areas:
        covered[y : y + height, x : x + width] = True
    expected = [covered[y : y + height, x : x + width].mean() for x, y, width, height in boxes]
    tracemalloc.start()
    fractions = compute_covered_fractions(boxes / 4000, areas / 4000)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert fractions == pytest.approx(expected, abs=1e-9)
    assert peak_bytes < 20e6
