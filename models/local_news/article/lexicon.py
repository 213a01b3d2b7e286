"""Two logistic regressions that complement the encoder: on place mentions, and on those plus character n-grams.

A small encoder covers few town names and represents rare words poorly. Place mentions also generalize to languages that
are not in the training set.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors.numpy

from broadsheet.local_news.text.place_mentions import (
    find_place_names,
    find_place_names_and_stems,
    get_domestic_countries,
)
from broadsheet.local_news.text.snippets import ArticleText

# Stored models depend on these two.
NGRAM_BUCKET_COUNT = 1 << 20
NGRAM_SIZE_RANGE = (2, 5)
L2_PENALTY = 0.25
PLACE_FEATURE_COUNT = 4


@dataclass(frozen=True)
class Lexicon:
    """The fitted models. The field names are the keys of `lexicon.safetensors`."""

    idf: np.ndarray  # For each n-gram bucket. Zero if it occurred in fewer than two articles.
    by_places: np.ndarray  # The first model: the weights of the place features, and then the intercept.
    by_both: np.ndarray  # The second model: the weights of the n-gram buckets, and then as in `by_places`.

    @classmethod
    def fit(
        cls, texts: list[str], articles: Sequence[ArticleText], is_local: np.ndarray, weights: np.ndarray
    ) -> Lexicon:
        """Fit both models on `texts`, with sample `weights`. `articles` provides each text's language and market."""
        from scipy import sparse
        from sklearn.linear_model import LogisticRegression

        def fit_coefficients(features: Any) -> np.ndarray:
            model = LogisticRegression(alpha=L2_PENALTY, max_iter=200).fit(features, is_local, weights)
            return np.append(model.coef_[0], model.intercept_).astype(np.float32)

        ngram_counts = _count_ngrams(texts)
        document_counts = np.bincount(ngram_counts.indices, minlength=NGRAM_BUCKET_COUNT)
        idf = np.log((1 + len(texts)) / (1 + document_counts)) + 1
        idf = np.where(document_counts > 1, idf, 0).astype(np.float32)
        place_features = _compute_place_features(texts, articles)
        all_features = sparse.hstack([_apply_tf_idf(ngram_counts, idf), place_features], "csr")
        return cls(idf, fit_coefficients(place_features), fit_coefficients(all_features))

    @classmethod
    def from_bytes(cls, data: bytes) -> Lexicon:
        """Deserialize the result of `to_bytes`."""
        return cls(**safetensors.numpy.load(data))

    def to_bytes(self) -> bytes:
        """Serialize the fields in the safetensors format."""
        return safetensors.numpy.save(vars(self))

    def compute_logits(self, texts: list[str], articles: Sequence[ArticleText]) -> np.ndarray:
        """Return the logits, [articles, 2], of the models `by_places` and `by_both`."""
        feature_count = len(self.by_places) - 1  # A stored model may have fewer than PLACE_FEATURE_COUNT.
        place_features = _compute_place_features(texts, articles)[:, :feature_count]
        dense_features = np.column_stack([place_features, np.ones(len(texts))])
        ngram_logits = _apply_tf_idf(_count_ngrams(texts), self.idf) @ self.by_both[:NGRAM_BUCKET_COUNT]
        combined_logits = ngram_logits + dense_features @ self.by_both[NGRAM_BUCKET_COUNT:]
        return np.column_stack([dense_features @ self.by_places, combined_logits]).astype(np.float32)


def _count_ngrams(texts: list[str]) -> Any:
    """Return a sparse matrix of counts, [texts, NGRAM_BUCKET_COUNT]."""
    from sklearn.feature_extraction.text import HashingVectorizer

    vectorizer = HashingVectorizer(
        analyzer="char_wb",
        ngram_range=NGRAM_SIZE_RANGE,
        n_features=NGRAM_BUCKET_COUNT,
        alternate_sign=False,
        norm=None,
        dtype=np.float32,
    )
    return vectorizer.transform(texts)


def _apply_tf_idf(counts: Any, idf: np.ndarray) -> Any:
    """Return the L2-normalized sublinear TF-IDF of the sparse matrix `counts`, which is overwritten."""
    from sklearn.preprocessing import normalize

    counts.data = (1 + np.log(counts.data)) * idf[counts.indices]
    return normalize(counts)


def _compute_place_features(texts: list[str], articles: Sequence[ArticleText]) -> np.ndarray:
    """Return binary features, [texts, PLACE_FEATURE_COUNT]. They are zero for an article without a known country."""
    features = np.zeros((len(texts), PLACE_FEATURE_COUNT), np.float32)
    for row, text, article in zip(features, texts, articles, strict=True):
        language = article.get("source_language") or article.get("language")  # A translation keeps its source's.
        countries = get_domestic_countries(language, article.get("market"))
        if not countries:
            continue
        domestic_names, stems = find_place_names_and_stems(text, countries)
        foreign_names = find_place_names(text, None) - domestic_names
        # A stem is a domestic name from which a word of the text is derived, such as "Hamburg" in "Hamburgerin".
        row[:] = len(domestic_names) > 0, len(domestic_names) > 1, len(foreign_names) > 0, len(stems) > 0
    return features
