"""`broadsheet status`: summarizes a workspace without changing it."""

from typing import TYPE_CHECKING

from rich import filesize

from broadsheet.tasks import TASKS
from jobs.common.formatting import format_table
from jobs.common.options import JsonOption, WorkspaceOption
from jobs.common.runner import JobReport, run_job

if TYPE_CHECKING:
    from broadsheet.workspace.status import ModelStatus, WorkspaceStatus


def run_command(workspace: WorkspaceOption, as_json: JsonOption = False) -> None:
    """Show a workspace's row counts, each model's scoring progress, the page cache's size, and the rejects."""
    with run_job(as_json) as job:
        from broadsheet.workspace.status import get_status
        from broadsheet.workspace.workspace import Workspace

        job.progress("Reading the tables", 0, None)
        status = get_status(Workspace.open(workspace))
        job.report = JobReport(status, _format_status(status))


def _format_status(status: WorkspaceStatus) -> list[str]:
    lines = format_table(["Table", "Rows"], [[table, f"{row_count:,}"] for table, row_count in status.tables.items()])
    if status.models:
        model_rows = [_build_model_row(model) for model in status.models]
        lines += ["", *format_table(["Model", "Id", "Scored", "Pending", "Done", ""], model_rows)]
    lines += [f"The model {name} is damaged: {error}." for name, error in status.damaged_models.items()]
    lines.append("")
    if status.page_cache_bytes:
        lines.append(f"The page cache uses {filesize.decimal(status.page_cache_bytes)}. page_cache/ is safe to delete.")
    if status.rejects:
        reject_rows = [[reject["stage"], f"{reject['count']:,}", reject["reason"]] for reject in status.rejects]
        lines += format_table(["Stage", "Rejects", ""], reject_rows)
    else:
        lines.append("There are no rejects.")
    return lines


def _build_model_row(model: ModelStatus) -> list[str]:
    row_count = model["labelled"] + model["left"]
    scored_permille = 1000 * model["labelled"] // max(row_count, 1)  # Rounded down, so that 100% means complete.
    return [
        model["name"],
        model["model_id"],
        f"{model['labelled']:,}",
        f"{model['left']:,}",
        f"{scored_permille / 10}%",
        TASKS[model["task"]].row_noun,
    ]
