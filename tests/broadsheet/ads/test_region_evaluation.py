import pytest

from broadsheet.ads.ground_truth.areas import WHOLE_PAGE, build_area_row
from broadsheet.ads.ground_truth.region_targets import RegionGroundTruth
from broadsheet.ads.region_evaluation import compute_average_precisions
from broadsheet.workspace import parquet
from broadsheet.workspace.schemas import AREAS_SCHEMA, RECTANGLE_COLUMNS, REGIONS_SCHEMA

TOP = (0, 0, 0.5, 0.4)
BOTTOM = (0, 0.5, 0.5, 0.4)


def create_page(page_id, *areas, annotated_categories=None):
    rows = [build_area_row(WHOLE_PAGE, "editorial") | {"annotated_categories": annotated_categories}, *areas]
    return {
        "page_id": page_id,
        "region_truth": RegionGroundTruth.from_areas(parquet.build_table(rows, AREAS_SCHEMA).to_pylist()),
    }


def create_regions(*regions):
    """Return a regions table from tuples of page id, category, rectangle and score."""
    rows = (
        {
            "page_id": page_id,
            "category": category,
            "score": score,
            **dict(zip(RECTANGLE_COLUMNS, rectangle, strict=True)),
        }
        for page_id, category, rectangle, score in regions
    )
    return parquet.build_table(rows, REGIONS_SCHEMA)


def test_average_precision_is_the_mean_over_iou_thresholds():
    regions = create_regions(("a", "advertisement", (0, 0, 0.5, 0.4 * 0.72), 0.9))
    (result,) = compute_average_precisions([create_page("a", build_area_row(TOP, "ad"))], regions)
    assert result["ap50"] == pytest.approx(1)
    assert result["ap"] == pytest.approx(0.5)  # An IoU of 0.72 passes five of ten thresholds.


def test_false_detection_with_a_higher_score_halves_the_precision():
    regions = create_regions(("a", "advertisement", BOTTOM, 0.9), ("a", "advertisement", TOP, 0.8))
    (result,) = compute_average_precisions([create_page("a", build_area_row(TOP, "ad"))], regions)
    assert result["ap"] == pytest.approx(0.5)


def test_detection_on_a_page_that_was_not_annotated_for_its_category_is_ignored():
    annotated_page = create_page(
        "a", build_area_row(TOP, "editorial") | {"category": "map"}, annotated_categories=["map"]
    )
    regions = create_regions(("b", "map", TOP, 0.9), ("a", "map", TOP, 0.8))
    results = compute_average_precisions([annotated_page, create_page("b")], regions)
    assert results == [{"category": "map", "pages": 1, "areas": 1, "ap": pytest.approx(1), "ap50": pytest.approx(1)}]


def test_category_without_detections_has_zero_precision():
    (result,) = compute_average_precisions([create_page("a", build_area_row(TOP, "ad"))], create_regions())
    assert result["ap"] == 0
