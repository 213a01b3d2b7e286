"""`broadsheet export`: writes a model's predictions, or the annotated areas, in one of several formats."""

import shlex
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from broadsheet.progress import ProgressCallback
from broadsheet.tasks import ADS, TASKS
from broadsheet.workspace.filters import NO_FILTER, RowFilter
from jobs.common.formatting import format_count
from jobs.common.options import DATE_FORMATS, JsonOption, WorkspaceOption
from jobs.common.runner import JobReport, run_job
from jobs.evaluate import ThresholdOption
from jobs.summaries import create_summary_formatter

if TYPE_CHECKING:
    from broadsheet.export.records import FinishedExport
    from broadsheet.export.request import ExportRequest

AREAS_NAME = "areas"  # In place of a model, it exports the annotated areas alone.

FormatChoice = Literal["parquet", "jsonl", "csv", "txt", "regions", "iiif", "alto", "coco", "label-studio", "shares"]
if TYPE_CHECKING:
    KeepChoice = str
else:  # Typer reads the choices from the annotation.
    KeepChoice = Literal[*(choice for task in TASKS.values() for choice in task.keep_choices)]


def run_command(
    model: Annotated[
        str,
        typer.Argument(
            help=f"A model, `delivery` for the deliveries' own labels, or `{AREAS_NAME}` for the annotated areas."
        ),
    ],
    out: Annotated[str, typer.Argument(help="A .parquet, .jsonl, .csv, .txt, .json or .html file, or a directory.")],
    workspace: WorkspaceOption,
    keep: Annotated[
        KeepChoice | None,
        typer.Option(help="The class whose text is exported. The default is editorial for ads, and local for news."),
    ] = None,
    threshold: ThresholdOption = 0.5,
    per: Annotated[
        Literal["box", "page", "issue", "article"] | None,
        typer.Option(help="For ads: the unit of an output row. The default is box, or page for txt."),
    ] = None,
    output_format: Annotated[
        FormatChoice | None, typer.Option("--format", help="The output format. The default follows OUT's extension.")
    ] = None,
    category: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CATEGORY",
            help="For regions: advertisement (the default), photograph, illustration, map, comic, cartoon or headline. "
            "Repeatable.",
        ),
    ] = None,
    title: Annotated[
        list[str] | None, typer.Option(metavar="TITLE", help="Export only this title or publisher. Repeatable.")
    ] = None,
    first: Annotated[
        datetime | None,
        typer.Option("--from", metavar="YYYY-MM-DD", formats=DATE_FORMATS, help="The earliest date to export."),
    ] = None,
    last: Annotated[
        datetime | None,
        typer.Option("--to", metavar="YYYY-MM-DD", formats=DATE_FORMATS, help="The latest date to export."),
    ] = None,
    base_url: Annotated[
        str | None,
        typer.Option(
            metavar="URL", help="For iiif, the URL at which OUT will be served. For label-studio, that of the scans."
        ),
    ] = None,
    canvas: Annotated[
        str | None,
        typer.Option(
            metavar="URL", help="For iiif: the template of a page's canvas id, with fields such as {page_id}."
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Export filtered text, articles, pictures of ads, IIIF annotations, tagged ALTO, areas, or the share of ads."""
    with run_job(as_json) as job:
        job.report = run_export(
            workspace,
            model,
            out,
            job.progress,
            RowFilter.from_options(title, first, last),
            format=output_format or "",
            keep=keep or "",
            per=per or "",
            categories=tuple(category or ()),
            threshold=threshold,
            base_url=base_url,
            canvas=canvas,
        )


def run_export(
    location: str,
    model_name: str,
    output_location: str,
    progress: ProgressCallback,
    row_filter: RowFilter = NO_FILTER,
    **request_options: Any,
) -> JobReport:
    """Export the predictions of `model_name` from the workspace at `location`, and report what was written.

    Args:
        request_options: Other optional fields of `ExportRequest`, such as `format`.
    """
    from broadsheet import storage
    from broadsheet.export.request import ExportRequest
    from broadsheet.workspace.workspace import Workspace
    from jobs.ads.label_source import open_label_source
    from spark_etl.export import export_workspace

    workspace = Workspace.open(location)
    exports_areas = model_name == AREAS_NAME and not storage.list_directory(workspace.get_uri("models", AREAS_NAME))
    predictions = None if exports_areas else open_label_source(workspace, model_name)
    request = ExportRequest(
        workspace=workspace,
        task=predictions.task if predictions else ADS.name,
        predictions=predictions.store if predictions else None,
        output_uri=storage.resolve_uri(output_location),
        row_filter=row_filter,
        scoring_command=_format_scoring_command(location, model_name, row_filter),
        **request_options,
    )
    note = export_workspace(request, predictions.read_training_set() if predictions else None, progress)
    summary = {**note, "out": request.output_uri, "note": request.methods_note_uri}
    return JobReport(summary, _format_summary(request, note))


def _format_scoring_command(location: str, model_name: str, row_filter: RowFilter) -> str:
    """Return the command that scores the rows in `row_filter`."""
    arguments = ["broadsheet", "score", model_name]
    for title in row_filter.titles:
        arguments += ["--title", title]
    if row_filter.first:
        arguments += ["--from", str(row_filter.first)]
    if row_filter.last:
        arguments += ["--to", str(row_filter.last)]
    return shlex.join([*arguments, "-w", location])


def _format_summary(request: ExportRequest, note: FinishedExport) -> list[str]:
    from broadsheet.export.methods_note import format_audit

    lines = [f"Wrote {create_summary_formatter(request.task).describe_export(note)} to {request.output_uri}."]
    if note["audit"]:
        lines.append(format_audit(request, note["audit"]))
    if "results" in note:
        lines.append(note["results"]["paragraphs"][-1])
    if note["pages_without_ocr"]:
        lines.append(f"Excluded {format_count(note['pages_without_ocr'], 'page')} without OCR.")
    if note["rejected_pages"]:
        lines.append(
            f"Excluded {format_count(note['rejected_pages'], 'rejected page')}, listed in {request.rejects_uri}."
        )
    else:
        lines.append("Rejected nothing.")
    lines.append(f"For your methods section: {request.methods_note_uri}")
    return lines
