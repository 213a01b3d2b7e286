"""Lookup of the files in one issue directory by URI, by page stem and by METS href."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Literal
from urllib.parse import unquote

from broadsheet import storage
from broadsheet.ads.formats import registry
from broadsheet.ads.imaging.scans import SCAN_EXTENSIONS
from broadsheet.ads.ingest.discovery_records import PDF, FileReference, SourceFile
from broadsheet.ads.ingest.listing import build_source_file, detect_file_format
from broadsheet.ads.ingest.path_normalization import (
    get_issue_directory,
    get_page_stem,
    normalize_path,
    strip_compression_extension,
)
from broadsheet.ads.ingest.sources import Source
from broadsheet.errors import BroadsheetError
from broadsheet.storage import http
from broadsheet.storage.compression import COMPRESSION_EXTENSIONS
from broadsheet.storage.containers import CONTAINER_EXTENSION_PATTERN

type FileRole = Literal["ocr", "scan"]

OCR_KINDS = ("ingested", *registry.READERS)  # "ingested" is first, so that a stored page keeps its OCR file.
FORMAT_PREFERENCE = (*OCR_KINDS, *SCAN_EXTENSIONS)
MAX_SUFFIX_NAME_COUNT = 5  # The number of trailing names that are compared for an href outside the source.


def build_remote_file(url: str, role: FileRole) -> FileReference:
    """Return a reference to the file at `url`, without sending a request."""
    return {"uri": url, "version": "web", "kind": "scan" if role == "scan" else "ingested"}


def is_ocr_file(file: FileReference) -> bool:
    """Return whether `file` has an OCR format that can be ingested."""
    return file["kind"] in OCR_KINDS


def get_format_rank(file: FileReference) -> int:
    """Return the index of the file's format in `FORMAT_PREFERENCE`. Other formats rank last."""
    format_name = file["kind"]
    if format_name == "scan":
        format_name = posixpath.splitext(strip_compression_extension(file["uri"].lower()))[1]
    return FORMAT_PREFERENCE.index(format_name) if format_name in FORMAT_PREFERENCE else len(FORMAT_PREFERENCE)


def get_preference_key(file: FileReference) -> tuple[int, str]:
    """Return a sort key that puts the preferred file first."""
    return get_format_rank(file), file["uri"]


class IssueDirectory:
    """The files of `source` that have the same `issue_directory`.

    Attributes:
        files: The OCR, METS, scan and invalid files, in order of preference.
        pdf_files: The PDF files. They are not paired with other files, and the lookup methods ignore them.
    """

    def __init__(self, source: Source, files: Sequence[SourceFile]) -> None:
        self.source = source
        self._name = files[0]["issue_directory"]
        relevant_files = (file for file in files if file["kind"] not in ("manifest_row", "other", "hidden", PDF))
        self.files = sorted(relevant_files, key=get_preference_key)
        self.pdf_files = sorted((file for file in files if file["kind"] == PDF), key=get_preference_key)
        self._file_by_path = {normalize_path(file["uri"]): file for file in self.files}
        self._files_by_stem: dict[tuple[FileRole, str], list[SourceFile]] = defaultdict(list)
        for file in self.files:
            self._files_by_stem[_get_role(file), get_page_stem(file["uri"])].append(file)
        self._collision_results: dict[tuple[str, str], FileReference | None] = {}  # By href and METS URI.
        # One listing per directory replaces several S3 requests for each page whose file is missing.
        self._is_possible_directory = cache(_is_possible_directory)

    def contains(self, uri: str) -> bool:
        """Return whether `uri` belongs to this issue directory, whether or not the file exists."""
        return get_issue_directory(uri.removeprefix(self.source.uri)) == self._name

    def find_files_with_same_stem(self, role: FileRole, uri: str) -> list[SourceFile]:
        """Return the files of `role` that have the page stem of `uri`, starting with those in its own directory."""
        files = self._files_by_stem.get((role, get_page_stem(uri)), [])
        return sorted(files, key=lambda file: posixpath.dirname(file["uri"]) != posixpath.dirname(uri))

    def find_file(self, uri: str) -> SourceFile | None:
        """Return the file at `uri` or a compressed version of it, even if it is in another issue directory."""
        candidate_uris = [uri, *(uri + extension for extension in COMPRESSION_EXTENSIONS)]
        if self.contains(uri):
            candidates = (self._file_by_path.get(normalize_path(candidate)) for candidate in candidate_uris)
            return next(filter(None, candidates), None)
        member_uri = re.sub(f"({CONTAINER_EXTENSION_PATTERN})/", r"\1!/", uri, count=1)
        for candidate_uri in dict.fromkeys([*candidate_uris, member_uri]):
            if version := storage.get_version(candidate_uri):
                return detect_file_format(build_source_file(self.source.uri, candidate_uri, version))
        return None

    def resolve_href(self, role: FileRole, href: str, mets_uri: str) -> FileReference | None:
        """Return the file of `role` that `href` in the METS at `mets_uri` refers to, or None if it is missing.

        A file in the source takes precedence over one on an allowed host.
        """
        if (href, mets_uri) in self._collision_results:
            file = self._collision_results[href, mets_uri]
        else:
            file = self._find_local_file(role, href, mets_uri)
        if file is None:
            return build_remote_file(href, role) if self.source.is_url_allowed(href) else None
        return file if _get_role(file) == role else None

    def _find_local_file(self, role: FileRole, href: str, mets_uri: str) -> SourceFile | None:
        """Look for `href` by its path, then as a relative path, then by its stem, and finally by a path suffix."""
        uri = self.get_expected_uri(href, mets_uri)
        if file := self.find_file(uri):
            return file
        # Some METS files use a leading slash for their own directory.
        relative_uri = self.get_expected_uri(re.sub(r"^(file:)?/+", "", href), mets_uri)
        if relative_uri != uri and (file := self.find_file(relative_uri)):
            return file
        if same_stem_files := self.find_files_with_same_stem(role, uri):
            return same_stem_files[0]
        if not http.parse_host(href) and self._get_path_in_source(href, mets_uri) is None:
            return self._find_by_suffix(href, mets_uri)
        return None

    def resolve_collisions(self, role: FileRole, page_hrefs: list[list[str]], mets_uri: str) -> None:
        """Prevent pages with different hrefs from resolving to one file because the hrefs have the same file name.

        Such an href resolves to the file whose path also matches its directories. If there is none, the href with
        the fewest names keeps the shared file and the others are missing. `resolve_href` then returns these results.

        Args:
            page_hrefs: The hrefs of each page of the METS at `mets_uri`.
        """
        for uri, hrefs_by_page in self._group_hrefs_by_file(role, page_hrefs, mets_uri).items():
            paths_by_page = ({tuple(_split_href(href)) for href in hrefs} for hrefs in hrefs_by_page)
            if set.intersection(*paths_by_page):  # There is only one page, or the pages share a multi-page file.
                continue
            exact_matches = {href: self._find_exact_match(href, mets_uri) for href in set.union(*hrefs_by_page)}
            if not any(file and file["uri"] == uri for file in exact_matches.values()):
                min_depth_hrefs = _select_min_depth_hrefs(
                    [href for href, file in exact_matches.items() if file is None]
                )
                if any(hrefs.issuperset(min_depth_hrefs) for hrefs in hrefs_by_page):
                    for href in min_depth_hrefs:
                        del exact_matches[href]
            for href, file in exact_matches.items():
                self._collision_results[href, mets_uri] = file

    def _group_hrefs_by_file(
        self, role: FileRole, page_hrefs: list[list[str]], mets_uri: str
    ) -> dict[str, list[set[str]]]:
        """Return, for each file URI, the hrefs of each page that resolves to it. Unique stems are skipped."""
        page_count_by_stem = Counter(stem for hrefs in page_hrefs for stem in set(map(_get_href_stem, hrefs)))
        hrefs_by_uri: dict[str, dict[int, set[str]]] = defaultdict(lambda: defaultdict(set))
        for page_index, hrefs in enumerate(page_hrefs):
            for href in hrefs:
                if page_count_by_stem[_get_href_stem(href)] == 1:
                    continue
                file = self.resolve_href(role, href, mets_uri)
                if file is None and role == "scan" and http.parse_host(href):
                    continue  # All URLs of an image server have the same file name.
                uri = file["uri"] if file else self.get_expected_uri(href, mets_uri)
                hrefs_by_uri[uri][page_index].add(href)
        return {uri: list(hrefs_by_page.values()) for uri, hrefs_by_page in hrefs_by_uri.items()}

    def get_expected_uri(self, href: str, mets_uri: str) -> str:
        """Return the URI in the source that `href` corresponds to, whether or not the file exists."""
        if file := self._collision_results.get((href, mets_uri)):
            return file["uri"]
        path = self._get_path_in_source(href, mets_uri)
        if path is not None:
            return f"{self.source.uri}/{path}"
        # A URL or a path outside the source keeps its directories only if they distinguish it from a colliding href.
        names = _split_href(href)
        if (href, mets_uri) not in self._collision_results:
            names = names[-1:]
        return "/".join([posixpath.dirname(mets_uri), *names])

    def _get_path_in_source(self, href: str, mets_uri: str) -> str | None:
        """Return the path of `href` relative to the source, or None if it is outside the source."""
        href = _decode_href(href)
        mets_directory = posixpath.dirname(mets_uri[len(self.source.uri) + 1 :])
        path = posixpath.normpath(posixpath.join(mets_directory, href))
        is_outside = ":" in href or path.partition("/")[0] in ("", "..")
        return None if is_outside else path

    def _find_exact_match(self, href: str, mets_uri: str) -> SourceFile | None:
        path = self._get_path_in_source(href, mets_uri)
        return self._find_by_suffix(href, mets_uri) if path is None else self.find_file(f"{self.source.uri}/{path}")

    def _find_by_suffix(self, href: str, mets_uri: str) -> SourceFile | None:
        """Return the file in the source that matches the longest suffix of `href`, with at least one directory."""
        names = _split_href(href)[-MAX_SUFFIX_NAME_COUNT:]
        mets_directory = posixpath.dirname(mets_uri)
        base_uris = dict.fromkeys((mets_directory, posixpath.dirname(mets_directory), self.source.uri))
        for start in range(len(names) - 1):
            for base_uri in base_uris:
                uri = "/".join([base_uri, *names[start:]])
                if not uri.startswith(f"{self.source.uri}/"):
                    continue
                may_exist = self.contains(uri) or self._is_possible_directory(posixpath.dirname(uri))
                if may_exist and (file := self.find_file(uri)):
                    return file
        return None


def _get_role(file: FileReference) -> FileRole:
    return "scan" if file["kind"] == "scan" else "ocr"


def _decode_href(href: str) -> str:
    return unquote(re.sub(r"^file:(//)?", "", href)).replace("\\", "/").replace("\0", "")


def _get_href_stem(href: str) -> str:
    return get_page_stem(_decode_href(href))


def _split_href(href: str) -> list[str]:
    """Return the names in the path `href`, without any reference to a parent directory."""
    names = (name.replace("..", "") for name in _decode_href(href).split("/"))
    return [name for name in names if name not in ("", ".")]


def _select_min_depth_hrefs(hrefs: list[str]) -> list[str]:
    min_name_count = min((len(_split_href(href)) for href in hrefs), default=0)
    return [href for href in hrefs if len(_split_href(href)) == min_name_count]


def _is_possible_directory(uri: str) -> bool:
    """Return False if the directory `uri` is missing or cannot be listed. Those in containers are not checked."""
    try:
        return "!" in uri or bool(storage.list_directory(uri))
    except BroadsheetError:
        if uri.startswith("s3://"):  # An outage must not be reported as missing files.
            raise
        return False
