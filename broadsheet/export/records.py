"""The keys of OUT.note.json, which `export --json` also prints."""

from datetime import date
from typing import NotRequired, TypedDict

from broadsheet.annotation.audit import AuditResult


class ExportSettings(TypedDict):
    """The settings that determine an export's content."""

    broadsheet: str  # The release.
    model: NotRequired[str]
    model_id: NotRequired[str]
    format: str
    keep: str
    per: str
    threshold: float
    base_url: str | None
    canvas: str | None
    titles: tuple[str, ...]
    first: date | None
    last: date | None
    categories: NotRequired[tuple[str, ...]]


class ExportCounts(TypedDict):
    """What one partition or a whole export has written. The page counts are 0 for a task without pages."""

    pages: int
    rows: int
    files: int
    rejected_pages: int
    pages_without_ocr: int


class ExportResults(TypedDict):
    """The figures that a format computes from all its rows, such as the share of advertisements."""

    paragraphs: list[str]  # For the methods note.
    total: dict[str, object]
    groups: list[dict[str, object]]


class StartedExport(ExportSettings):
    """The note while the export runs."""

    export_id: str  # A digest of the settings and the input shards.
    finished: bool


class FinishedExport(StartedExport, ExportCounts):
    """The note of a complete export."""

    audit: AuditResult | None  # None if no model is exported.
    results: NotRequired[ExportResults]
