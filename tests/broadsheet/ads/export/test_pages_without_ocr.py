"""Exports, `status`, `Archive` and the review app on a workspace with pages that have no OCR, without Spark."""

from datetime import date

import pytest

from broadsheet import Archive
from broadsheet.ads.ground_truth import areas
from broadsheet.ads.items import PageItemStore
from broadsheet.ads.shards import PageShard
from broadsheet.annotation import audit
from broadsheet.review.page_service import PageService
from broadsheet.review.queues import QueuePosition, build_queue
from broadsheet.review.service import ReviewService
from broadsheet.workspace import parquet
from broadsheet.workspace.catalog import Catalog
from broadsheet.workspace.filters import RowFilter
from broadsheet.workspace.status import get_status
from tests.deliveries import build_alto, encode_image, read_table_rows, write_files
from tests.exports import export_without_spark, ingest_without_spark
from tests.page_contents import AD_ANNOTATION
from tests.scores import write_scores

OCR_PAGE_ID = "post/1901-02-03/1"
SCAN_PAGE_ID = "post/1902-02-03/1"
UNLABELLED_SCAN_PAGE_ID = "post/1901-02-03/2"


@pytest.fixture
def store(tmp_path):
    """Predictions for the shard 1901, with one page with OCR and one without, and for 1902, with one page without."""
    files = {f"{stem}.jpg": encode_image() for stem in ("1901-02-03/1", "1901-02-03/2", "1902-02-03/1")}
    source = write_files(tmp_path / "post", {**files, "1901-02-03/1.xml": build_alto()})
    workspace = ingest_without_spark(tmp_path / "workspace", source, ocr="none")
    store = write_scores(workspace, "context", lambda box: 0.9)
    (boxless_shard,) = store.list_shards(workspace, ["1902"])
    prediction_uri = workspace.get_file_uri(store.table, boxless_shard.file_name)
    parquet.write_even_if_empty(prediction_uri, store.table.schema.empty_table())
    return store


@pytest.mark.parametrize(
    ("output_name", "format_name", "options"),
    [
        ("out.csv", "csv", {"keep": "ad"}),
        ("out.jsonl", "jsonl", {"keep": "ad", "per": "issue"}),
        ("out", "txt", {"keep": "ad"}),
        ("out", "regions", {}),
        ("out", "iiif", {}),
        ("out", "alto", {}),
        ("out.csv", "shares", {}),
    ],
)
def test_export_of_boxes_counts_the_pages_without_ocr(tmp_path, store, output_name, format_name, options):
    note = export_without_spark(store, tmp_path / output_name, format_name, **options)
    assert note["pages"] == 1
    assert note["pages_without_ocr"] == 2
    assert note["rejected_pages"] == 0


@pytest.mark.parametrize("format_name", ["coco", "label-studio"])
def test_export_of_areas_includes_the_pages_without_ocr(tmp_path, store, format_name):
    areas.save_annotation(PageShard(store.workspace, "1902"), SCAN_PAGE_ID, None, AD_ANNOTATION)
    assert export_without_spark(store, tmp_path / "out.json", format_name)["rows"] == 3
    assert f"{SCAN_PAGE_ID}.jpg" in (tmp_path / "out.json").read_text()


@pytest.mark.parametrize("output_name", ["out.html", "out.csv"])
def test_shares_of_only_pages_without_ocr_are_empty(tmp_path, store, output_name):
    note = export_without_spark(store, tmp_path / output_name, "shares", row_filter=RowFilter(first=date(1902, 1, 1)))
    assert note["rows"] == 0
    assert note["pages_without_ocr"] == 1


def test_status_reports_no_pending_rows(store):
    (model,) = (model for model in get_status(store.workspace).models if model["name"] == "context")
    assert model["labelled"] == 1
    assert model["left"] == 0


def test_archive_reads_and_shows_pages_without_ocr(store):
    archive = Archive(store.workspace.root)
    assert archive.pages()["ocr_uri"].null_count == 2
    assert len(archive.boxes("context", keep="ad")) == 1
    assert len(archive.boxes("context", first="1902-01-01", keep="ad")) == 0
    assert archive.show(SCAN_PAGE_ID, "context").width > 0


def test_review_shows_and_saves_a_page_without_ocr(store):
    service = PageService(ReviewService(store.workspace))
    assert service.read_page_details("1902", SCAN_PAGE_ID, ["context"])["boxes"] == []
    assert service.propose_regions("1902", {SCAN_PAGE_ID}, "context", 0.5) == {}
    service.save_annotation("1902", SCAN_PAGE_ID, None, AD_ANNOTATION, "browse")
    assert {row["page_id"] for row in read_table_rows(store.workspace.root, "areas")} == {SCAN_PAGE_ID}


def test_only_the_finished_and_sample_queues_list_a_page_without_ocr(store):
    areas.save_annotation(PageShard(store.workspace, "1902"), SCAN_PAGE_ID, None, AD_ANNOTATION)
    catalog = Catalog(PageItemStore(store.workspace)).refresh()

    def list_queue_ids(queue_name):
        return [item["id"] for item in build_queue(catalog, queue_name, store, QueuePosition()).items]

    assert list_queue_ids("finished") == [SCAN_PAGE_ID]
    assert sorted(list_queue_ids("sample")) == [OCR_PAGE_ID, UNLABELLED_SCAN_PAGE_ID]
    assert list_queue_ids("uncertain") == [OCR_PAGE_ID]
    assert list_queue_ids("errors") == []
    audit.draw_sample(catalog)
    assert list_queue_ids("audit") == [OCR_PAGE_ID]
