import shutil
from collections import Counter
from datetime import date

import pytest

from broadsheet.ads.shards import PAGES_PER_SHARD
from broadsheet.errors import BroadsheetError
from tests.deliveries import (
    build_alto,
    build_alto_block,
    build_container,
    build_hocr,
    build_mets,
    build_page_xml,
    encode_image,
    get_modification_times,
    read_table_rows,
    write_files,
)


@pytest.fixture
def root(tmp_path):
    """The path of a workspace that does not exist yet."""
    return tmp_path / "workspace"


def test_every_file_is_counted_and_every_page_is_stored_or_rejected(tmp_path, root, ingest_pages):
    mets = build_mets([["1.xml", "1.jpg"], ["2.xml"], ["3.xml"]], issue_date="1650-07-01")
    files = {
        "old/mets.xml": mets,
        "old/copy-of-mets.xml": mets,
        "old/1.xml": build_alto(build_alto_block("a"), build_alto_block("b")),
        "old/1.jpg": encode_image(),
        "old/2.xml": build_alto(),
        "old/3.xml": build_alto()[:-40],
        "notes.txt": "scanned twice",
        "Herald/1848-03-13/page-2.xml": build_alto(" "),
    }

    summary = ingest_pages(root, write_files(tmp_path / "post", files))

    assert summary.pages == 3
    assert summary.text_boxes == 3
    assert summary.pages_without_scan == 2
    assert summary.other_files == 1
    assert summary.rejected == 1
    assert summary.files == {"ocr": 3, "scans": 1, "mets": 2, "rejected": 1, "other": 1}
    pages = read_table_rows(root, "pages")
    assert {page["page_id"]: (page["title"], page["issue_date"], page["page_number"]) for page in pages} == {
        "post/old/1": ("Evening Post", date(1650, 7, 1), 1),
        "post/old/2": ("Evening Post", date(1650, 7, 1), 2),
        "post/Herald/1848-03-13/page-2": ("Herald", date(1848, 3, 13), 2),
    }
    (reject,) = read_table_rows(root, "rejects")
    assert reject["page_id"] == "post/old/3"
    assert reject["stage"] == "ingest"
    assert reject["reason"].startswith("the XML is damaged")


def test_a_rerun_reads_only_new_changed_and_rejected_files(tmp_path, root, ingest_pages):
    source = write_files(tmp_path / "post", {"1.xml": build_alto(), "2.xml": build_alto(), "3.xml": "<alto"})
    ingest_pages(root, source)
    changed_ocr = build_alto(build_alto_block(text="Read again"), build_alto_block("b2"))
    write_files(source, {"2.xml": changed_ocr, "3.xml": build_alto()})

    summary = ingest_pages(root, source)

    assert summary.pages == 2
    assert summary.replaced_pages == 1
    assert summary.unchanged_pages == 1
    assert Counter(box["page_id"] for box in read_table_rows(root, "boxes")) == {"post/1": 1, "post/2": 2, "post/3": 1}
    assert not read_table_rows(root, "rejects")

    modification_times = get_modification_times(root / "boxes")
    assert ingest_pages(root, source, collection="another").pages == 0
    assert get_modification_times(root / "boxes") == modification_times


@pytest.mark.long
def test_a_moved_delivery_requires_the_collection_option_and_keeps_its_ids(tmp_path, root, ingest_pages):
    source = write_files(tmp_path / "a/post", {"1.xml": build_alto()})
    ingest_pages(root, source)
    original_boxes = read_table_rows(root, "boxes")
    moved_source = shutil.move(source, tmp_path / "post")

    with pytest.raises(BroadsheetError, match="pass --collection post"):
        ingest_pages(root, moved_source)
    ingest_pages(root, moved_source, collection="post")

    assert read_table_rows(root, "boxes") == original_boxes
    assert [page["ocr_uri"] for page in read_table_rows(root, "pages")] == [f"{moved_source}/1.xml"]


def test_another_year_with_the_same_paths_replaces_nothing(tmp_path, root, ingest_pages):
    issue_directories = ("1901/02/03", "1902/02/03", "1902/02/04")
    write_files(tmp_path / "post", {f"{directory}/p1.xml": build_alto() for directory in issue_directories})
    ingest_pages(root, tmp_path / "post/1901", collection="post")

    summary = ingest_pages(root, tmp_path / "post/1902", collection="post")

    assert sorted(page["issue_date"] for page in read_table_rows(root, "pages")) == [date(1901, 2, 3), date(1902, 2, 4)]
    assert summary.pages == 1
    assert summary.rejected == 1
    assert "a page of 1901-02-03" in summary.first_reject


@pytest.mark.long
def test_a_sample_followed_by_a_full_ingest_stores_each_page_once(tmp_path, root, ingest_pages):
    files = {f"1900-01-01/{index}/p{index // 2}.xml": build_alto() for index in range(300)}
    source = write_files(tmp_path / "post", files)
    assert ingest_pages(root, source, sample=7).files == {"ocr": 7, "not_sampled": 293}

    summary = ingest_pages(root, source)

    assert summary.pages == 293
    assert summary.unchanged_pages == 7
    assert summary.duplicate_pages == 300
    box_ids = [box["box_id"] for box in read_table_rows(root, "boxes")]
    assert len(box_ids) == 300
    assert len(set(box_ids)) == 300
    shard_sizes = Counter(page["shard"] for page in read_table_rows(root, "pages"))
    assert sorted(shard_sizes.values()) == [7, 37, PAGES_PER_SHARD, PAGES_PER_SHARD]


@pytest.mark.long
def test_sources_without_pages_fail_the_job_only_if_no_source_has_any(tmp_path, root, ingest_pages):
    valid_source = write_files(tmp_path / "valid", {"1.xml": build_alto()})
    scan_source = write_files(tmp_path / "scans-only", {"1.jpg": encode_image()})
    empty_source = tmp_path / "empty"
    empty_source.mkdir()

    with pytest.raises(BroadsheetError, match=r"scans-only contains no pages .*the scan has no OCR file"):
        ingest_pages(root, scan_source)
    assert not root.exists()

    summary = ingest_pages(root, scan_source, valid_source, empty_source)
    assert summary.sources_without_pages == [scan_source, str(empty_source)]
    assert summary.files == {"ocr": 1, "rejected": 1}


@pytest.mark.long
def test_a_mets_in_another_directory_selects_the_ocr_file_of_a_page(tmp_path, root, ingest_pages):
    files = {"m.xml": build_mets([["a/1.hocr"]]), "a/1.hocr": build_hocr(), "a/1.xml": build_alto()}

    ingest_pages(root, write_files(tmp_path / "post", files))

    (page,) = read_table_rows(root, "pages")
    assert page["ocr_uri"].endswith("1.hocr")
    assert page["title"] == "Evening Post"
    assert not read_table_rows(root, "rejects")


@pytest.mark.long
def test_a_manifest_selects_pages_in_containers_and_applies_to_later_runs(tmp_path, root, ingest_pages):
    zip_members = {"1.hocr": build_hocr(), "1.jpg": encode_image(), "2.xml": build_alto(), "2.html": build_hocr()}
    tar_members = {"3.xml": build_page_xml(), "unlisted.xml": build_alto(), "notes": "?"}
    manifest_rows = "".join(f"{path},Herald,1901-02-03\n" for path in ("a.zip/1.hocr", "a/2.xml", "b/3.xml"))
    files = {
        "a.zip": build_container(zip_members, "zip"),
        "b.tar.bz2": build_container(tar_members, "tar.bz2"),
        "pages.csv": f"ocr,title,date\n{manifest_rows}",
    }
    source = write_files(tmp_path / "post", files)

    first_summary = ingest_pages(root, f"{source}/pages.csv")
    assert first_summary.formats == {"ALTO": 1, "PAGE": 1, "hOCR": 1}
    assert first_summary.chosen_formats == {"ALTO": 1}
    assert first_summary.pages_without_scan == 2
    assert first_summary.rejected == 1
    assert first_summary.other_files == 2

    write_files(source, {"a/alto/1.xml": build_alto()})
    second_summary = ingest_pages(root, source)
    assert second_summary.pages == 0
    assert second_summary.unchanged_pages == 3
    titles_by_id = {page["page_id"]: page["title"] for page in read_table_rows(root, "pages")}
    assert titles_by_id == {"post/a/1": "Herald", "post/a/2": "Herald", "post/b/3": "Herald"}
