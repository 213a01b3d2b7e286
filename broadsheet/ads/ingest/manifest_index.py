"""Lookup of the manifest rows that belong to one issue directory."""

import json
from collections import defaultdict
from collections.abc import Iterable
from datetime import date
from typing import cast

from broadsheet.ads.formats.mets import SharedScanPosition
from broadsheet.ads.ingest.discovery_records import ManifestMetadata, SourceFile
from broadsheet.ads.ingest.issue_directory import FileRole, build_remote_file
from broadsheet.ads.ingest.path_metadata import MetadataOverride, parse_path
from broadsheet.ads.ingest.path_normalization import get_page_stem
from broadsheet.ads.ingest.sources import Source
from broadsheet.errors import InvalidFileError
from broadsheet.storage import http


class ManifestIndex:
    """The "manifest_row" entries among `files`, by page stem. It is empty if `source` has no manifest."""

    def __init__(self, source: Source, files: Iterable[SourceFile]) -> None:
        self._source = source
        self._rows_by_stem: dict[str, list[SourceFile]] = defaultdict(list)
        for file in files:
            if file["kind"] == "manifest_row":
                self._rows_by_stem[get_page_stem(file["uri"])].append(file)
        self._scan_positions = self._index_shared_scans()

    def list_first_rows(self) -> list[SourceFile]:
        """Return the first row of each page stem."""
        return [rows[0] for rows in self._rows_by_stem.values()]

    def list_remote_files(self) -> list[SourceFile]:
        """Return an entry for each distinct URL that a row has in place of a path in the source."""
        rows = (row for rows in self._rows_by_stem.values() for row in rows)
        row_by_url = {row["uri"]: row for row in rows if http.parse_host(row["uri"])}
        return [{**row, **build_remote_file(url, self.get_role(row))} for url, row in row_by_url.items()]

    def get_role(self, row: SourceFile) -> FileRole:
        """Return "scan" if `row` has a scan and no OCR file, and otherwise "ocr"."""
        is_scan = self._source.allows_pages_without_ocr and _parse_manifest_metadata(row).get("image") == row["uri"]
        return "scan" if is_scan else "ocr"

    def get_listed_uris(self, uri: str) -> set[str]:
        """Return the files that the manifest lists for the page of `uri`."""
        return {row["uri"] for row in self._rows_by_stem.get(get_page_stem(uri), ())}

    def get_page_values(self, uri: str) -> tuple[MetadataOverride, str | None]:
        """Return the metadata and the image URI that the manifest gives for the page of `uri`.

        Raises:
            InvalidFileError: If the source has a manifest with no row, or with conflicting rows, for that page.
        """
        if not self._source.manifest:
            return MetadataOverride(), None
        rows = self._rows_by_stem.get(get_page_stem(uri))
        if not rows:
            raise InvalidFileError("the manifest has no row for this file")
        if len({row["manifest_metadata"] for row in rows}) > 1:
            raise InvalidFileError("the manifest has conflicting rows for this file")
        metadata = _parse_manifest_metadata(rows[0])
        issue_date = date.fromisoformat(metadata["issue_date"]) if "issue_date" in metadata else None
        return MetadataOverride(metadata.get("title"), issue_date, metadata.get("page_number")), metadata.get("image")

    def get_scan_position(self, uri: str) -> SharedScanPosition:
        """Return the position of the page of `uri` among the manifest's pages that have the same image."""
        return self._scan_positions.get(get_page_stem(uri), SharedScanPosition())

    def _index_shared_scans(self) -> dict[str, SharedScanPosition]:
        """Return `get_scan_position` by page stem. Pages are ordered by date, page number and stem."""
        sort_keys_by_image: dict[str, set[tuple[str, int, str]]] = defaultdict(set)
        for stem, rows in self._rows_by_stem.items():
            for metadata in map(_parse_manifest_metadata, rows):
                if "image" not in metadata:
                    continue
                page_number = metadata.get("page_number")
                if page_number is None:
                    page_number = parse_path(self._source.uri, stem).page_number or 0
                sort_keys_by_image[metadata["image"]].add((metadata.get("issue_date", ""), page_number, stem))
        return {
            stem: SharedScanPosition(index, len(sort_keys))
            for sort_keys in sort_keys_by_image.values()
            for index, (_, _, stem) in enumerate(sorted(sort_keys))
        }


def _parse_manifest_metadata(row: SourceFile) -> ManifestMetadata:
    return cast(ManifestMetadata, json.loads(row["manifest_metadata"]))
