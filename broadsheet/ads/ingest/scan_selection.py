"""Selection of a page's scan, and of its frame if several pages share a multi-page TIFF file."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from broadsheet.ads.formats import page_warnings
from broadsheet.ads.formats.mets import SharedScanPosition
from broadsheet.ads.imaging import scans
from broadsheet.ads.imaging.scan_uri import add_frame, parse_scan_uri
from broadsheet.ads.ingest.discovery_records import FileReference
from broadsheet.ads.ingest.issue_directory import IssueDirectory, build_remote_file, get_preference_key
from broadsheet.ads.ingest.manifest_index import ManifestIndex
from broadsheet.ads.ingest.mets_resolution import MetsPageInfo
from broadsheet.ads.ingest.path_normalization import strip_compression_extension
from broadsheet.errors import InvalidFileError
from broadsheet.storage import http

TIFF_EXTENSIONS = (".tif", ".tiff")


class SelectedScan(NamedTuple):
    """The scan that is selected for a page."""

    image_uri: str | None
    version: str | None
    alternate_uris: list[str]
    is_missing: bool = False  # Whether a METS or manifest refers to a scan, and none was found.
    warning: str | None = None


class ScanSelector:
    """Selects scans for the pages of `directory`. Each shared TIFF file is read once, to count its frames."""

    def __init__(self, directory: IssueDirectory, manifest: ManifestIndex) -> None:
        self._directory = directory
        self._manifest = manifest
        self._count_frames = cache(count_tiff_frames)

    def select_scan(self, page_uri: str, mets_info: MetsPageInfo, manifest_image: str | None = None) -> SelectedScan:
        """Select `manifest_image`, or else the preferred scan in `mets_info`, or else one with the stem of `page_uri`.

        Args:
            page_uri: The page's OCR file or, if it has none, its scan.
        """
        listed_scans: Sequence[FileReference | None] = mets_info.scans
        scan_positions = mets_info.scan_positions
        fragment = ""
        if manifest_image:
            file_uri = parse_scan_uri(manifest_image).file_uri
            is_remote = http.parse_host(file_uri)
            manifest_scan = build_remote_file(file_uri, "scan") if is_remote else self._directory.find_file(file_uri)
            listed_scans = [manifest_scan]
            scan_positions = {}
            if manifest_scan:
                fragment = manifest_image.removeprefix(file_uri)
                scan_positions = {manifest_scan["uri"]: self._manifest.get_scan_position(page_uri)}
        candidates = [file for file in listed_scans if file and file["kind"] == "scan"]
        listed_uris = {file["uri"] for file in (*candidates, *mets_info.derivatives)}
        scan = min(candidates, key=get_preference_key) if candidates else self._find_scan_by_stem(page_uri)
        if scan is None:
            return SelectedScan(None, None, sorted(listed_uris), is_missing=bool(listed_scans))
        image_uri: str | None = scan["uri"] + fragment
        warning = None
        if not fragment:
            image_uri, warning = self._resolve_shared_scan(
                scan["uri"], scan_positions.get(scan["uri"], SharedScanPosition())
            )
        return SelectedScan(image_uri, scan["version"], sorted(listed_uris - {image_uri}), warning=warning)

    def select_frame(self, scan: SelectedScan, position: SharedScanPosition) -> SelectedScan:
        """Return `scan`, which was selected for a multi-page OCR file, with the frame of the page at `position`."""
        if scan.image_uri is None:
            return scan
        file_uri = parse_scan_uri(scan.image_uri).file_uri
        if self._count_frames(file_uri) != position.page_count:
            return scan._replace(image_uri=None, warning=page_warnings.AMBIGUOUS_FRAME)
        return scan._replace(image_uri=add_frame(file_uri, position.page_index + 1), warning=None)

    def _find_scan_by_stem(self, page_uri: str) -> FileReference | None:
        is_in_other_directory = not http.parse_host(page_uri) and not self._directory.contains(page_uri)
        if is_in_other_directory and self._directory.find_files_with_same_stem("ocr", page_uri):
            return None  # A scan with this stem belongs to the OCR file in this directory.
        same_stem_scans = self._directory.find_files_with_same_stem("scan", page_uri)
        return same_stem_scans[0] if same_stem_scans else None

    def _resolve_shared_scan(self, file_uri: str, position: SharedScanPosition) -> tuple[str | None, str | None]:
        """Return the `image_uri` and the warning of the page at `position` among those that share `file_uri`."""
        if position.page_count == 1:
            return file_uri, None
        frame_count = self._count_frames(file_uri)
        if frame_count == 1:
            return file_uri, page_warnings.SHARED_SCAN
        if frame_count != position.page_count:
            return None, page_warnings.AMBIGUOUS_FRAME
        return add_frame(file_uri, position.page_index + 1), None


def count_tiff_frames(file_uri: str) -> int:
    """Return the number of frames in a TIFF file, or 0 if it is damaged. Any other scan has 1, and is not opened."""
    if not strip_compression_extension(file_uri.lower()).endswith(TIFF_EXTENSIONS):
        return 1
    try:
        return scans.count_frames(file_uri)
    except InvalidFileError:
        return 0
