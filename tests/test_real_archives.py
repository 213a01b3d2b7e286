"""Tests on the real library deliveries in the directory that BROADSHEET_TEST_DATA names."""

import csv
from collections import Counter
from datetime import date

import pytest

from broadsheet.workspace.workspace import Workspace
from ray_app.scoring.driver import ScoreRequest, score_workspace
from tests.deliveries import discover_pages, read_table_rows


def read_expected_labels(data_directory):
    """Return whether each text block is an advertisement according to mets-expected.tsv, by OCR URI and block id."""
    expected_labels = {}
    with open(data_directory / "mets-expected.tsv", encoding="utf-8") as file:
        for row in csv.DictReader(file, delimiter="\t"):
            if row["element"] != "TextBlock":
                continue
            if row["delivery"] == "cambridge-chronicle":
                source_uri = f"{data_directory}/scans/cambridge-chronicle"
            else:
                source_uri = f"{data_directory}/mets/{row['delivery']}!"
            expected_labels[f"{source_uri}/{row['alto']}", row["block_id"]] = row["is_ad"] == "1"
    return expected_labels


@pytest.mark.long
def test_benchmark_scans_are_ingested_labelled_and_scored(
    real_data_directory, tmp_path, ingest_pages, label_ads, random_model
):
    summary = ingest_pages(tmp_path, real_data_directory / "scans")
    assert summary.pages == 83
    assert summary.text_boxes == 7393
    assert summary.image_boxes == 720 + 18
    assert summary.rejected == 0
    assert summary.pages_without_scan == 0
    assert summary.duplicate_pages == 0
    assert Counter(page["issue_date"] for page in read_table_rows(tmp_path, "pages")) == {
        date(1946, 9, 2): 10,
        date(1973, 1, 4): 14,
        date(2018, 1, 1): 29,
        date(2018, 2, 1): 30,
    }
    assert label_ads(tmp_path, real_data_directory / "scans-areas.json").ads == 2939
    score_workspace(Workspace.open(str(tmp_path)), ScoreRequest(random_model))
    prediction_counts = Counter(prediction["box_id"] for prediction in read_table_rows(tmp_path, "labels"))
    assert prediction_counts == {box["box_id"]: 1 for box in read_table_rows(tmp_path, "boxes")}


def test_library_deliveries_agree_with_an_independent_parser(real_data_directory, tmp_path, ingest_pages):
    workspace_path = tmp_path / "ws"
    ingest_pages(workspace_path, real_data_directory / "mets", real_data_directory / "scans/cambridge-chronicle")
    pages = {page["page_id"]: page for page in read_table_rows(workspace_path, "pages")}
    assert all(page["issue_date"] for page in pages.values())
    assert len({page["title"] for page in pages.values()}) == 14
    actual_labels = {
        (pages[box["page_id"]]["ocr_uri"], box["block_id"]): box["source_label"] == "ad"
        for box in read_table_rows(workspace_path, "boxes")
        if box["kind"] == "text"
    }
    # Comparing the count avoids a pytest diff of two very large dictionaries.
    mismatch_count = len(actual_labels.items() ^ read_expected_labels(real_data_directory).items())
    assert mismatch_count == 0


def test_every_format_sample_is_a_page_or_a_reject_that_names_its_format(real_data_directory):
    pages = {}
    rejects = {}
    for directory in (real_data_directory / "formats").iterdir():
        directory_pages, directory_rejects = discover_pages(directory)
        for page_id, page in directory_pages.items():
            pages[page_id.rpartition("/")[2], page["format"]] = page
        rejects |= directory_rejects
    assert Counter(page["format"] for page in pages.values()) == {"ALTO": 27, "PAGE": 4, "hOCR": 2}
    alto_boxes = pages["wetzel_reisebegleiter_1901_0021", "ALTO"]["boxes"]
    hocr_boxes = pages["wetzel_reisebegleiter_1901_0021", "hOCR"]["boxes"]
    assert [box["x"] for box in hocr_boxes] == [box["x"] for box in alto_boxes]
    assert [box["text"] for box in hocr_boxes] == [box["text"] for box in alto_boxes]
    assert pages["1847_130_0342", "PAGE"]["labels"] == {"ad": 1, "editorial": 63}
    for expected_phrase in ("ABBYY", "iArchives", "the METS lists no page"):
        assert sum(expected_phrase in reason for reason in rejects.values()) == 1
