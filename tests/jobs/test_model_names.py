import json
import shutil
from pathlib import Path

import pytest

from broadsheet.errors import BroadsheetError, ModelUnavailableError
from broadsheet.predictions.model_index import record_model_location
from broadsheet.progress import discard_progress
from broadsheet.workspace.status import get_status
from jobs import compare, evaluate, export
from models.artifacts.directory import ModelDirectory
from models.artifacts.publishing import publish_model
from tests.deliveries import read_table_rows, write_files
from tests.scores import write_scores


def score_external_model(workspace, source, directory, score, record_location=True):
    """Copy the model `source` to `directory`, and give every box the prediction `score`."""
    model = ModelDirectory.open(str(shutil.copytree(source.uri, directory)))
    write_scores(workspace, model.uri, lambda box: score)
    if record_location:
        record_model_location(workspace.root, model.open_prediction_store(workspace).table, model.uri, model.task)
    return model


@pytest.fixture
def same_name_models(workspace, random_model, context_model, tmp_path):
    """Two external models that are both called `ads`, which score every box 0.6 and 0.8."""
    first = score_external_model(workspace, random_model, tmp_path / "first/ads", 0.6)
    second = score_external_model(workspace, context_model, tmp_path / "second/ads", 0.8)
    return first, second


def list_model_names(workspace):
    return [model["name"] for model in get_status(workspace).models]


def test_every_listed_name_resolves_to_its_model(workspace, same_name_models):
    assert {workspace.resolve_model_uri(name) for name in list_model_names(workspace)} == {
        model.uri for model in same_name_models
    }


def test_current_model_resolves_by_name_and_id(workspace, random_model):
    shutil.copytree(random_model.uri, workspace.get_uri("models/ads"))
    assert workspace.resolve_model_uri(f"ads@{random_model.model_id}") == workspace.get_uri("models/ads")


def test_replaced_external_model_does_not_resolve_to_its_successor(workspace, same_name_models):
    first, second = same_name_models
    moved_uri = publish_model(Path(second.uri), first.uri)
    assert workspace.resolve_model_uri(f"ads@{first.model_id}") == moved_uri
    shutil.rmtree(moved_uri)
    with pytest.raises(ModelUnavailableError, match="pass the path of the model directory"):
        workspace.resolve_model_uri(f"ads@{first.model_id}")


def test_export_accepts_a_listed_name_without_a_model_directory(workspace, random_model, tmp_path, spark):
    score_external_model(workspace, random_model, tmp_path / "external", 0.1, record_location=False)
    report = export.run_export(workspace.root, "external", str(tmp_path / "out.csv"), discard_progress)
    assert report.summary["rows"] == sum(box["kind"] == "text" for box in read_table_rows(workspace.root, "boxes"))


@pytest.mark.parametrize(("threshold", "expected_fraction"), [(0.5, 0), (0.7, 1), (0.9, 0)])
def test_compare_counts_label_changes_at_the_threshold(workspace, same_name_models, threshold, expected_fraction):
    for model in same_name_models:
        shutil.rmtree(model.uri)
    names = [f"ads@{model.model_id}" for model in same_name_models]
    changes = compare.run_comparison(workspace.root, names, threshold, False, discard_progress).summary["flips"][
        names[1]
    ]
    assert changes["to_positive"] == expected_fraction * len(read_table_rows(workspace.root, "boxes"))


def test_task_of_a_deleted_workspace_model_is_read_from_its_predictions(workspace, article_model):
    model = ModelDirectory.open(shutil.copytree(article_model.uri, workspace.get_uri("models/news")))
    record_model_location(workspace.root, model.open_prediction_store(workspace).table, model.uri, model.task)
    shutil.rmtree(model.uri)
    assert [model["task"] for model in get_status(workspace).models] == ["local"]


def read_reported_model_ids(workspace):
    paths = Path(workspace.get_uri("evaluations")).glob("*.json")
    return {path.stem: json.loads(path.read_text())["models"][0]["model_id"] for path in paths}


@pytest.fixture
def empty_html_report(monkeypatch):
    """Skips the charts, which are slow to render."""
    monkeypatch.setattr("broadsheet.ads.evaluation.AdsEvaluator.render_report", lambda self, result: "")


@pytest.mark.usefixtures("empty_html_report")
def test_models_with_one_name_get_separate_reports(workspace, same_name_models):
    for model in same_name_models:
        evaluate.run_evaluation(workspace.root, [model.uri], 0.5, False, discard_progress)
    assert read_reported_model_ids(workspace) == {f"ads@{model.model_id}": model.model_id for model in same_name_models}


@pytest.mark.usefixtures("empty_html_report")
def test_report_of_a_retrained_model_is_kept(workspace, random_model, context_model):
    for model in (random_model, context_model):
        publish_model(Path(model.uri), workspace.get_uri("models/ads"))
        write_scores(workspace, "ads", lambda box: 0.6)
        evaluate.run_evaluation(workspace.root, ["ads"], 0.5, False, discard_progress)
    expected = {"ads": context_model.model_id, f"ads@{random_model.model_id}": random_model.model_id}
    assert read_reported_model_ids(workspace) == expected


@pytest.mark.parametrize("manifest", ["", '{"format": 3', "[]", "{}", '{"model_id": "0", "task": []}', b"\xff\x00\xfe"])
def test_damaged_manifest_and_stray_files_leave_other_models_listed(workspace, random_model, manifest):
    shutil.copytree(random_model.uri, workspace.get_uri("models/good"))
    stray_paths = "models/.DS_Store", "labels/.DS_Store", "labels/good/.DS_Store", "labels/good/Thumbs.db"
    files = dict.fromkeys([*stray_paths, "labels/good/@eaDir/x", "rejects/._x.parquet"], "junk")
    write_files(Path(workspace.root), {**files, "models/bad/model.json": manifest})
    assert list_model_names(workspace) == ["good"]
    assert list(get_status(workspace).damaged_models) == ["bad"]
    with pytest.raises(BroadsheetError, match=r"cannot read .*bad/model\.json"):
        ModelDirectory.open(workspace.resolve_model_uri("bad"))
