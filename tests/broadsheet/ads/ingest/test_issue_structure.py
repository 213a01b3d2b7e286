"""Multi-page TIFF files, pages without OCR, page numbers and dates in unusually structured deliveries."""

from datetime import date

import pytest

from broadsheet.ads.formats import page_warnings
from broadsheet.ads.imaging import scans
from broadsheet.ads.ingest import listing
from broadsheet.ads.ingest.discovery_records import is_page
from broadsheet.ads.ingest.manifest import read_manifest_rows
from broadsheet.ads.ingest.pairing import find_pages
from broadsheet.ads.ingest.sources import resolve_sources
from tests.deliveries import build_alto, build_mets, create_test_image, discover_pages, encode_image, write_files

FRAME_SIZES = [(20, 40), (30, 50), (40, 60)]


def encode_tiff_frames(sizes):
    first_frame, *other_frames = map(create_test_image, sizes)
    return encode_image(first_frame, "TIFF", save_all=True, append_images=other_frames)


def pair_files(directory, files, **read_options):
    """Write `files` as one issue directory, and return the pages that `find_pages` gives, sorted by id."""
    (source,) = resolve_sources(None, [write_files(directory, files)], "c", **read_options)
    entries = [listing.detect_file_format(file) for file in listing.list_files(listing.build_root_entry(source.uri))]
    if source.manifest:
        entries += read_manifest_rows(source)
    return sorted(filter(is_page, find_pages(source, entries)), key=lambda page: page["page_id"])


def read_scan_sizes(pages):
    return [scans.load_scan(page["image_uri"], 100).size for page in pages]


def test_mets_pages_get_their_frames_even_if_one_has_no_ocr(tmp_path):
    files = {
        "mets.xml": build_mets([["1.xml", "a.tif"], ["a.tif"], ["3.xml", "a.tif"]]),
        "a.tif": encode_tiff_frames(FRAME_SIZES),
        "1.xml": build_alto(),
        "3.xml": build_alto(),
    }
    assert read_scan_sizes(pair_files(tmp_path, files)) == [FRAME_SIZES[0], FRAME_SIZES[2]]


@pytest.mark.parametrize(
    ("first_image", "second_image", "expected_sizes"),
    [
        ("a.tif", "a.tif", [FRAME_SIZES[0], FRAME_SIZES[1]]),
        ("a.tif#frame=2", "a.tif#frame=1", [FRAME_SIZES[1], FRAME_SIZES[0]]),
    ],
)
def test_manifest_pages_get_their_frames(tmp_path, first_image, second_image, expected_sizes):
    files = {
        "pages.csv": f"ocr,image\n2.xml,{second_image}\n1.xml,{first_image}\n",
        "a.tif": encode_tiff_frames(FRAME_SIZES[:2]),
        "1.xml": build_alto(),
        "2.xml": build_alto(),
    }
    assert read_scan_sizes(pair_files(tmp_path, files, manifest=f"{tmp_path}/pages.csv")) == expected_sizes


@pytest.mark.parametrize(
    ("frame_count", "has_scan", "expected_warning"),
    [(1, True, page_warnings.SHARED_SCAN), (3, False, page_warnings.AMBIGUOUS_FRAME)],
)
def test_frame_count_that_differs_from_the_page_count_warns(tmp_path, frame_count, has_scan, expected_warning):
    files = {
        "mets.xml": build_mets([["1.xml", "a.tif"], ["2.xml", "a.tif"]]),
        "a.tif": encode_tiff_frames(FRAME_SIZES[:frame_count]),
        "1.xml": build_alto(),
        "2.xml": build_alto(),
    }
    _, second_page = pair_files(tmp_path, files)
    assert bool(second_page["image_uri"]) == has_scan
    assert second_page["warnings"] == [expected_warning]


def test_each_frame_without_ocr_is_a_page(tmp_path):
    pages = pair_files(tmp_path, {"a.tif": encode_tiff_frames(FRAME_SIZES)}, ocr="none")
    assert read_scan_sizes(pages) == FRAME_SIZES
    assert [page["page_number"] for page in pages] == [1, 2, 3]


def test_mets_metadata_applies_to_pages_without_ocr(tmp_path):
    files = {"mets.xml": build_mets([["b.jpg"], ["a.jpg"]]), "a.jpg": encode_image(), "b.jpg": encode_image()}
    pages = pair_files(tmp_path, files, ocr="none")
    assert [page["title"] for page in pages] == ["Evening Post", "Evening Post"]
    assert [page["page_number"] for page in pages] == [2, 1]


def test_manifest_metadata_applies_to_pages_without_ocr(tmp_path):
    files = {"pages.csv": "image,page\na.jpg,7\n", "a.jpg": encode_image()}
    (page,) = pair_files(tmp_path, files, ocr="none", manifest=f"{tmp_path}/pages.csv")
    assert page["page_number"] == 7


def test_page_numbers_restart_in_each_issue_of_a_mets(tmp_path):
    names = ["1900-05-01_a.xml", "1900-05-01_b.xml", "1900-05-01_c.xml", "1900-05-08_a.xml", "1900-05-08_b.xml"]
    files = dict.fromkeys(names, build_alto())
    files["mets.xml"] = build_mets([[name] for name in names], issue_date="")
    assert [page["page_number"] for page in pair_files(tmp_path, files)] == [1, 2, 3, 1, 2]


def test_per_page_mets_and_alternate_scan_are_not_rejected(tmp_path):
    files = {}
    page_hrefs = []
    for number in (1, 2):
        ocr_href = f"txt/t{number}.xml"
        master_href = f"archive/m{number}.jp2"
        access_href = f"user/u{number}.jp2"
        page_hrefs.append([ocr_href, master_href, access_href])
        files[f"issue/technical/amd{number}.xml"] = build_mets([[ocr_href, master_href]], title="", issue_date="")
        files[f"issue/{ocr_href}"] = build_alto()
        files[f"issue/{master_href}"] = encode_image()
        files[f"issue/{access_href}"] = encode_image()
    files["issue/mets.xml"] = build_mets(page_hrefs)
    pages, rejects = discover_pages(write_files(tmp_path, files))
    page_numbers = {page_id: page["page_number"] for page_id, page in pages.items()}
    assert page_numbers == {"c/issue/txt/t1": 1, "c/issue/txt/t2": 2}
    assert rejects == {}


def test_nested_issue_does_not_use_the_ocr_of_its_parent_directory(tmp_path):
    files = {"a/1.xml": build_alto(), "a/b/2.xml": build_alto(), "a/b/mets.xml": build_mets([["1.xml"], ["2.xml"]])}
    pages, _ = discover_pages(write_files(tmp_path, files))
    assert pages["c/a/1"]["issue_date"] is None


@pytest.mark.parametrize(
    ("extra_files", "read_options", "expected_warnings"),
    [
        ({}, {}, [page_warnings.DAY_FIRST_DATE]),
        ({}, {"pattern": "{date}/*"}, [page_warnings.DAY_FIRST_DATE]),
        ({}, {"pattern": "{day}.{month}.{year}/*"}, []),
        ({"03.02.1901/mets.xml": build_mets([["1.xml"]], issue_date="1901-02-03")}, {}, []),
    ],
)
def test_assumed_date_order_warns_unless_a_pattern_or_mets_states_it(
    tmp_path, extra_files, read_options, expected_warnings
):
    (page,) = pair_files(tmp_path, {"03.02.1901/1.xml": build_alto()} | extra_files, **read_options)
    assert page["issue_date"] == date(1901, 2, 3)
    assert page["warnings"] == expected_warnings
