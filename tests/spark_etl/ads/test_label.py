import shutil

import pytest

from broadsheet.ads.ground_truth.areas import PageAnnotation, save_annotation
from broadsheet.ads.shards import PageShard
from broadsheet.annotation import selections
from broadsheet.errors import BroadsheetError
from broadsheet.workspace import parquet
from broadsheet.workspace.schemas import PAGES_TABLE
from broadsheet.workspace.workspace import Workspace
from spark_etl.ads import label
from tests.deliveries import (
    build_alto,
    build_alto_block,
    build_coco_json,
    build_mets,
    build_mets_division,
    get_modification_times,
    read_table_rows,
    write_files,
)

PAGE_OCR = build_alto(
    build_alto_block("top", box=(0, 0, 1000, 400)),
    build_alto_block("middle", box=(0, 1000, 1000, 400)),
    build_alto_block("bottom", box=(0, 1800, 9, 9)),
)


def build_labelled_mets(top_type, middle_type, title="Evening Post"):
    """Return the METS of one page, whose logical map gives these types to the blocks "top" and "middle"."""
    divisions = build_mets_division(top_type, "top") + build_mets_division(middle_type, "middle")
    return build_mets([["1.xml"]], divisions, title=title)


@pytest.fixture(scope="module")
def ingested_root(tmp_path_factory, ingest_pages):
    """A workspace with three pages: one whose METS marks an ad, one whose METS marks none, and one without a METS."""
    directory = tmp_path_factory.mktemp("label")
    files = {
        "with-ads/mets.xml": build_labelled_mets("ADVERTISEMENT", "ARTICLE", title="Courier"),
        "with-ads/1.xml": PAGE_OCR,
        "without-ads/mets.xml": build_labelled_mets("ARTICLE", "ARTICLE", title="Herald"),
        "without-ads/1.xml": PAGE_OCR,
        "drawn/1.xml": PAGE_OCR,
    }
    ingest_pages(directory / "workspace", write_files(directory / "post", files))
    return directory / "workspace"


@pytest.fixture
def root(ingested_root, tmp_path):
    return shutil.copytree(ingested_root, tmp_path / "workspace")


def read_ground_truth(root):
    """Return the label of each box by its page's directory and its block id."""
    labels = {}
    for row in read_table_rows(root, "truth/ads"):
        directory_name = row["page_id"].split("/")[1]
        block_id = row["box_id"].rpartition(":")[2]
        labels[directory_name, block_id] = row["label"]
    return labels


def write_areas_file(directory, bboxes_by_name):
    write_files(directory, {"areas.json": build_coco_json(bboxes_by_name)})
    return f"{directory}/areas.json"


def test_a_run_keeps_the_label_sources_of_the_last_run(root, label_ads, tmp_path):
    delivery_labels = {("with-ads", "top"): 1, ("with-ads", "middle"): 0}
    assert "post/Herald" in label_ads(root).deliveries_without_ads
    assert read_ground_truth(root) == delivery_labels

    # Two areas together cover half of "middle", and one covers just under half of "top".
    bboxes = [[0, 1000, 250, 400], [250, 1000, 250, 400], [0, 0, 499, 400]]
    area_labels = {("drawn", "top"): 0, ("drawn", "middle"): 1, ("drawn", "bottom"): 0}
    summary = label_ads(root, write_areas_file(tmp_path, {"drawn\\1.jpg": bboxes, "elsewhere/9.jpg": []}))
    assert read_ground_truth(root) == area_labels | delivery_labels
    assert summary.rejected == 1
    assert len(read_table_rows(root, "rejects")) == 1

    label.label_ads(Workspace.open(str(root)), areas_only=True)
    assert label_ads(root).unused_deliveries == 1
    assert read_ground_truth(root) == area_labels

    summary = label_ads(root, from_delivery=True)
    assert read_ground_truth(root) == area_labels | delivery_labels
    assert summary.from_areas == 3
    assert summary.from_delivery == 2


@pytest.mark.parametrize(
    ("bboxes_by_name", "expected_message"),
    [
        ({"drawn/1.jpg": []}, "only one class"),
        ({"1.jpg": [[0, 0, 1000, 400]]}, "could be the page"),
        ({"other.jpg": [[0, 0, 1000, 400]]}, "matches the path of an ingested page"),
    ],
)
def test_unusable_areas_change_nothing(root, label_ads, tmp_path, bboxes_by_name, expected_message):
    times_before = get_modification_times(root)
    with pytest.raises(BroadsheetError, match=expected_message):
        label_ads(root, write_areas_file(tmp_path, bboxes_by_name))
    times_after = get_modification_times(root)
    assert times_after.keys() == times_before.keys()
    modified_directories = {path.parent.name for path in times_after if times_after[path] != times_before[path]}
    assert modified_directories <= {"locks"}


def test_areas_label_the_boxes_of_a_new_ocr_run(tmp_path, ingest_pages, label_ads):
    root = tmp_path / "workspace"
    source = write_files(tmp_path / "post", {"drawn/1.xml": PAGE_OCR})
    ingest_pages(root, source)
    label_ads(root, write_areas_file(tmp_path, {"1.tif": [[0, 0, 1000, 400]]}))
    new_ocr = build_alto(build_alto_block("middle", box=(0, 0, 50, 50)), build_alto_block("top", box=(0, 900, 50, 50)))

    ingest_pages(root, write_files(source, {"drawn/1.xml": new_ocr}))
    assert read_ground_truth(root) == {}

    label_ads(root)
    assert read_ground_truth(root) == {("drawn", "middle"): 1, ("drawn", "top"): 0}


def test_ingest_drops_a_label_that_the_delivery_has_changed(tmp_path, ingest_pages, label_ads):
    root = tmp_path / "workspace"
    files = {"with-ads/1.xml": PAGE_OCR, "with-ads/mets.xml": build_labelled_mets("Ad", "ARTICLE")}
    source = write_files(tmp_path / "post", files)
    ingest_pages(root, source)
    label_ads(root)

    ingest_pages(root, write_files(source, {"with-ads/mets.xml": build_labelled_mets("Ad", "Ad")}))

    assert read_ground_truth(root) == {("with-ads", "top"): 1}


def test_areas_of_a_page_without_ocr_are_stored_and_counted(root, label_ads, tmp_path):
    page = {
        "page_id": "scans/9",
        "collection": "scans",
        "source": "/scans",
        "image_uri": "/scans/9.jpg",
        "shard": "scans",
        "box_count": 0,
        "source_ad_count": 0,
    }
    Workspace.open(str(root)).write_table(PAGES_TABLE, "scans", parquet.build_table([page], PAGES_TABLE.schema))

    summary = label_ads(root, write_areas_file(tmp_path, {"9.jpg": [[0, 0, 10, 10], [50, 50, 10, 10]]}))

    assert summary.pages_without_ocr == 1
    assert summary.ad_areas_without_ocr == 2
    assert len(read_table_rows(root, "areas")) == 3


def test_a_finished_audit_page_does_not_disable_the_delivery_labels(root, label_ads):
    workspace = Workspace.open(str(root))
    (page,) = (page for page in read_table_rows(root, "pages") if "drawn" in page["page_id"])
    selections.add_selections(workspace, "ads", selections.AUDIT, [{"id": page["page_id"], "shard": page["shard"]}])
    save_annotation(PageShard(workspace, page["shard"]), page["page_id"], None, PageAnnotation(finished=True))

    assert label_ads(root).from_delivery == 2
