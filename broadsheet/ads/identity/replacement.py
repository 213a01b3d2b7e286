"""The checks before ingest replaces a stored page: id conflicts are rejected, and areas never label other content."""

from dataclasses import replace
from functools import cached_property

import pyarrow as pa

from broadsheet.ads.identity import content_hashes, scan_fingerprints, withdrawn
from broadsheet.ads.identity.page_identity import StoredPage, compare_pages, get_ocr_hash
from broadsheet.ads.ingest.tesseract import get_source_file_uri
from broadsheet.ads.shards import PageShard
from broadsheet.errors import InvalidFileError
from broadsheet.workspace import parquet
from broadsheet.workspace.records import BoxRecord, PageRecord
from broadsheet.workspace.schemas import AREAS_TABLE, BOX_GROUND_TRUTH_TABLE

CONFLICT_REASON = "its id belongs to a different page"


class ReplacementGuard:
    """The `shard_writer.IngestHook` of one shard.

    Args:
        replace_conflicts: Whether a page may take the id of a different page from another source.

    Attributes:
        requeued_ids: The pages with areas whose content has changed. They return to the mixed queue of `review`.
    """

    def __init__(self, shard: PageShard, *, replace_conflicts: bool = False) -> None:
        self._shard = shard
        self._replace_conflicts = replace_conflicts
        self._new_scan_hashes: dict[str, str | None] = {}
        self.requeued_ids: set[str] = set()

    def check_page(self, page: PageRecord, boxes: list[BoxRecord], stored_page: PageRecord | None) -> None:
        """Reject `page` if its id conflicts, and add it to `requeued_ids` if its areas describe other content."""
        if stored_page is not None:
            if not self._replace_conflicts:
                self._check_conflict(page, boxes, stored_page)
            if page["page_id"] in self._page_ids_with_areas and not self._is_same_page(page, boxes, stored_page):
                self.requeued_ids.add(page["page_id"])
        if page["ocr_uri"] is None:
            self._new_scan_hashes[page["version"]] = content_hashes.hash_scan(page["image_uri"])

    def prepare_commit(self) -> None:
        """Copy the pages of `requeued_ids` to withdrawn/, mark their areas unfinished and drop their ground truth."""
        shard = self._shard
        content_hashes.add_hashes(shard, self._new_scan_hashes)
        if self.requeued_ids:
            shard.update(AREAS_TABLE, self._mark_requeued_areas)
            ground_truth = shard.read(BOX_GROUND_TRUTH_TABLE)
            remaining_rows = parquet.filter_by_values(ground_truth, "page_id", self.requeued_ids, keep=False)
            shard.write(BOX_GROUND_TRUTH_TABLE, remaining_rows)

    def _mark_requeued_areas(self, areas: pa.Table) -> pa.Table:
        """Return `areas` with the requeued pages unfinished, after saving those that withdrawn/ does not have yet."""
        requeued_areas = parquet.filter_by_values(areas, "page_id", self.requeued_ids)
        withdrawn_areas = withdrawn.read_rows(self._shard, AREAS_TABLE)
        unsaved_ids = set(self.requeued_ids)
        for record in withdrawn.read_records(self._shard):
            if record["page_id"] not in self.requeued_ids:
                continue
            current_areas = parquet.filter_by_values(requeued_areas, "page_id", [record["page_id"]])
            saved_areas = parquet.filter_by_values(withdrawn_areas, "version", [record["version"]])
            if is_unfinished_copy(current_areas, saved_areas):
                unsaved_ids.discard(record["page_id"])
        if unsaved_ids:
            withdrawn.copy_to_withdrawn(self._shard, unsaved_ids, areas, withdrawn.REPLACED)
        return parquet.upsert_rows(areas, mark_unfinished(requeued_areas), "page_id")

    def _check_conflict(self, page: PageRecord, boxes: list[BoxRecord], stored_page: PageRecord) -> None:
        """Raise `InvalidFileError` if `stored_page` is a different page from another source.

        Two sources, such as two microfilm reels, may have the same relative paths and therefore the same page ids.
        """
        if page["source"] == stored_page["source"] or get_source_file_uri(page) == get_source_file_uri(stored_page):
            return
        stored = self._load_stored_page(stored_page)
        new_date = page["issue_date"]
        stored_date = stored_page["issue_date"]
        if new_date and stored_date and new_date != stored_date:
            # Front pages of standing advertisements are nearly equal, so only the same file counts as moved.
            content_hash = get_ocr_hash(boxes) or content_hashes.hash_scan(page["image_uri"])
            is_same_file = content_hash is not None and content_hash == stored.content_hash
            is_same_page = is_same_file and withdrawn.has_left_source(stored_page)
        else:
            is_same_page = _is_moved_page(page, boxes, stored)
        if not is_same_page:
            description = f"a page of {stored_date}" if stored_date else "a page"
            raise InvalidFileError(
                f"{CONFLICT_REASON}: {page['page_id']} is {description} from {stored_page['source']}; "
                "ingest this source with another --collection, or pass --replace-conflicts to replace that page"
            )

    def _is_same_page(self, page: PageRecord, boxes: list[BoxRecord], stored_page: PageRecord) -> bool:
        stored = self._load_stored_page(stored_page)
        new_hash = get_ocr_hash(boxes)
        if new_hash not in (None, stored.content_hash) and new_hash in self._stored_hashes.values():
            return False  # It is the file of another page, however similar the two are.
        is_same_page = compare_pages(stored, page["image_uri"], boxes)
        return _is_blank_pair(stored, boxes) if is_same_page is None else is_same_page

    def _load_stored_page(self, page: PageRecord) -> StoredPage:
        boxes = self._stored_boxes.get(page["page_id"])
        fingerprint = self._stored_fingerprints.get(page["page_id"])
        return StoredPage(
            page=page,
            boxes=boxes.to_pylist() if boxes else [],
            content_hash=self._stored_hashes[page["version"]],
            thumbnail=fingerprint["thumbnail"] if fingerprint else None,
        )

    @cached_property
    def _page_ids_with_areas(self) -> set[str]:
        return set(self._shard.read(AREAS_TABLE.select("page_id"))["page_id"].to_pylist())

    @cached_property
    def _stored_boxes(self) -> dict[str, pa.Table]:
        return self._shard.read_boxes_by_page()

    @cached_property
    def _stored_hashes(self) -> dict[str, str | None]:
        return content_hashes.read_hashes(self._shard)

    @cached_property
    def _stored_fingerprints(self) -> dict[str, scan_fingerprints.ScanFingerprint]:
        return scan_fingerprints.read_fingerprints(self._shard)


def _is_moved_page(page: PageRecord, boxes: list[BoxRecord], stored: StoredPage) -> bool:
    """Return whether `page` is `stored`, moved or with new OCR. Scans are decoded only if the text does not match."""
    is_same_page = compare_pages(replace(stored, thumbnail=None), page["image_uri"], boxes)
    if not is_same_page:
        thumbnail = stored.thumbnail or scan_fingerprints.compute_thumbnail(stored.page["image_uri"])
        if thumbnail is not None:
            is_same_page = compare_pages(replace(stored, thumbnail=thumbnail), page["image_uri"], boxes)
    return _is_blank_pair(stored, boxes) if is_same_page is None else is_same_page


def _is_blank_pair(stored: StoredPage, boxes: list[BoxRecord]) -> bool:
    """Return whether neither `stored` nor the page of `boxes` has any content to compare."""
    return stored.content_hash is None and not boxes


def mark_unfinished(areas: pa.Table) -> pa.Table:
    """Return `areas` with `finished` false, which puts their pages in the mixed queue. A cleared page stays cleared."""
    finished = pa.array([None if value is None else False for value in areas["finished"].to_pylist()], pa.bool_())
    return areas.set_column(areas.schema.get_field_index("finished"), "finished", finished)


def is_unfinished_copy(areas: pa.Table, original_areas: pa.Table) -> bool:
    """Return whether `areas` equal `mark_unfinished(original_areas)`, which means that they were not edited since."""
    expected_areas = mark_unfinished(original_areas.select(AREAS_TABLE.schema.names))
    return bool(areas.to_pylist() == expected_areas.to_pylist())
