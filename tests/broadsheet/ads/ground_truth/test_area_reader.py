import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from broadsheet.ads.ground_truth import coco
from broadsheet.ads.ground_truth.area_reader import read_areas
from broadsheet.ads.ground_truth.areas import PageAnnotation
from broadsheet.ads.ground_truth.exported_image import ExportedImage
from broadsheet.errors import BroadsheetError
from tests.deliveries import build_coco_json, write_files

BBOXES_BY_NAME = {"p1.jpg": [[100, 200, 500, 1000]], "p2.jpg": []}
FRENCH_COCO = build_coco_json(BBOXES_BY_NAME).replace("advertisement", "publicité")
# One advertisement, in COCO's pixels, in Label Studio's percent, and in fractions of the page.
AD_BBOX = {"bbox": [100, 200, 500, 1000]}
AD_PERCENT = {"x": 10, "y": 10, "width": 50, "height": 50}
EXPECTED_AD = (0.1, 0.1, 0.5, 0.5)


def read_content(directory, content, **options):
    """Write the text or bytes `content` to an areas file, and read it."""
    write_files(directory, {"areas.json": content})
    return read_areas(f"{directory}/areas.json", **options)


def read_document(directory, document, **options):
    return read_content(directory, json.dumps(document), **options)


def get_ads(area_file, name="p1.jpg"):
    ads = PageAnnotation.from_rows(area_file.areas[name]).ads
    return [tuple(round(coordinate, 6) for coordinate in ad) for ad in ads]


def build_coco(*annotations, size=(1000, 2000)):
    """Return a COCO document with `annotations` on p1.jpg, and none on p2.jpg."""
    document = json.loads(build_coco_json({"p1.jpg": [], "p2.jpg": []}, size))
    document["categories"].append({"id": 2, "name": "Photo"})
    document["annotations"] = [{"image_id": 0, "category_id": 1, **annotation} for annotation in annotations]
    return document


def build_task(*results):
    return {"data": {"image": "/data/upload/1/0a1b2c3d-p1.jpg"}, "annotations": [{"result": list(results)}]}


def build_result(result_type, result_id="a", **value):
    return {"id": result_id, "type": result_type, "original_width": 1000, "original_height": 2000, "value": value}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_areas_are_fractions_and_the_rest_of_a_listed_page_is_editorial(tmp_path, encoding):
    area_file = read_content(tmp_path, FRENCH_COCO.encode(encoding))
    assert [row["label"] for row in area_file.areas["p1.jpg"]] == ["editorial", "ad"]
    assert [row["label"] for row in area_file.areas["p2.jpg"]] == ["editorial"]
    assert get_ads(area_file) == [EXPECTED_AD]


def test_an_unknown_category_requires_the_ad_category_option(tmp_path):
    content = build_coco_json(BBOXES_BY_NAME, category="mainos")
    with pytest.raises(BroadsheetError, match="--ad-category"):
        read_content(tmp_path, content)
    assert get_ads(read_content(tmp_path, content, ad_categories=["mainos"])) == [EXPECTED_AD]


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (build_coco_json(BBOXES_BY_NAME)[:-5], "cannot read the areas"),
        ("{}", "not a COCO file"),
        (build_coco_json({"p.jpg": [[1, 2, 3]]}), r"p\.jpg: bbox\.3"),
        (build_coco_json({"p.jpg": [[1, 2, 3, 4]]}, size=(0, 0)), "no width and height"),
        (FRENCH_COCO.encode("cp1252"), "--encoding cp1252"),
        (build_coco_json(BBOXES_BY_NAME).replace('"image_id": 0', '"image_id": 9'), "not listed"),
    ],
)
def test_an_invalid_file_raises_an_error_with_the_cause(tmp_path, content, expected_message):
    with pytest.raises(BroadsheetError, match=expected_message):
        read_content(tmp_path, content)


def test_the_latest_label_studio_annotation_of_each_image_is_read(tmp_path):
    def build_submission(updated_at, rotation):
        rectangle = {"x": 50, "y": 10, "width": 40, "height": 10, "rotation": rotation}
        result = build_result("rectanglelabels", rectanglelabels=["Ad"], **rectangle)
        return {"updated_at": updated_at, "result": [result]}

    submissions = [build_submission("2", rotation=90), build_submission("1", rotation=0)]
    tasks = [
        {"data": {"image": "/data/upload/3/0a1b2c3d-p1.jpg"}, "annotations": submissions},
        {"data": {"image": "/data/local-files/?d=a%20b/p2.jpg"}, "annotations": [{"result": []}]},
        {"data": {"image": "s3://scans/p3.jpg"}, "annotations": [{"result": [], "was_cancelled": True}]},
    ]
    area_file = read_document(tmp_path, tasks)
    assert {name: len(rows) for name, rows in area_file.areas.items()} == {"p1.jpg": 2, "a b/p2.jpg": 1}
    assert get_ads(area_file) == [(0.3, 0.1, 0.2, 0.2)]


def test_encoding_option_decodes_a_legacy_file(tmp_path):
    assert get_ads(read_content(tmp_path, FRENCH_COCO.encode("cp1252"), encoding="cp1252")) == [EXPECTED_AD]


@pytest.mark.parametrize(
    "annotation",
    [
        {"bbox": [-150, 450, 1000, 500], "attributes": {"rotation": 90}},
        {"bbox": [100, 200, 500, 1000], "attributes": {"rotation": 180, "score": 1.0}},
        {"bbox": [100, 200, 500, 1000], "attributes": None, "score": None},
        {"bbox": [], "segmentation": [[100, 200, 600, 200, 600, 1200]]},
    ],
)
def test_coco_shapes_are_read_as_their_bounds(tmp_path, annotation):
    assert get_ads(read_document(tmp_path, build_coco(annotation))) == [EXPECTED_AD]


def test_swapped_image_size_is_transposed(tmp_path):
    assert get_ads(read_document(tmp_path, build_coco(AD_BBOX, size=(2000, 1000)))) == [EXPECTED_AD]


def test_image_without_size_and_annotations_is_editorial(tmp_path):
    document = build_coco(AD_BBOX)
    document["images"][1] |= {"width": None, "height": None}
    assert get_ads(read_document(tmp_path, document), "p2.jpg") == []


@pytest.mark.parametrize("bbox", [[1500, 0, 400, 400], [0.1, 0.1, 0.5, 0.5], [1, 2, 3], [0, 0, "wide", 9]])
def test_invalid_advertisement_rejects_only_its_image(tmp_path, bbox):
    area_file = read_document(tmp_path, build_coco(AD_BBOX, {"bbox": bbox}))
    assert list(area_file.areas) == ["p2.jpg"]
    assert len(area_file.rejects) == 1


@pytest.mark.parametrize(
    ("annotation", "reason"),
    [
        ({"bbox": None}, "no bbox"),
        (AD_BBOX | {"image_id": 9}, "image_id not listed"),
        (AD_BBOX | {"category_id": 9}, "category_id not listed"),
        (AD_BBOX | {"category_id": None}, "no image_id or category_id"),
        ({"bbox": [1, 2, 3], "category_id": 2}, "invalid rectangle"),
    ],
)
def test_unusable_coco_annotation_is_skipped_and_counted(tmp_path, annotation, reason):
    area_file = read_document(tmp_path, build_coco(annotation, AD_BBOX))
    assert get_ads(area_file) == [EXPECTED_AD]
    assert area_file.skipped_annotations == {reason: 1}


@pytest.mark.parametrize(
    ("result", "reason"),
    [
        ({"type": "relation", "from_id": "a", "to_id": "b"}, "result type relation"),
        (build_result("keypointlabels", x=1, y=1, keypointlabels=["Ad"]), "result type keypointlabels"),
        (build_result("rectanglelabels", rectanglelabels=[], **AD_PERCENT), "no label"),
        (build_result("rectangle", "b", **AD_PERCENT), "no label"),
        (None, "invalid result"),
    ],
)
def test_unusable_label_studio_result_is_skipped_and_counted(tmp_path, result, reason):
    task = build_task(result, build_result("rectanglelabels", rectanglelabels=["Ad"], **AD_PERCENT))
    area_file = read_document(tmp_path, [task])
    assert get_ads(area_file) == [EXPECTED_AD]
    assert area_file.skipped_annotations == {reason: 1}


@pytest.mark.parametrize(
    "results",
    [
        [build_result("polygonlabels", polygonlabels=["Ad"], points=[[10, 10], [60, 10], [60, 60]])],
        [build_result("ellipselabels", ellipselabels=["Ad"], x=35, y=35, radiusX=25, radiusY=25)],
        [build_result("rectangle", **AD_PERCENT), build_result("labels", labels=["Ad"], **AD_PERCENT)],
        [build_result("rectanglelabels", rectanglelabels=["Photo", "Ad"], **AD_PERCENT)],
        [build_result("RectangleLabels", rectanglelabels=["Ad"], **AD_PERCENT) | {"original_width": "n/a"}],
    ],
)
def test_label_studio_shapes_are_read_as_their_bounds(tmp_path, results):
    area_file = read_document(tmp_path, [build_task(*results), {"data": {"text": "no image"}}])
    assert get_ads(area_file) == [EXPECTED_AD]
    assert area_file.skipped_annotations == {}
    assert len(area_file.rejects) == 1


def build_reexported_coco():
    """Return a COCO export without the keys that annotation tools drop."""
    document = coco.build_document(
        [
            ExportedImage("drawn.jpg", "", (1000, 2000), True, [(EXPECTED_AD, None)], None),
            ExportedImage("predicted.jpg", "", (1000, 2000), False, [(EXPECTED_AD, 0.9)], "model"),
            ExportedImage("predicted-empty.jpg", "", (1000, 2000), False, [], "model"),
        ]
    )
    for record in document["images"] + document["annotations"]:
        record.pop("finished", None)
        record.pop("score", None)
    return document


def test_predictions_stay_unfinished_after_a_tool_drops_custom_keys(tmp_path):
    area_file = read_document(tmp_path, build_reexported_coco())
    assert list(area_file.areas) == ["drawn.jpg"]
    assert area_file.unfinished_image_count == 2


def test_accept_predictions_imports_unchecked_areas(tmp_path):
    area_file = read_document(tmp_path, build_reexported_coco(), accept_predictions=True)
    assert get_ads(area_file, "predicted.jpg") == [EXPECTED_AD]


@pytest.mark.parametrize("confidence", [{"score": 0.9}, {"attributes": {"score": 0.9}}])
def test_annotations_with_scores_are_predictions(tmp_path, confidence):
    with pytest.raises(BroadsheetError, match="--accept-predictions"):
        read_document(tmp_path, build_coco(AD_BBOX | confidence))


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda values: st.lists(values, max_size=6) | st.dictionaries(st.sampled_from(["rotation", "score"]), values),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=50, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(["bbox", "attributes", "segmentation", "rotation", "x", "points", "radiusX"]), JSON_VALUES)
def test_an_arbitrary_value_never_rejects_another_image(tmp_path, key, value):
    document = build_coco(AD_BBOX | {key: value}, AD_BBOX | {"image_id": 1})
    assert get_ads(read_document(tmp_path, document), "p2.jpg") == [EXPECTED_AD]
    valid_task = build_task(build_result("labels", labels=["Ad"], **AD_PERCENT)) | {"data": {"image": "p2.jpg"}}
    tasks = [build_task(build_result("labels", labels=["Ad"], **AD_PERCENT | {key: value})), valid_task]
    assert get_ads(read_document(tmp_path, tasks), "p2.jpg") == [EXPECTED_AD]
