"""Listing of the files in a source, and their classification by name and content."""

import os
from collections import deque
from collections.abc import Iterator
from itertools import count

from broadsheet import storage
from broadsheet.ads.formats import multipage, registry, xml
from broadsheet.ads.imaging import scans
from broadsheet.ads.imaging.scan_uri import is_pdf
from broadsheet.ads.ingest import tesseract
from broadsheet.ads.ingest.discovery_records import PDF, ListingRoot, SourceFile
from broadsheet.ads.ingest.path_normalization import get_issue_directory, strip_compression_extension
from broadsheet.errors import InvalidFileError, build_unshared_path_error
from broadsheet.storage.containers import ContainerStore, is_container

MAX_DIRECTORIES_PER_TASK = 200
IGNORED_EXTENSIONS = (
    *(".txt", ".csv", ".tsv", ".json", ".md", ".log", ".db", ".xsd", ".dtd"),
    *(".md5", ".sha1", ".sha256"),
)
UNSUPPORTED_CONTAINER_EXTENSIONS = (".7z", ".rar", ".tar.zst")


def build_root_entry(source_uri: str) -> ListingRoot:
    """Return the entry at which the listing of `source_uri` starts."""
    return {"source": source_uri, "uri": source_uri, "kind": "container" if source_uri.endswith("!") else "directory"}


def list_files(root: ListingRoot) -> Iterator[SourceFile]:
    """Yield the files under `root`, listing at most `MAX_DIRECTORIES_PER_TASK` directories breadth first.

    The remaining directories, and all containers, are yielded as entries for other tasks to list.

    Raises:
        BroadsheetError: If the source is a local path that does not exist on this machine.
    """
    source_path = root["source"].removesuffix("!")
    if os.path.isabs(source_path) and not os.path.exists(source_path):  # Its directories would appear to be empty.
        raise build_unshared_path_error(source_path)
    if root["kind"] == "container":
        yield from _iter_container_files(root["source"], root["uri"])
        return
    pending_directories: deque[SourceFile] = deque()
    directory = root
    for listed_count in count(1):
        for entry in list_children(directory):
            if entry["kind"] == "directory":
                pending_directories.append(entry)
            else:
                yield entry
        if not pending_directories or listed_count == MAX_DIRECTORIES_PER_TASK:
            break
        directory = pending_directories.popleft()
    yield from pending_directories


def list_children(directory: ListingRoot) -> list[SourceFile]:
    """Return the direct children of `directory`. The URI of a container gets a trailing `!`."""
    children = []
    for entry in storage.list_directory(directory["uri"]):
        is_hidden = _is_hidden(storage.get_basename(entry.uri))
        child = build_source_file(directory["source"], entry.uri, entry.version, is_hidden=is_hidden)
        if child["kind"] == "container":
            child["uri"] += "!"
        children.append(child)
    return children


def is_zip_container(container_uri: str) -> bool:
    """Return whether `container_uri`, which ends in `!`, refers to a ZIP file, which allows random access."""
    return container_uri.lower().endswith(".zip!")


def _iter_container_files(source_uri: str, container_uri: str) -> Iterator[SourceFile]:
    """Yield the members of a container. If it is damaged or empty, the last entry rejects the container itself."""
    is_empty = True
    try:
        for member in ContainerStore(storage.get_store(container_uri)).iterate_members(container_uri):
            is_empty = False
            reason = member.error
            if not reason and is_container(member.name):
                reason = "a container inside a container is not supported"
            is_hidden = any(map(_is_hidden, member.name.split("/")))
            uri = f"{container_uri}/{member.name}"
            file = build_source_file(source_uri, uri, member.version, reason, is_hidden=is_hidden)
            # A TAR file has no index, so a later task would have to read it again to detect the format.
            yield file if is_zip_container(container_uri) else detect_file_format(file)
        if is_empty:
            raise InvalidFileError("the container is empty")
    except InvalidFileError as error:
        yield build_source_file(source_uri, container_uri.removesuffix("!"), "none", str(error))


def _is_hidden(name: str) -> bool:
    return (name.startswith(".") and name != "..") or name.lower() == "__macosx"


def build_source_file(
    source_uri: str, uri: str, version: str | None, reason: str | None = None, *, is_hidden: bool = False
) -> SourceFile:
    """Return the listing entry for `uri`, with a `kind` that is based only on its name.

    Args:
        version: The file's version in its store, or None for a directory.
        reason: Why the file is rejected, if that is already known.
    """
    lowercase_uri = uri.lower()
    printable_uri = uri.encode(errors="backslashreplace").decode().replace("\0", "?")
    if printable_uri != uri:
        reason = "the name is not valid UTF-8"
    if not version and lowercase_uri.endswith("!") and is_container(lowercase_uri.removesuffix("!")):
        reason = "the directory's name is indistinguishable from the URI of a container; rename it"
    if version and lowercase_uri.endswith(UNSUPPORTED_CONTAINER_EXTENSIONS):
        reason = "only ZIP and TAR containers are supported; extract the file first"
    if is_hidden:
        kind = "hidden"
    elif reason:
        kind = "invalid"
    elif version is None:
        kind = "directory"
    else:
        kind = _classify_by_extension(lowercase_uri)
    return {
        "source": source_uri,
        "uri": printable_uri,
        "version": version,
        "kind": kind,
        "issue_directory": get_issue_directory(printable_uri.removeprefix(source_uri)),
        "reason": reason or None,
    }


def _classify_by_extension(lowercase_uri: str) -> str:
    if is_container(lowercase_uri):
        return "container"
    if is_pdf(lowercase_uri):
        return PDF
    if tesseract.is_result_uri(lowercase_uri):  # The source contains a workspace.
        return "other"
    if lowercase_uri.endswith(xml.XML_EXTENSIONS):
        return "xml"
    if strip_compression_extension(lowercase_uri).endswith(scans.SCAN_EXTENSIONS):
        return "scan"
    if lowercase_uri.endswith(IGNORED_EXTENSIONS):
        return "other"
    return "unknown"


def detect_file_format(file: SourceFile) -> SourceFile:
    """Return `file` with a `kind` of "xml" or "unknown" replaced by the format of its content.

    If the format is not supported, an "xml" file becomes "invalid" and an "unknown" file becomes "other".
    """
    if file["kind"] not in ("xml", "unknown"):
        return file
    try:
        head = xml.read_head(file["uri"])
        return {**file, "kind": registry.detect_format(head), "page_count": multipage.count_pages(file["uri"], head)}
    except InvalidFileError as error:
        if file["kind"] == "xml":
            return {**file, "kind": "invalid", "reason": str(error)}
        return {**file, "kind": "other"}
