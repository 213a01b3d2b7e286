"""The reader for a manifest, which is a user's table with one row per page.

This module imports pandas, so its callers import it only if a source has a manifest.
"""

import json
import posixpath
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from broadsheet.ads.ingest.discovery_records import ManifestSummary, SourceFile
from broadsheet.ads.ingest.listing import build_source_file
from broadsheet.ads.ingest.path_metadata import PAGE_NUMBER_LIMIT
from broadsheet.ads.ingest.sources import Source
from broadsheet.errors import BroadsheetError, InvalidFileError
from broadsheet.storage import http
from broadsheet.tabular.batch import InputBatch
from broadsheet.tabular.column_mapping import ColumnSpec, ReadOptions
from broadsheet.tabular.reader import TableFile

MANIFEST_COLUMNS = ColumnSpec(
    {
        "ocr": "ocr_uri ocr_url ocr_path ocr_file alto alto_path alto_file alto_url xml path file file_name",
        "image": "image_uri image_url image_path image_file scan scan_url scan_path iiif iiif_url",
        "title": "newspaper publication",
        "date": "issue_date date_issued",
        "page": "page_number page_no",
    },
    required_groups=[["ocr"]],
)


def read_manifest_rows(source: Source) -> Iterator[SourceFile]:
    """Yield a "manifest_row" entry for each valid row of `source.manifest`, and an "invalid" one for each other row.

    A valid row gets the `issue_directory` of its OCR file, so that the two are grouped together.
    """
    table_file = _open_manifest(source)
    for table in _read_tables(source, table_file):
        for row in table.to_pylist():
            entry = build_source_file(source.uri, row.pop("ocr"), "none")
            metadata = {name: value for name, value in row.items() if value is not None}
            yield {**entry, "kind": "manifest_row", "manifest_metadata": json.dumps(metadata, default=str)}
    for reject in table_file.rejects.to_records():
        row_reference, _, reason = reject["reason"].partition(": ")
        uri = f"{source.manifest}, {row_reference}"
        yield build_source_file(source.uri, uri, "none", reason or "these rows are also rejected")


def summarize_manifests(sources: Iterable[Source]) -> ManifestSummary:
    """Read the manifests of `sources`, and return the columns and values that `read_manifest_rows` ignores."""
    unread_columns: set[str] = set()
    nulled_values: Counter[str] = Counter()
    for source in sources:
        if source.manifest:
            table_file = _open_manifest(source)
            for _ in _read_tables(source, table_file):  # Reading fills the counters of `table_file`.
                pass
            unread_columns.update(table_file.unread_columns)
            nulled_values.update(table_file.nulled_values)
    return {"unread_columns": sorted(unread_columns), "nulled_values": dict(nulled_values)}


def _open_manifest(source: Source) -> TableFile:
    assert source.manifest
    options = ReadOptions(source.columns or {}, {}, source.encoding, source.date_format, source.delimiter)
    options.validate(MANIFEST_COLUMNS)
    column_spec = MANIFEST_COLUMNS
    if source.allows_pages_without_ocr:
        column_spec = replace(MANIFEST_COLUMNS, required_groups=[["ocr", "image"]])
    return TableFile(source.manifest, column_spec, options)


def _read_tables(source: Source, table_file: TableFile) -> Iterator[pa.Table]:
    try:
        for batch in table_file:
            yield _parse_batch(source, batch)
    except InvalidFileError as error:
        raise BroadsheetError(f"cannot read the manifest {source.manifest}: {error}") from error


def _parse_batch(source: Source, batch: InputBatch) -> pa.Table:
    """Return the valid rows of `batch`, with the column `ocr` and the columns of `ManifestMetadata`."""
    columns = {
        "ocr": batch.get_text_column("ocr"),
        "image": batch.get_dictionary_column("image").cast(pa.string()),
        "title": batch.get_text_column("title"),
        "issue_date": batch.parse_local_dates("date"),
        "page_number": batch.parse_count_column("page"),
    }
    is_too_large = pc.greater_equal(columns["page_number"], PAGE_NUMBER_LIMIT)
    batch.count_nulled("page", is_too_large)
    columns["page_number"] = pc.if_else(is_too_large, None, columns["page_number"])
    if source.allows_pages_without_ocr:  # The scan identifies a page that has no OCR file.
        columns["ocr"] = pc.coalesce(columns["ocr"], columns["image"])
    batch.reject_rows(columns["ocr"].is_null(), "the ocr column is empty")
    for name in ("ocr", "image"):
        uris = pa.array([path and _resolve_path(source, path) for path in columns[name].to_pylist()], pa.string())
        is_unresolved = pc.and_(uris.is_null(), columns[name].is_valid())
        batch.reject_rows(is_unresolved, f"{name} is neither a path inside the source nor a plain HTTP(S) URL")
        columns[name] = uris
    return batch.build_table(columns)


def _resolve_path(source: Source, path: str) -> str | None:
    """Return the URI of `path`, or None if it is an invalid URL or a path outside `source`."""
    if path.lower().startswith(http.URL_SCHEMES):
        is_valid_url = path.startswith(http.URL_SCHEMES) and http.parse_host(path)
        return path if is_valid_url else None
    path = posixpath.normpath(path.replace("\\", "/").removeprefix(f"{source.uri}/"))
    is_outside = ":/" in path or "\0" in path or path.partition("/")[0] in ("", "..")
    return None if is_outside else f"{source.uri}/{path}"
