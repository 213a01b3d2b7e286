"""Decides whether two sets of boxes are OCR runs of the same page."""

import math
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, ReadOnly

import numpy as np

from broadsheet.workspace.records import RectangleFields

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

MAX_CHUNK_LENGTH = 200  # In characters.
MAX_QUERY_CHUNKS = 100
MAX_DISTANCE = 0.05  # In fractions of the page. A rescan may be cropped differently.
MIN_CHUNK_SIMILARITY = 0.12  # The cosine similarity of two chunks' character 4-grams.
TIE_RATIO = 0.99  # A similarity of at least this fraction of the highest one also counts as the highest.
MIN_TEXT_OVERLAP = 0.6
MAX_EDGE_OFFSET = 0.01  # In fractions of the page.
MIN_LAYOUT_OVERLAP = 0.8


class TextBox(RectangleFields):
    """The keys of a box that are compared. A `ParsedBox` and a `BoxRecord` both have them."""

    text: ReadOnly[str | None]


class _Chunks(NamedTuple):
    """A page's text in chunks of at most `MAX_CHUNK_LENGTH` characters, and the rectangle of each chunk."""

    texts: list[str]
    rectangles: np.ndarray


def compare_text(first_boxes: Sequence[TextBox], second_boxes: Sequence[TextBox]) -> bool | None:
    """Return whether two pages have the same text in the same positions, or None if either has no text."""
    overlap = compute_text_overlap(first_boxes, second_boxes)
    return None if overlap is None else overlap >= MIN_TEXT_OVERLAP


def compute_text_overlap(first_boxes: Sequence[TextBox], second_boxes: Sequence[TextBox]) -> float | None:
    """Return the fraction of one page's text whose closest match on the other page is at the same position.

    Character n-grams tolerate OCR errors, and the position test rules out pages that only share a vocabulary. The
    larger of the two directions is returned, because one OCR run may find text that the other missed. The result is
    None if either page has no text.
    """
    first_chunks = _split_into_chunks(first_boxes)
    second_chunks = _split_into_chunks(second_boxes)
    if not first_chunks.texts or not second_chunks.texts:
        return None
    first_vectors = _encode_texts(first_chunks.texts)
    second_vectors = _encode_texts(second_chunks.texts)
    return max(
        _compute_matched_fraction(first_chunks, first_vectors, second_chunks, second_vectors),
        _compute_matched_fraction(second_chunks, second_vectors, first_chunks, first_vectors),
    )


def _encode_texts(texts: list[str]) -> csr_matrix:
    """Return a unit vector of hashed character 4-grams for each of `texts`."""
    from sklearn.feature_extraction.text import HashingVectorizer  # The import takes a second.

    vectorizer = HashingVectorizer(analyzer="char", ngram_range=(4, 4), binary=True, alternate_sign=False)
    return vectorizer.transform(f"  {text}  " for text in texts)


def _compute_matched_fraction(
    query: _Chunks, query_vectors: csr_matrix, target: _Chunks, target_vectors: csr_matrix
) -> float:
    """Return the fraction of the text of `query` whose most similar chunk of `target` is within `MAX_DISTANCE`."""
    lengths = np.array([len(text) for text in query.texts])
    sample_indices = np.arange(0, len(lengths), math.ceil(len(lengths) / MAX_QUERY_CHUNKS))
    similarities = (query_vectors[sample_indices] @ target_vectors.T).toarray()
    is_neighbor = _find_neighbors(query.rectangles[sample_indices], target.rectangles)
    max_neighbor_similarities = np.where(is_neighbor, similarities, 0).max(axis=1)
    required_similarities = np.maximum(TIE_RATIO * similarities.max(axis=1), MIN_CHUNK_SIMILARITY)
    is_matched = max_neighbor_similarities >= required_similarities
    return float(np.average(is_matched, weights=lengths[sample_indices]))


def has_same_layout(first_boxes: Sequence[TextBox], second_boxes: Sequence[TextBox]) -> bool:
    """Return whether `MIN_LAYOUT_OVERLAP` of the boxes of each page have a box with the same edges on the other."""
    if not first_boxes or not second_boxes:
        return False
    from scipy.spatial import KDTree

    first_rectangles = _stack_rectangles(first_boxes)
    second_rectangles = _stack_rectangles(second_boxes)
    for query, target in ((first_rectangles, second_rectangles), (second_rectangles, first_rectangles)):
        offsets, _ = KDTree(target).query(query, p=np.inf)
        if np.mean(offsets <= MAX_EDGE_OFFSET) < MIN_LAYOUT_OVERLAP:
            return False
    return True


def _stack_rectangles(boxes: Sequence[TextBox]) -> np.ndarray:
    return np.array([(box["x"], box["y"], box["width"], box["height"]) for box in boxes])


def _split_into_chunks(boxes: Sequence[TextBox]) -> _Chunks:
    """Split each box's letters and digits into chunks, each with its horizontal strip of the box."""
    texts = []
    rectangles = []
    for box in boxes:
        text = re.sub(r"[\W_]+", "", (box["text"] or "").casefold())
        chunk_count = math.ceil(len(text) / MAX_CHUNK_LENGTH)
        for index in range(chunk_count):
            start = index * len(text) // chunk_count
            end = (index + 1) * len(text) // chunk_count
            texts.append(text[start:end])
            strip_height = box["height"] / chunk_count
            rectangles.append((box["x"], box["y"] + index * strip_height, box["width"], strip_height))
    return _Chunks(texts, np.array(rectangles))


def _find_neighbors(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return a matrix that is true where a rectangle of `first` is within `MAX_DISTANCE` of one of `second`."""
    first_start = first[:, None, :2]
    first_end = first_start + first[:, None, 2:]
    second_start = second[None, :, :2]
    second_end = second_start + second[None, :, 2:]
    gaps = np.maximum(first_start - second_end, second_start - first_end)
    return (gaps <= MAX_DISTANCE + 1e-9).all(axis=2)
