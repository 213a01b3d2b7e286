"""The tables in withdrawn/, and the functions that move pages into them.

A record is one version of a page with its rows of the other tables. Every row of a record has the page's `version`.
"""

from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from typing import TypedDict, cast

import pyarrow as pa

from broadsheet import storage
from broadsheet.ads.formats import multipage, xml
from broadsheet.ads.ground_truth.area_imports import IMPORTS_TABLE
from broadsheet.ads.identity import content_hashes
from broadsheet.ads.identity.scan_fingerprints import SCAN_FINGERPRINTS_TABLE
from broadsheet.ads.imaging import scans
from broadsheet.ads.imaging.scan_uri import parse_scan_uri
from broadsheet.ads.ingest.tesseract import get_source_file_uri
from broadsheet.ads.page_cache import retain_cached_pages
from broadsheet.ads.shards import PREDICTION_TABLES, PageShard
from broadsheet.annotation import selections
from broadsheet.errors import InvalidFileError, MissingFileError
from broadsheet.storage import http
from broadsheet.tasks import ADS
from broadsheet.workspace import parquet
from broadsheet.workspace.records import PageRecord
from broadsheet.workspace.schemas import (
    AREAS_TABLE,
    BOX_GROUND_TRUTH_TABLE,
    BOXES_TABLE,
    PAGES_TABLE,
    SCORE_REJECTS_TABLE,
    SELECTIONS_TABLE,
    TableSpec,
)

# The values of `WithdrawnRecord.reason`.
MISSING = "missing"  # The page's file is no longer in its source.
REPLACED = "replaced"  # The page's id now has other content.

WITHDRAWN_PAGES_TABLE = TableSpec(
    "withdrawn/pages",
    pa.schema(
        [
            *PAGES_TABLE.schema,
            ("reason", pa.string()),
            ("withdrawn_at", pa.timestamp("us", "UTC")),
            ("has_areas", pa.bool_()),
            ("pick_reason", pa.string()),
            ("content_hash", pa.string()),
            ("scan_version", pa.string()),
            ("successor_id", pa.string()),
        ]
    ),
)
# The tables whose rows are withdrawn with their page. Each has a `page_id` column and one file per shard.
DEPENDENT_TABLES = (BOX_GROUND_TRUTH_TABLE, IMPORTS_TABLE, SCAN_FINGERPRINTS_TABLE, BOXES_TABLE, AREAS_TABLE)


class WithdrawnRecord(PageRecord):
    """A row of `withdrawn/pages/`."""

    reason: str
    withdrawn_at: datetime
    has_areas: bool
    pick_reason: str | None  # The `reason` of the page's row in picks/.
    content_hash: str | None
    scan_version: str | None
    successor_id: str | None  # The page that has this record's content under another id.


class RecordUpdate(TypedDict, total=False):
    """New values for the columns of a `WithdrawnRecord` that can change."""

    reason: str
    successor_id: str


def has_left_source(page: PageRecord) -> bool:
    """Return whether the page's delivered OCR, or else its scan, is absent from its source. A damaged file is not."""
    uri = get_source_file_uri(page)
    file_uri, frame, _ = parse_scan_uri(uri)
    if http.parse_host(file_uri):
        return True  # Only the manifest or METS that names a URL makes it part of a source.
    try:
        storage.read_file(file_uri, 1)
        if frame == 1:
            return False
        if uri == page["image_uri"]:
            return frame > scans.count_frames(file_uri)
        return frame > multipage.count_pages(file_uri, xml.read_head(file_uri))
    except MissingFileError:
        return True
    except InvalidFileError:
        return False


def read_records(shard: PageShard) -> list[WithdrawnRecord]:
    """Return the records of the pages that were withdrawn from `shard`."""
    return cast(list[WithdrawnRecord], shard.read(WITHDRAWN_PAGES_TABLE).to_pylist())


def read_rows(shard: PageShard, table: TableSpec) -> pa.Table:
    """Return the withdrawn rows of one of `DEPENDENT_TABLES`, with their `version`."""
    return shard.read(_get_withdrawn_table(table))


def _get_withdrawn_table(table: TableSpec) -> TableSpec:
    return TableSpec(f"withdrawn/{table.name}", table.schema.append(PAGES_TABLE.schema.field("version")))


def copy_to_withdrawn(shard: PageShard, page_ids: Collection[str], areas: pa.Table, reason: str) -> None:
    """Copy `page_ids` to withdrawn/. Rows that an interrupted run has already removed from `shard` keep their copy.

    Args:
        areas: The shard's current areas.
        reason: `MISSING` or `REPLACED`.
    """
    pages = parquet.filter_by_values(shard.read(PAGES_TABLE), "page_id", page_ids)
    saved_rows = {}
    for table in DEPENDENT_TABLES:
        shard_rows = areas if table == AREAS_TABLE else shard.read(table)
        saved_rows[table] = _save_rows(shard, table, parquet.filter_by_values(shard_rows, "page_id", page_ids), pages)
    versions_with_areas = set(saved_rows[AREAS_TABLE]["version"].to_pylist())
    scan_versions = {row["version"]: row["scan_version"] for row in saved_rows[SCAN_FINGERPRINTS_TABLE].to_pylist()}
    selection_reasons = {row["id"]: row["reason"] for row in selections.read_selections(shard.workspace, ADS.name)}
    hashes = content_hashes.read_hashes(shard)
    records_by_version = {record["version"]: record for record in read_records(shard)}
    for page in cast(list[PageRecord], pages.to_pylist()):
        version = page["version"]
        previous_record = records_by_version.get(version)
        previous_selection_reason = previous_record["pick_reason"] if previous_record else None
        records_by_version[version] = {
            **page,
            "reason": reason,
            "withdrawn_at": datetime.now(UTC),
            "has_areas": version in versions_with_areas,
            "pick_reason": selection_reasons.get(page["page_id"]) or previous_selection_reason,
            "content_hash": hashes[version],
            "scan_version": scan_versions.get(version),
            "successor_id": None,
        }
    shard.write(WITHDRAWN_PAGES_TABLE, parquet.build_table(records_by_version.values(), WITHDRAWN_PAGES_TABLE.schema))


def _save_rows(shard: PageShard, table: TableSpec, rows: pa.Table, pages: pa.Table) -> pa.Table:
    """Add `rows`, which belong to `pages`, to the withdrawn rows of `table`, and return all withdrawn rows."""
    versioned_rows = rows.append_column("version", parquet.lookup_column(rows["page_id"], pages, "version"))
    withdrawn_rows = parquet.upsert_rows(read_rows(shard, table), versioned_rows, "version")
    if len(rows) > 0:
        shard.write(_get_withdrawn_table(table), withdrawn_rows)
    return withdrawn_rows


def update_records(shard: PageShard, updates: Mapping[str, RecordUpdate | None]) -> None:
    """Apply `updates`, which maps a record's version to new column values, or to None to delete the record."""
    deleted_versions = {version for version, update in updates.items() if update is None}
    records = [record for record in read_records(shard) if record["version"] not in deleted_versions]
    # The record is deleted last, so that a rerun after an interruption finds it and deletes its other rows.
    if deleted_versions:
        for table in DEPENDENT_TABLES:
            remaining_rows = parquet.filter_by_values(read_rows(shard, table), "version", deleted_versions, keep=False)
            shard.write(_get_withdrawn_table(table), remaining_rows)
    updated_records = ({**record, **(updates.get(record["version"]) or {})} for record in records)
    shard.write(WITHDRAWN_PAGES_TABLE, parquet.build_table(updated_records, WITHDRAWN_PAGES_TABLE.schema))


def withdraw_pages(shard: PageShard, page_ids: Collection[str]) -> None:
    """Move `page_ids` out of all tables. The other pages of `shard` keep their predictions.

    The records are written first and the pages table last. If a page is in both, its withdrawal was interrupted, and
    the next ingest repeats it.
    """
    _withdraw_areas(shard, page_ids)
    _delete_selections(shard, page_ids)
    all_pages = shard.read(PAGES_TABLE)
    remaining_pages = _drop_pages(all_pages, page_ids)
    if len(remaining_pages) > 0:
        _copy_predictions(shard, all_pages, remaining_pages)
    shard.delete_predictions(all_pages)
    retain_cached_pages(shard, remaining_pages)
    for table in DEPENDENT_TABLES:
        if len(remaining_pages) == 0:
            shard.delete(table)
        elif table == SCAN_FINGERPRINTS_TABLE and shard.has_file(table):
            shard.update(table, lambda rows: _drop_pages(rows, page_ids))  # The review app also writes this file.
        elif table != AREAS_TABLE:
            shard.write(table, _drop_pages(shard.read(table), page_ids))
    shard.write(PAGES_TABLE, remaining_pages)
    shard.delete_predictions(all_pages)  # A concurrent scoring job may have written them again.
    retain_cached_pages(shard, remaining_pages)


def _withdraw_areas(shard: PageShard, page_ids: Collection[str]) -> None:
    """Save the records of `page_ids` and remove their areas, atomically with respect to the review app."""

    def move_areas(areas: pa.Table) -> pa.Table:
        copy_to_withdrawn(shard, page_ids, areas, MISSING)
        return _drop_pages(areas, page_ids)

    if shard.has_file(AREAS_TABLE):
        shard.update(AREAS_TABLE, move_areas)
    else:
        copy_to_withdrawn(shard, page_ids, AREAS_TABLE.schema.empty_table(), MISSING)


def _delete_selections(shard: PageShard, page_ids: Collection[str]) -> None:
    workspace = shard.workspace
    if any(selection["id"] in page_ids for selection in selections.read_selections(workspace, ADS.name)):
        workspace.update_table(SELECTIONS_TABLE, ADS.name, lambda rows: _drop_pages(rows, page_ids, "id"))


def _copy_predictions(shard: PageShard, all_pages: pa.Table, remaining_pages: pa.Table) -> None:
    """Copy each model's rows of `remaining_pages` to the file name that the shard will have after the commit."""
    workspace = shard.workspace
    old_file_name = shard.get_prediction_file_name(all_pages.to_pylist())
    new_file_name = shard.get_prediction_file_name(remaining_pages.to_pylist())
    remaining_page_ids = remaining_pages["page_id"].to_pylist()
    for table in PREDICTION_TABLES:
        # An empty prediction file marks the shard as scored, whereas any rejects file marks it as incomplete.
        write_rows = parquet.write_table if table == SCORE_REJECTS_TABLE else parquet.write_even_if_empty
        for model_table in workspace.list_model_tables(table):
            rows = parquet.read_all_columns(workspace.get_file_uri(model_table, old_file_name))
            if rows is not None:
                remaining_rows = parquet.filter_by_values(rows, "page_id", remaining_page_ids)
                write_rows(workspace.get_file_uri(model_table, new_file_name), remaining_rows)


def _drop_pages(rows: pa.Table, page_ids: Collection[str], id_column: str = "page_id") -> pa.Table:
    return parquet.filter_by_values(rows, id_column, page_ids, keep=False)
