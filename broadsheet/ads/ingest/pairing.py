"""Grouping of the OCR, scan, METS and PDF files of one issue directory into pages and rejects."""

from collections.abc import Iterable, Iterator, Sequence

from broadsheet.ads.formats import mets, registry, xml
from broadsheet.ads.formats.blocks import LogicalMap
from broadsheet.ads.imaging import scans
from broadsheet.ads.imaging.scan_uri import add_frame, parse_scan_uri
from broadsheet.ads.ingest.discovery_records import (
    DiscoveredPage,
    DiscoveryRecord,
    DiscoveryReject,
    FileReference,
    SourceFile,
    is_page,
)
from broadsheet.ads.ingest.issue_directory import IssueDirectory, get_format_rank, is_ocr_file
from broadsheet.ads.ingest.manifest_index import ManifestIndex
from broadsheet.ads.ingest.mets_resolution import MetsPageInfo, MetsResolver, ResolvedPage
from broadsheet.ads.ingest.page_parser import OCR_OPTIONS_ADVICE
from broadsheet.ads.ingest.path_normalization import get_page_stem, normalize_path
from broadsheet.ads.ingest.pdf_renditions import RenditionDetector
from broadsheet.ads.ingest.record_builder import RecordBuilder
from broadsheet.ads.ingest.scan_selection import ScanSelector, SelectedScan, count_tiff_frames
from broadsheet.ads.ingest.sources import Source
from broadsheet.errors import InvalidFileError
from broadsheet.storage import http

UNPAIRED_SCAN_REASON = f"the scan has no OCR file; {OCR_OPTIONS_ADVICE}"


def find_pages(source: Source, files: Sequence[SourceFile]) -> Iterator[DiscoveryRecord]:
    """Yield the pages and rejects among `files`, which have one `issue_directory` and their detected formats.

    A page is yielded once for each METS that lists it. `precedence` defines which of those records is kept.
    """
    return _FilePairer(source, files).find_records()


class _FilePairer:
    def __init__(self, source: Source, files: Sequence[SourceFile]) -> None:
        self._source = source
        self._manifest = ManifestIndex(source, files)
        self._directory = IssueDirectory(source, [*files, *self._manifest.list_remote_files()])
        self._scan_selector = ScanSelector(self._directory, self._manifest)
        self._builder = RecordBuilder(source, self._manifest, self._scan_selector)
        self._logical_maps: dict[str, LogicalMap] = {}  # By OCR URI.
        self._assigned_uris: set[str] = set()  # The files that are already part of a page or a reel target.

    def find_records(self) -> Iterator[DiscoveryRecord]:
        records = [
            *self._process_mets_files(),
            *self._process_remaining_files(),
            *self._reject_missing_manifest_files(),
        ]
        if self._source.allows_pages_without_ocr:
            records += self._process_unpaired_scans(_get_used_stems(records))
        records += self._process_pdf_files(list(filter(is_page, records)))
        yield from records
        if not self._source.allows_pages_without_ocr:
            yield from self._reject_unpaired_scans(_get_used_stems(records))

    def _process_mets_files(self) -> Iterator[DiscoveryRecord]:
        resolvers = []
        for file in self._directory.files:
            if file["kind"] != registry.METS:
                continue
            try:
                issue = mets.read_issue(xml.parse_xml(xml.read_xml(file["uri"])))
            except InvalidFileError as error:
                yield self._builder.build_reject(file["uri"], f"as METS, {error}")
            else:
                resolvers.append(MetsResolver(self._directory, file["uri"], issue))
        for resolver in resolvers:
            resolver.resolve_collisions()
        # All logical maps are collected first, because the pages and their labels may be in different METS files.
        mets_uris_with_maps = set()
        for resolver in resolvers:
            for ocr_uri, logical_map in resolver.resolve_logical_maps().items():
                self._logical_maps[ocr_uri] = max(self._logical_maps.get(ocr_uri, {}), logical_map, key=len)
                mets_uris_with_maps.add(resolver.uri)
        for resolver in resolvers:
            pages = resolver.resolve_pages()
            for page in pages:
                yield from self._process_mets_page(page, resolver.base_uri)
            if resolver.uri not in mets_uris_with_maps and not self._has_usable_pages(pages):
                yield self._builder.build_reject(resolver.uri, "the METS lists no page whose OCR is in the delivery")

    def _has_usable_pages(self, pages: list[ResolvedPage]) -> bool:
        """Return whether any of `pages` has files in the delivery, or all of them are reel targets."""
        if pages and all(page.mets_page.is_target for page in pages):
            return True
        return any(page.ocr_candidates or self._is_scan_only_page(page) for page in pages)

    def _get_scans_without_ocr(self, page: ResolvedPage) -> list[FileReference]:
        """Return the existing scans of `page` if it has no OCR file and the source allows such pages."""
        if not self._source.allows_pages_without_ocr or any(map(is_ocr_file, page.ocr_candidates)):
            return []
        return [scan for scan in page.info.scans if scan]

    def _is_scan_only_page(self, page: ResolvedPage) -> bool:
        """Return whether `page` is ingested from its scan: no OCR file is listed for it or has the scan's stem."""
        scan_files = self._get_scans_without_ocr(page)
        if page.mets_page.is_target or not scan_files:
            return False
        return not any(map(is_ocr_file, self._directory.find_files_with_same_stem("ocr", scan_files[0]["uri"])))

    def _process_mets_page(self, page: ResolvedPage, base_uri: str) -> Iterator[DiscoveryRecord]:
        """Yield the records for `page`. A file that exists and is not OCR gets its reject elsewhere."""
        ocr_files = [file for file in page.ocr_candidates if is_ocr_file(file)]
        if page.mets_page.is_target:
            for file in ocr_files or self._get_scans_without_ocr(page):
                self._assigned_uris.add(file["uri"])
                yield self._builder.build_reject(file["uri"], "the METS lists this file as a reel target, not a page")
        elif ocr_files:
            yield from self._process_ocr_files(ocr_files, page.info)
        elif self._is_scan_only_page(page):
            scan_uri = self._get_scans_without_ocr(page)[0]["uri"]
            scan = self._scan_selector.select_scan(scan_uri, page.info)
            if scan.image_uri:
                yield self._builder.build_scan_page(scan, page.info)
            else:
                reason = "the TIFF file's frame count differs from the METS's page count"
                yield self._builder.build_reject(scan_uri, reason)
        elif page.mets_page.ocr_hrefs and not page.ocr_candidates:
            href = page.mets_page.ocr_hrefs[0]
            reason = "the METS lists this OCR file, which is missing"
            if host := http.parse_host(href):
                reason += f"; --allow-host {host} would fetch it"
            yield self._builder.build_reject(self._directory.get_expected_uri(href, base_uri), reason)

    def _process_ocr_files(self, ocr_files: list[FileReference], mets_info: MetsPageInfo) -> Iterator[DiscoveryRecord]:
        """Yield the page that `ocr_files`, and the unlisted OCR files with the same stem, are versions of."""
        first_uri = ocr_files[0]["uri"]
        is_in_directory = self._directory.contains(first_uri)
        if self._source.manifest and not is_in_directory and not http.parse_host(first_uri):
            return  # The page's manifest row is in the file's own issue directory, which yields the page.
        same_stem_files = self._directory.find_files_with_same_stem("ocr", first_uri) if is_in_directory else []
        unlisted_files = [
            file for file in same_stem_files if is_ocr_file(file) and file["uri"] not in mets_info.listed_ocr_uris
        ]
        listed_uris = self._manifest.get_listed_uris(first_uri) or mets_info.listed_ocr_uris
        # Several files of one format in a METS are the steps of a workflow, so the last is preferred.
        ocr_file = min(
            [*reversed(ocr_files), *unlisted_files],
            key=lambda file: (file["kind"] != "ingested", file["uri"] not in listed_uris, get_format_rank(file)),
        )
        version_uris = [file["uri"] for file in (*ocr_files, *unlisted_files)]
        self._assigned_uris.update(version_uris)
        logical_map = self._logical_maps.get(ocr_file["uri"], {})
        # Tesseract repeats block ids on each page, so a logical map cannot apply. The reader rejects such a file.
        page_count = 1 if logical_map else ocr_file.get("page_count") or 1
        for page_index in range(page_count):
            position = mets.SharedScanPosition(page_index, page_count)
            yield self._builder.build_ocr_page(ocr_file, version_uris, mets_info, logical_map, position)

    def _process_remaining_files(self) -> Iterator[DiscoveryRecord]:
        """Yield a reject for each invalid file, and a page for each OCR file that no METS lists."""
        for file in self._directory.files:
            if file["kind"] == "invalid":
                assert file["reason"]
                yield self._builder.build_reject(file["uri"], file["reason"])
            elif is_ocr_file(file) and file["uri"] not in self._assigned_uris:
                yield from self._process_ocr_files([file], MetsPageInfo(origin_uri=file["uri"]))

    def _reject_missing_manifest_files(self) -> Iterator[DiscoveryReject]:
        pdf_paths = {normalize_path(file["uri"]) for file in self._directory.pdf_files}
        for row in self._manifest.list_first_rows():
            role = self._manifest.get_role(row)
            is_existing_pdf = normalize_path(row["uri"]) in pdf_paths
            if not is_existing_pdf and not self._directory.find_files_with_same_stem(role, row["uri"]):
                file_type = "scan" if role == "scan" else "OCR file"
                yield self._builder.build_reject(row["uri"], f"the manifest lists this {file_type}, which is missing")

    def _reject_unpaired_scans(self, used_stems: set[str]) -> Iterator[DiscoveryReject]:
        for file in self._directory.files:
            if file["kind"] == "scan" and get_page_stem(file["uri"]) not in used_stems:
                yield self._builder.build_reject(file["uri"], UNPAIRED_SCAN_REASON)

    def _process_unpaired_scans(self, used_stems: set[str]) -> Iterator[DiscoveryRecord]:
        """Yield the pages of each scan whose stem is not in `used_stems`."""
        for file in self._directory.files:
            uri = file["uri"]
            if file["kind"] != "scan" or get_page_stem(uri) in used_stems:
                continue
            used_stems.add(get_page_stem(uri))  # The files are in order of preference.
            if frame_count := count_tiff_frames(uri):
                yield from self._process_frames(file, frame_count)
            else:
                yield self._builder.build_reject(uri, "the scan is damaged: its TIFF directory cannot be read")

    def _process_pdf_files(self, other_pages: list[DiscoveredPage]) -> Iterator[DiscoveryRecord]:
        """Yield the pages of each PDF file that the manifest lists, or that is not a rendition of `other_pages`."""
        if not self._directory.pdf_files:
            return
        renditions = RenditionDetector(other_pages, self._assigned_uris)
        for file in self._directory.pdf_files:
            uri = file["uri"]
            is_listed = normalize_path(uri) in map(normalize_path, self._manifest.get_listed_uris(uri))
            (first_record,) = self._process_frames(file, 1)
            issue_date = first_record["issue_date"] if is_page(first_record) else None
            if not is_listed and renditions.is_rendition_of_ocr_pages(uri, issue_date):
                continue
            try:
                page_count = scans.count_frames(uri) if is_page(first_record) else 1
            except InvalidFileError as error:
                yield self._builder.build_reject(uri, str(error))
                continue
            if is_listed or not renditions.is_rendition_of_scans(uri, issue_date, page_count):
                yield from self._process_frames(file, page_count)

    def _process_frames(self, file: SourceFile, frame_count: int) -> Iterator[DiscoveryRecord]:
        """Yield a page without an OCR file for each frame of a scan or PDF file that no METS lists."""
        uri = file["uri"]
        same_stem_uris = {scan["uri"] for scan in self._directory.find_files_with_same_stem("scan", uri)}
        for frame in range(1, frame_count + 1):
            scan = SelectedScan(add_frame(uri, frame), file["version"], alternate_uris=sorted(same_stem_uris - {uri}))
            record = self._builder.build_scan_page(scan, MetsPageInfo(origin_uri=uri))
            if frame_count > 1 and is_page(record):
                record["page_number"] = frame
            yield record


def _get_used_stems(records: Iterable[DiscoveryRecord]) -> set[str]:
    """Return the page stems of the OCR files and scans that `records` refer to."""
    uris: list[str | None] = []
    for record in records:
        uris.append(record["ocr_uri"])
        if is_page(record):
            uris += [record["image_uri"], *record["alternate_scan_uris"]]
    return {get_page_stem(parse_scan_uri(uri).file_uri) for uri in uris if uri}
