"""`broadsheet label ads`."""

from typing import TYPE_CHECKING, Annotated

import typer

from broadsheet.errors import BroadsheetError
from broadsheet.progress import ProgressCallback
from jobs.common.formatting import format_count, format_count_lines, format_next_command, format_rejects
from jobs.common.options import JsonOption, WorkspaceOption
from jobs.common.runner import JobReport, run_job

if TYPE_CHECKING:
    from broadsheet.workspace.workspace import Workspace
    from spark_etl.ads.label import LabelSummary

MAX_LISTED_DELIVERIES = 5


def run_command(
    workspace: WorkspaceOption,
    areas: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Import advertisement areas from this COCO or Label Studio JSON file."),
    ] = None,
    from_delivery: Annotated[
        bool, typer.Option("--from-delivery", help="Add the deliveries' own labels for pages without areas.")
    ] = False,
    areas_only: Annotated[
        bool, typer.Option("--areas-only", help="Stop using the deliveries' labels, even if the last run used them.")
    ] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Let the areas file replace areas that were corrected or cleared later.")
    ] = False,
    accept_predictions: Annotated[
        bool, typer.Option("--accept-predictions", help="Import the predictions in the areas file as finished areas.")
    ] = False,
    encoding: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Decode the areas file with this encoding. By default, it must be Unicode."),
    ] = None,
    ad_category: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Treat this category as advertisement. Repeatable."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Label boxes as advertisement or editorial for training.

    The labels come from annotated areas, from the deliveries' own markup, or from both.
    """
    with run_job(as_json) as job:
        job.report = run_ad_labeling(
            workspace,
            areas,
            from_delivery,
            ad_category or [],
            job.progress,
            areas_only=areas_only,
            overwrite=overwrite,
            accept_predictions=accept_predictions,
            encoding=encoding,
        )


def run_ad_labeling(
    workspace_location: str,
    areas_location: str | None,
    from_delivery: bool,
    ad_categories: list[str],
    progress: ProgressCallback,
    *,
    areas_only: bool = False,
    overwrite: bool = False,
    accept_predictions: bool = False,
    encoding: str | None = None,
) -> JobReport:
    """Read the areas file, if there is one, label the workspace's boxes, and return the command's report."""
    from broadsheet import storage
    from broadsheet.ads.ground_truth.area_reader import read_areas
    from broadsheet.workspace.workspace import Workspace

    if from_delivery and areas_only:
        raise BroadsheetError("--from-delivery and --areas-only are mutually exclusive; pass one of them")
    workspace = Workspace.open(workspace_location)
    areas_uri = ""
    area_file = None
    if areas_location is not None:
        areas_uri = storage.resolve_uri(areas_location)
        area_file = read_areas(areas_uri, ad_categories, accept_predictions=accept_predictions, encoding=encoding)
    from spark_etl.ads.label import label_ads  # Spark is imported after the validation.

    summary = label_ads(
        workspace, area_file, areas_uri, from_delivery, progress, areas_only=areas_only, overwrite=overwrite
    )
    lines = [*_format_summary(summary, workspace), format_next_command(workspace_location, "train", "ads")]
    return JobReport(summary, lines)


def _format_summary(summary: LabelSummary, workspace: Workspace) -> list[str]:
    from broadsheet.workspace.schemas import AREAS_TABLE, BOX_GROUND_TRUTH_TABLE

    lines = [
        f"Wrote {format_count(summary.ads, 'ad')} and {summary.editorial:,} editorial boxes on "
        f"{format_count(summary.pages, 'page')} to {workspace.get_table_uri(BOX_GROUND_TRUTH_TABLE)}: "
        f"{summary.from_areas:,} from areas, {summary.from_delivery:,} from deliveries."
    ]
    if summary.pages_without_ocr:
        lines.append(
            f"{workspace.get_table_uri(AREAS_TABLE)} has {format_count(summary.ad_areas_without_ocr, 'ad area')} on "
            f"{format_count(summary.pages_without_ocr, 'finished page')} without OCR."
        )
    if summary.matched_images:
        lines += _format_import_summary(summary)
    if summary.unused_deliveries:
        lines.append("The deliveries' own labels were not used; --from-delivery adds them for pages without areas.")
    if summary.deliveries_without_ads:
        names = summary.deliveries_without_ads[:MAX_LISTED_DELIVERIES]
        if len(summary.deliveries_without_ads) > MAX_LISTED_DELIVERIES:
            names.append("...")
        lines.append(f"Ignored the labels of deliveries that mark no advertisement: {', '.join(names)}.")
    lines += format_count_lines(
        {
            "Mixed pages excluded until their areas are finished": summary.unfinished,
            "Pages of the audit sample, which are excluded from training": summary.audit,
        }
    )
    lines.append(format_rejects(summary.rejected, "image", summary.first_reject))
    return lines


def _format_import_summary(summary: LabelSummary) -> list[str]:
    """Return the summary lines about the areas file."""
    lines = [f"Matched {format_count(summary.matched_images, 'finished image')} of the areas file to pages."]
    if summary.renamed_images:
        renamed_count = format_count(summary.renamed_images, "image")
        lines.append(f"Matched {renamed_count} that a tool had renamed, such as {summary.first_rename}.")
    page_counts = {
        "Images without a rectangle, imported as all editorial": summary.empty_images,
        "Images skipped as unfinished or as unchecked predictions": summary.unfinished_images,
        "Pages whose earlier areas were replaced": summary.replaced,
        "Pages that differ from the file and keep their later areas (--overwrite replaces them)": summary.corrected,
    }
    lines += format_count_lines(page_counts)
    if summary.skipped_annotations:
        lines.append(f"Skipped annotations: {_format_named_counts(summary.skipped_annotations)}.")
    if summary.unmapped_categories:
        category_counts = _format_named_counts(summary.unmapped_categories)
        lines.append(f"Rectangles stored as editorial, with no region category: {category_counts}.")
    return lines


def _format_named_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} ({count:,})" for name, count in counts.items())
