import tracemalloc

import numpy as np

from broadsheet.ads.imaging.regions import merge_ad_boxes

BOXES = np.array(
    [
        (0, 0, 0.2, 0.2),  # The top of the left column.
        (0, 0.21, 0.2, 0.2),  # The bottom of the left column.
        (0.215, 0, 0.2, 0.1),  # The top of the right column.
        (0.21, 0.11, 0.2, 0.3),  # The bottom of the right column.
        (0.8, 0.8, 0.1, 0.1),  # Far from the others.
    ]
)
SCORES = np.array([1, 0.8, 1, 0, 1])


def test_neighbouring_ad_boxes_merge():
    regions = merge_ad_boxes(BOXES, SCORES, is_ad=np.full(len(BOXES), True))
    assert [region.box_indices for region in regions] == [[0, 1, 2, 3], [4]]


def test_ad_boxes_do_not_merge_if_the_region_would_cover_an_editorial_box():
    regions = merge_ad_boxes(BOXES, SCORES, is_ad=SCORES > 0.5)
    assert [region.box_indices for region in regions] == [[0, 1], [2], [4]]


def test_4000_boxes_merge_into_their_columns_in_linear_memory():
    boxes = np.array([(column / 40, row / 100, 0.024, 0.009) for column in range(40) for row in range(100)])
    scores = np.repeat(np.arange(40) % 2, 100)
    tracemalloc.start()
    regions = merge_ad_boxes(boxes, scores, scores > 0.5)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    odd_columns = [list(range(start, start + 100)) for start in range(100, 4000, 200)]
    assert [region.box_indices for region in regions] == odd_columns
    assert peak_bytes < 3e6
