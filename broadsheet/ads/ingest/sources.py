"""The sources of an ingest, and the collections that they belong to.

A collection is the name of a delivery. Page ids start with it, so they do not change when the delivery moves.
"""

import json
import os
import posixpath
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, NotRequired, TypedDict, cast

from broadsheet import storage
from broadsheet.ads.ingest import tesseract
from broadsheet.errors import BroadsheetError, MissingFileError
from broadsheet.storage import http
from broadsheet.storage.containers import is_container
from broadsheet.workspace.workspace import Workspace, validate_name

MANIFEST_EXTENSIONS = (".csv", ".tsv")


@dataclass(frozen=True)
class Source:
    """A directory or container to ingest, with the options for reading it.

    The workspace stores the options under these field names, and applies them again in later runs.
    """

    collection: str
    uri: str
    title: str | None = None
    pattern: str | None = None
    hosts: Sequence[str] = ()  # The hosts from which URLs in a METS may be fetched.
    manifest: str | None = None
    # The next four options apply to the manifest.
    columns: dict[str, str] | None = None
    encoding: str | None = None
    date_format: str | None = None
    delimiter: str | None = None
    ocr: str | None = None
    ocr_language: str | None = None

    @property
    def allows_pages_without_ocr(self) -> bool:
        """Whether a scan that has no OCR file becomes a page, as both values of --ocr request."""
        return self.ocr is not None

    @property
    def tesseract_language(self) -> str | None:
        """The language in which Tesseract reads the pages that have no text, or None without --ocr tesseract."""
        return (self.ocr_language or tesseract.DEFAULT_LANGUAGE) if self.ocr == "tesseract" else None

    def is_url_allowed(self, url: str) -> bool:
        """Return whether `hosts` contains the host of `url`, with or without its port."""
        host = http.parse_host(url)
        if not host:
            return False
        allowed_hosts = {allowed_host.lower() for allowed_host in self.hosts}
        return host in allowed_hosts or host.partition(":")[0] in allowed_hosts


class _CollectionFile(TypedDict):
    """The content of collections/NAME.json."""

    sources: list[str]  # The source URIs, oldest first.
    reading: NotRequired[dict[str, dict[str, Any]]]  # By source URI, the options of `Source` that are set.


def resolve_sources(
    workspace: Workspace | None,
    locations: list[str],
    collection: str | None,
    allow_absent: bool = False,
    **read_options: Any,
) -> list[Source]:
    """Return a `Source` for each distinct one of `locations`.

    Args:
        workspace: Supplies the collections and options of earlier runs, if it is not None.
        locations: Directories, containers or manifests, as the user typed them.
        collection: The value of --collection. By default, each source is a collection named after its directory.
        allow_absent: Whether a source that was ingested earlier may no longer exist.
        read_options: Fields of `Source`, which override the stored ones. An empty value clears the option.

    Raises:
        BroadsheetError: If a source does not exist, if all are new and empty, if a default collection name is
            already in use for another source, or if Tesseract or its language is needed and not installed.
    """
    sources: dict[str, Source] = {}
    new_empty_count = 0
    for location in locations:
        uri, manifest_uri = _resolve_location(location)
        is_empty = not storage.list_directory(uri)
        is_absent = is_empty and not os.path.isdir(uri)
        default_name = storage.get_basename(uri).removesuffix("!").lstrip(".-([ ")
        name = validate_name(collection or default_name, "collection")
        stored = _read_collection_file(workspace, name) if workspace else _CollectionFile(sources=[])
        collection_uris = stored["sources"] + [source.uri for source in sources.values() if source.collection == name]
        is_new = uri not in collection_uris
        if is_absent and is_new:
            raise BroadsheetError(f"the source {location} does not exist")
        if is_absent and not allow_absent:
            raise BroadsheetError(
                f"the source {location} does not exist; restore it, "
                "or pass --confirm-withdrawal to move its pages to withdrawn/"
            )
        if is_empty and is_new:
            new_empty_count += 1
        if not collection and collection_uris and is_new:
            raise BroadsheetError(
                f"the collection {name} already has the source {collection_uris[-1]}; if {location} is the same "
                f"delivery after a move or a new OCR run, pass --collection {name}; otherwise pass another name"
            )
        if manifest_uri and uri in sources:
            raise BroadsheetError(f"{location} repeats the source {uri}, which can have only one manifest per run")
        options = stored.get("reading", {}).get(uri, {}) | read_options
        if manifest_uri:
            options["manifest"] = manifest_uri
        sources[uri] = Source(name, uri, **{key: value for key, value in options.items() if value})
        _validate_ocr_options(sources[uri], read_options.get("ocr_language"))
    if new_empty_count == len(locations):
        raise BroadsheetError(f"the source {locations[0]} is empty")
    return list(sources.values())


def _validate_ocr_options(source: Source, requested_language: str | None) -> None:
    if source.tesseract_language:
        tesseract.validate_installation(source.tesseract_language)
    elif requested_language:
        raise BroadsheetError(f"--ocr-language={requested_language} applies only with --ocr tesseract")


def _resolve_location(location: str) -> tuple[str, str | None]:
    """Return the source URI of `location`, and the manifest URI if it is one. A manifest's source is its directory."""
    uri = storage.resolve_uri(location)
    if storage.list_directory(uri):
        return uri, None
    if is_container(uri) and not os.path.isdir(uri):
        return f"{uri}!", None
    if not storage.get_version(uri):
        return uri, None
    if uri.lower().endswith(MANIFEST_EXTENSIONS):
        return posixpath.dirname(uri), uri
    raise BroadsheetError(f"the source {location} is a file; pass its directory, a ZIP or TAR file, or a CSV manifest")


def save_source(workspace: Workspace, source: Source) -> None:
    """Add `source` and its options to the file of its collection. An unchanged file is not written again."""
    stored = _read_collection_file(workspace, source.collection)
    options = {key: value for key, value in asdict(source).items() if value and key not in ("collection", "uri")}
    updated = _CollectionFile(
        sources=list(dict.fromkeys([*stored["sources"], source.uri])),
        reading=stored.get("reading", {}) | {source.uri: options},
    )
    if updated != stored:
        storage.write_file(_get_collection_file_uri(workspace, source.collection), json.dumps(updated).encode())


def list_source_uris(workspace: Workspace, collection: str) -> list[str]:
    """Return the URIs from which `collection` has been ingested, oldest first."""
    return _read_collection_file(workspace, collection)["sources"]


def _get_collection_file_uri(workspace: Workspace, collection: str) -> str:
    return workspace.get_uri("collections", f"{collection}.json")


def _read_collection_file(workspace: Workspace, collection: str) -> _CollectionFile:
    try:
        return cast(_CollectionFile, json.loads(storage.read_file(_get_collection_file_uri(workspace, collection))))
    except MissingFileError:
        return {"sources": []}
