"""The dry run of `ingest pages`, which discovers and parses a sample of pages without Spark and stores nothing."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, zip_longest

from broadsheet import storage
from broadsheet.ads.imaging import overlay, scans
from broadsheet.ads.ingest import listing
from broadsheet.ads.ingest.discovery_records import (
    LISTABLE_KINDS,
    DiscoveredPage,
    DiscoveryRecord,
    DiscoveryReject,
    ListingRoot,
    ManifestSummary,
    SourceFile,
    build_page_reject,
    is_page,
    is_reject,
)
from broadsheet.ads.ingest.ocr_versions import separate_different_pages
from broadsheet.ads.ingest.page_parser import parse_page
from broadsheet.ads.ingest.pairing import find_pages
from broadsheet.ads.ingest.path_normalization import get_issue_directory
from broadsheet.ads.ingest.precedence import deduplicate_records
from broadsheet.ads.ingest.sources import Source
from broadsheet.errors import InvalidFileError
from broadsheet.storage import http
from broadsheet.workspace.hashing import compute_digest
from broadsheet.workspace.records import BoxRecord
from broadsheet.workspace.schemas import AD, EDITORIAL

MAX_DIRECTORIES_PER_SOURCE = 40
MAX_MEMBERS_PER_TAR = 3000
OVERLAY_LONG_SIDE = 1400
_LABEL_VALUES: dict[str | None, int] = {AD: 1, EDITORIAL: 0}


class SampledPage(DiscoveredPage):
    """A page of the dry run, after its OCR file has been parsed."""

    format: str
    boxes: list[BoxRecord]
    labels: Counter[str | None]  # The box count by `source_label`.


@dataclass(frozen=True)
class DryRunResult:
    """The sampled pages and rejects, and one of the pages with its boxes drawn on it, if any can be rendered."""

    pages: list[SampledPage]
    rejects: list[DiscoveryReject]
    overlay_page_id: str | None
    overlay_png: bytes | None


def preview_sources(sources: list[Source], max_page_count: int) -> DryRunResult:
    """Discover the pages in a deterministic sample of `sources`, and parse at most `max_page_count` of them."""
    records = deduplicate_records(_discover_sample(sources))
    rejects = list(filter(is_reject, records))
    pages = []
    for page, result in storage.map_concurrently(_try_parse_page, islice(filter(is_page, records), max_page_count)):
        if isinstance(result, InvalidFileError):
            rejects.append(build_page_reject(page, str(result)))
        else:
            pages.append(result)
    for page in sorted(pages, key=_get_overlay_rank):
        try:
            overlay_png = _render_overlay(page)
        except InvalidFileError as error:
            rejects.append(build_page_reject(page, str(error), page["image_uri"]))
        else:
            return DryRunResult(pages, rejects, page["page_id"], overlay_png)
    return DryRunResult(pages, rejects, None, None)


def summarize_manifests(sources: list[Source]) -> ManifestSummary:
    """Return `manifest.summarize_manifests`, without importing pandas if none of `sources` has a manifest."""
    if not any(source.manifest for source in sources):
        return {"unread_columns": [], "nulled_values": {}}
    from broadsheet.ads.ingest import manifest

    return manifest.summarize_manifests(sources)


def _discover_sample(sources: list[Source]) -> list[DiscoveryRecord]:
    """Return the records of the sampled issue directories, interleaved so that any prefix covers many of them."""
    records_by_directory = [
        list(separate_different_pages(find_pages(source, files)))
        for source in sources
        for files in _sample_issue_directories(source)
    ]
    return [record for records in zip_longest(*records_by_directory) for record in records if record]


def _sample_issue_directories(source: Source) -> Iterator[list[SourceFile]]:
    """Yield the files and manifest rows of at most `MAX_DIRECTORIES_PER_SOURCE` issue directories of `source`."""
    files_by_directory: dict[str, list[SourceFile]] = defaultdict(list)
    for file in _sample_files(listing.build_root_entry(source.uri), MAX_DIRECTORIES_PER_SOURCE):
        files_by_directory[file["issue_directory"]].append(file)
    if source.manifest:
        from broadsheet.ads.ingest.manifest import read_manifest_rows  # Deferred, as it imports pandas.

        for row in read_manifest_rows(source):
            may_add_directory = http.parse_host(row["uri"]) and len(files_by_directory) < MAX_DIRECTORIES_PER_SOURCE
            if may_add_directory or row["issue_directory"] in files_by_directory:
                files_by_directory[row["issue_directory"]].append(row)
    for name in sorted(files_by_directory, key=compute_digest)[:MAX_DIRECTORIES_PER_SOURCE]:
        yield list(storage.map_concurrently(listing.detect_file_format, files_by_directory[name]))


def _sample_files(root: ListingRoot, directory_budget: int) -> Iterator[SourceFile]:
    """Yield the files in `root` and in a sample of its subdirectories, among which `directory_budget` is divided.

    Selection is by a hash of the issue directory, so that the OCR and scans of an issue are sampled together.
    """
    if root["kind"] == "container":
        member_limit = None if listing.is_zip_container(root["uri"]) else MAX_MEMBERS_PER_TAR
        yield from islice(listing.list_files(root), member_limit)
        return
    subdirectories: dict[str, list[SourceFile]] = defaultdict(list)
    for entry in listing.list_children(root):
        if entry["kind"] in LISTABLE_KINDS:
            subdirectories[get_issue_directory(f"{storage.get_basename(entry['uri'])}/")].append(entry)
        elif entry["kind"] != "hidden":
            yield entry
    for subdirectory in subdirectories.pop("", []):  # These only group files by kind, such as ALTO/.
        yield from _sample_files(subdirectory, directory_budget)
    selected_names = sorted(subdirectories, key=compute_digest)[:directory_budget]
    for name in selected_names:
        for subdirectory in subdirectories[name]:
            yield from _sample_files(subdirectory, directory_budget // len(selected_names))


def _try_parse_page(page: DiscoveredPage) -> tuple[DiscoveredPage, SampledPage | InvalidFileError]:
    """Return `page` with the result of parsing it, or with the error that rejects it."""
    try:
        parsed_page = parse_page(page)
    except InvalidFileError as error:
        return page, error
    sampled_page: SampledPage = {
        **page,
        "image_uri": parsed_page.image_uri,
        "warnings": parsed_page.warnings,
        "format": parsed_page.format,
        "boxes": parsed_page.boxes,
        "labels": Counter(box["source_label"] for box in parsed_page.boxes),
    }
    return page, sampled_page


def _get_overlay_rank(page: SampledPage) -> tuple[bool, int, bool]:
    """Return a sort key that prefers a page with a scan, then with more distinct labels, then with an advertisement."""
    return not page["image_uri"], -len(page["labels"]), not page["labels"][AD]


def _render_overlay(page: SampledPage) -> bytes:
    boxes = [
        overlay.OverlayBox(
            x=box["x"],
            y=box["y"],
            width=box["width"],
            height=box["height"],
            label=_LABEL_VALUES.get(box["source_label"]),
        )
        for box in page["boxes"]
    ]
    return overlay.draw_labels(scans.load_display_image(page["image_uri"], OVERLAY_LONG_SIDE), boxes)
