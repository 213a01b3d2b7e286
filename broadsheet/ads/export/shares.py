"""Exports the share of advertisements in each title and year, by area and by word count."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from broadsheet import storage
from broadsheet.ads.ad_shares import (
    UNITS,
    AuditedPage,
    Unit,
    estimate_share_correction,
    measure_boxes,
    read_audited_pages,
)
from broadsheet.ads.export.pages import ScoredPage
from broadsheet.annotation.audit import get_item_stratum
from broadsheet.annotation.sampling import get_year
from broadsheet.evaluation.metrics import format_percent
from broadsheet.evaluation.share_correction import MIN_SAMPLE_SIZE, ShareEstimate
from broadsheet.export.exporter import OutputRow
from broadsheet.export.records import ExportResults
from broadsheet.export.request import ExportRequest
from broadsheet.export.writers import write_rows
from broadsheet.workspace import parquet
from broadsheet.workspace.catalog import get_decade

_KEY_FIELDS = {"title": pa.string(), "year": pa.int32()}
_AMOUNT_FIELDS = {
    "pages": pa.int64(),
    "words": pa.int64(),
    "ad_words": pa.int64(),
    "area": pa.float64(),
    "ad_area": pa.float64(),
}
_ESTIMATE_SUFFIXES = ("", "_low", "_high")  # In the order of the fields of `ShareEstimate`.
SCHEMA = pa.schema(_KEY_FIELDS | _AMOUNT_FIELDS)  # The amounts of one page, or their sums.
OUTPUT_SCHEMA = pa.schema(
    [
        *SCHEMA,
        *((f"ad_share_by_{unit}", pa.float64()) for unit in UNITS),
        ("audit_pages", pa.int64()),
        *((f"corrected_share_by_{unit}{suffix}", pa.float64()) for unit in UNITS for suffix in _ESTIMATE_SUFFIXES),
    ]
)
DEFINITION = (
    "The share of advertisements by area is the summed area of the advertisement boxes, divided by that of all text "
    "and image boxes. Areas are fractions of their page, and exclude the space between boxes. The share by words "
    "counts the whitespace-separated words of the OCR text in the same way."
)
_METHOD = (
    "The corrected share is a difference estimate: the predicted share plus its weighted error on the audit pages. "
    "Its 95% interval covers the sampling of those pages, and treats their annotations and the OCR as correct."
)


class Share(NamedTuple):
    """The share of advertisements in one unit."""

    predicted: float | None  # None if the denominator is 0.
    corrected: ShareEstimate | None  # None if there are too few audit pages.


@dataclass(frozen=True)
class GroupShares:
    """The shares of all exported pages, of one title, or of one title and year."""

    title: str | None
    year: int | None
    amounts: dict[str, float]  # The sum of each of `_AMOUNT_FIELDS`.
    audit_page_count: int
    shares: dict[Unit, Share]

    def to_row(self) -> dict[str, object]:
        """Return a row of `OUTPUT_SCHEMA`."""
        row: dict[str, object] = {"title": self.title, "year": self.year, **self.amounts}
        row["audit_pages"] = self.audit_page_count
        for unit, share in self.shares.items():
            row[f"ad_share_by_{unit}"] = share.predicted
            for suffix, value in zip(_ESTIMATE_SUFFIXES, share.corrected or (None, None, None), strict=True):
                row[f"corrected_share_by_{unit}{suffix}"] = value
        return row


@dataclass(frozen=True)
class ShareSummary:
    """The shares of an export. Each group is corrected with only its own audit pages."""

    total: GroupShares
    by_title: list[GroupShares]
    by_year: list[GroupShares]  # By title and year.
    has_unaudited_strata: bool


def export_page(request: ExportRequest, page: ScoredPage) -> Iterator[OutputRow]:
    """Yield the word count and area of all boxes of `page`, and of its advertisement boxes."""
    issue_date = page.record["issue_date"]
    row = {"title": page.record["title"], "year": issue_date.year if issue_date else None, "pages": 1}
    for unit, amounts in measure_boxes(page.boxes).items():
        row |= {unit: amounts.sum(), f"ad_{unit}": amounts[page.is_ad].sum()}
    yield row


def describe_totals(request: ExportRequest, tables: Iterable[pa.Table]) -> ExportResults:
    """Return the definition of the share and its overall value for the methods note, and the figures of each title."""
    summary = _summarize_shares(request, tables)
    total = summary.total
    values = " and ".join(f"{_format_share(share)} by {unit}" for unit, share in total.shares.items())
    sentences = [f"The share of advertisements is {values}."]
    if any(share.corrected for share in total.shares.values()):
        sentences.append(_METHOD)
        if summary.has_unaudited_strata:
            sentences.append("It assumes the same error in the titles and decades that have no audit page.")
    else:
        sentences.append(
            f"It includes the errors of the labels and has no interval, because a correction needs {MIN_SAMPLE_SIZE} "
            f"usable audit pages and this export has {total.audit_page_count}."
        )
    return ExportResults(
        paragraphs=[DEFINITION, " ".join(sentences)],
        total=total.to_row(),
        groups=[group.to_row() for group in summary.by_title],
    )


def write_totals(request: ExportRequest, tables: Iterable[pa.Table], methods_note: str) -> None:
    """Write one row per title and year, as a table or as an HTML report with charts."""
    summary = _summarize_shares(request, tables)
    if request.extension != ".html":
        rows = parquet.build_table((group.to_row() for group in summary.by_year), OUTPUT_SCHEMA)
        write_rows(request.output_uri, request.extension.removeprefix("."), [rows], OUTPUT_SCHEMA)
        return
    from broadsheet.ads.reports.share_charts import render_share_charts  # matplotlib is slow to import.
    from broadsheet.reports.renderer import render_template

    charts = render_share_charts(summary)
    html = render_template(
        "shares", summary=summary, charts=charts, min_sample_size=MIN_SAMPLE_SIZE, methods_note=methods_note
    )
    storage.write_file(request.output_uri, html.encode())


def _summarize_shares(request: ExportRequest, tables: Iterable[pa.Table]) -> ShareSummary:
    assert request.predictions
    assert request.audit_sample
    audited_pages = read_audited_pages(request.predictions, request.audit_sample, request.threshold)
    sums = pa.concat_tables([SCHEMA.empty_table(), *(_sum_amounts(table, "title", "year") for table in tables)])
    by_title = []
    for row in _sum_amounts(sums, "title").to_pylist():
        by_title.append(_build_group(row, [page for page in audited_pages if page.item["title"] == row["title"]]))
    by_year = []
    for row in _sum_amounts(sums, "title", "year").to_pylist():
        key = row["title"], row["year"]
        pages = [page for page in audited_pages if (page.item["title"], get_year(page.item)) == key]
        by_year.append(_build_group(row, pages))
    total = _build_group({name: sum(sums[name].to_pylist()) for name in _AMOUNT_FIELDS}, audited_pages)
    audited_strata = {get_item_stratum(page.item) for page in audited_pages}
    has_unaudited_strata = any((group.title, get_decade(group.year)) not in audited_strata for group in by_year)
    return ShareSummary(total, by_title, by_year, has_unaudited_strata)


def _sum_amounts(rows: pa.Table, *keys: str) -> pa.Table:
    """Return the sum of each of `_AMOUNT_FIELDS` by `keys`, sorted by those."""
    sums = rows.group_by(keys).aggregate([(name, "sum") for name in _AMOUNT_FIELDS])
    sums = sums.rename_columns({f"{name}_sum": name for name in _AMOUNT_FIELDS})
    return sums.select([*keys, *_AMOUNT_FIELDS]).sort_by([(key, "ascending") for key in keys])


def _build_group(row: dict, audited_pages: Sequence[AuditedPage]) -> GroupShares:
    shares = {}
    for unit in UNITS:
        predicted = row[f"ad_{unit}"] / row[unit] if row[unit] else None
        correction = estimate_share_correction(audited_pages, unit)
        shares[unit] = Share(
            predicted, correction.apply_to(predicted) if correction and predicted is not None else None
        )
    amounts = {name: row[name] for name in _AMOUNT_FIELDS}
    return GroupShares(row.get("title"), row.get("year"), amounts, len(audited_pages), shares)


def _format_share(share: Share) -> str:
    if not share.corrected:
        return f"{format_percent(share.predicted)} (uncorrected)"
    value, low, high = share.corrected
    return f"{value:.1%} (95% interval {low:.1%} to {high:.1%}; {share.predicted:.1%} before correction)"
