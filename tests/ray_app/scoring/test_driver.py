import shutil
from pathlib import Path

import pytest

import broadsheet
from broadsheet.errors import find_job_error_message
from broadsheet.workspace.workspace import Workspace
from models.ads.kblab.preprocessing import KblabPreprocessor
from ray_app.scoring.cost_estimate import Prices, estimate_cost
from ray_app.scoring.driver import ScoreRequest, score_workspace
from tests.deliveries import (
    build_alto,
    build_alto_block,
    encode_image,
    get_modification_times,
    read_table_rows,
    write_files,
)

pytestmark = pytest.mark.usefixtures("ray_cluster")

LARGE_PAGE_BOX_COUNT = KblabPreprocessor.max_boxes_per_part + 9  # The page is scored in two parts.


def read_box_ids(root, table):
    return sorted(row["box_id"] for row in read_table_rows(root, table))


def read_scores_by_block(root, page_id):
    page_rows = [row for row in read_table_rows(root, "labels") if row["page_id"] == page_id]
    return {row["box_id"].rpartition(":")[2]: row["score"] for row in page_rows}


def encode_truncated_scan():
    return encode_image()[:400]


def test_every_box_gets_one_prediction_and_a_rerun_scores_only_pending_pages(tmp_path, ingest_pages, random_model):
    blocks = [
        build_alto_block(f"b{index}", f"word{index % 50}", (index, index, 90, 40))
        for index in range(LARGE_PAGE_BOX_COUNT)
    ]
    files = {
        "a/1.xml": build_alto(*blocks),
        "a/1.jpg": encode_image(),
        "a/2.xml": build_alto(),
        "a/2.jpg": encode_truncated_scan(),
        "a/3.xml": build_alto(" "),
        "b/1.xml": build_alto(build_alto_block(text="")),
        "c/1.xml": build_alto(),
        "d/1.xml": build_alto(" "),
    }
    root = tmp_path / "workspace"
    source = write_files(tmp_path / "post", files)
    ingest_pages(root, source)
    workspace = Workspace.open(str(root))

    first_summary = score_workspace(workspace, ScoreRequest(random_model, "fp32"))
    assert first_summary.scored == LARGE_PAGE_BOX_COUNT + 2
    assert first_summary.boxes_without_scan == 2
    assert first_summary.rejected == 1
    assert first_summary.rejected_boxes == 1
    (reject,) = read_table_rows(root, "rejects")
    assert reject["page_id"] == "post/a/2"
    assert reject["stage"] == "score"
    assert reject["model_id"] == random_model.model_id
    assert reject["reason"].startswith("the scan is damaged")
    expected_boxes = broadsheet.Model(random_model.uri, "fp32").score_page(f"{source}/a/1.xml", f"{source}/a/1.jpg")
    expected_scores = {box["block_id"]: box["score"] for box in expected_boxes}
    assert read_scores_by_block(root, "post/a/1") == pytest.approx(expected_scores, abs=1e-5)

    # One page gets new OCR, and then the truncated scan is replaced.
    write_files(source, {"c/1.xml": build_alto(build_alto_block(text="Read again"))})
    ingest_pages(root, source)
    write_files(source, {"a/2.jpg": encode_image()})
    second_summary = score_workspace(workspace, ScoreRequest(random_model, "fp32"))
    assert second_summary.scored == 2
    assert second_summary.already_labelled == LARGE_PAGE_BOX_COUNT + 1
    assert second_summary.rejected == 0
    assert read_box_ids(root, "labels") == read_box_ids(root, "boxes")
    assert not read_table_rows(root, "rejects")

    modification_times = get_modification_times(root / "labels")
    assert score_workspace(workspace, ScoreRequest(random_model)).scored == 0
    assert get_modification_times(root / "labels") == modification_times


@pytest.mark.long
def test_detector_writes_regions_once_for_pages_with_and_without_boxes(tmp_path, ingest_pages, detector_model):
    files = {
        "a/1.xml": build_alto(),
        "a/1.jpg": encode_image(),
        "a/2.xml": build_alto(),
        "b/1901-02-03-1.png": encode_image(image_format="PNG"),
        "b/1901-02-03-2.jpg": encode_image(),
    }
    root = tmp_path / "workspace"
    source = write_files(tmp_path / "post", files)
    ingest_pages(root, source, ocr="none")
    workspace = Workspace.open(str(root))
    request = ScoreRequest(detector_model, "fp32")

    write_files(source, {"b/1901-02-03-2.jpg": encode_truncated_scan()})
    first_summary = score_workspace(workspace, request)
    assert first_summary.pages_without_boxes == 1
    assert first_summary.rejected == 1
    assert read_box_ids(root, "labels") == read_box_ids(root, "boxes")

    write_files(source, {"b/1901-02-03-2.jpg": encode_image()})
    second_summary = score_workspace(workspace, request)
    assert second_summary.pages_without_boxes == 1
    assert second_summary.scored == 0
    assert not read_table_rows(root, "rejects")
    regions = read_table_rows(root, "regions")
    assert {row["page_id"] for row in regions} == {"post/a/1", "post/b/1901-02-03-1", "post/b/1901-02-03-2"}
    assert len({row["region_id"] for row in regions}) == len(regions)

    expected_regions = broadsheet.Model(detector_model.uri, "fp32").detect_regions(f"{source}/a/1.jpg", threshold=0)
    page_scores = [row["score"] for row in regions if row["page_id"] == "post/a/1"]
    assert page_scores == pytest.approx([region["score"] for region in expected_regions], abs=1e-5)
    assert score_workspace(workspace, request).shards == 0


@pytest.mark.long
def test_missing_source_fails_the_job_and_rejects_no_page(tmp_path, ingest_pages, random_model):
    root = tmp_path / "workspace"
    source = write_files(tmp_path / "post", {"1.xml": build_alto(), "1.jpg": encode_image()})
    ingest_pages(root, source)
    shutil.rmtree(source)
    with pytest.raises(Exception, match="--collection post") as error_info:
        score_workspace(Workspace.open(str(root)), ScoreRequest(random_model))
    assert find_job_error_message(error_info.value).startswith(f"the source {source} ")
    assert not list(Path(root).glob("rejects/**/*.parquet"))


@pytest.mark.long
def test_dry_run_scores_a_sample_and_writes_nothing(workspace, random_model):
    modification_times = get_modification_times(workspace.root)
    estimate = estimate_cost(workspace, ScoreRequest(random_model), Prices(core_hour=3600, gpu_hour=0))
    assert estimate.left == len(read_table_rows(workspace.root, "boxes"))
    assert estimate.sampled == estimate.left
    assert estimate.shards == 1
    assert estimate.cost > 0
    assert estimate.cost == pytest.approx(estimate.cores * estimate.seconds)
    assert get_modification_times(workspace.root) == modification_times
