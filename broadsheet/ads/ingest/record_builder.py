"""Construction of discovery records: a page's id, metadata and version, once its files are known."""

import json
from collections.abc import Iterable, Sequence

from broadsheet.ads.formats.blocks import VERSIONED_FIELD_COUNT, LogicalMap
from broadsheet.ads.formats.mets import SharedScanPosition
from broadsheet.ads.formats.multipage import build_page_uri
from broadsheet.ads.imaging.scan_uri import parse_scan_uri
from broadsheet.ads.ingest.discovery_records import DiscoveredPage, DiscoveryRecord, DiscoveryReject, FileReference
from broadsheet.ads.ingest.manifest_index import ManifestIndex
from broadsheet.ads.ingest.mets_resolution import MetsPageInfo
from broadsheet.ads.ingest.path_metadata import MetadataOverride, PageMetadata, parse_path
from broadsheet.ads.ingest.path_normalization import strip_container_extensions, strip_extension
from broadsheet.ads.ingest.path_pattern import match_pattern
from broadsheet.ads.ingest.scan_selection import ScanSelector, SelectedScan
from broadsheet.ads.ingest.sources import Source
from broadsheet.errors import InvalidFileError
from broadsheet.storage import http
from broadsheet.workspace.hashing import compute_digest


class RecordBuilder:
    """Builds the pages and rejects of one issue directory of `source`."""

    def __init__(self, source: Source, manifest: ManifestIndex, scan_selector: ScanSelector) -> None:
        self._source = source
        self._manifest = manifest
        self._scan_selector = scan_selector

    def build_ocr_page(
        self,
        ocr_file: FileReference,
        version_uris: Sequence[str],
        mets_info: MetsPageInfo,
        logical_map: LogicalMap,
        position: SharedScanPosition,
    ) -> DiscoveryRecord:
        """Return the page of `ocr_file` with its scan, or a reject if --pattern or the manifest does not match it.

        Args:
            version_uris: All OCR files of the page, including `ocr_file`. The first selects the manifest's row.
            position: The position of the page among those of `ocr_file`.
        """
        ocr_uri = ocr_file["uri"]
        path_uri = mets_info.origin_uri if http.parse_host(ocr_uri) else ocr_uri
        try:
            metadata, manifest_image = self._merge_metadata(version_uris[0], path_uri, mets_info)
        except InvalidFileError as error:
            return self.build_reject(ocr_uri, str(error))
        scan = self._scan_selector.select_scan(ocr_uri, mets_info, manifest_image)
        frame = position.page_index + 1
        page_id = self._build_page_id(ocr_uri, frame)
        if position.page_count > 1:
            scan = self._scan_selector.select_frame(scan, position)
            metadata = metadata._replace(page_number=frame)
            ocr_uri = build_page_uri(ocr_uri, frame)
            version_uris = [build_page_uri(uri, frame) for uri in version_uris]
        page = self._build_page(page_id, ocr_uri, scan, metadata, mets_info, logical_map)
        page["version"] = _compute_version(page, [ocr_file["version"], scan.version])
        page["alternate_ocr_uris"] = sorted(set(version_uris) - {ocr_uri})
        page["warnings"] = [*mets_info.warnings, *page["warnings"]]
        return page

    def build_scan_page(self, scan: SelectedScan, mets_info: MetsPageInfo) -> DiscoveryRecord:
        """Return a page without an OCR file for `scan`, or a reject if --pattern or the manifest does not match it."""
        assert scan.image_uri
        file_uri, frame, _ = parse_scan_uri(scan.image_uri)
        is_url_in_mets = http.parse_host(file_uri) and not http.parse_host(mets_info.origin_uri)
        path_uri = mets_info.origin_uri if is_url_in_mets else file_uri
        try:
            metadata, _ = self._merge_metadata(file_uri, path_uri, mets_info)
        except InvalidFileError as error:
            return self.build_reject(file_uri, str(error))
        page_id = self._build_page_id(file_uri, frame)
        page = self._build_page(page_id, scan.image_uri, scan, metadata, mets_info, logical_map={})
        page["ocr_option"] = self._source.ocr
        language = self._source.tesseract_language
        page["version"] = _compute_version(page, [scan.version, language] if language else [scan.version])
        return page

    def build_reject(self, uri: str, reason: str) -> DiscoveryReject:
        """Return the reject of the file at `uri`. It has a `page_id` only if the file is inside the source."""
        page_id = self._build_page_id(uri) if uri.startswith(f"{self._source.uri}/") else None
        return {"source": self._source.uri, "ocr_uri": uri, "page_id": page_id, "reason": reason}

    def _build_page(
        self,
        page_id: str,
        ocr_uri: str,
        scan: SelectedScan,
        metadata: PageMetadata,
        mets_info: MetsPageInfo,
        logical_map: LogicalMap,
    ) -> DiscoveredPage:
        """Return a page whose `version` remains to be computed."""
        return {
            "page_id": page_id,
            "collection": self._source.collection,
            "source": self._source.uri,
            "title": metadata.title,
            "issue_date": metadata.issue_date,
            "page_number": metadata.page_number,
            "ocr_uri": ocr_uri,
            "image_uri": scan.image_uri,
            "version": "",
            "logical_map": json.dumps(logical_map),
            "alternate_ocr_uris": [],
            "alternate_scan_uris": scan.alternate_uris,
            "warnings": [warning for warning in (metadata.date_warning, scan.warning) if warning],
            "metadata_count": sum(value is not None for value in mets_info.metadata) + len(logical_map),
            "scan_absent": scan.is_missing,
        }

    def _merge_metadata(self, file_uri: str, path_uri: str, mets_info: MetsPageInfo) -> tuple[PageMetadata, str | None]:
        """Return the metadata of the page of `file_uri`, and the image that the manifest gives for it.

        In increasing precedence, the values come from `path_uri`, the METS, --pattern, --title and the manifest.

        Raises:
            InvalidFileError: If --pattern does not match the path, or the manifest has no unique row for the page.
        """
        source = self._source
        path = self._get_relative_path(path_uri)
        metadata = mets_info.metadata.apply_to(parse_path(source.uri, path))
        if source.pattern:
            metadata = match_pattern(source.pattern, source.uri, path).apply_to(metadata)
        metadata = MetadataOverride(title=source.title).apply_to(metadata)
        manifest_metadata, manifest_image = self._manifest.get_page_values(file_uri)
        return manifest_metadata.apply_to(metadata), manifest_image

    def _get_relative_path(self, uri: str) -> str:
        """Return `uri` relative to the source or, if it is a URL, without its scheme."""
        return uri.partition("://")[2] if http.parse_host(uri) else uri[len(self._source.uri) + 1 :]

    def _build_page_id(self, uri: str, frame: int = 1) -> str:
        path = strip_extension(strip_container_extensions(self._get_relative_path(uri)))
        frame_suffix = f"-frame{frame}" if frame > 1 else ""
        return f"{self._source.collection}/{path}{frame_suffix}"


def _compute_version(page: DiscoveredPage, file_versions: Iterable[str | None]) -> str:
    """Return a digest of everything that determines the stored rows of `page`.

    The values and their order must not change: every stored page would be ingested again and lose its predictions.
    """
    values = (
        page["page_id"],
        page["collection"],
        page["source"],
        page["title"],
        page["issue_date"],
        page["page_number"],
        page["ocr_uri"],
        page["image_uri"],
        json.dumps({key: entry[:VERSIONED_FIELD_COUNT] for key, entry in json.loads(page["logical_map"]).items()}),
    )
    return compute_digest(*map(str, values), *file_versions)
