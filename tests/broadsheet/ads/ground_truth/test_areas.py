import json
import os
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pytest

from broadsheet import storage
from broadsheet.ads.ground_truth import areas
from broadsheet.ads.ground_truth.area_imports import IMPORTS_TABLE, AreaImport, compute_area_digest
from broadsheet.ads.ground_truth.area_reader import read_areas
from broadsheet.ads.ground_truth.areas import PageAnnotation, build_page_annotations
from broadsheet.ads.shards import PageShard
from broadsheet.errors import BroadsheetError
from broadsheet.workspace import hashing, parquet
from broadsheet.workspace.schemas import AREAS_TABLE, PAGES_TABLE
from broadsheet.workspace.workspace import Workspace
from tests.deliveries import build_coco_json, write_files

FIRST = PageAnnotation(finished=True, ads=((0.0, 0.0, 0.5, 0.5),))
SECOND = PageAnnotation(finished=True, ads=((0.0, 0.5, 0.5, 0.5),))
CORRECTION = PageAnnotation(finished=True, ads=((0.5, 0.5, 0.25, 0.25),))
MIXED = PageAnnotation(finished=False)
UNFINISHED_FIRST = PageAnnotation(finished=False, ads=FIRST.ads)
UNFINISHED_CORRECTION = PageAnnotation(finished=False, ads=CORRECTION.ads)


@pytest.fixture
def shard(tmp_path):
    shard = PageShard(Workspace(str(tmp_path / "workspace")), "shard")
    shard.write(PAGES_TABLE, parquet.build_table([{"page_id": "page"}], PAGES_TABLE.schema))
    return shard


def read_coco_with_categories(directory, *names):
    """Read a COCO file whose image `page` has one rectangle of each category in `names`."""
    document = json.loads(build_coco_json({"page": [], "blank": []}))
    document["categories"] = [{"id": index, "name": name} for index, name in enumerate((*names, "Map"))]
    document["annotations"] = [
        {"image_id": 0, "category_id": index, "bbox": [index, 0, 100, 100]} for index in range(len(names))
    ]
    write_files(directory, {"areas.json": json.dumps(document)})
    return read_areas(f"{directory}/areas.json")


def save_annotation(shard, annotation):
    areas.save_annotation(shard, "page", get_annotation(shard), annotation)


def get_annotation(shard):
    return build_page_annotations(shard.read(AREAS_TABLE)).get("page")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Photograph", "photograph"),
        ("photos", "photograph"),
        ("Illustration", "illustration"),
        ("Comics/Cartoon", "comic"),
        ("comic_strip", "comic"),
        ("Editorial Cartoon", "cartoon"),
        ("Headline", "headline"),
        ("article", None),
    ],
)
def test_category_name_maps_to_region_category(tmp_path, name, expected):
    rows = read_coco_with_categories(tmp_path, "Advertisement", name).areas["page"]
    assert [(row["label"], row["category"]) for row in rows[1:]] == [("ad", None), ("editorial", expected)]


def test_every_page_lists_the_categories_that_have_rectangles_in_the_file(tmp_path):
    area_file = read_coco_with_categories(tmp_path, "Headline", "Ad", "Photo")
    assert area_file.areas["blank"][0]["annotated_categories"] == ["photograph", "headline"]


def test_unmapped_categories_are_counted(tmp_path):
    assert read_coco_with_categories(tmp_path, "Ad", "Table", "Photo", "article").unmapped_categories == {"Table": 1}


@pytest.mark.parametrize("names", [("Ad", "Job ad"), ("Ad", "notAd"), ("Ad", "Werbeanzeige"), ("Photo",)])
def test_ambiguous_categories_require_the_ad_category_option(tmp_path, names):
    with pytest.raises(BroadsheetError, match="--ad-category"):
        read_coco_with_categories(tmp_path, *names)


def test_digest_equals_that_of_release_0_6(tmp_path):
    assert compute_area_digest(read_coco_with_categories(tmp_path, "Ad").areas["page"]) == "e276eb84b735d7d3"


@pytest.mark.parametrize("first_annotation", [CORRECTION, MIXED, None])
def test_saving_a_page_keeps_its_categories(tmp_path, shard, first_annotation):
    AreaImport(shard, read_coco_with_categories(tmp_path, "Ad", "Photo").areas).store()
    save_annotation(shard, first_annotation)
    assert get_annotation(shard) == first_annotation
    save_annotation(shard, CORRECTION)
    stored_areas = shard.read(AREAS_TABLE)
    assert get_annotation(shard) == CORRECTION
    assert stored_areas["category"].to_pylist() == [None, None, "photograph"]
    assert stored_areas["annotated_categories"].to_pylist() == [["photograph"], None, None]


def import_annotation(shard, annotation, overwrite=False):
    area_import = AreaImport(shard, {"page": annotation.to_rows()}, overwrite=overwrite)
    area_import.store()
    return area_import


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([(import_annotation, FIRST), (import_annotation, SECOND)], SECOND),
        ([(import_annotation, SECOND), (save_annotation, CORRECTION)], CORRECTION),
        ([(import_annotation, FIRST), (import_annotation, SECOND), (save_annotation, CORRECTION)], CORRECTION),
        ([(save_annotation, CORRECTION)], CORRECTION),
        ([(save_annotation, CORRECTION), (import_annotation, CORRECTION)], CORRECTION),
        ([(import_annotation, FIRST), (save_annotation, None)], None),
        ([(import_annotation, FIRST), (save_annotation, MIXED)], MIXED),
        ([(import_annotation, FIRST), (save_annotation, UNFINISHED_FIRST)], UNFINISHED_FIRST),
        ([(save_annotation, UNFINISHED_CORRECTION)], UNFINISHED_CORRECTION),
    ],
)
def test_import_keeps_later_changes_unless_overwrite_is_set(shard, steps, expected):
    for apply_step, annotation in steps:
        apply_step(shard, annotation)
    assert import_annotation(shard, FIRST).kept_page_ids == {"page"}
    assert get_annotation(shard) == expected
    import_annotation(shard, FIRST, overwrite=True)
    assert get_annotation(shard) == FIRST


def test_new_areas_replace_imported_areas(shard):
    import_annotation(shard, FIRST)
    assert import_annotation(shard, SECOND).replaced_page_ids == {"page"}


def test_import_finishes_a_mixed_page(shard):
    save_annotation(shard, MIXED)
    import_annotation(shard, FIRST)
    assert get_annotation(shard) == FIRST


def test_new_areas_replace_areas_imported_by_release_0_6(shard):
    rows = FIRST.to_rows()
    shard.write(AREAS_TABLE, parquet.build_table([row | {"page_id": "page"} for row in rows], AREAS_TABLE.schema))
    shard.write(IMPORTS_TABLE, pa.table({"page_id": ["page"], "digest": [hashing.compute_digest(rows)]}))
    import_annotation(shard, SECOND)
    assert get_annotation(shard) == SECOND


def test_a_file_without_categories_keeps_the_stored_categories(tmp_path, shard):
    AreaImport(shard, read_coco_with_categories(tmp_path, "Ad", "Photo").areas).store()
    import_annotation(shard, FIRST)
    import_annotation(shard, SECOND)
    assert get_annotation(shard) == SECOND
    assert shard.read(AREAS_TABLE)["category"].to_pylist() == [None, None, "photograph"]


def import_file(shard, path, content, modification_time, overwrite=False):
    path.write_text(content)
    os.utime(path, (modification_time, modification_time))
    area_file = read_areas(str(path))
    area_import = AreaImport(shard, area_file.areas, area_file.timestamps, overwrite=overwrite)
    area_import.store()
    return area_import


def test_an_older_file_that_was_never_imported_keeps_the_later_import(tmp_path, shard):
    may_content = build_coco_json({"page": [[0, 0, 500, 1000]]})
    june_content = build_coco_json({"page": [[0, 1000, 500, 1000]]})
    import_file(shard, tmp_path / "june.json", june_content, 2000)
    assert import_file(shard, tmp_path / "may.json", may_content, 1000).kept_page_ids == {"page"}
    assert get_annotation(shard) == SECOND
    import_file(shard, tmp_path / "may.json", may_content, 1000, overwrite=True)
    assert get_annotation(shard) == FIRST


def test_label_studio_annotations_are_dated_by_their_update_time(tmp_path, shard):
    def build_tasks(y, updated_at):
        value = {"x": 0, "y": y, "width": 50, "height": 50, "rectanglelabels": ["ad"]}
        annotation = {"result": [{"type": "rectanglelabels", "value": value}], "updated_at": updated_at}
        return json.dumps([{"data": {"file_name": "page"}, "annotations": [annotation]}])

    import_file(shard, tmp_path / "june.json", build_tasks(50, "2024-06-01T10:00:00Z"), 1000)
    import_file(shard, tmp_path / "copy-of-may.json", build_tasks(0, "2024-05-01T10:00:00Z"), 2000)
    assert get_annotation(shard) == SECOND
    import_file(shard, tmp_path / "july.json", build_tasks(0, "2024-07-01T10:00:00Z"), 500)
    assert get_annotation(shard) == FIRST


@pytest.mark.long
def test_a_file_on_s3_is_dated_by_its_modification_time(bucket):
    storage.write_file(f"{bucket}/areas.json", build_coco_json({"page": [[0, 0, 500, 1000]]}).encode())
    age = datetime.now(UTC) - read_areas(f"{bucket}/areas.json").timestamps["page"]
    assert abs(age) < timedelta(minutes=10)
