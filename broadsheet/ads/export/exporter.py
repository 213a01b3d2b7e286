"""Validates the options of an ads export, and dispatches each page to the module of its format."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import ClassVar, NamedTuple, override

import pyarrow as pa

from broadsheet.ads.delivery_labels import DeliveryLabelStore
from broadsheet.ads.export import alto, areas, articles, iiif, regions, shares, text
from broadsheet.ads.export.pages import ScoredPage, iter_pages
from broadsheet.ads.rejects import build_scan_reject
from broadsheet.ads.split import TrainingPageIndex
from broadsheet.errors import BroadsheetError, InvalidFileError
from broadsheet.evaluation.metrics import DEFAULT_THRESHOLD, validate_threshold
from broadsheet.export.exporter import TEXT_FORMATS, Exporter, OutputRow, PageTally
from broadsheet.export.partitions import Partition
from broadsheet.export.records import ExportCounts, ExportResults
from broadsheet.export.request import ExportRequest
from broadsheet.export.writers import OutputFile, sanitize_path
from broadsheet.workspace.catalog import CatalogEntry
from broadsheet.workspace.records import RejectRecord
from broadsheet.workspace.schemas import AD, AD_CATEGORY, REGION_CATEGORIES, REGIONS_TABLE, TableSpec


class PageFormat(NamedTuple):
    """An export format that converts each page separately. The text formats do not, as a row may span an issue.

    Attributes:
        export_page: Called in a Spark task for each page. It raises `InvalidFileError` to reject the page.
        schema: The columns of the rows that `export_page` yields.
        write_combined_rows: Called once on the driver with those rows and the methods note.
        compute_results: Called before that with the same rows. It returns the figures for the notes.
    """

    export_page: Callable[[ExportRequest, ScoredPage], Iterable[OutputRow | OutputFile]]
    schema: pa.Schema = pa.schema([])
    write_combined_rows: Callable[[ExportRequest, Iterable[pa.Table], str], None] | None = None
    compute_results: Callable[[ExportRequest, Iterable[pa.Table]], ExportResults] | None = None


PAGE_FORMATS = {
    "regions": PageFormat(regions.export_page, regions.SCHEMA, regions.write_index),
    "iiif": PageFormat(iiif.export_page),
    "alto": PageFormat(alto.export_page),
    "coco": PageFormat(areas.export_page, areas.SCHEMA, areas.write_document),
    "label-studio": PageFormat(areas.export_page, areas.SCHEMA, areas.write_document),
    "shares": PageFormat(shares.export_page, shares.SCHEMA, shares.write_totals, shares.describe_totals),
}
_FILE_PER_PAGE_FORMATS = ("regions", "iiif", "alto")


class AdsExporter(Exporter):
    """Exports pages as text or in one of the `PAGE_FORMATS`."""

    FORMATS_BY_EXTENSION: ClassVar[dict[str, tuple[str, ...]]] = {
        ".parquet": ("parquet", "shares"),
        ".jsonl": ("jsonl", "shares"),
        ".ndjson": ("jsonl",),
        ".csv": ("csv", "shares"),
        ".txt": ("txt",),
        ".json": areas.FORMATS,
        ".html": ("shares",),
    }
    DIRECTORY_FORMATS = (*TEXT_FORMATS, *_FILE_PER_PAGE_FORMATS)

    def __init__(self, request: ExportRequest) -> None:
        """Raises `BroadsheetError` if `request.categories` need detected regions and there are none."""
        super().__init__(request)
        self._region_table = _find_region_table(request)
        detected_categories = [category for category in request.categories if category != AD_CATEGORY]
        if detected_categories and not self._region_table:
            raise BroadsheetError(
                f"--category={detected_categories[0]} needs detected regions, and {request.model_description} has "
                "none; score and export with a detector such as ads-base"
            )

    @classmethod
    @override
    def resolve_options(cls, request: ExportRequest) -> ExportRequest:
        output_format = cls.resolve_format(request)
        validate_threshold(request.threshold)
        if isinstance(request.predictions, DeliveryLabelStore) and request.threshold != DEFAULT_THRESHOLD:
            raise BroadsheetError(
                f"--threshold={request.threshold:g} needs a model: a delivery's labels have no scores"
            )
        if request.canvas:
            iiif.validate_canvas_template(request.canvas)
        if request.predictions is None and output_format not in areas.FORMATS:
            raise BroadsheetError(
                f"areas can only be exported to a .json file, as coco or label-studio; got the format {output_format}"
            )
        request = replace(request, categories=_resolve_categories(request.categories, output_format))
        if request.per == "article" and request.keep == AD:
            raise BroadsheetError(
                "--per=article exports editorial text; for single advertisements use --format=regions"
            )
        if output_format in TEXT_FORMATS:
            default_unit = "page" if output_format == "txt" else "box"
            return replace(
                request, format=output_format, keep=cls.resolve_keep(request), per=request.per or default_unit
            )
        is_keep_redundant = output_format == "regions" and request.keep == AD
        if request.per or (request.keep and not is_keep_redundant):
            raise BroadsheetError(f"--keep and --per apply only to text formats, and not to --format={output_format}")
        return replace(request, format=output_format, keep="", per="page")

    @override
    def get_schema(self) -> pa.Schema:
        if self.request.per == "article":
            return articles.SCHEMA
        if self.request.format in TEXT_FORMATS:
            return text.SCHEMA_BY_UNIT[self.request.per]
        return PAGE_FORMATS[self.request.format].schema

    @override
    def plan_partitions(self, entries: Sequence[CatalogEntry]) -> list[Partition]:
        if (
            self.request.format in _FILE_PER_PAGE_FORMATS
        ):  # These are slow and unordered, so small partitions suit them.
            return [Partition((entry.shard,), (entry.group, entry.year)) for entry in entries]
        # A dated issue may span several shards, so all shards of a title and year form one partition.
        groups = groupby(entries, lambda entry: (entry.group, entry.year, None if entry.year else entry.shard))
        return [
            Partition(tuple(entry.shard for entry in group_entries), (title, year))
            for (title, year, _), group_entries in groups
        ]

    @override
    def iter_outputs(self, partition: Partition, tally: PageTally) -> Iterator[OutputRow | OutputFile]:
        is_area_format = self.request.format in areas.FORMATS
        needs_boxes = not is_area_format and not (self.request.format == "regions" and self._region_table)
        all_pages = iter_pages(
            self.request, partition, with_annotations=is_area_format, region_table=self._region_table
        )
        for _, page_group in groupby(all_pages, self._get_group_key):
            pages = []
            for page in page_group:
                if page.reject:
                    tally.rejects.append(page.reject)
                elif page.record["ocr_uri"] is None and needs_boxes:
                    tally.without_ocr_count += 1
                else:
                    pages.append(page)
            if not pages:
                continue
            try:
                outputs = self._convert_pages(pages)
            except InvalidFileError as error:
                tally.rejects.append(self._build_reject(pages[0], error))
                continue
            tally.exported_count += len(pages)
            yield from outputs

    def _get_group_key(self, page: ScoredPage) -> str:
        """Return the id of the issue or page whose output is built in one step."""
        return page.issue_id if self.request.per in ("issue", "article") else page.record["page_id"]

    def _convert_pages(self, pages: list[ScoredPage]) -> list[OutputRow | OutputFile]:
        """Return the whole output of one page or issue, so that a rejected page leaves no partial output."""
        if self.request.per == "article":
            return list(articles.export_issue(pages))
        if self.request.format in TEXT_FORMATS:
            return list(text.export_pages(self.request, pages))
        (page,) = pages
        return list(PAGE_FORMATS[self.request.format].export_page(self.request, page))

    def _build_reject(self, page: ScoredPage, error: InvalidFileError) -> RejectRecord:
        reject = build_scan_reject(self.request.workspace, page.record, "export", error)
        ocr_uri = page.record["ocr_uri"]
        if self.request.format == "alto" and ocr_uri:
            reject["uri"] = ocr_uri
        return reject

    @override
    def get_text_file_stem(self, row_id: str) -> str:
        """Keep the slashes in `row_id`, so that the output mirrors the directories of the collection."""
        return sanitize_path(row_id)

    @override
    def compute_results(self, tables: Iterable[pa.Table]) -> ExportResults | None:
        page_format = PAGE_FORMATS.get(self.request.format)
        if page_format and page_format.compute_results:
            return page_format.compute_results(self.request, tables)
        return None

    @override
    def write_combined_rows(self, tables: Iterable[pa.Table], methods_note: str) -> None:
        if self.request.format in TEXT_FORMATS:
            super().write_combined_rows(tables, methods_note)
            return
        write_combined_rows = PAGE_FORMATS[self.request.format].write_combined_rows
        if write_combined_rows:
            write_combined_rows(self.request, tables, methods_note)

    @override
    def describe_input(self, counts: ExportCounts) -> str:
        noun = "page" if counts["pages"] == 1 else "pages"
        return f"The boxes of {counts['pages']:,} newspaper {noun}"

    @override
    def describe_label_source(self, training_set: TrainingPageIndex | None) -> str:
        if isinstance(self.request.predictions, DeliveryLabelStore):
            return (
                "the labels that were delivered with them, without a model. A box counts as an advertisement when its "
                "delivery marks it as one, and otherwise as editorial."
            )
        return f"{super().describe_label_source(training_set)} {_describe_training_set(training_set)}"

    @override
    def describe_output(self) -> list[str]:
        if self.request.per == "article":
            return [*super().describe_output(), articles.DESCRIPTION]
        if self.request.categories:
            return [f"The export contains the regions of these categories: {', '.join(self.request.categories)}."]
        return super().describe_output()

    @override
    def describe_positive_label(self) -> str:
        return "A box counts as an advertisement"


def _resolve_categories(categories: tuple[str, ...], output_format: str) -> tuple[str, ...]:
    """Return the distinct values of `--category`, or its default. Raises `BroadsheetError` for an invalid one."""
    if output_format != "regions":
        if categories:
            raise BroadsheetError(f"--category applies only to --format=regions; got the format {output_format}")
        return ()
    for category in categories:
        if category not in REGION_CATEGORIES:
            raise BroadsheetError(f"--category={category} is not one of {', '.join(REGION_CATEGORIES)}")
    return tuple(sorted(set(categories))) or (AD_CATEGORY,)


def _find_region_table(request: ExportRequest) -> TableSpec | None:
    """Return the table of the model's detected regions, if the export uses regions and the table has files."""
    predictions = request.predictions
    if predictions and predictions.model_id and (request.format == "regions" or request.per == "article"):
        table = REGIONS_TABLE.get_subtable(predictions.name, predictions.model_id)
        if request.workspace.list_file_names(table):
            return table
    return None


def _describe_training_set(training_set: TrainingPageIndex | None) -> str:
    if not training_set or not training_set.page_ids:
        return "The model's training data is unknown."
    page_counts = Counter(page_id.partition("/")[0] for page_id in sorted(training_set.page_ids))
    collections = ", ".join(f"{name} ({count:,})" for name, count in page_counts.most_common())
    return f"The model was trained on the pages of these collections: {collections}."
