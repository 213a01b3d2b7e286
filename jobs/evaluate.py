"""`broadsheet evaluate`: measures models of one task against ground truth, and stores a report."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from broadsheet.errors import BroadsheetError
from broadsheet.progress import ProgressCallback
from broadsheet.tasks import TASKS
from jobs.common.formatting import format_next_command
from jobs.common.options import JsonOption, NoCacheOption, WorkspaceOption
from jobs.common.runner import JobReport, run_job
from jobs.summaries import create_summary_formatter

if TYPE_CHECKING:
    from broadsheet.workspace.workspace import Workspace
    from models.artifacts.predictions import ModelPredictions

DEFAULT_TARGET_PRECISION = 0.9

ModelsArgument = Annotated[
    list[str],
    typer.Argument(metavar="MODEL", help="Names of models in the workspace, or paths or URIs of model directories."),
]
ThresholdOption = Annotated[
    float,
    typer.Option(
        metavar="SCORE", help="A score above this threshold counts as positive: an advertisement, or local news."
    ),
]
TargetPrecisionOption = Annotated[
    float,
    typer.Option(
        metavar="FRACTION", help="For local news: the precision that each language's threshold is selected for."
    ),
]
IncludeTrainedOption = Annotated[
    bool, typer.Option("--include-trained", help="Also measure on the pages or articles that a model trained on.")
]


@dataclass(frozen=True)
class EvaluateSummary:
    """The keys of `evaluate --json`."""

    report: str  # The URI of the HTML report.
    figures: str  # The URI of the JSON file that contains `evaluation`.
    evaluation: Mapping[str, object]  # The result of the task's `Evaluator`.


def run_command(
    models: ModelsArgument,
    workspace: WorkspaceOption,
    threshold: ThresholdOption = 0.5,
    target_precision: TargetPrecisionOption = DEFAULT_TARGET_PRECISION,
    include_trained: IncludeTrainedOption = False,
    no_cache: NoCacheOption = False,
    as_json: JsonOption = False,
) -> None:
    """Measure models on labelled data that they did not train on, and write an HTML report and a JSON file."""
    with run_job(as_json) as job:
        job.report = run_evaluation(
            workspace, models, threshold, include_trained, job.progress, target_precision, use_cache=not no_cache
        )


def run_evaluation(
    location: str,
    model_names: list[str],
    threshold: float,
    include_trained: bool,
    progress: ProgressCallback,
    target_precision: float = DEFAULT_TARGET_PRECISION,
    use_cache: bool = True,
) -> JobReport:
    """Evaluate `model_names` in the workspace at `location`, after scoring the shards that have ground truth.

    Raises:
        NoEvaluationDataError: If the workspace has no usable ground truth.
        ModelUnavailableError: If the directory of a model cannot be found.
    """
    from broadsheet.evaluation.evaluator import EvaluatedModel, EvaluationOptions
    from broadsheet.evaluation.metrics import validate_threshold
    from broadsheet.reports.store import write_evaluation
    from broadsheet.workspace.workspace import Workspace
    from ray_app.scoring.driver import ScoreRequest, score_workspace

    validate_threshold(threshold)
    if not 0 < target_precision <= 1:
        raise BroadsheetError(f"--target-precision must be above 0 and at most 1; got {target_precision}")
    workspace = Workspace.open(location)
    predictions_by_name = open_named_predictions(workspace, model_names)
    directories = [predictions.get_model() for predictions in predictions_by_name.values()]
    models = [
        EvaluatedModel(name, predictions.store, directory.read_training_set(), directory.read_thresholds())
        for (name, predictions), directory in zip(predictions_by_name.items(), directories, strict=True)
    ]
    task = TASKS[directories[0].task]
    options = EvaluationOptions(threshold, include_trained, target_precision)
    evaluator = task.load_evaluator_class()(workspace, models, options)
    shards = evaluator.select_shards()
    for directory in directories:
        score_workspace(workspace, ScoreRequest(directory, shards=shards, use_cache=use_cache), progress)
    progress("Computing metrics", 0, None)
    result = evaluator.compute_result()
    stem = write_evaluation(workspace, [model.store for model in models], result, evaluator.render_report(result))
    summary = EvaluateSummary(report=f"{stem}.html", figures=f"{stem}.json", evaluation=result)
    lines = [
        *create_summary_formatter(task.name).format_evaluation(result),
        f"Wrote {summary.report} and {summary.figures}.",
        format_next_command(location, "score", model_names[0]),
    ]
    return JobReport(summary, lines)


def open_named_predictions(workspace: Workspace, model_names: list[str]) -> dict[str, ModelPredictions]:
    """Open each distinct model's predictions, keyed by its name, or by NAME@MODEL_ID if that name is ambiguous.

    Raises:
        BroadsheetError: If the models are not all for the same task.
    """
    from models.artifacts.predictions import open_predictions

    all_predictions = [open_predictions(workspace, name) for name in model_names]
    expected_task = TASKS[all_predictions[0].task]
    for name, predictions in zip(model_names, all_predictions, strict=True):
        if predictions.task != expected_task.name:
            raise BroadsheetError(
                f"expected a model for {expected_task.target_noun}, like {model_names[0]}, "
                f"but {name} is a model for {TASKS[predictions.task].target_noun}"
            )
    distinct_predictions = {predictions.store: predictions for predictions in all_predictions}.values()
    short_names = [_get_short_name(predictions) for predictions in distinct_predictions]
    predictions_by_name = {}
    for name, predictions in zip(short_names, distinct_predictions, strict=True):
        is_in_workspace = predictions.model is not None and predictions.model.uri == workspace.get_uri("models", name)
        if is_in_workspace or short_names.count(name) == 1:
            predictions_by_name[name] = predictions
        else:
            predictions_by_name[f"{predictions.store.name}@{predictions.store.model_id}"] = predictions
    return predictions_by_name


def _get_short_name(predictions: ModelPredictions) -> str:
    """Return the name of the model's directory, or the name of its prediction table if the directory is not found."""
    from broadsheet.storage import get_basename

    return get_basename(predictions.model.uri) if predictions.model else predictions.store.name
