"""Different pages whose files have the same name."""

import pytest

from broadsheet.ads.formats import registry
from broadsheet.ads.ingest.dry_run import preview_sources
from broadsheet.ads.ingest.sources import resolve_sources
from tests.deliveries import (
    build_alto,
    build_alto_block,
    build_mets,
    build_mets_division,
    build_page_region,
    build_page_xml,
    discover_pages,
    encode_image,
    parse_boxes,
    write_files,
)
from tests.page_contents import build_ocr

HREF_PREFIXES = ["", "file:///D:/batch/issue/", "/mnt/batch/issue/", "../../batch/issue/", "https://example.org/issue/"]
ALTO = build_alto(build_alto_block("a"))


def build_page_xml_version(seed):
    """Return the text of `build_ocr(seed)` as a PAGE document."""
    regions = (
        build_page_region(f"r{index}", [box["text"]], f"0,{500 * index} 1000,{500 * index + 400}")
        for index, box in enumerate(parse_boxes(build_ocr(seed)))
    )
    return build_page_xml(*regions)


def write_issue(directory, href_prefix, supplement_files):
    """Write an issue whose second page is a supplement that has an advertisement and the first page's file names."""
    hrefs = [[f"{href_prefix}{stem}.xml", f"{href_prefix}{stem}.jpg"] for stem in ("1", "supplement/1")]
    files = {
        "issue/mets.xml": build_mets(hrefs, build_mets_division("advertisement", "a", "f2-0")),
        "issue/1.xml": ALTO,
        "issue/1.jpg": encode_image(),
    }
    return write_files(directory, files | supplement_files)


def test_alternate_format_with_different_text_is_rejected(tmp_path):
    write_files(tmp_path, {"alto/1.xml": build_ocr(1), "page/1.xml": build_page_xml_version(2)})
    pages, rejects = discover_pages(tmp_path)
    assert list(pages) == ["c/alto/1"]
    assert "different page" in rejects["1.xml"]


def test_alternate_format_with_the_same_text_is_not_parsed(tmp_path, monkeypatch):
    write_files(tmp_path, {"alto/1.xml": build_ocr(1), "page/1.xml": build_page_xml_version(1)})
    monkeypatch.setitem(registry.READERS, "PAGE", lambda *_: pytest.fail("the alternate file was parsed"))
    pages, rejects = discover_pages(tmp_path)
    assert pages["c/alto/1"]["alternate_ocr_uris"] == [f"{tmp_path}/page/1.xml"]
    assert rejects == {}


def test_alternate_format_with_ocr_errors_is_the_same_page(tmp_path):
    write_files(tmp_path, {"alto/1.xml": build_ocr(1, error_rate=0.15), "page/1.xml": build_page_xml_version(1)})
    _, rejects = discover_pages(tmp_path)
    assert rejects == {}


@pytest.mark.parametrize("href_prefix", HREF_PREFIXES)
def test_missing_ocr_file_does_not_resolve_to_that_of_another_page(tmp_path, href_prefix):
    result = preview_sources(resolve_sources(None, [write_issue(tmp_path, href_prefix, {})], "c"), 10)
    (page,) = result.pages
    assert page["page_number"] == 1
    assert page["boxes"][0]["source_label"] is None
    (reject,) = result.rejects
    assert reject["ocr_uri"].endswith("supplement/1.xml")


@pytest.mark.parametrize("href_prefix", HREF_PREFIXES)
def test_pages_with_the_same_file_name_resolve_to_their_own_files(tmp_path, href_prefix):
    supplement_files = {"issue/supplement/1.xml": ALTO, "issue/supplement/1.jpg": encode_image()}
    pages, rejects = discover_pages(write_issue(tmp_path, href_prefix, supplement_files))
    assert rejects == {}
    assert sorted(pages) == ["c/issue/1", "c/issue/supplement/1"]
    sorted_pages = [pages[page_id] for page_id in sorted(pages)]
    assert [page["page_number"] for page in sorted_pages] == [1, 2]
    expected_scans = [f"{tmp_path}/issue/1.jpg", f"{tmp_path}/issue/supplement/1.jpg"]
    assert [page["image_uri"] for page in sorted_pages] == expected_scans
    assert [page["boxes"][0]["source_label"] for page in sorted_pages] == [None, "ad"]


@pytest.mark.parametrize("href_prefix", HREF_PREFIXES)
def test_missing_scan_does_not_resolve_to_that_of_another_page(tmp_path, href_prefix):
    pages, _ = discover_pages(write_issue(tmp_path, href_prefix, {"issue/supplement/1.xml": ALTO}))
    assert pages["c/issue/supplement/1"]["image_uri"] is None


def test_absolute_href_resolves_to_a_file_in_a_subdirectory(tmp_path):
    document = build_mets([["/mnt/reel/morning/a.xml"]], build_mets_division("advertisement", "b1"))
    pages, rejects = discover_pages(write_files(tmp_path, {"mets.xml": document, "morning/a.xml": build_alto()}))
    assert rejects == {}
    assert pages["c/morning/a"]["boxes"][0]["source_label"] == "ad"


def test_absolute_href_with_an_overlong_name_is_reported_as_missing(tmp_path):
    document = build_mets([["1.xml"], [f"/{'a' * 300}/2.xml"]])
    pages, rejects = discover_pages(write_files(tmp_path, {"mets.xml": document, "1.xml": build_alto()}))
    assert list(pages) == ["c/1"]
    assert "missing" in rejects["2.xml"]
