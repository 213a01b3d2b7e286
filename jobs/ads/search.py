"""`broadsheet search`: finds words and phrases in the text of pages."""

from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from broadsheet.errors import BroadsheetError
from broadsheet.review.address import DEFAULT_REVIEW_URL
from broadsheet.tasks import ADS
from broadsheet.workspace.filters import RowFilter
from jobs.common.formatting import format_count, format_count_lines
from jobs.common.options import DATE_FORMATS, JsonOption, WorkspaceOption
from jobs.common.runner import JobReport, run_job
from jobs.evaluate import ThresholdOption

if TYPE_CHECKING:
    from broadsheet.ads.search.scan import SearchResult

_CLASS_BY_LABEL = {1: "advertisement", 0: "editorial", None: "no prediction"}


def run_command(
    model: Annotated[str, typer.Argument(help="An ads model, or `delivery` to use the deliveries' own labels.")],
    query: Annotated[str, typer.Argument(help='Words and "quoted phrases", all of which a box must contain.')],
    workspace: WorkspaceOption,
    keep: Annotated[
        Literal["editorial", "ad"] | None, typer.Option(help="Search only this class. The default is both.")
    ] = None,
    threshold: ThresholdOption = 0.5,
    title: Annotated[
        list[str] | None, typer.Option(metavar="TITLE", help="Search only this title. Repeatable.")
    ] = None,
    first: Annotated[
        datetime | None,
        typer.Option("--from", metavar="YYYY-MM-DD", formats=DATE_FORMATS, help="The earliest date to search."),
    ] = None,
    last: Annotated[
        datetime | None,
        typer.Option("--to", metavar="YYYY-MM-DD", formats=DATE_FORMATS, help="The latest date to search."),
    ] = None,
    limit: Annotated[int, typer.Option(metavar="COUNT", min=0, help="The maximum number of boxes to list.")] = 20,
    review_url: Annotated[
        str, typer.Option(metavar="URL", help="The address of `broadsheet review`, for the links.")
    ] = DEFAULT_REVIEW_URL,
    as_json: JsonOption = False,
) -> None:
    """Find words and phrases in the pages, with a snippet and a link to each box."""
    with run_job(as_json) as job:
        from broadsheet.ads.items import PageItemStore
        from broadsheet.ads.search.scan import SearchRequest, search_boxes
        from broadsheet.workspace.catalog import Catalog
        from broadsheet.workspace.workspace import Workspace
        from jobs.ads.label_source import open_label_source

        opened_workspace = Workspace.open(workspace)
        predictions = open_label_source(opened_workspace, model)
        if predictions.task != ADS.name:
            raise BroadsheetError(f"`search` needs a model for {ADS.target_noun}; {model} is for {predictions.task}")
        row_filter = RowFilter.from_options(title, first, last)
        request = SearchRequest(query, predictions.store, keep, threshold, row_filter, limit, review_url)
        result = search_boxes(Catalog(PageItemStore(opened_workspace)).refresh(), request)
        job.report = JobReport(result, _format_result(result))


def _format_result(result: SearchResult) -> list[str]:
    lines = []
    for hit in result.hits:
        page = f"page {hit['page_number']}" if hit["page_number"] is not None else hit["page_id"]
        heading = f"{hit['title'] or 'Untitled'}, {hit['issue_date'] or 'undated'}, {page}"
        lines += [f"{heading} ({_CLASS_BY_LABEL[hit['label']]})", f"  {hit['snippet']}", f"  {hit['link']}", ""]
    lines.append(f"Found {format_count(result.match_count, 'box', 'boxes')}.")
    omitted_counts = {
        "Boxes beyond --limit": result.match_count - len(result.hits),
        "Matching boxes that --keep excluded because they have no prediction": result.unscored_count,
    }
    lines += format_count_lines(omitted_counts)
    if result.hits:
        lines.append("The links open while `broadsheet review` is running.")
    return lines
