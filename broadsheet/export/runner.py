"""The three phases of an export: planning on the driver, writing each partition, and combining the results."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from broadsheet import storage
from broadsheet.annotation.audit import AuditResult, estimate_error_rates, select_usable_items
from broadsheet.errors import build_unshared_path_error
from broadsheet.export import destination, methods_note
from broadsheet.export.exporter import TEXT_FORMATS, Exporter, OutputRow, PageTally
from broadsheet.export.partitions import Partition, select_entries
from broadsheet.export.records import ExportCounts, FinishedExport, StartedExport
from broadsheet.export.request import ExportRequest
from broadsheet.export.writers import OutputFile, write_file, write_rows
from broadsheet.tasks import TASKS
from broadsheet.workspace import parquet
from broadsheet.workspace.catalog import Catalog
from broadsheet.workspace.hashing import compute_digest
from broadsheet.workspace.schemas import REJECTS_TABLE, TableSpec
from broadsheet.workspace.workspace import Workspace

COUNTS_SCHEMA = pa.schema(dict.fromkeys(("pages", "rows", "files", "rejected_pages", "pages_without_ocr"), pa.int64()))
_SCRATCH_REJECTS_TABLE = REJECTS_TABLE.select("page_id", "uri", "stage", "reason")


@dataclass(frozen=True)
class ExportPlan:
    """A validated export, of which nothing is written yet."""

    exporter: Exporter
    partitions: list[Partition]
    note: StartedExport
    audit: AuditResult | None
    label_source: str  # The result of `Exporter.describe_label_source`.


def plan_export(request: ExportRequest, training_set: Any = None) -> ExportPlan:
    """Validate `request` and its output path, divide the work, and measure the error rates. Nothing is written there.

    Args:
        training_set: What the model trained on, as `select_usable_items` takes it.
    """
    task = TASKS[request.task]
    exporter_class = task.load_exporter_class()
    request = exporter_class.resolve_options(request)
    catalog = Catalog(task.open_item_store(request.workspace)).refresh()
    entries = select_entries(request, catalog)
    settings = methods_note.build_settings(request)
    input_digest = compute_digest([(entry.shard, entry.version) for entry in entries])
    export_id = compute_digest(settings, input_digest)
    is_rerun = destination.check_destination(request, export_id)
    sample = None
    audit = None
    if request.predictions:
        sample = select_usable_items(catalog, training_set, request.row_filter)
        audit = estimate_error_rates(catalog, request.predictions, sample, request.threshold, request.row_filter)
    exporter = exporter_class(replace(request, is_rerun=is_rerun, audit_sample=sample))
    note: StartedExport = {"export_id": export_id, **settings, "finished": False}
    return ExportPlan(
        exporter, exporter.plan_partitions(entries), note, audit, exporter.describe_label_source(training_set)
    )


def start_export(plan: ExportPlan) -> None:
    """Mark the output as an unfinished export. Call it before `write_partition`."""
    request = plan.exporter.request
    if not request.is_rerun:  # A rerun only adds missing files, so the existing note stays true.
        destination.write_note(request, plan.note)
        storage.delete_file(request.methods_note_uri)


def write_partition(exporter: Exporter, scratch: Workspace, index: int, partition: Partition) -> ExportCounts:
    """Write the files of `partition` to the output directory, and the rows that the driver combines to `scratch`.

    Raises:
        BroadsheetError: If this worker does not share the output directory with the driver.
    """
    request = exporter.request
    is_directory = not request.extension
    # The driver has written the note. A worker that cannot see it would write to its own disk.
    if is_directory and not storage.get_version(request.note_uri):
        raise build_unshared_path_error(request.output_uri)
    schema = exporter.get_schema()
    column_names = schema.names
    tally = PageTally()
    rows = []
    file_count = 0
    for output in exporter.iter_outputs(partition, tally):
        if is_directory and request.format == "txt" and not isinstance(output, OutputFile):
            output = _build_text_file(exporter, output, id_column=column_names[0])
        if isinstance(output, OutputFile):
            write_file(f"{request.output_uri}/{output.path}", output.data, overwrite=not request.is_rerun)
            file_count += 1
        else:
            rows.append({name: output[name] for name in column_names})
    scratch_file_name = f"{index:08d}"
    if rows and is_directory and request.format in TEXT_FORMATS:
        uri = f"{request.output_uri}/part-{index:05d}.{request.format}"
        write_rows(uri, request.format, [parquet.build_table(rows, schema)], schema, overwrite=not request.is_rerun)
        file_count += 1
    elif rows:
        scratch.write_table(_get_scratch_rows_table(exporter), scratch_file_name, parquet.build_table(rows, schema))
    if tally.rejects:
        rejects = parquet.build_table(tally.rejects, _SCRATCH_REJECTS_TABLE.schema)
        scratch.write_table(_SCRATCH_REJECTS_TABLE, scratch_file_name, rejects)
    return ExportCounts(
        pages=tally.exported_count,
        rows=len(rows),
        files=file_count,
        rejected_pages=len(tally.rejects),
        pages_without_ocr=tally.without_ocr_count,
    )


def finish_export(plan: ExportPlan, scratch: Workspace, counts: ExportCounts) -> FinishedExport:
    """Combine the rows and rejects in `scratch`, write the notes, and return the content of OUT.note.json.

    Args:
        counts: The sums of the results of `write_partition`.
    """
    exporter = plan.exporter
    request = exporter.request
    rows_table = _get_scratch_rows_table(exporter)
    results = exporter.compute_results(_iter_scratch_files(scratch, rows_table))
    methods_text = methods_note.format_methods_note(exporter, plan.label_source, counts, plan.audit, results)
    exporter.write_combined_rows(_iter_scratch_files(scratch, rows_table), methods_text)
    if scratch.list_file_names(_SCRATCH_REJECTS_TABLE):
        rejects = _iter_scratch_files(scratch, _SCRATCH_REJECTS_TABLE)
        write_rows(request.rejects_uri, "csv", rejects, _SCRATCH_REJECTS_TABLE.schema)
    else:
        storage.delete_file(request.rejects_uri)
    storage.write_file(request.methods_note_uri, methods_text.encode())
    note: FinishedExport = {**plan.note, "finished": True, **counts, "audit": plan.audit}
    if results:
        note["results"] = results
    destination.write_note(request, note)
    return note


def _build_text_file(exporter: Exporter, row: OutputRow, id_column: str) -> OutputFile:
    stem = exporter.get_text_file_stem(str(row[id_column]))
    return OutputFile(f"{stem}.txt", f"{row['text']}\n".encode())


def _get_scratch_rows_table(exporter: Exporter) -> TableSpec:
    return TableSpec("rows", exporter.get_schema())


def _iter_scratch_files(scratch: Workspace, table: TableSpec) -> Iterator[pa.Table]:
    for file_name in scratch.list_file_names(table):
        yield scratch.read_table(table, file_name)
