"""Tests that run Tesseract: its multi-page output as a delivery, and --ocr tesseract."""

import shutil
import subprocess
from pathlib import Path

import pytest

from broadsheet.ads.formats import page_warnings
from broadsheet.ads.identity.withdrawn import has_left_source
from broadsheet.ads.ingest import tesseract
from broadsheet.ads.ingest.page_parser import parse_page
from broadsheet.ads.ingest.shard_writer import write_pages
from broadsheet.ads.shards import PageShard
from broadsheet.errors import BroadsheetError, InvalidFileError
from broadsheet.workspace.workspace import Workspace
from tests.deliveries import discover_pages, encode_image, write_files
from tests.exports import export_without_spark
from tests.pdfs import build_text_pdf, create_text_image, requires_tesseract
from tests.scores import write_scores

pytestmark = requires_tesseract
PAGE_TEXTS = ("The harbour is open", "Fresh bread for sale")


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    """A directory with issue.tif of two frames, and Tesseract's issue.xml, issue.hocr and issue.pdf."""
    directory = tmp_path_factory.mktemp("tesseract")
    first_image, second_image = map(create_text_image, PAGE_TEXTS)
    first_image.save(directory / "issue.tif", append_images=[second_image])
    command = ["tesseract", "issue.tif", "issue", "alto", "hocr", "pdf"]
    subprocess.run(command, cwd=directory, check=True, capture_output=True)
    return directory


@pytest.fixture
def copy_delivery(output_directory, tmp_path):
    """A function that copies the named files of `output_directory` to `tmp_path`, and returns that path."""

    def copy(*file_names):
        for file_name in file_names:
            shutil.copy(output_directory / file_name, tmp_path)
        return tmp_path

    return copy


@pytest.mark.parametrize("ocr_names", [["issue.xml"], ["issue.hocr"], ["issue.xml", "issue.hocr", "issue.pdf"]])
def test_each_page_of_a_multi_page_ocr_file_gets_its_frame(copy_delivery, ocr_names):
    pages, reasons = discover_pages(copy_delivery("issue.tif", *ocr_names))
    assert {
        page_id: (page["page_number"], Path(page["image_uri"]).name, page["boxes"][0]["text"])
        for page_id, page in pages.items()
    } == {"c/issue": (1, "issue.tif", PAGE_TEXTS[0]), "c/issue-frame2": (2, "issue.tif#frame=2", PAGE_TEXTS[1])}
    assert reasons == {}


def test_a_searchable_pdf_gives_the_text_and_positions_of_its_alto(copy_delivery, output_directory):
    pdf_page = discover_pages(copy_delivery("issue.pdf"))[0]["c/issue-frame2"]
    (pdf_box,) = pdf_page["boxes"]
    (alto_box,) = discover_pages(output_directory)[0]["c/issue-frame2"]["boxes"]
    assert pdf_box["text"] == alto_box["text"]
    assert (pdf_box["x"], pdf_box["width"]) == pytest.approx((alto_box["x"], alto_box["width"]), abs=0.02)


def test_a_multi_page_ocr_file_gets_no_scan_with_another_frame_count(copy_delivery):
    source = write_files(copy_delivery("issue.xml"), {"issue.jpg": encode_image()})
    pages, _ = discover_pages(source)
    assert [page["image_uri"] for page in pages.values()] == [None, None]
    assert pages["c/issue"]["warnings"] == [page_warnings.AMBIGUOUS_FRAME]


@pytest.mark.parametrize("file_name", ["issue.xml", "issue.hocr"])
def test_a_truncated_multi_page_ocr_file_is_rejected(copy_delivery, file_name):
    path = copy_delivery(file_name) / file_name
    path.write_bytes(path.read_bytes()[:-100])
    pages, reasons = discover_pages(path.parent)
    assert pages == {}
    assert set(reasons.values()) == {"the OCR file is truncated: its last page has no end"}


def test_only_a_page_beyond_the_end_of_its_ocr_file_has_left_the_source(output_directory):
    pages = [{"ocr_uri": f"{output_directory}/issue.xml#frame={frame}", "image_uri": None} for frame in (2, 3)]
    assert list(map(has_left_source, pages)) == [False, True]


def test_a_scan_is_recognized_once_even_after_a_move(copy_delivery, tmp_path, monkeypatch):
    workspace = Workspace(str(tmp_path / "workspace"))
    scan_path = copy_delivery("issue.tif") / "issue.tif"
    alto_uri = tesseract.recognize_scan(workspace, f"{scan_path}#frame=2", "eng")
    (box,) = parse_page({"page_id": "", "ocr_uri": alto_uri, "image_uri": None}).boxes
    assert box["text"] == PAGE_TEXTS[1]
    monkeypatch.delattr(tesseract, "run_tesseract")
    assert tesseract.recognize_scan(workspace, f"{scan_path.rename(tmp_path / 'moved.tif')}#frame=2", "eng") == alto_uri


def test_a_failure_of_tesseract_rejects_the_page():
    with pytest.raises(InvalidFileError, match="Tesseract failed with the exit status"):
        tesseract.run_tesseract(b"P5 damaged image", "eng", "stdout")


def test_the_dry_run_counts_the_pages_that_tesseract_would_read(copy_delivery):
    pages, _ = discover_pages(copy_delivery("issue.tif"), ocr="tesseract")
    assert [page["warnings"] for page in pages.values()] == [[page_warnings.OCR_PENDING]] * 2


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"ocr": "tesseract", "ocr_language": "eng+klingon"}, "Tesseract has no language 'klingon'; it has .*eng"),
        ({"ocr_language": "eng"}, "applies only with --ocr tesseract"),
    ],
)
def test_an_invalid_language_option_is_an_error(output_directory, options, expected_message):
    with pytest.raises(BroadsheetError, match=expected_message):
        discover_pages(output_directory, **options)


def test_a_missing_program_is_an_error(output_directory, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda *_, **__: None)
    with pytest.raises(BroadsheetError, match="needs the program tesseract"):
        discover_pages(output_directory, ocr="tesseract")


def test_the_alto_export_has_a_file_for_each_page_also_after_the_workspace_has_moved(copy_delivery, tmp_path):
    workspace = Workspace(str(tmp_path / "workspace"))
    workspace.create()
    source = copy_delivery("issue.xml")
    write_files(
        source,
        {"digital/1.pdf": build_text_pdf("News", "Sport"), "1.png": encode_image(create_text_image("Weather"), "PNG")},
    )
    pages = discover_pages(source, ocr="tesseract")[0]
    pages["c/1"]["recognized_uri"] = tesseract.recognize_scan(workspace, pages["c/1"]["image_uri"], "eng")
    write_pages(PageShard(workspace, "shard"), pages.values(), workspace.issue_fencing_token())
    workspace = Workspace(str(Path(workspace.root).rename(tmp_path / "moved")))

    export_without_spark(write_scores(workspace, "ads-base", lambda box: 0.9), tmp_path / "out", "alto")

    exported_pages, _ = discover_pages(tmp_path / "out/c")
    assert {page_id: (page["boxes"][0]["text"], page["labels"]["ad"]) for page_id, page in exported_pages.items()} == {
        "c/issue": (PAGE_TEXTS[0], 1),
        "c/issue-frame2": (PAGE_TEXTS[1], 1),
        "c/digital/1": ("News", 1),
        "c/digital/1-frame2": ("Sport", 1),
        "c/1": ("Weather", 1),
    }
