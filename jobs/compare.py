"""`broadsheet compare`: evaluates models, and counts the predictions that differ from the first model's."""

from dataclasses import asdict
from typing import TYPE_CHECKING

from broadsheet.errors import BroadsheetError, ModelUnavailableError, NoEvaluationDataError
from broadsheet.progress import ProgressCallback
from broadsheet.tasks import TASKS, TaskSpec
from jobs.common.formatting import format_count_lines, format_next_command, format_table
from jobs.common.options import JsonOption, NoCacheOption, WorkspaceOption
from jobs.common.runner import JobReport, run_job
from jobs.evaluate import (
    DEFAULT_TARGET_PRECISION,
    IncludeTrainedOption,
    ModelsArgument,
    TargetPrecisionOption,
    ThresholdOption,
    open_named_predictions,
    run_evaluation,
)

if TYPE_CHECKING:
    from broadsheet.predictions.comparison import LabelChanges

MAX_TABLE_ROWS = 30


def run_command(
    models: ModelsArgument,
    workspace: WorkspaceOption,
    threshold: ThresholdOption = 0.5,
    target_precision: TargetPrecisionOption = DEFAULT_TARGET_PRECISION,
    include_trained: IncludeTrainedOption = False,
    no_cache: NoCacheOption = False,
    as_json: JsonOption = False,
) -> None:
    """Compare models: error rates, and the number of predictions that differ from the first model's."""
    with run_job(as_json) as job:
        job.report = run_comparison(
            workspace, models, threshold, include_trained, job.progress, target_precision, use_cache=not no_cache
        )


def run_comparison(
    location: str,
    model_names: list[str],
    threshold: float,
    include_trained: bool,
    progress: ProgressCallback,
    target_precision: float = DEFAULT_TARGET_PRECISION,
    use_cache: bool = True,
) -> JobReport:
    """Compare `model_names` in the workspace at `location`. The error rates are omitted if they cannot be measured."""
    from broadsheet.predictions.comparison import count_label_changes
    from broadsheet.workspace.workspace import Workspace

    workspace = Workspace.open(location)
    (first_name, first), *other_models = open_named_predictions(workspace, model_names).items()
    if not other_models:
        raise BroadsheetError(f"`compare` needs at least 2 different models; got {', '.join(model_names)}")
    try:
        report = run_evaluation(
            location, model_names, threshold, include_trained, progress, target_precision, use_cache
        )
    except (NoEvaluationDataError, ModelUnavailableError) as error:
        summary: dict[str, object] = {"evaluation": None}
        lines = [f"No error rates: {error}."]
    else:
        summary = asdict(report.summary)
        lines = report.lines[:-1]  # The last line suggests the next command.
    progress("Comparing predictions", 0, None)
    shards = first.store.list_shards(workspace)
    group_column = first.store.GROUP_COLUMN
    changes_by_name = {
        name: count_label_changes(first.store, other.store, shards, threshold) for name, other in other_models
    }
    for name, changes in changes_by_name.items():
        lines.append(
            f"From {first_name} to {name} at a threshold of {threshold:g}, "
            f"{changes.to_positive + changes.to_negative:,} of {changes.compared:,} labels change."
        )
        lines += _format_changes(changes, group_column, TASKS[first.task])
    if any(changes.not_compared for changes in changes_by_name.values()):
        lines += [format_next_command(location, "score", name) for name in model_names]
    summary["threshold"] = threshold
    summary["flips"] = {name: _convert_to_json(changes, group_column) for name, changes in changes_by_name.items()}
    return JobReport(summary, lines)


def _convert_to_json(changes: LabelChanges, group_column: str) -> dict[str, object]:
    """Return `changes` with each group's name under the key `group_column`, which depends on the task."""
    groups = [
        {group_column if name == "group" else name: value for name, value in group._asdict().items()}
        for group in changes.groups
    ]
    return {**asdict(changes), "groups": groups}


def _format_changes(changes: LabelChanges, group_column: str, task: TaskSpec) -> list[str]:
    """Return a table of the groups that have the most changes, and the counts of what it omits."""
    listed_groups = sorted(changes.groups, key=lambda group: -group.changed_count)[:MAX_TABLE_ROWS]
    row_noun = task.row_noun.capitalize()
    header = [
        group_column.capitalize(),
        "Year",
        row_noun,
        f"To {task.positive_noun}",
        f"From {task.positive_noun}",
        "Changed",
    ]
    rows = [
        [
            group.group or "unknown",
            str(group.year or "unknown"),
            f"{group.compared:,}",
            f"{group.to_positive:,}",
            f"{group.to_negative:,}",
            f"{group.changed_count / group.compared:.1%}",
        ]
        for group in listed_groups
    ]
    omitted_counts = {
        "Groups with fewer changes, which --json lists": len(changes.groups) - len(listed_groups),
        f"{row_noun} that one of the two models has not scored": changes.not_compared,
    }
    table = format_table(header, rows) if rows else []
    return table + format_count_lines(omitted_counts)
