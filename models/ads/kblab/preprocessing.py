"""The KBLab network's inputs: square images of each box and of the page, and token ids."""

import numpy as np
from PIL import Image
from tokenizers import Tokenizer

from models.ads.preprocessing import PagePreprocessor
from models.ads.recipe import KblabConfig
from models.core.inputs import NO_TOKEN, Inputs

MAX_CHARACTERS_PER_TOKEN = 32  # An upper bound, with which a long text is truncated before it is tokenized.


class KblabPreprocessor(PagePreprocessor):
    """Builds the inputs of `KblabNetwork`."""

    max_boxes_per_part = 512

    def __init__(self, config: KblabConfig, tokenizer: Tokenizer | None) -> None:
        self.config = config
        self.tokenizer = tokenizer
        self.scan_size = config.scan_size if config.crop or config.page else None
        if tokenizer:
            tokenizer.no_padding()
            tokenizer.enable_truncation(config.max_tokens)

    def encode_scan(self, scan: Image.Image | None) -> np.ndarray:
        return self._crop_rectangles(scan if self.config.page else None, [[0, 0, 1, 1]])

    def encode_boxes(self, scan: Image.Image | None, position: np.ndarray, texts: list[str]) -> Inputs:
        crops = self._crop_rectangles(scan if self.config.crop else None, position.tolist())
        return {"crops": crops, "tokens": self.tokenize_texts(texts)}

    def tokenize_texts(self, texts: list[str]) -> np.ndarray:
        """Return the token ids, [texts, max_tokens], padded with `NO_TOKEN`. Without a tokenizer, no columns."""
        if not self.tokenizer:
            return np.empty((len(texts), 0), np.int32)
        tokens = np.full((len(texts), self.config.max_tokens), NO_TOKEN, np.int32)
        tokens[:, 0] = 0  # A tokenizer without special tokens returns no token for an empty text.
        max_text_length = self.config.max_tokens * MAX_CHARACTERS_PER_TOKEN
        for row, text in zip(tokens, texts, strict=True):
            token_ids = self.tokenizer.encode(text[:max_text_length]).ids
            row[: len(token_ids)] = token_ids
        return tokens

    def _crop_rectangles(self, scan: Image.Image | None, rectangles: list[list[float]]) -> np.ndarray:
        """Return each rectangle of `scan` as a square RGB image of side `config.image_size`."""
        size = self.config.image_size
        if scan is None:
            return np.empty((0, size, size, 3), np.uint8)
        crops = np.empty((len(rectangles), size, size, 3), np.uint8)
        for crop, (x, y, width, height) in zip(crops, rectangles, strict=True):
            left, right = _to_pixel_interval(x, width, scan.width)
            top, bottom = _to_pixel_interval(y, height, scan.height)
            resized_crop = scan.crop((left, top, right, bottom)).resize((size, size), Image.Resampling.BILINEAR)
            crop[:] = np.asarray(resized_crop.convert("RGB"))
        return crops


def _to_pixel_interval(start: float, length: float, pixel_count: int) -> tuple[int, int]:
    """Convert an interval in fractions to a non-empty range of whole pixels within [0, `pixel_count`]."""
    low = min(round(start * pixel_count), pixel_count - 1)
    high = max(round((start + length) * pixel_count), low + 1)
    return low, min(high, pixel_count)
