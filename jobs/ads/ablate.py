"""`broadsheet ablate`."""

from typing import TYPE_CHECKING, Annotated

import typer

from jobs.common.formatting import format_table
from jobs.common.options import JsonOption, OverridesArgument, ValidateFromOption, WorkspaceOption
from jobs.common.runner import JobReport, run_job

if TYPE_CHECKING:
    from models.ads.kblab.ablation import AblationSummary


def run_command(
    recipe: Annotated[
        str, typer.Argument(help="Use this recipe: ads-kblab, or another with a crop, a page and a text tower.")
    ],
    workspace: WorkspaceOption,
    overrides: OverridesArgument = None,
    validate_from: ValidateFromOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure what each input adds to KBLab's ad classifier.

    The command trains the top layers on combinations of the frozen towers, with and without the position of the box.
    """
    with run_job(as_json) as job:
        from broadsheet.ads.split import split_pages
        from broadsheet.workspace.workspace import Workspace
        from models.recipes.loader import load_recipe

        loaded_recipe = load_recipe(recipe, overrides or [])
        opened_workspace = Workspace.open(workspace)
        split = split_pages(opened_workspace, validate_from.date() if validate_from else None)
        from models.ads.kblab import ablation  # It imports torch, so the arguments are validated first.

        summary = ablation.run_ablation(opened_workspace, loaded_recipe, split, job.progress)
        job.report = JobReport(summary, _format_summary(summary))


def _format_summary(summary: AblationSummary) -> list[str]:
    from broadsheet.evaluation.metrics import format_percent

    header = ["Towers", "Position", "Accuracy", "Sensitivity", "Specificity", f"Smoothed by {summary.smoothing}"]
    rows = []
    for variant in summary.variants:
        metrics = variant.validation
        rates = metrics.accuracy, metrics.sensitivity, metrics.specificity, variant.validation_smoothed.accuracy
        rows.append([variant.name, "yes" if variant.position else "no", *map(format_percent, rates)])
    return [
        f"On {summary.variants[0].validation.boxes:,} validation boxes:",
        *format_table(header, rows),
        summary.method,
        *(f"Skipped the unusable scan {scan}" for scan in summary.unusable_scans),
    ]
