"""The context network's inputs: one greyscale page image with normalized illumination, and hashed n-grams."""

import numpy as np
from PIL import Image, ImageFilter, ImageOps
from tokenizers import Tokenizer

from models.ads.context.text_features import encode_texts
from models.ads.preprocessing import PagePreprocessor
from models.ads.recipe import ContextConfig
from models.core.inputs import Inputs

PATCH_SIZE = 64  # In pixels. The paper's grey level is estimated as the maximum over 3x3 patches.
MIN_PAPER_LEVEL = 64
CACHE_KEY_PREFIX = "context-1"  # Increase the number when a scan would give another result of `encode_scan`.


class ContextPreprocessor(PagePreprocessor):
    """Builds the inputs of `ContextNetwork` and `DetectorNetwork`."""

    max_boxes_per_part = 1024
    is_greyscale = True  # Colour correlates more with the title and the period than with the label.

    def __init__(self, config: ContextConfig, tokenizer: Tokenizer | None = None) -> None:
        self.config = config
        self.scan_size = config.image_size if config.page else None
        width, height = config.canvas_size
        self.cache_key = f"{CACHE_KEY_PREFIX}-{width}x{height}" if config.page else None

    def encode_scan(self, scan: Image.Image | None) -> np.ndarray:
        width, height = self.config.canvas_size
        if scan is None:
            return np.empty((0, height, width, 1), np.uint8)
        resized_scan = scan.resize((width, height), Image.Resampling.BILINEAR)
        return np.array(_normalize_illumination(resized_scan))[None, :, :, None]

    def encode_boxes(self, scan: Image.Image | None, position: np.ndarray, texts: list[str]) -> Inputs:
        if not self.config.text:
            texts = [""] * len(texts)
        return encode_texts(texts, areas=position[:, 2] * position[:, 3])


def _normalize_illumination(scan: Image.Image) -> Image.Image:
    """Return `scan` with white paper and black ink, which removes yellowing and the uneven exposure of microfilm."""
    levels = np.asarray(scan)
    strip_maxima = levels.reshape(-1, PATCH_SIZE, scan.width).max(axis=1)
    patch_maxima = strip_maxima.reshape(-1, scan.width // PATCH_SIZE, PATCH_SIZE).max(axis=2)
    paper = Image.fromarray(patch_maxima.clip(MIN_PAPER_LEVEL)).filter(ImageFilter.MaxFilter(3))
    paper_levels = np.asarray(paper.resize(scan.size, Image.Resampling.BILINEAR))
    normalized_levels = (levels * (np.float32(255) / paper_levels)).clip(max=255).astype(np.uint8)
    return ImageOps.autocontrast(Image.fromarray(normalized_levels), cutoff=(1, 0))
