"""OCR files and scans whose content depends on a seed, and page records, for tests of ingest and page identity."""

import random
import string

import numpy as np
from PIL import Image

from broadsheet.ads.ground_truth.areas import PageAnnotation
from tests.deliveries import build_alto, build_alto_block

AD_ANNOTATION = PageAnnotation(finished=True, ads=((0.0, 0.0, 1.0, 0.25),))


def build_ocr(seed, error_rate=0):
    """Return an ALTO page. All seeds share one layout, and `error_rate` is the fraction of letters that are misread."""
    content_rng = random.Random(seed)
    error_rng = random.Random(error_rate)

    def build_word():
        letters = content_rng.choices(string.ascii_lowercase, k=6)
        return "".join("x" if error_rng.random() < error_rate else letter for letter in letters)

    blocks = []
    for index in range(4):
        text = " ".join(build_word() for _ in range(25))
        blocks.append(build_alto_block(f"b{index}", text, (0, 500 * index, 1000, 400)))
    return build_alto(*blocks)


def build_scan(seed):
    """Return a grayscale image of 12 x 20 random cells."""
    cells = np.random.default_rng(seed).integers(0, 256, (20, 12), np.uint8)
    return Image.fromarray(cells).resize((300, 600), Image.Resampling.NEAREST)


def build_discovered_page(page_id, **fields):
    """Return a `DiscoveredPage` with `fields`, and with defaults for the other keys."""
    return {
        "page_id": page_id,
        "collection": "post",
        "source": "/post",
        "title": "Post",
        "issue_date": None,
        "page_number": None,
        "ocr_uri": None,
        "image_uri": None,
        "version": page_id,
        "logical_map": "{}",
        "alternate_ocr_uris": [],
        "alternate_scan_uris": [],
        "warnings": [],
        "metadata_count": 0,
        "scan_absent": False,
        **fields,
    }
