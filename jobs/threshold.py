"""`broadsheet threshold`: selects score thresholds from a model's held-out data."""

from typing import Annotated

import typer

from jobs.common.formatting import format_next_command
from jobs.common.options import JsonOption, ModelArgument, WorkspaceOption
from jobs.common.runner import JobReport, run_job
from jobs.summaries import ThresholdTargets, create_summary_formatter


def run_command(
    model: ModelArgument,
    workspace: WorkspaceOption,
    keep_editorial: Annotated[
        float | None,
        typer.Option(metavar="FRACTION", help="For ads: the fraction of editorial words to keep, such as 0.99."),
    ] = None,
    remove_ads: Annotated[
        float | None, typer.Option(metavar="FRACTION", help="For ads: the fraction of advertisement words to remove.")
    ] = None,
    target_precision: Annotated[
        float | None,
        typer.Option(metavar="FRACTION", help="For local news: the precision to reach in each language, such as 0.9."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Select the score threshold that meets a target on the model's held-out data."""
    with run_job(as_json) as job:
        targets = ThresholdTargets(keep_editorial, remove_ads, target_precision)
        job.report = run_threshold_selection(workspace, model, targets)


def run_threshold_selection(location: str, model_name: str, targets: ThresholdTargets) -> JobReport:
    """Report the thresholds that meet `targets` for the model `model_name` of the workspace at `location`."""
    from broadsheet.workspace.workspace import Workspace
    from models.artifacts.directory import ModelDirectory

    model = ModelDirectory.open(Workspace.open(location).resolve_model_uri(model_name))
    report = create_summary_formatter(model.task).select_thresholds(model, targets)
    next_command = format_next_command(location, "evaluate", model_name, *report.evaluate_options)
    return JobReport(report.summary, [*report.lines, next_command])
