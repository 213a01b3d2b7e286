from typing import NamedTuple

import numpy as np
import pytest

from models.ads.context.text_features import LETTER_HASH_BITS, encode_texts


class NgramBuckets(NamedTuple):
    letters: list[int]
    shapes: list[int]


def hash_text(text, preceding_texts=()):
    """Return the n-gram buckets of `text`, encoded in one call with `preceding_texts`."""
    texts = [*preceding_texts, text]
    inputs = encode_texts(texts, np.full(len(texts), 0.01))
    start = inputs["ngram_counts"][:-1].sum()
    letter_count, shape_count = inputs["ngram_counts"][-1]
    buckets = inputs["ngrams"][start:].tolist()
    assert len(buckets) == letter_count + shape_count
    return NgramBuckets(buckets[:letter_count], buckets[letter_count:])


def test_case_and_digits_change_only_shape_ngrams():
    capitalized, lower_case = hash_text("Tel. 555"), hash_text("tel. 318")
    assert capitalized.letters == lower_case.letters
    assert capitalized.shapes != lower_case.shapes


def test_accents_change_only_letter_ngrams():
    english, french = hash_text("Tel. 555"), hash_text("Tél. 318")
    assert english.letters != french.letters
    assert english.shapes == french.shapes


def test_letter_and_shape_buckets_are_disjoint():
    buckets = hash_text("Tel. 555")
    assert max(buckets.letters) < 2**LETTER_HASH_BITS <= min(buckets.shapes)


@pytest.mark.parametrize("preceding_texts", [[], ["新聞 🙂\0" * 500, ""]])
def test_buckets_match_those_of_stored_models(preceding_texts):
    buckets = hash_text("A1", preceding_texts)
    assert buckets.letters == [17077, 14826, 15933]
    assert buckets.shapes == [35291, 33730, 36260, 32838, 32936]


def test_empty_text_has_no_ngrams():
    assert hash_text("") == NgramBuckets([], [])
