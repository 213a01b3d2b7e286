"""`broadsheet ingest pages`."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from broadsheet.errors import BroadsheetError
from broadsheet.progress import ProgressCallback
from jobs.ads.ingest_pages_dry_run import ABSENT_SCANS_DESCRIPTION, format_ocr_formats, run_dry_run
from jobs.common.formatting import format_count, format_count_lines, format_next_command, format_rejects
from jobs.common.options import JsonOption
from jobs.common.runner import JobReport, run_job
from jobs.common.table_options import (
    ColumnOption,
    DateFormatOption,
    DelimiterOption,
    EncodingOption,
    build_read_options,
    format_ignored_input,
)

if TYPE_CHECKING:
    from spark_etl.ads.ingest_summary import IngestSummary

# The description of each key of `IngestSummary.files`, in the order of the summary line.
FILE_USE_DESCRIPTIONS = {
    "ocr": "OCR",
    "scans": "scans",
    "pdf": "PDF",
    "mets": "METS",
    "unused_ocr": "other OCR versions of these pages",
    "unused_scans": "other renditions or scans of rejected pages",
    "not_sampled": "outside the sample",
    "rejected": "rejected",
    "other": "neither OCR, METS nor scans",
    "hidden": "hidden",
}


def run_command(
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="SOURCE", help="Read these directories, ZIP or TAR files, or CSV manifests, as paths or s3:// URIs."
        ),
    ],
    workspace: Annotated[
        str | None,
        typer.Option(
            "-w",
            "--workspace",
            metavar="WORKSPACE",
            envvar="BROADSHEET_WORKSPACE",
            help="Write to this directory or s3:// URI. It is optional with --dry-run.",
        ),
    ] = None,
    collection: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Start each page id with this name. The default is the name of the source."),
    ] = None,
    sample: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Ingest only this many pages, sampled from all sources.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the result for a sample of pages, and store nothing.")
    ] = False,
    title: Annotated[str | None, typer.Option(metavar="TITLE", help="Use this newspaper title for all pages.")] = None,
    pattern: Annotated[
        str | None,
        typer.Option(
            metavar="PATTERN",
            help="Parse metadata from paths with a pattern such as '{title}/{day}-{month}-{year}/*_{page}'.",
        ),
    ] = None,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(metavar="HOST", help="Allow fetching the URLs in METS files from this host. Repeatable."),
    ] = None,
    manifest: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="Read the pages from this table, whose columns are ocr, image, title, date and page."
        ),
    ] = None,
    column: ColumnOption = None,
    encoding: EncodingOption = None,
    date_format: DateFormatOption = None,
    delimiter: DelimiterOption = None,
    ocr: Annotated[
        Literal["none", "tesseract", ""] | None,
        typer.Option(
            metavar="none|tesseract",
            help="Read scans and PDF pages that have no text with Tesseract, or with none ingest them without boxes.",
        ),
    ] = None,
    ocr_language: Annotated[
        str | None,
        typer.Option(
            metavar="CODE", help="Run Tesseract in this language, such as deu or eng+fra. The default is eng."
        ),
    ] = None,
    confirm_withdrawal: Annotated[
        bool,
        typer.Option("--confirm-withdrawal", help="Withdraw all pages whose files are missing, with no limit."),
    ] = False,
    replace_conflicts: Annotated[
        bool,
        typer.Option(
            "--replace-conflicts", help="Let a page replace a different page from another source that has the same id."
        ),
    ] = False,
    refetch: Annotated[
        bool, typer.Option("--refetch", help="Fetch OCR and scans on web servers again, and replace the changed pages.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Read scanned pages with their OCR, and PDF files, into the workspace.

    Each text block or image becomes a box. A later run reads only the new and changed pages.
    """
    with run_job(as_json) as job:
        from broadsheet.ads.ingest.path_pattern import compile_pattern

        if pattern:
            compile_pattern(pattern)  # Raises for an invalid pattern before Spark starts.
        if manifest:
            manifest = _resolve_manifest(manifest, sources)
        table_options = build_read_options(column, encoding=None, date_format=None, delimiter=delimiter)
        option_values = {
            "title": title,
            "pattern": pattern,
            "hosts": allow_host,
            "manifest": manifest,
            "columns": table_options.columns if column else None,
            "encoding": encoding,
            "date_format": date_format,
            "ocr": ocr,
            "ocr_language": ocr_language,
            "delimiter": table_options.delimiter,
        }
        # An omitted option keeps the value that the workspace has stored for the source.
        source_options: dict[str, Any] = {name: value for name, value in option_values.items() if value is not None}
        if dry_run:
            job.report = run_dry_run(workspace, sources, collection, sample, **source_options)
        elif workspace:
            job.report = run_page_ingest(
                workspace,
                sources,
                collection,
                sample,
                job.progress,
                confirm_withdrawal=confirm_withdrawal,
                replace_conflicts=replace_conflicts,
                refetch=refetch,
                **source_options,
            )
        else:
            raise BroadsheetError("the workspace is not set; pass -w WORKSPACE, or --dry-run to store nothing")


def _resolve_manifest(manifest: str, source_locations: list[str]) -> str:
    """Return the URI of the value of --manifest, after checking that it exists and applies to one source."""
    from broadsheet import storage

    if len(source_locations) > 1:
        raise BroadsheetError(f"--manifest={manifest} applies to exactly one source; got {len(source_locations)}")
    manifest_uri = storage.resolve_uri(manifest)
    if not storage.get_version(manifest_uri):
        raise BroadsheetError(f"--manifest={manifest_uri} is not an existing file")
    return manifest_uri


def run_page_ingest(
    workspace_location: str,
    source_locations: list[str],
    collection: str | None,
    sample_size: int | None,
    progress: ProgressCallback,
    *,
    confirm_withdrawal: bool = False,
    replace_conflicts: bool = False,
    refetch: bool = False,
    **source_options: Any,
) -> JobReport:
    """Ingest `source_locations` and return the command's report. `source_options` are fields of `Source`."""
    from broadsheet.ads.ingest.sources import resolve_sources
    from broadsheet.workspace.workspace import Workspace

    workspace = Workspace.open(workspace_location, allow_missing=True)
    sources = resolve_sources(
        workspace, source_locations, collection, allow_absent=confirm_withdrawal, **source_options
    )
    from spark_etl.ads.ingest_pages import IngestOptions, ingest_pages  # Spark is imported after the validation.

    options = IngestOptions(confirm_withdrawal=confirm_withdrawal, replace_conflicts=replace_conflicts, refetch=refetch)
    summary = ingest_pages(workspace, sources, sample_size, progress, options)
    next_command = format_next_command(workspace_location, "label", "ads")
    lines = [
        *_format_summary(summary, workspace.root),
        f"{next_command} [--areas FILE]; if there are no labels yet, run `broadsheet review` first",
    ]
    return JobReport(summary, lines)


def _format_summary(summary: IngestSummary, workspace_root: str) -> list[str]:
    page_count = format_count(summary.pages, "page")
    text_box_count = format_count(summary.text_boxes, "text box", "text boxes")
    image_box_count = format_count(summary.image_boxes, "image box", "image boxes")
    lines = [f"Wrote {page_count}, {text_box_count} and {image_box_count} to {workspace_root}."]
    if summary.formats:
        lines.append(format_ocr_formats(summary.formats))
    file_uses = ", ".join(
        f"{summary.files[use]:,} {description}"
        for use, description in FILE_USE_DESCRIPTIONS.items()
        if use in summary.files
    )
    lines.append(f"Found {format_count(sum(summary.files.values()), 'file')}: {file_uses or 'none'}.")
    lines += [f"The source {uri} contains no pages." for uri in summary.sources_without_pages]
    lines += format_count_lines(_describe_page_counts(summary))
    lines += format_ignored_input(summary.unread_columns, summary.nulled_values)
    lines.append(format_rejects(summary.rejected, "file", summary.first_reject))
    return lines


def _describe_page_counts(summary: IngestSummary) -> dict[str, int]:
    """Return the page counts of `summary` by their description."""
    counts_by_format = {
        f"Pages present in several formats, and read as {format_name}": page_count
        for format_name, page_count in summary.chosen_formats.items()
    }
    return {
        "Pages already ingested and unchanged": summary.unchanged_pages,
        "Pages whose files on a server were not checked for changes (--refetch checks them)": summary.unfetched_pages,
        "Pages that replace an earlier version": summary.replaced_pages,
        "Pages whose files belong to another collection, and were not read again": summary.pages_in_other_collections,
        "Pages moved to withdrawn/ because their files are missing": summary.withdrawn_pages,
        "Withdrawn pages whose files are present again": summary.returned_pages,
        "Pages whose areas were restored from withdrawn/": summary.restored_area_pages,
        "Pages with different content, whose areas are in the mixed queue of `review`": summary.requeued_pages,
        "Pages that keep their earlier boxes, because their file is now rejected": summary.stale_pages,
        "Pages that are kept, although their source no longer exists": summary.pages_of_absent_sources,
        "Pages without OCR": summary.pages_without_ocr,
        "Pages without a scan": summary.pages_without_scan,
        **counts_by_format,
        ABSENT_SCANS_DESCRIPTION: summary.absent_scans,
        "Pages without a date": summary.pages_without_date,
        "Pages that share title, date and number with another": summary.duplicate_pages,
        **summary.warnings,
    }
