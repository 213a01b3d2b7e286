import numpy as np
import pyarrow as pa
import pytest

from broadsheet.ads.grouping.advertisements import group_advertisements
from broadsheet.ads.grouping.detections import Detection

BOX_COUNT = 4
UPPER_PAIR = (0, 0, 0.5, 0.2)


def group(is_ad, articles=(None,) * BOX_COUNT, detections=()):
    """Group a column of touching boxes, and return the box indices and the origin of each advertisement."""
    rows = [
        {"x": 0.0, "y": index / 10, "width": 0.5, "height": 0.1, "score": 0.9, "source_label": "ad", "article": article}
        for index, article in enumerate(articles)
    ]
    detections = [Detection(rectangle, 0.9) for rectangle in detections]
    results = group_advertisements(pa.Table.from_pylist(rows), np.array(is_ad, bool), detections)
    return [(region.box_indices, origin) for region, origin in results]


def test_delivery_separates_touching_advertisements_and_overrides_detections():
    groups = group([1, 1, 1, 1], "abbc", [UPPER_PAIR])
    assert groups == [([0], "delivery"), ([1, 2], "delivery"), ([3], "delivery")]


def test_delivered_group_around_other_boxes_is_split():
    assert group([1, 0, 0, 1], "abba") == [([0], "delivery"), ([3], "delivery")]


def test_boxes_outside_detections_are_merged():
    assert group([1, 1, 1, 1], detections=[UPPER_PAIR]) == [([0, 1], "detector"), ([2, 3], "boxes")]


def test_nested_detection_is_not_a_second_advertisement():
    assert group([1, 1, 0, 0], detections=[UPPER_PAIR, (0, 0, 0.5, 0.1)]) == [([0, 1], "detector")]


@pytest.mark.parametrize(("detection", "expected_groups"), [(UPPER_PAIR, []), ((0.6, 0, 0.4, 0.5), [([], "detector")])])
def test_detection_without_advertisement_boxes_counts_only_where_the_ocr_has_none(detection, expected_groups):
    assert group([0, 0, 0, 0], detections=[detection, detection]) == expected_groups
