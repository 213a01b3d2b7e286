"""The command `broadsheet ingest clicks`."""

from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from broadsheet.progress import ProgressCallback
from jobs.common.formatting import format_count, format_count_lines, format_next_command
from jobs.common.options import DATE_FORMATS, JsonOption, WorkspaceOption
from jobs.common.runner import JobReport, run_job
from jobs.common.table_options import (
    FILES_HELP,
    ColumnOption,
    DateFormatOption,
    DelimiterOption,
    EncodingOption,
    PublisherOption,
    build_read_options,
    format_column_mappings,
    format_ignored_input,
    format_table_rejects,
)

if TYPE_CHECKING:
    from broadsheet.local_news.ground_truth.publisher_settings import RatingSettings
    from broadsheet.tabular.column_mapping import ReadOptions
    from spark_etl.local_news.ingest_clicks import ClickIngestSummary


def run_command(
    workspace: WorkspaceOption,
    files: Annotated[list[str] | None, typer.Argument(metavar="FILE", help=FILES_HELP)] = None,
    columns: ColumnOption = None,
    publisher: PublisherOption = None,
    since: Annotated[
        datetime | None,
        typer.Option(
            metavar="YYYY-MM-DD", formats=DATE_FORMATS, help="Use only the clicks on or after this day, in UTC."
        ),
    ] = None,
    until: Annotated[
        datetime | None,
        typer.Option(
            metavar="YYYY-MM-DD", formats=DATE_FORMATS, help="Use only the clicks on or before this day, in UTC."
        ),
    ] = None,
    last_days: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="Use only this many days, ending on --until or on the logs' last day."),
    ] = None,
    rule: Annotated[
        Literal["share", "paper"],
        typer.Option(help="Rate publishers by audience divergence (share) or by their number of focus cities (paper)."),
    ] = "share",
    gap: Annotated[
        float,
        typer.Option(
            metavar="RATIO", help="A city is a focus city of a publisher if its gap ratio is below this value."
        ),
    ] = 0.25,
    local_below: Annotated[
        int,
        typer.Option(
            metavar="N",
            min=0,
            help="With --rule paper, a publisher is local if it has fewer than this many focus cities.",
        ),
    ] = 5,
    non_local_above: Annotated[
        int,
        typer.Option(
            metavar="N",
            min=0,
            help="With --rule paper, a publisher is non-local if it has more than this many focus cities.",
        ),
    ] = 100,
    delimiter: DelimiterOption = None,
    encoding: EncodingOption = None,
    date_format: DateFormatOption = None,
    as_json: JsonOption = False,
) -> None:
    """Read click logs and give each publisher a verdict: local, non-local or ambiguous.

    The verdicts use all logs in the workspace. Without FILE, the command only rates the publishers again.
    """
    with run_job(as_json) as job:
        from broadsheet.local_news.ground_truth.publisher_settings import RatingSettings

        settings = RatingSettings(
            rule=rule,
            gap=gap,
            local_below=local_below,
            non_local_above=non_local_above,
            since=since.date() if since else None,
            until=until.date() if until else None,
            last_days=last_days,
        )
        settings.validate_options()
        options = build_read_options(columns, encoding, date_format, delimiter, publisher=publisher)
        job.report = run_click_ingest(workspace, files or [], options, settings, job.progress)


def run_click_ingest(
    workspace_location: str,
    files: list[str],
    options: ReadOptions,
    settings: RatingSettings,
    progress: ProgressCallback,
) -> JobReport:
    """Ingest the click logs in `files`, which may include directories, and return the command's report."""
    from broadsheet.tabular.reader import find_files, find_skipped_files
    from broadsheet.workspace.schemas import ARTICLES_TABLE
    from broadsheet.workspace.workspace import Workspace

    workspace = Workspace.open(workspace_location, allow_missing=bool(files))
    uris = find_files(files)
    from spark_etl.local_news.ingest_clicks import ingest_clicks

    summary = ingest_clicks(workspace, uris, options, settings, progress)
    summary = replace(summary, skipped_files=find_skipped_files(files))
    has_articles = bool(workspace.list_file_names(ARTICLES_TABLE))
    next_arguments = ["label", "local"] if has_articles else ["ingest", "articles", "FILE"]
    return JobReport(summary, [*_format_summary(summary), format_next_command(workspace_location, *next_arguments)])


def _format_summary(summary: ClickIngestSummary) -> list[str]:
    rating = summary.rating
    counts = {
        "Files already ingested and unchanged": summary.unchanged_files,
        "Files that changed since they were ingested": summary.replaced_files,
        "Days removed because the changed files no longer have them": summary.removed_days,
        "Days that duplicate another file and are counted once": rating.repeated_days,
        "Clicks outside the window": rating.clicks_outside_window,
        "Clicks whose publisher is unknown until their articles are ingested": rating.clicks_awaiting_articles,
    }
    lines = [
        *format_column_mappings(summary.columns),
        *format_ignored_input(summary.unread_columns, summary.nulled_values, summary.skipped_files),
        f"Counted {format_count(summary.rows, 'row')} of {format_count(summary.files, 'file')}.",
        *format_count_lines(counts),
    ]
    if rating.overlaps:
        lines.append(
            f"Files overlap {format_count(rating.overlaps, 'time')}, such as {rating.first_overlap}. "
            "Their clicks are summed, which is wrong if they are exports of the same traffic."
        )
    verdicts = ", ".join(f"{publisher_count:,} {verdict}" for verdict, publisher_count in rating.verdicts.items())
    return [
        *lines,
        f"Rated {format_count(rating.publishers, 'publisher')} on {format_count(rating.clicks, 'click')}: {verdicts}.",
        f"Wrote gap_ratios/, publishers/ and the report {rating.report}.",
        format_table_rejects(summary.rejected_rows, summary.rejected_files, summary.first_reject),
    ]
