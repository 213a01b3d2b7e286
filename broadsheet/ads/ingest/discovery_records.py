"""The records that page discovery passes between its stages, and their Arrow schemas for Spark."""

from datetime import date
from typing import NotRequired, TypedDict, TypeIs

import pyarrow as pa

from broadsheet.workspace.schemas import PAGES_SCHEMA

PDF = "PDF"  # The `kind` of a PDF file, and the format of a page that is read from its text.
LISTABLE_KINDS = ("directory", "container")


class ListingRoot(TypedDict):
    """A directory or container to list. The URI of a container ends in `!`."""

    source: str
    uri: str
    kind: str


class FileReference(TypedDict):
    """A file in a source or on a web server."""

    uri: str
    version: str | None  # None for a directory.
    kind: str
    page_count: NotRequired[int | None]  # Set for an OCR file that `detect_file_format` has opened.


class SourceFile(ListingRoot, FileReference):
    """An entry in the listing of a source, or a row of its manifest.

    `kind` is one of:

    - "directory", "container": remains to be listed.
    - "xml", "unknown": `detect_file_format` replaces it by the name of a format, "invalid" or "other".
    - "ingested": the OCR file of a stored page. It is not opened to detect its format.
    - "scan": an image file.
    - "PDF": a PDF file. It is opened only if it is not a rendition of other pages.
    - "invalid": becomes a reject with `reason`.
    - "other", "hidden": is counted and otherwise ignored.
    - "manifest_row": has `manifest_metadata`, and the file that the row refers to as its `uri`.
    """

    issue_directory: str
    reason: str | None
    manifest_metadata: NotRequired[str]  # A `ManifestMetadata` as JSON.


class ManifestMetadata(TypedDict, total=False):
    """The non-null values in a row of a manifest, apart from its OCR file."""

    image: str
    title: str
    issue_date: str  # In ISO format.
    page_number: int


class ManifestSummary(TypedDict):
    """The content of manifests that ingest ignores."""

    unread_columns: list[str]
    nulled_values: dict[str, int]  # By column, the count of invalid optional values that became null.


class DiscoveredPage(TypedDict):
    """A page to ingest, before its OCR file is parsed."""

    page_id: str
    collection: str
    source: str
    title: str
    issue_date: date | None
    page_number: int | None
    ocr_uri: str  # The record's key. For a page without an OCR file, such as one of a PDF, it equals `image_uri`.
    image_uri: str | None
    version: str
    logical_map: str  # A `LogicalMap` as JSON.
    alternate_ocr_uris: list[str]  # The page's other OCR files.
    alternate_scan_uris: list[str]  # The page's other images.
    warnings: list[str]  # From `page_warnings`.
    metadata_count: int  # The number of values from a METS. Among records of one page, the highest count is kept.
    scan_absent: bool  # Whether a METS or manifest refers to a scan that is missing.
    ocr_option: NotRequired[str | None]  # The value of --ocr, for a page without an OCR file.
    # The stage that runs Tesseract sets one of these two for each page that it processes.
    recognized_uri: NotRequired[str | None]
    recognition_error: NotRequired[str | None]


class DiscoveryReject(TypedDict):
    """A file that does not become a page."""

    source: str
    ocr_uri: str  # The rejected file, which may also be a METS or a scan.
    page_id: str | None
    reason: str


type DiscoveryRecord = DiscoveredPage | DiscoveryReject

SOURCE_FILE_SCHEMA = pa.schema(
    dict.fromkeys(("source", "uri", "version", "kind", "issue_directory", "reason", "manifest_metadata"), pa.string())
).append(pa.field("page_count", pa.int32()))
# The columns of `DiscoveredPage` and `DiscoveryReject`. A row is a reject if its `reason` is not null.
DISCOVERY_SCHEMA = pa.schema(
    [
        *(field for field in PAGES_SCHEMA if field.name not in ("box_count", "source_ad_count", "shard")),
        ("logical_map", pa.string()),
        ("alternate_ocr_uris", pa.list_(pa.string())),
        ("alternate_scan_uris", pa.list_(pa.string())),
        ("warnings", pa.list_(pa.string())),
        ("metadata_count", pa.int32()),
        ("scan_absent", pa.bool_()),
        ("ocr_option", pa.string()),
        ("reason", pa.string()),
    ]
)


def build_page_reject(page: DiscoveredPage, reason: str, uri: str | None = None) -> DiscoveryReject:
    """Return the reject of `page`. `uri` is the file at fault, by default the page's `ocr_uri`."""
    return {"source": page["source"], "ocr_uri": uri or page["ocr_uri"], "page_id": page["page_id"], "reason": reason}


def is_reject(record: DiscoveryRecord) -> TypeIs[DiscoveryReject]:
    """Return whether `record` is a reject."""
    return bool(record.get("reason"))


def is_page(record: DiscoveryRecord) -> TypeIs[DiscoveredPage]:
    """Return whether `record` is a page to ingest."""
    return not record.get("reason")
