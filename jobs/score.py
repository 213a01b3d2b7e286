"""`broadsheet score`: stores a model's predictions for a workspace, or estimates the cost of doing so."""

from dataclasses import asdict
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Annotated, Any

import typer

from broadsheet.progress import ProgressCallback
from broadsheet.tasks import TASKS
from broadsheet.workspace.filters import RowFilter
from jobs.common.formatting import format_count, format_count_lines, format_next_command, format_rejects
from jobs.common.options import (
    DATE_FORMATS,
    JsonOption,
    ModelArgument,
    NoCacheOption,
    NumericPrecisionOption,
    WorkspaceOption,
)
from jobs.common.runner import JobReport, run_job
from jobs.summaries import ScoringDescription, create_summary_formatter

if TYPE_CHECKING:
    from broadsheet.workspace.workspace import Workspace
    from models.inference.task import ScoreSummary
    from ray_app.scoring.cost_estimate import Prices
    from ray_app.scoring.driver import ScoreRequest


def run_command(
    model: ModelArgument,
    workspace: WorkspaceOption,
    title: Annotated[
        list[str] | None,
        typer.Option(metavar="TITLE", help="Score only the shards that contain this title or publisher. Repeatable."),
    ] = None,
    first: Annotated[
        datetime | None,
        typer.Option(
            "--from",
            metavar="YYYY-MM-DD",
            formats=DATE_FORMATS,
            help="Score only the shards that contain this date or a later one.",
        ),
    ] = None,
    last: Annotated[
        datetime | None,
        typer.Option(
            "--to",
            metavar="YYYY-MM-DD",
            formats=DATE_FORMATS,
            help="Score only the shards that contain this date or an earlier one.",
        ),
    ] = None,
    workers: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="The number of model actors. The default is one per GPU, or per node."),
    ] = None,
    gpus_per_worker: Annotated[
        float | None,
        typer.Option(
            metavar="FRACTION",
            min=0,
            max=1,
            help="The GPU fraction per actor. 0.5 puts two actors on a GPU, and 0 uses CPUs.",
        ),
    ] = None,
    precision: NumericPrecisionOption = "auto",
    no_cache: NoCacheOption = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Estimate the time and cost, and write nothing.")] = False,
    core_price: Annotated[
        float, typer.Option(metavar="PRICE", min=0, help="With --dry-run, the price of one core-hour.")
    ] = 0.05,
    gpu_price: Annotated[
        float,
        typer.Option(
            metavar="PRICE", min=0, help="With --dry-run, the price of one GPU-hour, without the node's cores."
        ),
    ] = 0.6,
    as_json: JsonOption = False,
) -> None:
    """Predict a label for every box or article. A rerun scores only what has no prediction yet."""
    with run_job(as_json) as job:
        from ray_app.cluster.capacity import ResourceRequest

        request_options = {
            "precision": precision,
            "resources": ResourceRequest(workers, gpus_per_worker),
            "row_filter": RowFilter.from_options(title, first, last),
            "use_cache": not no_cache,
        }
        if dry_run:
            from ray_app.scoring.cost_estimate import Prices

            job.report = run_dry_run(workspace, model, Prices(core_price, gpu_price), job.progress, **request_options)
        else:
            job.report = run_scoring(workspace, model, job.progress, **request_options)


def run_scoring(location: str, model_name: str, progress: ProgressCallback, **request_options: Any) -> JobReport:
    """Score the workspace at `location` with the model `model_name`, and report the run.

    Args:
        request_options: The optional fields of `ScoreRequest`.
    """
    from ray_app.scoring.driver import score_workspace

    workspace, request = _build_request(location, model_name, request_options)
    summary = score_workspace(workspace, request, progress)
    task = TASKS[request.model.task]
    description = create_summary_formatter(task.name).describe_scoring(summary, workspace, request.model)
    lines = [
        f"Wrote {format_count(summary.scored, 'prediction')} ({description.positive_rows}) to {summary.labels}.",
        *_format_throughput(summary, description),
        *description.extra_lines,
        *format_count_lines({f"{task.row_noun.capitalize()} scored by earlier runs": summary.already_labelled}),
        format_rejects(summary.rejected, task.item_noun, summary.first_reject),
        format_next_command(location, "export", model_name, f"{task.keep_choices[0]}.csv"),
    ]
    json_key_by_field = {"scored": task.row_noun, "positive": task.positive_noun}
    return JobReport({json_key_by_field.get(name, name): value for name, value in asdict(summary).items()}, lines)


def run_dry_run(
    location: str, model_name: str, prices: Prices, progress: ProgressCallback, **request_options: Any
) -> JobReport:
    """Report the estimated time and cost of `run_scoring` with the same arguments."""
    from ray_app.scoring.cost_estimate import estimate_cost

    workspace, request = _build_request(location, model_name, request_options)
    estimate = estimate_cost(workspace, request, prices, progress)
    row_noun = TASKS[request.model.task].row_noun
    lines = [
        f"Pending: {estimate.left:,} {row_noun} in {format_count(estimate.shards, 'shard')}. "
        f"Already scored: {estimate.already_labelled:,}."
    ]
    if estimate.left:
        duration = timedelta(seconds=round(estimate.seconds))
        lines += [
            f"Estimated from a sample of {estimate.sampled:,} {row_noun}, scoring takes about {duration} "
            f"on {format_count(estimate.cores, 'core')} and {estimate.gpus:g} GPUs, plus start-up.",
            f"It costs about {estimate.cost:,.2f}: {estimate.core_hours:,.2f} core-hours at {prices.core_hour:g}, "
            f"and {estimate.gpu_hours:,.2f} GPU-hours at {prices.gpu_hour:g}.",
            "Next: the same command without --dry-run",
        ]
    return JobReport(estimate, lines)


def _build_request(location: str, model_name: str, request_options: dict[str, Any]) -> tuple[Workspace, ScoreRequest]:
    from broadsheet.workspace.workspace import Workspace
    from models.artifacts.directory import ModelDirectory
    from ray_app.scoring.driver import ScoreRequest

    workspace = Workspace.open(location)
    model = ModelDirectory.open(workspace.resolve_model_uri(model_name))
    return workspace, ScoreRequest(model, **request_options)


def _format_throughput(summary: ScoreSummary, description: ScoringDescription) -> list[str]:
    if not description.processed_count:
        return []
    throughput = description.processed_count / summary.scoring_seconds
    return [
        f"Scored {throughput:,.0f} {description.processed_noun} per second with {summary.runtime}, "
        f"after {summary.startup_seconds:.0f} s of start-up.",
        f"The {summary.limited_by} stage limited the throughput; "
        f"{format_count(summary.actors, 'model actor')} worked {summary.model_busy:.0%} of the time.",
    ]
