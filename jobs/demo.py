"""`broadsheet demo`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

from broadsheet.errors import BroadsheetError
from broadsheet.progress import ProgressCallback
from jobs import evaluate, score, train
from jobs.ads import ingest_pages
from jobs.ads import label as ads_label
from jobs.common.formatting import format_next_command
from jobs.common.options import DEMO_COLLECTION, JsonOption, WorkspaceOption
from jobs.common.runner import JobReport, run_job
from jobs.local_news import ingest_articles, ingest_clicks
from jobs.local_news import label as local_news_label

if TYPE_CHECKING:
    from broadsheet.workspace.workspace import Workspace

NEWS_DIRECTORY = "synthetic-news"
MAX_TRAINING_STEPS = 160  # The models converge on synthetic data within this many steps.
IMAGE_SIDE = 1200

type ReportsByStep = dict[str, JobReport]


@dataclass(frozen=True)
class DemoSummary:
    """The summary of each step of the ads task, the URI of the image, and the summaries of the local-news task."""

    ingest: Any
    label: Any
    train: Any
    score: Any
    evaluate: Any
    picture: str
    local: dict[str, Any]


def run_command(
    workspace: WorkspaceOption = "demo",
    recipe: Annotated[
        str,
        typer.Option(
            metavar="RECIPE",
            help="The ads recipe. `ads` downloads a backbone of 22 MB, and `ads-tiny` downloads nothing.",
        ),
    ] = "ads",
    local_recipe: Annotated[
        str,
        typer.Option(
            metavar="RECIPE",
            help="The local-news recipe. `local` downloads 480 MB, and `local-tiny` downloads nothing.",
        ),
    ] = "local-tiny",
    as_json: JsonOption = False,
) -> None:
    """Run both tasks end to end on synthetic data.

    The demo generates a small newspaper, articles and a click log. It then ingests and labels them, and trains, scores
    and evaluates a model for each task.
    """
    with run_job(as_json) as job:
        job.report = run_demo(workspace, recipe, local_recipe, job.progress)


def run_demo(location: str, ads_recipe: str, local_news_recipe: str, progress: ProgressCallback) -> JobReport:
    """Run every step of both tasks in the workspace at `location`, in one Spark session and one Ray cluster."""
    from broadsheet import storage
    from broadsheet.evaluation.metrics import DEFAULT_THRESHOLD
    from broadsheet.workspace.workspace import Workspace
    from models.recipes.loader import load_recipe
    from models.training.task import TrainRequest
    from ray_app.cluster.connection import open_ray_cluster
    from spark_etl.session import open_spark_session

    ads_request, local_news_request = (
        TrainRequest(train.get_model_name(recipe), load_recipe(recipe), max_steps=MAX_TRAINING_STEPS)
        for recipe in (ads_recipe, local_news_recipe)
    )
    workspace = Workspace.open(location, allow_missing=True)
    _check_has_no_real_data(workspace)
    with open_spark_session(is_python_bound=True):
        ads_reports = _prepare_pages(workspace, location, progress)
        local_news_reports = _prepare_articles(workspace, location, progress)
    with open_ray_cluster(spare_cpus=1):
        for reports, request in ((ads_reports, ads_request), (local_news_reports, local_news_request)):
            reports["train"] = train.run_training(location, request, progress)
            reports["score"] = score.run_scoring(location, request.name, progress)
            reports["evaluate"] = evaluate.run_evaluation(location, [request.name], DEFAULT_THRESHOLD, False, progress)
    image_uri = workspace.get_uri("labelled-page.png")
    storage.write_file(image_uri, _draw_front_page(workspace, ads_request.name))

    summary = DemoSummary(**_get_summaries(ads_reports), picture=image_uri, local=_get_summaries(local_news_reports))
    lines = [
        *_format_section("Local news", local_news_reports),
        *_format_section("Advertisements", ads_reports),
        f"Predictions on a page that the model did not train on: {image_uri}",
        format_next_command(location, "review"),
    ]
    return JobReport(summary, lines)


def _get_summaries(reports: ReportsByStep) -> dict[str, Any]:
    return {step: report.summary for step, report in reports.items()}


def _format_section(heading: str, reports: ReportsByStep) -> list[str]:
    """Return the lines of each step, except its last line, which suggests a next command."""
    step_lines = [f"{step:>8}: {line}" for step, report in reports.items() for line in report.lines[:-1] if line]
    return [heading, *step_lines, ""]


def _check_has_no_real_data(workspace: Workspace) -> None:
    from broadsheet import storage
    from broadsheet.workspace.schemas import ARTICLES_TABLE, CLICK_LOGS_TABLE

    collection_files = storage.list_directory(workspace.get_uri("collections"))
    has_real_pages = any(storage.get_basename(file.uri) != f"{DEMO_COLLECTION}.json" for file in collection_files)
    has_news = workspace.list_file_names(ARTICLES_TABLE) or workspace.list_file_names(CLICK_LOGS_TABLE)
    has_real_news = has_news and not storage.list_directory(workspace.get_uri(NEWS_DIRECTORY))
    if has_real_news or has_real_pages:
        data_kind = "news" if has_real_news else "pages"
        raise BroadsheetError(f"{workspace.root} holds real {data_kind}; pass a new workspace for the demo with -w")


def _prepare_pages(workspace: Workspace, location: str, progress: ProgressCallback) -> ReportsByStep:
    """Generate the synthetic newspaper if it does not exist, and ingest and label it."""
    from broadsheet import storage
    from broadsheet.ads import synthetic

    archive_uri = workspace.get_uri(DEMO_COLLECTION)
    areas_uri = f"{archive_uri}/{synthetic.AREAS_FILE}"
    if not storage.get_version(areas_uri):
        progress("Generating a synthetic newspaper", 0, None)
        synthetic.write_archive(archive_uri)
    return {
        "ingest": ingest_pages.run_page_ingest(location, [archive_uri], DEMO_COLLECTION, None, progress),
        "label": ads_label.run_ad_labeling(location, areas_uri, False, [], progress),
    }


def _prepare_articles(workspace: Workspace, location: str, progress: ProgressCallback) -> ReportsByStep:
    """Generate the synthetic articles and click log if they do not exist, and ingest and label them."""
    from broadsheet import storage
    from broadsheet.local_news import synthetic
    from broadsheet.local_news.ground_truth.config import WeakLabelConfig
    from broadsheet.local_news.ground_truth.publisher_settings import RatingSettings
    from broadsheet.tabular.column_mapping import ReadOptions

    articles_uri = workspace.get_uri(NEWS_DIRECTORY, synthetic.ARTICLES_FILE)
    clicks_uri = workspace.get_uri(NEWS_DIRECTORY, synthetic.CLICKS_FILE)
    if not storage.get_version(clicks_uri):
        synthetic.write_news_files(workspace.get_uri(NEWS_DIRECTORY))
    weak_label_config = WeakLabelConfig(skipped_steps=frozenset({"cross_lingual"}))
    return {
        "articles": ingest_articles.run_article_ingest(location, [articles_uri], ReadOptions(), progress),
        "clicks": ingest_clicks.run_click_ingest(location, [clicks_uri], ReadOptions(), RatingSettings(), progress),
        "label": local_news_label.run_weak_labeling(location, weak_label_config, progress),
    }


def _draw_front_page(workspace: Workspace, model_name: str) -> bytes:
    """Return a PNG image of the latest issue's front page, with its predictions and any detected regions."""
    from broadsheet.ads.imaging import overlay, scans
    from broadsheet.ads.region_predictions import RegionPredictionStore
    from broadsheet.ads.shards import PageShard
    from broadsheet.predictions.lookup import get_listed_model
    from broadsheet.workspace.schemas import PAGES_TABLE

    shard = PageShard(workspace, max(workspace.list_file_names(PAGES_TABLE)))
    pages = shard.read_pages()
    front_page = max(pages, key=lambda page: (page["issue_date"], -(page["page_number"] or 0)))
    file_name = shard.get_prediction_file_name(pages)
    store = RegionPredictionStore(workspace, model_name, get_listed_model(workspace, model_name).store.model_id)
    predictions = store.read_file(file_name).select(["box_id", "label"])
    boxes = shard.read_boxes_by_page()[front_page["page_id"]].join(predictions, "box_id")
    regions = [
        region
        for region in store.read_regions(file_name).to_pylist()
        if region["label"] and region["page_id"] == front_page["page_id"]
    ]
    assert front_page["image_uri"]
    return overlay.draw_labels(scans.load_scan(front_page["image_uri"], IMAGE_SIDE), boxes.to_pylist(), regions=regions)
