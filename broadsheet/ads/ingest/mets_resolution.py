"""Resolution of the hrefs in the METS files of one issue directory to the files of the source."""

import posixpath
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from broadsheet.ads.formats.blocks import LogicalMap
from broadsheet.ads.formats.mets import MetsIssue, MetsPage, SharedScanPosition
from broadsheet.ads.ingest.discovery_records import FileReference
from broadsheet.ads.ingest.issue_directory import FileRole, IssueDirectory, is_ocr_file
from broadsheet.ads.ingest.page_numbering import compute_page_numbers
from broadsheet.ads.ingest.path_metadata import MetadataOverride
from broadsheet.workspace.hashing import compute_digest


class MetsPageInfo(NamedTuple):
    """The information that a METS has about a page. For a page that no METS lists, only `origin_uri` is set."""

    origin_uri: str  # The METS, or else the page's own file. Its path is parsed in place of a URL.
    metadata: MetadataOverride = MetadataOverride()
    scans: Sequence[FileReference | None] = ()  # None stands for a missing file.
    derivatives: Sequence[FileReference] = ()
    scan_positions: Mapping[str, SharedScanPosition] = {}  # By scan URI.
    listed_ocr_uris: frozenset[str] = frozenset()  # The OCR files of all pages of the METS.
    warnings: Sequence[str] = ()


class ResolvedPage(NamedTuple):
    """A page of a METS, with the files that its hrefs refer to."""

    mets_page: MetsPage
    ocr_candidates: list[FileReference]  # The existing files of its OCR hrefs. They may have another format.
    info: MetsPageInfo


class MetsResolver:
    """Resolves the hrefs of `issue`, the content of the METS at `uri`, in `directory`.

    Attributes:
        base_uri: The URI that the hrefs are relative to. It differs from `uri` if they are relative to its parent.
    """

    def __init__(self, directory: IssueDirectory, uri: str, issue: MetsIssue) -> None:
        self.uri = uri
        self._directory = directory
        self._issue = issue
        self.base_uri = self._find_base_uri()

    def _find_base_uri(self) -> str:
        """Return `uri`, or the same name in the parent directory if the hrefs resolve only from there.

        A METS in a directory without OCR, such as the technical metadata of one page, may describe the package above.
        """
        mets_directory, name = posixpath.split(self.uri)
        if mets_directory == self._directory.source.uri or any(map(is_ocr_file, self._directory.files)):
            return self.uri
        hrefs = [href for page in self._issue.pages for href in page.ocr_hrefs] + list(self._issue.logical_maps)
        for base_uri in (self.uri, posixpath.join(posixpath.dirname(mets_directory), name)):
            if any(self._directory.resolve_href("ocr", href, base_uri) for href in hrefs):
                return base_uri
        return self.uri

    def resolve_collisions(self) -> None:
        """Apply `IssueDirectory.resolve_collisions` to the OCR files and scans. Call it before the other methods."""
        pages = self._issue.pages
        self._directory.resolve_collisions("ocr", [page.ocr_hrefs for page in pages], self.base_uri)
        self._directory.resolve_collisions("scan", [page.scan_hrefs for page in pages], self.base_uri)

    def resolve_logical_maps(self) -> dict[str, LogicalMap]:
        """Return the logical maps of the OCR files that exist, by URI."""
        mets_id = compute_digest(self.uri.removeprefix(self._directory.source.uri))
        logical_maps: dict[str, LogicalMap] = {}
        for href, logical_map in self._issue.logical_maps.items():
            if file := self._directory.resolve_href("ocr", href, self.base_uri):
                logical_maps[file["uri"]] = {key: entry._replace(mets_id=mets_id) for key, entry in logical_map.items()}
        return logical_maps

    def resolve_pages(self) -> list[ResolvedPage]:
        """Return the pages of the METS in document order, including those whose files are missing."""
        issue = self._issue
        candidates_by_page = [self._find_files("ocr", page.ocr_hrefs) for page in issue.pages]
        listed_ocr_uris = frozenset(file["uri"] for files in candidates_by_page for file in files)
        page_numbers = compute_page_numbers(self._directory, issue.pages, self.base_uri)
        describes_single_page = self.base_uri != self.uri and len(issue.pages) == 1  # Its ORDER is always 1.
        resolved_pages = []
        for page, ocr_candidates, page_number in zip(issue.pages, candidates_by_page, page_numbers, strict=True):
            scans = {href: self._directory.resolve_href("scan", href, self.base_uri) for href in page.scan_hrefs}
            scan_positions = {
                scan["uri"]: page.shared_scans.get(href, SharedScanPosition()) for href, scan in scans.items() if scan
            }
            info = MetsPageInfo(
                origin_uri=self.uri,
                metadata=MetadataOverride(issue.title, page.issue_date, None if describes_single_page else page_number),
                scans=list(scans.values()),
                derivatives=self._find_files("scan", page.derivative_hrefs),
                scan_positions=scan_positions,
                listed_ocr_uris=listed_ocr_uris,
                warnings=sorted(issue.warnings),
            )
            resolved_pages.append(ResolvedPage(page, ocr_candidates, info))
        return resolved_pages

    def _find_files(self, role: FileRole, hrefs: list[str]) -> list[FileReference]:
        files = (self._directory.resolve_href(role, href, self.base_uri) for href in hrefs)
        return [file for file in files if file]
