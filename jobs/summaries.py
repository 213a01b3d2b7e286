"""The base class for the task-specific lines in the summaries of the commands that all tasks share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from broadsheet.errors import BroadsheetError
from broadsheet.tasks import TASKS, TaskSpec
from jobs.common.formatting import format_count

if TYPE_CHECKING:
    from broadsheet.export.records import FinishedExport
    from broadsheet.workspace.workspace import Workspace
    from models.artifacts.directory import ModelDirectory
    from models.training.task import TrainRequest


@dataclass(frozen=True)
class TrainingDescription:
    """The task-specific parts of the summary of `train`. The first three are noun phrases, such as "40 articles"."""

    training_data: str
    held_out_data: str
    validation_data: str
    extra_lines: list[str] = field(default_factory=list)  # They follow the validation metrics.
    next_command: str = "evaluate"


@dataclass(frozen=True)
class ScoringDescription:
    """The task-specific parts of the summary of `score`."""

    positive_rows: str  # The count of positive predictions with its noun, such as "3 ads".
    processed_count: int  # The amount of work from which the throughput is computed.
    processed_noun: str  # Its unit, in the plural.
    extra_lines: list[str] = field(default_factory=list)  # They follow the throughput.


@dataclass(frozen=True)
class ThresholdTargets:
    """The options of `threshold`. Each is None unless the user has passed it."""

    keep_editorial: float | None
    remove_ads: float | None
    target_precision: float | None


@dataclass(frozen=True)
class ThresholdReport:
    """The result of `threshold`."""

    summary: Any  # A dataclass or a dict, which --json prints.
    lines: list[str]
    evaluate_options: tuple[str, ...]  # The options with which `evaluate` measures the selected thresholds.


class SummaryFormatter(ABC):
    """Words the results of the commands for one task. Each task has a subclass.

    A command calls its hook once, after its work has succeeded. Lines are plain text without a trailing newline.
    """

    def __init__(self, task: TaskSpec) -> None:
        self.task = task

    @abstractmethod
    def describe_training(self, summary: Any, request: TrainRequest) -> TrainingDescription:
        """Describe the data that `train` used. `summary` is the task's subclass of `TrainSummary`."""

    def describe_scoring(self, summary: Any, workspace: Workspace, model: ModelDirectory) -> ScoringDescription:
        """Describe what `score` did. `summary` is the task's subclass of `ScoreSummary`.

        The predictions are already stored, so this must not fail because of an optional file of `model`.
        """
        return ScoringDescription(f"{summary.positive:,} {self.task.positive_noun}", summary.scored, self.task.row_noun)

    @abstractmethod
    def format_evaluation(self, result: Any) -> list[str]:
        """Return the lines that `evaluate` and `compare` print for the result of `Evaluator.compute_result`."""

    def select_thresholds(self, model: ModelDirectory, targets: ThresholdTargets) -> ThresholdReport:
        """Select the thresholds of `model` that meet `targets`, for the command `threshold`.

        Raises:
            BroadsheetError: If `targets` do not apply to the task. By default, none do.
        """
        raise BroadsheetError(f"`threshold` does not support models that find {self.task.target_noun}")

    def describe_export(self, note: FinishedExport) -> str:
        """Return what `export` wrote, as the object of the sentence "Wrote ... to OUT"."""
        amounts = []
        if note["rows"]:
            amounts.append(format_count(note["rows"], "row"))
        if note["files"]:
            amounts.append(format_count(note["files"], "file"))
        return " and ".join(amounts) or "nothing"


def create_summary_formatter(task_name: str) -> SummaryFormatter:
    """Import and instantiate the formatter that is registered for the task `task_name`."""
    task = TASKS[task_name]
    return resolve_name(task.summary_formatter)(task)
