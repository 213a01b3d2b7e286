"""Restores the areas and selections of withdrawn pages to the pages that now have their content."""

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import pyarrow as pa

from broadsheet.ads.ground_truth.area_imports import IMPORTS_TABLE
from broadsheet.ads.ground_truth.label_origins import AREAS_ORIGIN
from broadsheet.ads.identity import withdrawn
from broadsheet.ads.identity.page_identity import StoredPage, compare_pages
from broadsheet.ads.identity.replacement import is_unfinished_copy, mark_unfinished
from broadsheet.ads.identity.scan_fingerprints import SCAN_FINGERPRINTS_TABLE
from broadsheet.ads.identity.withdrawn import MISSING, REPLACED, RecordUpdate, WithdrawnRecord
from broadsheet.ads.shards import PageShard
from broadsheet.annotation import selections
from broadsheet.storage import http
from broadsheet.tasks import ADS
from broadsheet.workspace import parquet
from broadsheet.workspace.records import PageRecord
from broadsheet.workspace.schemas import AREAS_TABLE, BOX_GROUND_TRUTH_TABLE, BOXES_TABLE, TableSpec
from broadsheet.workspace.workspace import Workspace

CACHED_FILE_COUNT = 16


class Candidate(NamedTuple):
    """A withdrawn record, and a stored page that may have its content."""

    record: WithdrawnRecord
    page: PageRecord
    is_new: bool = False  # Whether this run wrote the page.

    @property
    def has_same_id(self) -> bool:
        """Whether the page has the id that the record had."""
        return self.record["page_id"] == self.page["page_id"]

    @property
    def rank(self) -> tuple[bool, ...]:
        """The sort key among the candidates of one record. The highest rank is the most likely match."""
        return (
            self.has_same_id,
            self.is_new,
            self.record["page_number"] == self.page["page_number"],
            self.record["issue_date"] == self.page["issue_date"],
            self.record["title"] == self.page["title"],
        )


class RestoredPages(NamedTuple):
    """The pages that received areas from withdrawn/."""

    restored_ids: set[str]  # Their areas are unchanged.
    requeued_ids: set[str]  # Their areas are marked unfinished.


def restore_annotations(workspace: Workspace, candidates: Iterable[Candidate]) -> RestoredPages:
    """Restore the areas and selections of each record whose content is in one of its candidate pages.

    The record is then deleted or, if the page has another id, gets that id as its `successor_id`. Areas that a person
    has drawn on the page since the withdrawal are never replaced. An interrupted call can be repeated.
    """
    return _Restoration(workspace).run(candidates)


class _Restoration:
    """The file caches and the result of one `restore_annotations` call."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._read_withdrawn_rows = lru_cache(CACHED_FILE_COUNT)(withdrawn.read_rows)
        self._read_shard_boxes = lru_cache(CACHED_FILE_COUNT)(lambda shard: shard.read(BOXES_TABLE))
        self._records_by_page_id: dict[str, list[WithdrawnRecord]] = defaultdict(list)
        self._result = RestoredPages(set(), set())

    def run(self, candidates: Iterable[Candidate]) -> RestoredPages:
        candidates_by_version: dict[str, list[Candidate]] = defaultdict(list)
        for candidate in sorted(candidates, key=lambda candidate: candidate.record["shard"]):
            candidates_by_version[candidate.record["version"]].append(candidate)
            if candidate.has_same_id:
                self._records_by_page_id[candidate.page["page_id"]].append(candidate.record)

        updates_by_shard: dict[str, dict[str, RecordUpdate | None]] = defaultdict(dict)
        matches_by_page_id: dict[str, list[Candidate]] = defaultdict(list)
        mismatches = []  # The pages that have the id of a missing page, and other content.
        for version, record_candidates in candidates_by_version.items():
            record = record_candidates[0].record
            match = self._select_match(record_candidates)
            if match is not None:
                matches_by_page_id[match.page["page_id"]].append(match)
                update = None if match.has_same_id else RecordUpdate(successor_id=match.page["page_id"])
                updates_by_shard[record["shard"]][version] = update
            elif record["reason"] == MISSING and record["successor_id"] is None:
                for candidate in record_candidates:
                    if candidate.has_same_id:
                        mismatches.append(candidate)
                        updates_by_shard[record["shard"]][version] = RecordUpdate(reason=REPLACED)

        for matches in matches_by_page_id.values():
            latest_match = max(matches, key=lambda match: (match.record["has_areas"], match.record["withdrawn_at"]))
            is_trusted = latest_match.has_same_id or latest_match.record["reason"] == MISSING
            self._copy_annotations(latest_match, is_trusted=is_trusted)
        for mismatch in mismatches:
            self._copy_annotations(mismatch, is_trusted=False)
        for shard_name, updates in updates_by_shard.items():
            withdrawn.update_records(PageShard(self._workspace, shard_name), updates)
        return self._result

    def _select_match(self, candidates: list[Candidate]) -> Candidate | None:
        """Return the best candidate with the record's content, or None if there is none or the best ones tie."""
        candidates_by_rank = defaultdict(list)
        for candidate in candidates:
            if candidate.has_same_id or candidate.record["successor_id"] is None:
                candidates_by_rank[candidate.rank].append(candidate)
        for rank in sorted(candidates_by_rank, reverse=True):
            matches = [candidate for candidate in candidates_by_rank[rank] if self._has_same_content(candidate)]
            if matches:
                return matches[0] if len(matches) == 1 else None
        return None

    def _has_same_content(self, candidate: Candidate) -> bool:
        record, page, _ = candidate
        has_remote_ocr = http.parse_host(page["ocr_uri"] or "")  # Its version does not depend on its content.
        if record["version"] == page["version"] and not has_remote_ocr:
            return True
        thumbnails = self._read_record_rows(record, SCAN_FINGERPRINTS_TABLE)["thumbnail"].to_pylist()
        stored = StoredPage(
            page=record,
            boxes=self._read_record_rows(record, BOXES_TABLE).to_pylist(),
            content_hash=record["content_hash"],
            thumbnail=thumbnails[0] if thumbnails else None,
        )
        return compare_pages(stored, page["image_uri"], self._read_page_boxes(page).to_pylist()) is True

    def _copy_annotations(self, candidate: Candidate, *, is_trusted: bool) -> None:
        """Copy the record's rows to the page. Unless `is_trusted`, the areas are marked unfinished."""
        record, page, _ = candidate
        page_id = page["page_id"]
        shard = PageShard(self._workspace, page["shard"])
        if selection_reason := record["pick_reason"]:
            selections.add_selections(
                self._workspace, ADS.name, selection_reason, [{"id": page_id, "shard": shard.name}]
            )
        if not record["has_areas"] or not self._can_replace_areas(shard.read(AREAS_TABLE), page_id, is_trusted):
            return
        for table in (IMPORTS_TABLE, SCAN_FINGERPRINTS_TABLE):
            _replace_page_rows(shard, table, _set_page_id(self._read_record_rows(record, table), page_id))
        areas = _set_page_id(self._read_record_rows(record, AREAS_TABLE), page_id)
        if is_trusted:
            _replace_page_rows(shard, BOX_GROUND_TRUTH_TABLE, self._build_ground_truth(candidate))
            self._result.restored_ids.add(page_id)
        else:
            areas = mark_unfinished(areas)
            self._result.requeued_ids.add(page_id)

        def add_areas(shard_areas: pa.Table) -> pa.Table:
            if not self._can_replace_areas(shard_areas, page_id, is_trusted):
                return shard_areas  # The review app has saved this page since the first check.
            return parquet.upsert_rows(shard_areas, areas, "page_id")

        shard.update(AREAS_TABLE, add_areas)

    def _can_replace_areas(self, shard_areas: pa.Table, page_id: str, is_trusted: bool) -> bool:
        """Return whether the page has no areas or, if `is_trusted`, only those that ingest marked unfinished."""
        page_areas = parquet.filter_by_values(shard_areas, "page_id", [page_id])
        if len(page_areas) == 0:
            return True
        return is_trusted and any(
            is_unfinished_copy(page_areas, self._read_record_rows(record, AREAS_TABLE))
            for record in self._records_by_page_id[page_id]
        )

    def _build_ground_truth(self, candidate: Candidate) -> pa.Table:
        """Return the record's labels from areas for those boxes that the page still has."""
        old_page_id = candidate.record["page_id"]
        new_page_id = candidate.page["page_id"]
        box_ids = set(self._read_page_boxes(candidate.page)["box_id"].to_pylist())
        rows = []
        for row in self._read_record_rows(candidate.record, BOX_GROUND_TRUTH_TABLE).to_pylist():
            box_id = new_page_id + row["box_id"].removeprefix(old_page_id)
            if row["origin"] == AREAS_ORIGIN and box_id in box_ids:
                rows.append(row | {"page_id": new_page_id, "box_id": box_id})
        return parquet.build_table(rows, BOX_GROUND_TRUTH_TABLE.schema)

    def _read_record_rows(self, record: WithdrawnRecord, table: TableSpec) -> pa.Table:
        """Return the rows of `table` that were withdrawn with `record`."""
        rows = self._read_withdrawn_rows(PageShard(self._workspace, record["shard"]), table)
        return parquet.filter_by_values(rows, "version", [record["version"]]).drop_columns("version")

    def _read_page_boxes(self, page: PageRecord) -> pa.Table:
        shard_boxes = self._read_shard_boxes(PageShard(self._workspace, page["shard"]))
        return parquet.filter_by_values(shard_boxes, "page_id", [page["page_id"]])


def _set_page_id(rows: pa.Table, page_id: str) -> pa.Table:
    return rows.set_column(rows.schema.get_field_index("page_id"), "page_id", pa.repeat(page_id, len(rows)))


def _replace_page_rows(shard: PageShard, table: TableSpec, rows: pa.Table) -> None:
    if len(rows) > 0:
        shard.update(table, lambda stored_rows: parquet.upsert_rows(stored_rows, rows, "page_id"))
