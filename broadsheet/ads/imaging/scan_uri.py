"""The fragment of a page's `image_uri` or `ocr_uri`, which selects a page of a multi-page file or an orientation."""

import re
from typing import NamedTuple

EXIF = "exif"  # Apply the EXIF quarter turn.
STORED = "stored"  # Keep the pixels as they are stored.
_FRAGMENT = re.compile(rf"#(?:frame=(?P<frame>[1-9][0-9]{{0,5}})|orientation=(?P<orientation>{EXIF}|{STORED}))$")


class ScanUri(NamedTuple):
    """The components of an `image_uri`."""

    file_uri: str
    frame: int = 1  # One-based, among the full-resolution images of a TIFF file, or the pages of another file.
    orientation: str | None = None  # Whether an EXIF quarter turn applies. None selects the portrait orientation.


def parse_scan_uri(uri: str) -> ScanUri:
    """Split `#frame=N` or `#orientation=VALUE` off `uri`. Any other `#` is part of the file name."""
    match = _FRAGMENT.search(uri)
    if match is None:
        return ScanUri(uri)
    return ScanUri(uri[: match.start()], int(match["frame"] or 1), match["orientation"])


def is_pdf(uri: str) -> bool:
    """Return whether `uri` is a PDF file or one of its pages."""
    return parse_scan_uri(uri).file_uri.lower().endswith(".pdf")


def add_frame(file_uri: str, frame: int) -> str:
    """Return the URI of a one-based `frame`. The first frame has no fragment."""
    return file_uri if frame == 1 else f"{file_uri}#frame={frame}"


def add_orientation(file_uri: str, orientation: str) -> str:
    """Return the URI of `file_uri` in `orientation`, which is `EXIF` or `STORED`."""
    return f"{file_uri}#orientation={orientation}"


def strip_orientation(uri: str) -> str:
    """Return the URI that identifies the scan: a frame is part of it, and an orientation is not."""
    scan_uri = parse_scan_uri(uri)
    return add_frame(scan_uri.file_uri, scan_uri.frame)
