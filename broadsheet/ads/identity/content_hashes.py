"""The hash that identifies a page's content under any id: that of its OCR file, or without one, of its scan."""

from collections.abc import Collection, Mapping

import pyarrow as pa

from broadsheet import storage
from broadsheet.ads.formats import xml
from broadsheet.ads.identity.box_ids import hash_content, parse_ocr_hash
from broadsheet.ads.imaging.scan_uri import parse_scan_uri
from broadsheet.ads.imaging.scans import load_scan
from broadsheet.ads.shards import PageShard, split_by_page
from broadsheet.errors import InvalidFileError
from broadsheet.storage import http
from broadsheet.storage.containers import CONTAINER_MEMBER_URI
from broadsheet.workspace.schemas import BOXES_TABLE, TableSpec

CONTENT_HASHES_TABLE = TableSpec("content_hashes", pa.schema({"version": pa.string(), "content_hash": pa.string()}))
# The version of a refetched page joins the listed version, the hash of its OCR file and the hash of its scan.
VERSION_SEPARATOR = "-"
SAMPLE_BYTES = 128 * 1024
REFETCHED_SCAN_SIZE = 512  # The length in pixels of the longer side at which a scan on a web server is compared.


def hash_scan(image_uri: str | None) -> str | None:
    """Return the hash of a scan's frame number and bytes, or None if it is unreadable or on a web server.

    For a large file, only the size and three samples are hashed. The first bytes alone may be a header and a margin.
    """
    if image_uri is None or http.parse_host(image_uri):
        return None
    file_uri, frame, _ = parse_scan_uri(image_uri)
    try:
        size, samples = _read_samples(file_uri)
    except InvalidFileError:
        return None
    return hash_content(b"".join([f"{frame} {size} ".encode(), *samples]))


def _read_samples(uri: str) -> tuple[int, list[bytes]]:
    """Return the size of a file, and `SAMPLE_BYTES` from each of its start, its middle and its end."""
    if CONTAINER_MEMBER_URI.fullmatch(uri):  # A container's member has no random access.
        data = storage.read_file(uri)
        return len(data), [data[offset : offset + SAMPLE_BYTES] for offset in _list_sample_offsets(len(data))]
    store = storage.get_store(uri)
    size = store.get_size(uri)
    return size, [store.read_file(uri, SAMPLE_BYTES, offset) for offset in _list_sample_offsets(size)]


def _list_sample_offsets(file_size: int) -> list[int]:
    if file_size == 0:
        return []
    return sorted({0, file_size // 2, max(file_size - SAMPLE_BYTES, 0)})


def find_changed_remote_pages(shard: PageShard, page_ids: Collection[str]) -> dict[str, str]:
    """Fetch the files of `page_ids` that are on web servers, and return a new version for each changed page.

    An unreadable OCR file counts as changed. So does a scan that has no hash yet, because the page's predictions and
    its image in the page cache may be those of an earlier scan.
    """
    stored_hashes = read_hashes(shard)
    new_versions = {}
    for page in shard.read_pages("page_id", "ocr_uri", "image_uri", "version"):
        if page["page_id"] not in page_ids:
            continue
        listed_version, _, refetched_hashes = page["version"].partition(VERSION_SEPARATOR)
        ocr_hash, _, previous_scan_hash = refetched_hashes.partition(VERSION_SEPARATOR)
        scan_hash = _hash_remote_scan(page["image_uri"]) or previous_scan_hash
        is_changed = scan_hash != previous_scan_hash
        if page["ocr_uri"] and http.parse_host(page["ocr_uri"]):
            previous_ocr_hash = stored_hashes[page["version"]] or ocr_hash
            ocr_hash = _hash_ocr_file(page["ocr_uri"])
            is_changed = is_changed or not ocr_hash or ocr_hash != previous_ocr_hash
        if is_changed:
            new_versions[page["page_id"]] = VERSION_SEPARATOR.join([listed_version, ocr_hash, scan_hash])
    return new_versions


def _hash_ocr_file(uri: str) -> str:
    """Return the hash of an OCR file, or "" if it is unreadable. Parsing the page then reports the cause."""
    try:
        return hash_content(xml.read_xml(uri))
    except InvalidFileError:
        return ""


def _hash_remote_scan(image_uri: str | None) -> str | None:
    """Return the hash of a scan's pixels, or None unless it is on a web server and readable.

    The file's bytes are unsuitable, because a IIIF server may write a timestamp into each response.
    """
    if image_uri is None or not http.parse_host(image_uri):
        return None
    try:
        return hash_content(load_scan(image_uri, REFETCHED_SCAN_SIZE, grey=True).tobytes())
    except InvalidFileError:
        return None


def read_hashes(shard: PageShard) -> dict[str, str | None]:
    """Return the content hash of each page of `shard` by page version. An OCR file without boxes has none.

    The hashes of OCR files are parsed from the box ids when they are first needed, and then stored.
    """
    hashes = _read_stored_hashes(shard)
    pages = shard.read_pages("page_id", "version")
    unhashed_pages = [page for page in pages if page["version"] not in hashes]
    if unhashed_pages:
        boxes_by_page = split_by_page(shard.read(BOXES_TABLE.select("page_id", "box_id")))
        new_hashes: dict[str, str | None] = {}
        for page in unhashed_pages:
            page_boxes = boxes_by_page.get(page["page_id"])
            first_box_id = page_boxes["box_id"][0].as_py() if page_boxes else None
            new_hashes[page["version"]] = parse_ocr_hash(page["page_id"], first_box_id) if first_box_id else None
        add_hashes(shard, new_hashes)
        hashes |= new_hashes
    return {page["version"]: hashes[page["version"]] for page in pages}


def add_hashes(shard: PageShard, hashes: Mapping[str, str | None]) -> None:
    """Store `hashes`, whose keys are page versions."""
    if hashes:
        all_hashes = _read_stored_hashes(shard) | dict(hashes)
        columns = {"version": list(all_hashes), "content_hash": list(all_hashes.values())}
        shard.write(CONTENT_HASHES_TABLE, pa.table(columns, schema=CONTENT_HASHES_TABLE.schema))


def _read_stored_hashes(shard: PageShard) -> dict[str, str | None]:
    return {row["version"]: row["content_hash"] for row in shard.read(CONTENT_HASHES_TABLE).to_pylist()}
