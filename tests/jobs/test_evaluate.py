import json
import shutil
from pathlib import Path

import pytest

from broadsheet.ads.ground_truth.label_origins import DELIVERY_WARNING
from broadsheet.ads.split import split_pages
from broadsheet.annotation import selections
from broadsheet.errors import NoEvaluationDataError
from broadsheet.progress import discard_progress
from broadsheet.workspace import parquet
from broadsheet.workspace.schemas import BOX_GROUND_TRUTH_TABLE, BOXES_TABLE, PAGES_TABLE
from jobs.evaluate import run_evaluation
from tests.browsers import launch_chromium
from tests.deliveries import read_table_rows
from tests.scores import write_scores

MARKUP_TEXT = "<img src=x onerror=alert(1)> $\\frac$"  # It is special in both HTML and matplotlib.
MARKUP_NAME = "_<b>$^$"


def evaluate_models(workspace, model_names, include_trained=False):
    return run_evaluation(workspace.root, model_names, 0.5, include_trained, discard_progress)


def install_model(workspace, source_model, name, training_set_files, is_misclassified):
    """Copy `source_model` to `name`, with predictions that are wrong for the boxes that `is_misclassified` selects."""
    directory = Path(shutil.copytree(source_model.uri, workspace.get_uri("models", name)))
    for file_name, content in training_set_files.items():
        (directory / file_name).write_text(json.dumps(content))
    label_by_box = {row["box_id"]: row["label"] for row in read_table_rows(workspace.root, "truth")}
    write_scores(workspace, name, lambda box: 0.98 if label_by_box[box["box_id"]] != is_misclassified(box) else 0.02)


@pytest.fixture
def model_names(workspace, random_model, context_model):
    """Two models that trained on the first two issues.

    Both misclassify the last box of the third issue, and the second also misclassifies every image.
    """
    (shard,) = workspace.list_file_names(PAGES_TABLE)
    boxes = workspace.read_table(BOXES_TABLE, shard).to_pylist()
    boxes[-1]["text"] = MARKUP_TEXT
    workspace.write_table(BOXES_TABLE, shard, parquet.build_table(boxes, BOXES_TABLE.schema))
    training_pages = split_pages(workspace, None).training
    page_ids = {"trained_pages.json": [page["page_id"] for page in training_pages]}
    install_model(workspace, random_model, "good", page_ids, lambda box: box["text"] == MARKUP_TEXT)
    # The second model trained on the same pages under another collection's name.
    ocr_hashes = {"trained_ocr.json": [page["ocr_hash"] for page in training_pages]}
    install_model(
        workspace,
        context_model,
        MARKUP_NAME,
        ocr_hashes,
        lambda box: box["kind"] == "image" or box["text"] == MARKUP_TEXT,
    )
    return ["good", MARKUP_NAME]


def get_accuracy_by_group(model_result):
    return {group["group"]: group["accuracy"]["value"] for group in model_result["groups"]}


def test_models_are_measured_on_the_pages_that_neither_trained_on(workspace, model_names):
    evaluation = json.loads(Path(evaluate_models(workspace, model_names).summary.figures).read_text())

    boxes = [box for box in read_table_rows(workspace.root, "boxes") if "1921-03-09" in box["page_id"]]
    assert evaluation["pages"] == 2
    assert evaluation["boxes"] == len(boxes)
    assert evaluation["pages_left_out_as_trained"] == 4
    good_result, poor_result = evaluation["models"]
    good_accuracies = get_accuracy_by_group(good_result)
    poor_accuracies = get_accuracy_by_group(poor_result)
    word_count = sum(len((box["text"] or "").split()) for box in boxes)
    assert list(good_accuracies) == ["boxes", "words", "image", "text", "The Synthetic Gazette", "1920s", "areas"]
    assert good_accuracies["boxes"] == pytest.approx(1 - 1 / len(boxes))
    assert good_accuracies["words"] == pytest.approx(1 - len(MARKUP_TEXT.split()) / word_count)
    assert good_accuracies["image"] == 1
    assert poor_accuracies["image"] == 0
    assert poor_accuracies["text"] == good_accuracies["text"]
    assert [page["errors"] for page in good_result["worst_pages"]] == [1]
    assert [box["text"] for box in evaluation["likely_label_errors"]["boxes"]] == [MARKUP_TEXT]
    assert poor_result["by_text_length"][1]["accuracy"] == pytest.approx(good_accuracies["text"])


def test_copies_of_training_pages_are_excluded(workspace, model_names):
    assert evaluate_models(workspace, [MARKUP_NAME]).summary.evaluation["pages"] == 2


@pytest.mark.usefixtures("model_names")
def test_include_trained_measures_training_pages_with_a_warning(workspace):
    report = evaluate_models(workspace, ["good"], include_trained=True)
    assert "It TRAINED on 4 of these pages" in report.lines[1]
    assert "good was trained on 4 of these" in Path(report.summary.report).read_text()


def test_evaluation_fails_if_a_model_trained_on_every_page(workspace, model_names):
    page_ids = [page["page_id"] for page in read_table_rows(workspace.root, "pages")]
    Path(workspace.get_uri("models/good/trained_pages.json")).write_text(json.dumps(page_ids))
    with pytest.raises(NoEvaluationDataError, match="all 6 labelled pages were used in training"):
        evaluate_models(workspace, model_names)


def test_report_is_self_contained_and_escapes_markup(workspace, model_names):
    report_url = Path(evaluate_models(workspace, model_names).summary.report).as_uri()
    requested_urls = []
    with launch_chromium() as browser:
        page = browser.new_page()
        page.on("request", lambda request: requested_urls.append(request.url))
        page.goto(report_url)
        image_widths = page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth)")
        assert len(image_widths) == 4 + 1 + 2  # The charts, and each model's worst pages.
        assert min(image_widths) > 300
        assert len(requested_urls) == 1
        assert page.inner_text("h1") == f"Evaluation of {', '.join(model_names)}"
        assert page.inner_text("td.quote >> nth=-1") == MARKUP_TEXT


@pytest.mark.usefixtures("model_names")
def test_rates_are_reported_by_label_origin(workspace):
    (shard,) = workspace.list_file_names(PAGES_TABLE)
    ground_truth = workspace.read_table(BOX_GROUND_TRUTH_TABLE, shard).to_pylist()
    last_page_rows = [row for row in ground_truth if row["page_id"] == ground_truth[-1]["page_id"]]
    for row in last_page_rows:
        row["origin"] = "delivery"
    workspace.write_table(
        BOX_GROUND_TRUTH_TABLE, shard, parquet.build_table(ground_truth, BOX_GROUND_TRUTH_TABLE.schema)
    )

    report = evaluate_models(workspace, ["good"])

    groups = report.summary.evaluation["models"][0]["groups"]
    accuracies = {group["group"]: group["accuracy"]["value"] for group in groups if group["by"] == "origin"}
    assert accuracies == pytest.approx({"areas": 1, "delivery": 1 - 1 / len(last_page_rows)})
    assert "(1 labelled by areas, 1 labelled by their delivery)" in report.lines[0]
    assert DELIVERY_WARNING in report.lines
    assert DELIVERY_WARNING in Path(report.summary.report).read_text()


def test_pages_selected_as_hard_cases_are_excluded_and_counted(workspace, model_names):
    page = split_pages(workspace, None).validation[0]
    selections.add_selections(workspace, "ads", selections.UNCERTAIN, [{"id": page["page_id"], "shard": page["shard"]}])
    report = evaluate_models(workspace, model_names)
    assert report.summary.evaluation["pages"] == 1
    assert "Pages excluded as hard cases from a review queue: 1." in report.lines
