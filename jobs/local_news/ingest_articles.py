"""The command `broadsheet ingest articles`."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from broadsheet.errors import BroadsheetError
from broadsheet.progress import ProgressCallback
from jobs.common.formatting import format_count, format_count_lines, format_next_command
from jobs.common.options import JsonOption, WorkspaceOption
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
    from broadsheet.tabular.column_mapping import ReadOptions
    from spark_etl.local_news.ingest_articles import ArticleIngestSummary


def run_command(
    files: Annotated[list[str], typer.Argument(metavar="FILE", help=FILES_HELP)],
    workspace: WorkspaceOption,
    columns: ColumnOption = None,
    publisher: PublisherOption = None,
    language: Annotated[
        str | None, typer.Option(metavar="CODE", help="Use this language, such as de, for rows that have none.")
    ] = None,
    market: Annotated[
        str | None, typer.Option(metavar="TAG", help="Use this market, such as en-US, for rows that have none.")
    ] = None,
    outside_catalog: Annotated[
        bool,
        typer.Option(
            "--outside-catalog",
            help="Mark the articles as outside the catalogue, so that they inherit the labels of matching articles.",
        ),
    ] = False,
    id_prefix: Annotated[
        str, typer.Option(metavar="TEXT", help="Prepend this to every id, for files that reuse other files' ids.")
    ] = "",
    trust_ids: Annotated[
        bool, typer.Option("--trust-ids", help="Treat rows with one id as one article, whatever their content.")
    ] = False,
    delimiter: DelimiterOption = None,
    encoding: EncodingOption = None,
    date_format: DateFormatOption = None,
    as_json: JsonOption = False,
) -> None:
    """Read news articles into a workspace.

    A new version of a stored article updates that article.
    """
    with run_job(as_json) as job:
        options = build_read_options(
            columns,
            encoding,
            date_format,
            delimiter,
            publisher=publisher,
            language=parse_language_option(language) if language else None,
            market=market,
            in_catalog="no" if outside_catalog else None,
        )
        job.report = run_article_ingest(workspace, files, options, job.progress, id_prefix, trust_ids)


def parse_language_option(name: str) -> str:
    """Return the ISO 639 code of the language `name`, or raise `BroadsheetError` if it is unknown."""
    from broadsheet.local_news.text.normalization import parse_language

    code = parse_language(name.strip())
    if not code:
        raise BroadsheetError(f"{name!r} is not a known language; pass an ISO 639 code such as de")
    return code


def run_article_ingest(
    workspace_location: str,
    files: list[str],
    options: ReadOptions,
    progress: ProgressCallback,
    id_prefix: str = "",
    trust_ids: bool = False,
) -> JobReport:
    """Ingest the articles in `files`, which may include directories, and return the command's report."""
    from broadsheet.tabular.reader import find_files, find_skipped_files
    from broadsheet.workspace.schemas import ARTICLES_TABLE
    from broadsheet.workspace.workspace import Workspace

    workspace = Workspace.open(workspace_location, allow_missing=True)
    uris = find_files(files)
    from spark_etl.local_news.ingest_articles import ingest_articles

    summary = ingest_articles(workspace, uris, options, progress, id_prefix, trust_ids)
    summary = replace(summary, skipped_files=find_skipped_files(files))
    lines = _format_summary(summary, workspace.get_table_uri(ARTICLES_TABLE))
    return JobReport(summary, [*lines, format_next_command(workspace_location, "label", "local")])


def _format_summary(summary: ArticleIngestSummary, table_uri: str) -> list[str]:
    counts = {
        "Articles already ingested and unchanged": summary.unchanged,
        "Articles that replace an earlier version": summary.replaced,
        "Replaced articles that keep their scores, as only metadata changed": summary.metadata_updates,
        "Rows merged into a later row of the same article": summary.repeated,
        "Articles whose title differs from an earlier version's": summary.retitled,
        "Articles stored separately from a different article with the same URL, or title and day": summary.kept_apart,
        "Rows with an id that a spreadsheet rounded, such as 1.7E+18, which got a derived id": summary.rounded_ids,
        "Rows with a relative URL, resolved against the only site in their file": summary.inferred_sites,
        "Articles with a trusted label, which are excluded from training": summary.trusted,
        "Trusted labels that the input changed": summary.relabelled,
        "Labels from review that were kept although the input differs": summary.review_labels_kept,
        "Articles without a language, which --language or --market would set": summary.without_language,
    }
    return [
        *format_column_mappings(summary.columns),
        *format_ignored_input(summary.unread_columns, summary.nulled_values, summary.skipped_files),
        f"Read {format_count(summary.rows, 'row')} from {format_count(summary.files, 'file')}.",
        f"Wrote {format_count(summary.articles, 'article')} to {table_uri}.",
        *format_count_lines(counts),
        format_table_rejects(summary.rejected_rows, summary.rejected_files, summary.first_reject),
    ]
