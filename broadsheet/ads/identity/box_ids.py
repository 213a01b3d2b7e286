"""The format of box ids: `PAGE_ID#OCR_HASH[.OCCURRENCE]:BLOCK_ID`.

The id includes the hash of the OCR file, because a new OCR run reuses block ids for other text.
"""

import hashlib

HASH_LENGTH = 12


def hash_content(data: bytes) -> str:
    """Return the first `HASH_LENGTH` hexadecimal digits of the SHA-256 of `data`."""
    return hashlib.sha256(data).hexdigest()[:HASH_LENGTH]


def format_box_id(page_id: str, ocr_hash: str, block_id: str, occurrence: int) -> str:
    """Return the id of a box. `occurrence` counts from 1, and distinguishes blocks with a repeated or empty id."""
    if occurrence == 1:
        return f"{page_id}#{ocr_hash}:{block_id}"
    return f"{page_id}#{ocr_hash}.{occurrence}:{block_id}"


def parse_ocr_hash(page_id: str, box_id: str) -> str:
    """Return the hash of the OCR file from which the box `box_id` of the page `page_id` was parsed."""
    return box_id.removeprefix(f"{page_id}#")[:HASH_LENGTH]
