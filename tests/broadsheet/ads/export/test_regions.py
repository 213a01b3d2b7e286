from datetime import date

import pytest
from PIL import Image

from broadsheet.errors import BroadsheetError
from broadsheet.workspace.filters import NO_FILTER, RowFilter
from tests.deliveries import build_alto, build_alto_block, encode_image, write_files
from tests.exports import export_without_spark, ingest_without_spark, read_csv_rows, write_regions
from tests.scores import write_scores

OCR_PAGE_ID = "post/1900-05-01/1"
SCAN_PAGE_ID = "post/1900-05-01/2"
DETECTIONS_BY_PAGE = {
    OCR_PAGE_ID: [
        ("advertisement", (0, 0, 0.5, 0.1), 0.9),
        ("advertisement", (0, 0.1, 0.5, 0.1), 0.8),
        ("map", (0, 0.5, 1, 0.5), 0.9),
        ("map", (0, 0.3, 1, 0.1), 0.2),
    ],
    SCAN_PAGE_ID: [("advertisement", (0, 0, 1, 0.25), 0.9)],
}


@pytest.fixture
def store(tmp_path):
    """Predictions for a page with two touching advertisements and a caption, beside a page without OCR."""
    texts_by_top = {0: "Buy soap", 200: "Buy tea", 1800: "The harbour"}
    blocks = [build_alto_block(f"b{top}", text, (0, top, 500, 200)) for top, text in texts_by_top.items()]
    files = {
        "1.xml": build_alto(*blocks),
        "1.jpg": encode_image(),
        "2.jpg": encode_image(),
        "../1901-05-01/1.jpg": encode_image(),
    }
    write_files(tmp_path / "post/1900-05-01", files)
    workspace = ingest_without_spark(tmp_path / "workspace", tmp_path / "post", ocr="none")
    return write_scores(workspace, "context", lambda box: box["text"].startswith("Buy"))


def export_regions(store, directory, **options):
    export_without_spark(store, directory, "regions", **{"row_filter": RowFilter(last=date(1900, 12, 31)), **options})
    return read_csv_rows(directory / "regions.csv")


def test_each_detected_advertisement_has_a_picture_also_without_ocr(store, tmp_path):
    write_regions(store, DETECTIONS_BY_PAGE)
    rows = export_regions(store, tmp_path / "out")
    assert [row["text"] for row in rows] == ["Buy soap", "Buy tea", ""]
    assert [Image.open(tmp_path / "out" / row["picture"]).size for row in rows] == [(100, 40), (100, 40), (200, 100)]


def test_category_selects_the_detections_above_the_threshold(store, tmp_path):
    write_regions(store, DETECTIONS_BY_PAGE)
    (row,) = export_regions(store, tmp_path / "out", categories=("map",))
    assert row["picture"] == f"{OCR_PAGE_ID}-map-1.jpg"
    assert row["text"] == "The harbour"


def test_category_without_detected_regions_is_an_error(store, tmp_path):
    with pytest.raises(BroadsheetError, match="--category=map needs detected regions"):
        export_regions(store, tmp_path / "out", categories=("map",))


def test_unscored_page_without_ocr_stops_the_export(store, tmp_path):
    write_regions(store, DETECTIONS_BY_PAGE)
    with pytest.raises(BroadsheetError, match="the regions of post/1901-05-01/1 are not scored yet"):
        export_regions(store, tmp_path / "out", row_filter=NO_FILTER)
