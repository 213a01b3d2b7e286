"""Reject records for pages whose scans turn out to be unusable after ingest."""

from collections.abc import Iterable
from itertools import dropwhile

from broadsheet import storage
from broadsheet.ads.ingest.sources import list_source_uris
from broadsheet.errors import BroadsheetError, InvalidFileError, MissingFileError
from broadsheet.workspace.records import PageRecord, RejectRecord
from broadsheet.workspace.workspace import Workspace


def build_scan_reject(workspace: Workspace, page: PageRecord, stage: str, error: InvalidFileError) -> RejectRecord:
    """Return the reject record of `page`, whose scan raised `error` in the job `stage`.

    Raises:
        BroadsheetError: If the page's whole source is missing, as with an unmounted disk. That is a storage outage,
            which must not be recorded as an invalid page.
    """
    if isinstance(error, MissingFileError) and not _is_source_available(workspace, page):
        raise BroadsheetError(
            f"the source {page['source']} is missing or empty; restore it, "
            f"or ingest it from its new location with --collection {page['collection']}"
        )
    uri = page["image_uri"] or page["page_id"]
    return {"uri": uri, "stage": stage, "reason": str(error), "page_id": page["page_id"]}


def _is_source_available(workspace: Workspace, page: PageRecord) -> bool:
    """Return whether the page's source has files, or a later source of its collection, to which it may have moved."""
    source_uris = list_source_uris(workspace, page["collection"])
    candidate_uris = dropwhile(lambda source_uri: source_uri != page["source"], source_uris)
    return any(storage.list_directory(source_uri) for source_uri in candidate_uris)


def format_first_reject(rejects: Iterable[RejectRecord]) -> str | None:
    """Return the first of `rejects` in alphabetical order as "URI: reason", or None if there is none."""
    return min((f"{reject['uri']}: {reject['reason']}" for reject in rejects), default=None)
