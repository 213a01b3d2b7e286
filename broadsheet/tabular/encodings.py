"""The text encoding of users' files: the one that a byte order mark declares, or else UTF-8."""

import codecs

# UTF-32 comes first, because its little-endian mark starts with that of UTF-16.
ENCODING_BY_BOM = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}


def get_encoding(data: bytes, default: str = "utf-8") -> str:
    """Return the encoding that the byte order mark of `data` declares, or `default` if it has none."""
    return next((encoding for bom, encoding in ENCODING_BY_BOM.items() if data.startswith(bom)), default)


def decode_text(data: bytes) -> str:
    """Return `data` as text without a byte order mark. Raises `UnicodeDecodeError` for invalid bytes."""
    return data.decode(get_encoding(data)).removeprefix("\ufeff")
