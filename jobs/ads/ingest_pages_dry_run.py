"""`broadsheet ingest pages --dry-run`."""

import tempfile
from collections import Counter
from collections.abc import Mapping
from datetime import date
from typing import TYPE_CHECKING, Any, TypedDict

from jobs.common.formatting import format_count, format_count_lines, format_table
from jobs.common.runner import JobReport
from jobs.common.table_options import format_ignored_input

if TYPE_CHECKING:
    from broadsheet.ads.ingest.dry_run import DryRunResult, SampledPage

DEFAULT_SAMPLE_SIZE = 40
MAX_LISTED_REJECTS = 10
MAX_LISTED_PAGES = 5
ABSENT_SCANS_DESCRIPTION = "Referenced scans that are missing or on a host that is not allowed"
NEXT_STEP = "Next: run the command without --dry-run; if titles or dates are wrong, add --pattern or --manifest"
NEXT_STEP_WITHOUT_PAGES = (
    "Next: for scans or PDF files without text, add --ocr tesseract with --ocr-language CODE, or --ocr none"
)


class PageSummary(TypedDict):
    """A sampled page in --json."""

    page_id: str
    format: str
    title: str
    issue_date: date | None
    page_number: int | None
    ocr_uri: str | None
    image_uri: str | None


class RejectSummary(TypedDict):
    """A rejected file in --json."""

    uri: str
    reason: str


class DryRunSummary(TypedDict):
    """The result of the dry run. The keys are those of --json."""

    pages: list[PageSummary]
    formats: dict[str, int]  # Pages by the format that they were read from.
    labels: dict[str, int]  # Boxes by the delivery's label.
    rejects: list[RejectSummary]
    picture: str | None  # The path of a PNG file that shows the boxes of one page.
    warnings: dict[str, int]  # Pages by warning.
    unread_columns: list[str]
    nulled_values: dict[str, int]


def run_dry_run(
    workspace_location: str | None,
    source_locations: list[str],
    collection: str | None,
    sample_size: int | None,
    **source_options: Any,
) -> JobReport:
    """Parse a sample of `source_locations` and return the report. `source_options` are fields of `Source`."""
    from broadsheet.ads.ingest.dry_run import preview_sources, summarize_manifests
    from broadsheet.ads.ingest.sources import resolve_sources
    from broadsheet.workspace.schemas import AD, EDITORIAL
    from broadsheet.workspace.workspace import Workspace

    workspace = Workspace.open(workspace_location, allow_missing=True) if workspace_location else None
    sources = resolve_sources(workspace, source_locations, collection, **source_options)
    result = preview_sources(sources, sample_size or DEFAULT_SAMPLE_SIZE)
    manifest_summary = summarize_manifests(sources)
    label_counts = Counter[str | None]()
    for page in result.pages:
        label_counts.update(page["labels"])
    summary = DryRunSummary(
        pages=[_summarize_page(page) for page in result.pages],
        formats=Counter(page["format"] for page in result.pages),
        labels={AD: label_counts[AD], EDITORIAL: label_counts[EDITORIAL], "none": label_counts[None]},
        rejects=[{"uri": reject["ocr_uri"], "reason": reject["reason"]} for reject in result.rejects],
        picture=_write_temporary_png(result.overlay_png) if result.overlay_png else None,
        warnings=Counter(warning for page in result.pages for warning in page["warnings"]),
        unread_columns=manifest_summary["unread_columns"],
        nulled_values=manifest_summary["nulled_values"],
    )
    return JobReport(summary, _format_summary(summary, result))


def _summarize_page(page: SampledPage) -> PageSummary:
    from broadsheet.ads.ingest.page_parser import NO_OCR_FORMAT

    return PageSummary(
        page_id=page["page_id"],
        format=page["format"],
        title=page["title"],
        issue_date=page["issue_date"],
        page_number=page["page_number"],
        ocr_uri=None if page["format"] == NO_OCR_FORMAT else page["ocr_uri"],
        image_uri=page["image_uri"],
    )


def _write_temporary_png(data: bytes) -> str:
    """Write `data` to a temporary file that outlives the command, and return its path."""
    with tempfile.NamedTemporaryFile(prefix="broadsheet-page-", suffix=".png", delete=False) as file:
        file.write(data)
    return file.name


def _format_summary(summary: DryRunSummary, result: DryRunResult) -> list[str]:
    pages = result.pages
    lines = [f"A sample of {format_count(len(pages), 'page')}. Nothing was stored."]
    if pages:
        lines += [format_ocr_formats(summary["formats"]), ""]
        lines += [*_format_title_table(pages), ""]
        lines += [*_format_example_table(pages), ""]
        label_counts = ", ".join(f"{box_count:,} {label}" for label, box_count in summary["labels"].items())
        lines.append(f"Boxes by the delivery's label: {label_counts}.")
    lines += format_count_lines(
        {
            **summary["warnings"],
            "Pages without a date": sum(not page["issue_date"] for page in pages),
            "Pages present in several formats": sum(bool(page["alternate_ocr_uris"]) for page in pages),
            ABSENT_SCANS_DESCRIPTION: sum(page["scan_absent"] for page in pages),
            "Files that would be rejected": len(summary["rejects"]),
        }
    )
    lines += format_ignored_input(summary["unread_columns"], summary["nulled_values"])
    example_uri_by_reason = {reject["reason"]: reject["uri"] for reject in summary["rejects"]}
    reject_lines = [f"  {uri}: {reason}" for reason, uri in example_uri_by_reason.items()]
    lines += reject_lines[:MAX_LISTED_REJECTS]
    if summary["picture"]:
        lines.append(f"The boxes of {result.overlay_page_id}: {summary['picture']}")
    lines.append(NEXT_STEP if pages else NEXT_STEP_WITHOUT_PAGES)
    return lines


def format_ocr_formats(page_counts: Mapping[str, int]) -> str:
    """Return the summary line for `page_counts` by format, such as "Read 3 as ALTO and 1 as hOCR."."""
    counts = " and ".join(f"{page_count:,} as {format_name}" for format_name, page_count in page_counts.items())
    return f"Read {counts}."


def _format_title_table(pages: list[SampledPage]) -> list[str]:
    rows = []
    for title in sorted({page["title"] for page in pages}):
        title_pages = [page for page in pages if page["title"] == title]
        dates = [str(page["issue_date"]) for page in title_pages if page["issue_date"]]
        scan_count = sum(bool(page["image_uri"]) for page in title_pages)
        first_date = min(dates, default="none")
        last_date = max(dates, default="none")
        rows.append([title, first_date, last_date, str(len(title_pages)), str(scan_count)])
    return format_table(["Title", "First date", "Last date", "Pages", "With a scan"], rows)


def _format_example_table(pages: list[SampledPage]) -> list[str]:
    rows = [
        [page["page_id"], str(page["issue_date"] or "none"), str(page["page_number"] or "none")]
        for page in pages[:MAX_LISTED_PAGES]
    ]
    return format_table(["Example page id", "Date", "Page"], rows)
