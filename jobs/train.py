"""`broadsheet train`: trains a model of any task from a recipe."""

from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Annotated

import typer

from broadsheet.progress import ProgressCallback
from jobs.common.formatting import format_count, format_count_lines, format_next_command
from jobs.common.options import JsonOption, NoCacheOption, OverridesArgument, ValidateFromOption, WorkspaceOption
from jobs.common.runner import JobReport, run_job
from jobs.summaries import TrainingDescription, create_summary_formatter

if TYPE_CHECKING:
    from models.training.task import TrainRequest, TrainSummary


def run_command(
    recipe: Annotated[
        str,
        typer.Argument(
            help="A YAML file, or a built-in recipe: ads, ads-base, ads-kblab, ads-tiny, local, local-paper or "
            "local-tiny."
        ),
    ],
    workspace: WorkspaceOption,
    overrides: OverridesArgument = None,
    name: Annotated[
        str | None, typer.Option(metavar="NAME", help="The model's name. The default is the recipe's name.")
    ] = None,
    workers: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=1,
            help="The number of training workers. The default is one per GPU up to the batch size, or 1.",
        ),
    ] = None,
    gpus_per_worker: Annotated[
        int | None, typer.Option(metavar="N", min=0, max=1, help="The number of GPUs per worker. 0 trains on CPUs.")
    ] = None,
    max_steps: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="Stop after this many steps, including those of resumed runs."),
    ] = None,
    validate_from: ValidateFromOption = None,
    validate_title: Annotated[
        list[str] | None, typer.Option(metavar="TITLE", help="Use this title's pages only for validation. Repeatable.")
    ] = None,
    init: Annotated[str | None, typer.Option(metavar="MODEL", help="Start from this model's weights.")] = None,
    no_cache: NoCacheOption = False,
    as_json: JsonOption = False,
) -> None:
    """Train a classifier from a recipe. A rerun resumes from the last checkpoint."""
    with run_job(as_json) as job:
        from broadsheet.workspace.workspace import Workspace
        from models.artifacts.directory import ModelDirectory
        from models.recipes.loader import load_recipe
        from models.training.task import TrainRequest

        request = TrainRequest(
            recipe=load_recipe(recipe, overrides or []),
            name=get_model_name(recipe, name),
            workers=workers,
            gpus_per_worker=gpus_per_worker,
            max_steps=max_steps,
            validate_from=validate_from.date() if validate_from else None,
            init=ModelDirectory.open(Workspace.open(workspace).resolve_model_uri(init)) if init else None,
            validate_titles=tuple(validate_title or ()),
            use_cache=not no_cache,
        )
        job.report = run_training(workspace, request, job.progress)


def get_model_name(recipe: str, name: str | None = None) -> str:
    """Return `name`, or by default the stem of `recipe`. Raises `BroadsheetError` if it is not a valid name."""
    from broadsheet.workspace.workspace import validate_name

    return validate_name(name or PurePosixPath(recipe).stem, "model")


def run_training(location: str, request: TrainRequest, progress: ProgressCallback) -> JobReport:
    """Train and publish a model in the workspace at `location`, and report the run."""
    from broadsheet.workspace.workspace import Workspace
    from ray_app.training.driver import train_model

    summary = train_model(Workspace.open(location), request, progress)
    description = create_summary_formatter(request.recipe.network.task).describe_training(summary, request)
    next_command = format_next_command(location, description.next_command, summary.name)
    return JobReport(summary, [*_format_summary(summary, description), next_command])


def _format_summary(summary: TrainSummary, description: TrainingDescription) -> list[str]:
    lines = [f"Note: {note}." for note in summary.notes]
    resume_clause = f", resuming from step {summary.resumed_from_step:,}" if summary.resumed_from_step else ""
    lines.append(
        f"Trained {format_count(summary.steps, 'step')} ({summary.epochs:.2f} epochs) on {description.training_data}, "
        f"with {format_count(summary.workers, 'worker')} on {summary.device} in {summary.precision}{resume_clause}."
    )
    lines += format_count_lines({"Restarts after a worker failed": summary.restarts})
    if summary.held_out:
        lines.append(
            f"Kept step {summary.best_step:,} and calibrated it on {description.held_out_data}: {summary.held_out}."
        )
    if summary.validation:
        lines.append(f"Validation on {description.validation_data}: {summary.validation}.")
    lines += description.extra_lines
    lines.append(f"Wrote the model {summary.model_id} to {summary.model}, and TensorBoard curves to {summary.curves}.")
    if summary.earlier_model:
        lines.append(f"The previous model of this name is now {summary.earlier_model}.")
    return lines
