"""Thumbnails of the scans on which areas were drawn, which distinguish a rescan from the scan of another page."""

from collections.abc import Collection
from typing import TypedDict

import numpy as np
import pyarrow as pa
from PIL import Image, ImageFilter

from broadsheet import storage
from broadsheet.ads.imaging import scans
from broadsheet.ads.imaging.scan_uri import parse_scan_uri
from broadsheet.ads.shards import PageShard
from broadsheet.errors import InvalidFileError
from broadsheet.storage import http
from broadsheet.workspace import parquet
from broadsheet.workspace.schemas import TableSpec

SCAN_FINGERPRINTS_TABLE = TableSpec(
    "scan_fingerprints", pa.schema({"page_id": pa.string(), "scan_version": pa.string(), "thumbnail": pa.binary()})
)
THUMBNAIL_SIZE = 64
MAX_SHIFT = 4  # In thumbnail pixels. A rescan may be cropped differently.
SEARCH_SCALES = (1, 0.94, 0.97, 1.03, 1.06)
BORDER = 8  # In thumbnail pixels. All pages of a title share their margins and running heads.
MIN_CORRELATION = 0.7
MIN_STANDARD_DEVIATION = 1  # In gray levels. A thumbnail with less contrast is blank.
BLUR_RADIUS = 0.8  # In thumbnail pixels.


class ScanFingerprint(TypedDict):
    """A row of `scan_fingerprints/`."""

    page_id: str
    scan_version: str
    thumbnail: bytes  # `THUMBNAIL_SIZE` rows of `THUMBNAIL_SIZE` gray levels.


def get_scan_version(image_uri: str | None) -> str | None:
    """Return the storage version of a scan, or None if it is absent or on a web server."""
    if image_uri is None or http.parse_host(image_uri):
        return None
    return storage.get_version(parse_scan_uri(image_uri).file_uri)


def compute_thumbnail(image_uri: str | None) -> bytes | None:
    """Return the pixels of a grayscale thumbnail, or None if the scan is absent, damaged or on a web server."""
    if image_uri is None or http.parse_host(image_uri):
        return None
    try:
        image = scans.load_scan(image_uri, 4 * THUMBNAIL_SIZE, grey=True)
    except InvalidFileError:
        return None
    return image.resize((THUMBNAIL_SIZE, THUMBNAIL_SIZE), Image.Resampling.BOX).tobytes()


def read_fingerprints(shard: PageShard) -> dict[str, ScanFingerprint]:
    """Return the stored fingerprints of `shard` by page id."""
    return {row["page_id"]: row for row in shard.read(SCAN_FINGERPRINTS_TABLE).to_pylist()}


def record_fingerprints(shard: PageShard, page_ids: Collection[str], *, overwrite: bool = True) -> None:
    """Store the fingerprints of the current scans of `page_ids`. A scan that cannot be read is skipped.

    Args:
        overwrite: Whether to replace the fingerprint of an earlier version of the scan. Pass False unless the areas
            were drawn just now, because the next ingest has yet to compare the two versions.
    """
    if not page_ids:
        return
    stored_versions = {page_id: row["scan_version"] for page_id, row in read_fingerprints(shard).items()}
    fingerprints: list[ScanFingerprint] = []
    for page in shard.read_pages("page_id", "image_uri"):
        page_id = page["page_id"]
        if page_id not in page_ids or (page_id in stored_versions and not overwrite):
            continue
        scan_version = get_scan_version(page["image_uri"])
        if scan_version is None or scan_version == stored_versions.get(page_id):
            continue
        thumbnail = compute_thumbnail(page["image_uri"])
        if thumbnail is not None:
            fingerprints.append({"page_id": page_id, "scan_version": scan_version, "thumbnail": thumbnail})
    if fingerprints:
        new_rows = parquet.build_table(fingerprints, SCAN_FINGERPRINTS_TABLE.schema)
        shard.update(SCAN_FINGERPRINTS_TABLE, lambda stored_rows: parquet.upsert_rows(stored_rows, new_rows, "page_id"))


def compare_thumbnails(first: bytes | None, second: bytes | None) -> bool | None:
    """Return whether two thumbnails show the same page, or None if either is absent or blank."""
    if first is None or second is None:
        return None
    correlation = compute_correlation(first, second)
    return None if correlation is None else correlation >= MIN_CORRELATION


def compute_correlation(first: bytes, second: bytes) -> float | None:
    """Return the highest correlation of the thumbnails over `SEARCH_SCALES` and all shifts.

    The result is None if either thumbnail is blank.
    """
    template = _crop_thumbnail(first, BORDER)
    search_images = [_crop_thumbnail(second, BORDER - MAX_SHIFT, scale) for scale in SEARCH_SCALES]
    if min(template.std(), search_images[0].std()) < MIN_STANDARD_DEVIATION:
        return None
    template_vector = _normalize_pixels(template)[0]
    correlations = []
    for search_image in search_images:
        shifted_windows = np.lib.stride_tricks.sliding_window_view(search_image, template.shape)
        correlations.append(float((_normalize_pixels(shifted_windows) @ template_vector).max()))
    return max(correlations)


def _crop_thumbnail(thumbnail: bytes, border: int, scale: float = 1) -> np.ndarray:
    """Return the blurred pixels inside `border`, after scaling the thumbnail about its center."""
    image = Image.frombytes("L", (THUMBNAIL_SIZE, THUMBNAIL_SIZE), thumbnail)
    blurred_image = image.filter(ImageFilter.GaussianBlur(BLUR_RADIUS))
    size = THUMBNAIL_SIZE - 2 * border
    start = (THUMBNAIL_SIZE - size * scale) / 2
    end = (THUMBNAIL_SIZE + size * scale) / 2
    cropped_image = blurred_image.resize((size, size), Image.Resampling.BICUBIC, box=(start, start, end, end))
    return np.asarray(cropped_image, np.float32)


def _normalize_pixels(windows: np.ndarray) -> np.ndarray:
    """Return one unit vector per window, without the mean of each pixel column, as a title's pages share columns."""
    centered = windows - windows.mean(axis=-2, keepdims=True)
    vectors = centered.reshape(-1, windows.shape[-2] * windows.shape[-1])
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)
