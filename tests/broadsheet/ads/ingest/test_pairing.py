import gzip
import lzma
from datetime import date

import pytest

from broadsheet.errors import BroadsheetError
from tests.deliveries import (
    build_alto,
    build_hocr,
    build_mets,
    build_mets_division,
    build_page_xml,
    discover_pages,
    encode_image,
    write_files,
)


def discover_files(directory, files, **read_options):
    """Write `files` to the source `directory`/post, and return its pages and rejects."""
    return discover_pages(write_files(directory / "post", files), **read_options)


@pytest.mark.parametrize("scan_path", ["p1.jpg", "P1.JPEG", "p1.jp2", "p1.png.gz", "images/p1.tif", "p1_access.jp2"])
def test_ocr_file_pairs_with_the_scan_of_the_same_stem(tmp_path, scan_path):
    files = {"alto/p1.alto.xml.gz": gzip.compress(build_alto().encode()), scan_path: gzip.compress(encode_image())}
    pages, rejects = discover_files(tmp_path, files)
    assert pages["c/alto/p1"]["image_uri"] == str(tmp_path / "post" / scan_path)
    assert rejects == {}


def test_missing_ocr_file_is_rejected_and_a_missing_scan_falls_back_to_the_stem(tmp_path):
    files = {
        "mets.xml": build_mets([["1.xml", "1.jp2"], ["2.xml", "2.jp2"], ["3.xml"]]),
        "1.xml": build_alto(),
        "1.jpg": encode_image(),
        "2.xml": build_alto(),
    }
    pages, rejects = discover_files(tmp_path, files)
    assert pages["c/1"]["image_uri"].endswith("1.jpg")
    assert pages["c/2"]["image_uri"] is None
    assert pages["c/2"]["scan_absent"]
    assert rejects == {"3.xml": "the METS lists this OCR file, which is missing"}


@pytest.mark.parametrize(("extension", "compress"), [("gz", gzip.compress), ("xz", lzma.compress)])
def test_href_resolves_to_a_compressed_file_in_another_directory(tmp_path, extension, compress):
    files = {"a/mets.xml": build_mets([["../b/1.xml"]]), f"b/1.xml.{extension}": compress(build_alto().encode())}
    pages, rejects = discover_files(tmp_path, files)
    assert pages["c/b/1"]["title"] == "Evening Post"
    assert rejects == {}


def test_two_issues_in_one_directory_keep_their_dates(tmp_path):
    files = {
        "a-mets.xml": build_mets([["a.xml"]], issue_date="1900-01-01"),
        "b-mets.xml": build_mets([["b.xml"]], issue_date="1900-01-02"),
        "a.xml": build_alto(),
        "b.xml": build_alto(),
    }
    pages, _ = discover_files(tmp_path, files)
    issue_dates = {page_id: page["issue_date"] for page_id, page in pages.items()}
    assert issue_dates == {"c/a": date(1900, 1, 1), "c/b": date(1900, 1, 2)}


def test_every_xml_file_and_scan_is_a_page_or_a_reject(tmp_path):
    files = {
        "reel.xml": build_mets([["target.xml"]], page_type="np:target"),
        "target.xml": build_alto(),
        "empty.xml": "",
        "other.xml": "<TEI/>",
        "unpaired.jpg": encode_image(),
        "._page.xml": b"\0\5",
        "page.xml": build_alto(),
    }
    pages, rejects = discover_files(tmp_path, files)
    assert list(pages) == ["c/page"]
    assert rejects == {
        "target.xml": "the METS lists this file as a reel target, not a page",
        "empty.xml": "the file is empty",
        "other.xml": "the file is TEI; the supported formats are ALTO, PAGE, hOCR and METS",
        "unpaired.jpg": (
            "the scan has no OCR file; --ocr tesseract with --ocr-language CODE reads it, "
            "and --ocr none ingests it without boxes"
        ),
    }


def test_href_outside_the_source_is_not_read(tmp_path):
    write_files(tmp_path, {"outside.xml": build_alto()})
    document = build_mets([["../outside.xml"], [f"file://{tmp_path}/outside.xml"]])
    pages, rejects = discover_files(tmp_path, {"mets.xml": document})
    assert pages == {}
    assert sorted(rejects) == ["mets.xml", "outside.xml"]


def test_files_in_several_formats_are_one_page_regardless_of_extension(tmp_path):
    files = {
        "p1.xml": build_mets([["page/1.xml"]]),
        "page/1.xml": build_page_xml(),
        "alto/1.xml": build_alto(),
        "1.html": build_hocr(),
        "2.hocr": build_hocr(),
        "2.page.xml": build_page_xml(),
        "3.dat": build_alto(),
        "4.dat": "notes",
    }
    pages, rejects = discover_files(tmp_path, files)
    formats = {page_id: page["format"] for page_id, page in pages.items()}
    assert formats == {"c/page/1": "PAGE", "c/2": "PAGE", "c/3.dat": "ALTO"}
    alternate_counts = {page_id: len(page["alternate_ocr_uris"]) for page_id, page in pages.items()}
    assert alternate_counts == {"c/page/1": 2, "c/2": 1, "c/3.dat": 0}
    assert rejects == {}


def test_logical_map_may_be_in_a_separate_mets(tmp_path):
    logical_mets = build_mets([["../ocr/1.xml"]], build_mets_division("ADVERTISEMENT", "b1"))
    files = {
        "manifest.xml": build_mets([["ocr/1.xml"]]),
        "toc/t.xml": logical_mets.replace("PHYSICAL", "LOGICAL"),
        "ocr/1.xml": build_alto(),
    }
    pages, rejects = discover_files(tmp_path, files)
    assert pages["c/ocr/1"]["labels"] == {"ad": 1}
    assert rejects == {}


def test_pattern_resolves_an_ambiguous_path_and_rejects_other_paths(tmp_path):
    files = dict.fromkeys(("Herald/03-02-1901/s4_v2.xml", "Herald/31-02-1901/s5_v2.xml", "unmatched.xml"), build_alto())
    pages, rejects = discover_files(tmp_path, files, pattern="{title}/{day}-{month}-{year}/s{page}_*.xml")
    (page,) = pages.values()
    assert page["title"] == "Herald"
    assert page["issue_date"] == date(1901, 2, 3)
    assert page["page_number"] == 4
    assert rejects["s5_v2.xml"].startswith("--pattern matched an invalid date")
    assert rejects["unmatched.xml"] == "the path does not match --pattern"


@pytest.mark.parametrize(
    ("pattern", "expected_error"),
    [("{titel}", "unknown field"), ("{title", "unmatched brace"), ("*", "no field"), ("{year}/{page}", "all of")],
)
def test_invalid_pattern_fails_the_job(tmp_path, pattern, expected_error):
    with pytest.raises(BroadsheetError, match=expected_error):
        discover_files(tmp_path, {"1.xml": build_alto()}, pattern=pattern)


@pytest.mark.parametrize(
    ("pages_by_mets", "expected_dated_count", "expected_page_count"),
    [
        pytest.param([[["alto/1.xml"]], [["ocr/1.xml"]]], 1, 2, id="one-page-in-two-mets-files"),
        pytest.param([[["alto/1.xml"], ["ocr/1.xml"]]], 2, 3, id="two-pages-in-one-mets"),
        pytest.param([[["../b/1.hocr"]]], 1, 2, id="page-in-another-directory"),
    ],
)
def test_mets_determines_whether_files_of_one_stem_are_separate_pages(
    tmp_path, pages_by_mets, expected_dated_count, expected_page_count
):
    files = {
        "a/alto/1.xml": build_alto(),
        "a/ocr/1.xml": build_alto(),
        "b/1.hocr": build_hocr(),
        "b/1.xml": build_alto(),
    }
    for index, page_hrefs in enumerate(pages_by_mets):
        files[f"a/mets-{index}.xml"] = build_mets(page_hrefs)
    pages, rejects = discover_files(tmp_path, files)
    assert sum(page["issue_date"] is not None for page in pages.values()) == expected_dated_count
    assert len(pages) == expected_page_count
    assert rejects == {}


def test_compressed_scan_has_the_rank_of_its_image_format(tmp_path):
    files = {"1.xml": build_alto(), "1.tif": encode_image(), "1.jpg.gz": gzip.compress(encode_image())}
    pages, _ = discover_files(tmp_path, files)
    assert pages["c/1"]["image_uri"].endswith("1.jpg.gz")
