"""Encodes text in any language as hashed character n-grams and a few statistics.

There are n-grams of letters and n-grams of shapes. A shape is a character class, so that "Tel. 555" and "Tél. 318"
have the same shape n-grams. Stored models depend on every constant in this module.
"""

import unicodedata
from functools import cache

import numpy as np

from models.core.inputs import Inputs

MAX_TEXT_LENGTH = 400
PADDED_LENGTH = MAX_TEXT_LENGTH + 2  # With a space at each end.
LETTER_NGRAM_SIZES, LETTER_HASH_BITS = (3, 4, 5), 15
SHAPE_NGRAM_SIZES, SHAPE_HASH_BITS = (2, 3, 5), 12
NGRAM_BUCKET_COUNT = 2**LETTER_HASH_BITS + 2**SHAPE_HASH_BITS
HASH_MULTIPLIER = np.uint32(0x9E3779B1)
# Unicode general categories, and the punctuation marks that are a shape of their own.
SHAPES = ("L", "Lu", "N", "Z", "Sc", ".", ",", ":", "-", "!", "@", "/", "P", "other")
SHAPE_PUNCTUATION = ".,:-!@/"
TEXT_STATISTIC_COUNT = 3 + len(SHAPES)
MAX_CODE_POINT = 0xFFFF  # Characters beyond the Basic Multilingual Plane are all treated as this one.


def encode_texts(texts: list[str], areas: np.ndarray) -> Inputs:
    """Return the text inputs of boxes that have `texts` and `areas` (as fractions of the page).

    Returns:
        `ngrams`, the buckets of each box's letter n-grams and then of its shape n-grams, concatenated over all boxes;
        `ngram_counts`, [boxes, 2], the number of each kind; and `text_statistics`, [boxes, TEXT_STATISTIC_COUNT].
    """
    padded_texts = [f" {text[:MAX_TEXT_LENGTH]} " if text else "" for text in texts]
    code_points = np.array(padded_texts, f"U{PADDED_LENGTH}").view(np.uint32).reshape(len(texts), PADDED_LENGTH)
    letters, shapes = (table[code_points.clip(max=MAX_CODE_POINT)] for table in _build_lookup_tables())
    # [boxes, PADDED_LENGTH]: the number of characters from each position to the end of the padded text.
    remaining_lengths = np.array([len(text) for text in padded_texts])[:, None] - np.arange(PADDED_LENGTH)

    buckets = [_hash_ngrams(letters, size, LETTER_HASH_BITS) for size in LETTER_NGRAM_SIZES]
    buckets += [_hash_ngrams(shapes, size, SHAPE_HASH_BITS) + 2**LETTER_HASH_BITS for size in SHAPE_NGRAM_SIZES]
    is_complete = remaining_lengths[:, None] >= np.array([*LETTER_NGRAM_SIZES, *SHAPE_NGRAM_SIZES])[:, None]
    return {
        "ngrams": np.stack(buckets, axis=1)[is_complete].astype(np.int32),
        "ngram_counts": is_complete.sum(axis=2).reshape(len(texts), 2, len(LETTER_NGRAM_SIZES)).sum(axis=2),
        "text_statistics": _compute_statistics(texts, areas, _count_shapes(shapes, remaining_lengths)),
    }


def _hash_ngrams(symbols: np.ndarray, size: int, bits: int) -> np.ndarray:
    """Return the `bits`-bit hash of the n-gram of `size` symbols that starts at each position of `symbols`."""
    hashes = np.full_like(symbols, size)
    for offset in range(size):
        hashes[:, : symbols.shape[1] - offset] += symbols[:, offset:]
        hashes *= HASH_MULTIPLIER
    return hashes >> (32 - bits)


def _count_shapes(shapes: np.ndarray, remaining_lengths: np.ndarray) -> np.ndarray:
    """Return each text's character count per shape, [boxes, len(SHAPES)], without the two padding spaces."""
    bins = np.arange(len(shapes))[:, None] * len(SHAPES) + shapes[:, 1:]
    is_text = remaining_lengths[:, 1:] > 1
    return np.bincount(bins[is_text], minlength=len(shapes) * len(SHAPES)).reshape(-1, len(SHAPES))


def _compute_statistics(texts: list[str], areas: np.ndarray, shape_counts: np.ndarray) -> np.ndarray:
    """Return for each box whether it has text, the text's length, its font size and the fraction of each shape."""
    lengths = np.array([len(text) for text in texts])
    has_text = lengths > 0
    log_character_areas = np.log((areas + 1e-6) / lengths.clip(1))
    font_sizes = (log_character_areas + 10) / 2 * has_text
    shape_fractions = shape_counts / lengths.clip(1, MAX_TEXT_LENGTH)[:, None]
    columns = [has_text, np.log1p(lengths) / 3, font_sizes, 2 * np.sqrt(shape_fractions)]
    return np.column_stack(columns).astype(np.float32)


@cache
def _build_lookup_tables() -> tuple[np.ndarray, np.ndarray]:
    """Return two arrays by code point: the lower-case code point, with "0" for any digit, and the index in `SHAPES`."""
    characters = [chr(code_point) for code_point in range(MAX_CODE_POINT + 1)]
    letters = [ord("0" if character.isdigit() else character.lower()[0]) for character in characters]
    shapes = [_classify_character(character) for character in characters]
    return np.array(letters, np.uint32), np.array(shapes, np.uint32)


def _classify_character(character: str) -> int:
    """Return the index in `SHAPES` of the most specific shape of `character`."""
    if character in SHAPE_PUNCTUATION:
        return SHAPES.index(character)
    category = unicodedata.category(character)
    major_category = category[0].replace("M", "L")  # Combining marks count as letters.
    return next(SHAPES.index(name) for name in (category, major_category, "other") if name in SHAPES)
