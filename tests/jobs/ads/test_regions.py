import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from broadsheet.ads.ground_truth.region_targets import read_region_ground_truth
from broadsheet.ads.shards import PageShard
from broadsheet.predictions.pretrained import ADS_BASE
from broadsheet.progress import discard_progress
from broadsheet.workspace import parquet
from broadsheet.workspace.schemas import PAGES_TABLE
from jobs.common.options import DEMO_COLLECTION
from jobs.evaluate import run_evaluation
from jobs.score import run_scoring
from models.artifacts.directory import ModelDirectory


def get_only_shard(workspace):
    (shard_name,) = workspace.list_file_names(PAGES_TABLE)
    return PageShard(workspace, shard_name)


def store_exact_regions(workspace, model):
    """Store predictions of `model` whose regions are the workspace's advertisement areas."""
    shard = get_only_shard(workspace)
    store = model.open_prediction_store(workspace)
    file_name = shard.get_prediction_file_name(shard.read_pages())
    region_tables = []
    for page_id, ground_truth in read_region_ground_truth(shard).items():
        regions = [
            (0, left, top, right - left, bottom - top, 0.9) for left, top, right, bottom, _ in ground_truth.regions
        ]
        region_tables.append(store.build_region_rows(page_id, np.array(regions, np.float32)))
    store.write_regions(file_name, region_tables)
    box_tables = [store.table.schema.empty_table()]
    for page_id, boxes in shard.read_boxes_by_page().items():
        part = {"page_id": page_id, "ids": boxes["box_id"], "scan_used": True}
        box_tables.append(store.build_rows(part, np.zeros(len(boxes), np.float32)))
    store.write_file(file_name, box_tables, [])


def remove_boxes(workspace):
    shard = get_only_shard(workspace)
    pages = [{**page, "box_count": 0} for page in shard.read_pages()]
    workspace.write_table(PAGES_TABLE, shard.name, parquet.build_table(pages, PAGES_TABLE.schema))
    shutil.rmtree(workspace.get_uri("boxes"))
    shutil.rmtree(workspace.get_uri("truth"))


@pytest.mark.parametrize("has_boxes", [True, False])
def test_evaluate_reports_the_average_precision_of_regions(workspace, detector_model, has_boxes):
    if not has_boxes:
        remove_boxes(workspace)
    store_exact_regions(workspace, detector_model)
    report = run_evaluation(workspace.root, [detector_model.uri], 0.5, False, discard_progress)
    assert "Region AP of detector on 6 pages: advertisement 100.0." in report.lines
    assert "Regions detected by detector" in Path(report.summary.report).read_text()


@pytest.fixture
def trained_pages_path(workspace, detector_model):
    """The file trained_pages.json of the model `ads`, which has scored the whole workspace."""
    directory = Path(shutil.copytree(detector_model.uri, workspace.get_uri("models", "ads")))
    store_exact_regions(workspace, ModelDirectory.open(str(directory)))
    return directory / "trained_pages.json"


@pytest.mark.parametrize(("collection", "expects_warning"), [(DEMO_COLLECTION, True), ("gazette", False)])
def test_score_warns_about_a_model_of_the_demo(workspace, trained_pages_path, collection, expects_warning):
    pretrained_page_ids = ModelDirectory.open_pretrained(ADS_BASE).read_training_set().page_ids
    trained_pages_path.write_text(json.dumps([*pretrained_page_ids, f"{collection}/1921-03-07/page-1"]))
    lines = run_scoring(workspace.root, "ads", discard_progress).lines
    assert any("synthetic pages" in line for line in lines) == expects_warning


def test_score_succeeds_without_the_list_of_training_pages(workspace, trained_pages_path):
    trained_pages_path.unlink()
    assert run_scoring(workspace.root, "ads", discard_progress).summary["already_labelled"] > 0
