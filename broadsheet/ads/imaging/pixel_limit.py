"""The limit on a scan's pixel count, which replaces Pillow's only while Broadsheet processes a scan.

Pillow's `MAX_IMAGE_PIXELS` rejects scans of real broadsheet pages, and is global: assigning it, even briefly, would
remove the decompression-bomb guard from the other threads of a user's program.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from PIL import Image

from broadsheet.errors import InvalidFileError

MAX_PIXELS = 400_000_000

_uses_scan_limit = ContextVar("uses_scan_limit", default=False)
_check_pillow_limit = Image._decompression_bomb_check


@contextmanager
def use_scan_limit() -> Iterator[None]:
    """Replace Pillow's limit in the current thread: an image above `MAX_PIXELS` raises `InvalidFileError`."""
    with _uses_scan_limit.set(True):
        yield


def validate_pixel_count(size: tuple[int, int]) -> None:
    """Raise `InvalidFileError` if an image of `size` has more than `MAX_PIXELS` pixels."""
    if size[0] * size[1] > MAX_PIXELS:
        raise InvalidFileError(f"the scan has {size[0]} x {size[1]} pixels; the limit is {MAX_PIXELS:,}")


def _check_pixel_count(size: tuple[int, int], **options: Any) -> None:
    if not _uses_scan_limit.get():
        _check_pillow_limit(size, **options)
    else:
        validate_pixel_count(size)


Image._decompression_bomb_check = _check_pixel_count
