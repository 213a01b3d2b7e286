"""The compression formats of OCR files, scans and TAR files. Arrow decompresses tabular files instead."""

import bz2
import gzip
import io
import lzma
import re
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from typing import Any

from broadsheet.errors import InvalidFileError, format_single_line

COMPRESSION_EXTENSIONS = (".gz", ".bz2", ".xz")
COMPRESSION_EXTENSION_PATTERN = f"(?:{'|'.join(map(re.escape, COMPRESSION_EXTENSIONS))})"
SIGNATURE_LENGTH = 3
DECOMPRESSOR_BY_SIGNATURE: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b\x08": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7z": lzma.open,
}
# The exceptions that the standard library's decompressors and archive readers raise for corrupt input.
CORRUPTION_ERRORS = (
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
    struct.error,
    OSError,
    EOFError,
    ValueError,
    OverflowError,
    RuntimeError,
)


def decompress_prefix(data: bytes, limit: int) -> bytes:
    """Return the first `limit` decompressed bytes of `data`, or all of `data` if it is not compressed.

    Raises:
        InvalidFileError: If the compressed stream is corrupt.
    """
    decompressor = DECOMPRESSOR_BY_SIGNATURE.get(data[:SIGNATURE_LENGTH])
    if decompressor is None:
        return data
    try:
        return decompressor(io.BytesIO(data)).read(limit)
    except CORRUPTION_ERRORS as error:
        raise InvalidFileError(f"the compressed file is damaged: {format_single_line(error)}") from error
