"""An article's topics field: its most frequent names, its terms of highest TF-IDF, and its LDA topic's top words."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property

import numpy as np

from broadsheet.local_news.text import snippets

MAX_VOCABULARY_SIZE = 20_000
MAX_DOCUMENT_FREQUENCY = 0.2  # A word in a larger fraction of the bodies is excluded from the vocabulary.
# The number of entries of each kind in the topics field.
NAME_COUNT = 2
TERM_COUNT = 3
TOPIC_WORD_COUNT = 2
# Sequences of capitalized words within a sentence, and Japanese names of places, offices and schools.
NAME_PATTERN = re.compile(
    r"(?<=[a-zß-ÿ,] )[A-ZÀ-Þ]\w+(?: [A-ZÀ-Þ]\w+){1,3}"
    f"|[{snippets.HAN}{snippets.KATAKANA}]{{1,8}}[都道府県市区町村署校駅]"
)


@dataclass(frozen=True)
class Topics:
    """A vocabulary with its IDF and an LDA model. The field names are the keys of `topics.json`.

    All fields are empty if it was fitted on too few bodies. `extract_topics` then returns only names.
    """

    terms: list[str]  # The vocabulary.
    idf: list[float]  # For each term.
    affinity: list[list[float]]  # [terms, topics]: the probability of the topic, given the term.
    leading: list[list[str]]  # For each topic, its TOPIC_WORD_COUNT most probable terms.

    @classmethod
    def fit(cls, bodies: Sequence[str], topic_count: int) -> Topics:
        """Fit the vocabulary and an LDA model with `topic_count` topics on `bodies`."""
        from sklearn.decomposition import LatentDirichletAllocation
        from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer

        vectorizer = CountVectorizer(
            analyzer=snippets.extract_words, min_df=2, max_df=MAX_DOCUMENT_FREQUENCY, max_features=MAX_VOCABULARY_SIZE
        )
        try:
            counts = vectorizer.fit_transform(body[: snippets.MAX_TEXT_LENGTH] for body in bodies)
        except ValueError:  # No word's document frequency is between `min_df` and `max_df`.
            return cls([], [], [], [])
        terms = vectorizer.get_feature_names_out()
        weights = LatentDirichletAllocation(topic_count, max_iter=5, random_state=0).fit(counts).components_
        top_term_indices = np.argsort(-weights, axis=1, kind="stable")[:, :TOPIC_WORD_COUNT]
        return cls(
            terms=terms.tolist(),
            idf=TfidfTransformer().fit(counts).idf_.round(3).tolist(),
            affinity=(weights / weights.sum(axis=0)).T.round(2).tolist(),
            leading=terms[top_term_indices].tolist(),
        )

    @classmethod
    def from_bytes(cls, data: bytes) -> Topics:
        """Deserialize the result of `to_bytes`."""
        return cls(**json.loads(data))

    def to_bytes(self) -> bytes:
        """Serialize the fields as JSON."""
        return json.dumps(asdict(self), separators=(",", ":")).encode()

    def extract_topics(self, body: str) -> str:
        """Return the text of the topics field for `body`."""
        body = body[: snippets.MAX_TEXT_LENGTH]
        names = [name for name, _ in Counter(NAME_PATTERN.findall(body)).most_common(NAME_COUNT)]
        name_text = " ".join(names).lower()
        keywords = [keyword for keyword in dict.fromkeys(self._select_keywords(body)) if keyword not in name_text]
        return " ".join(names + keywords)

    def _select_keywords(self, body: str) -> list[str]:
        """Return the terms of `body` with the highest TF-IDF, and then the top words of its most probable topic."""
        occurrences = [self._term_indices[word] for word in snippets.extract_words(body) if word in self._term_indices]
        if not occurrences:
            return []
        indices, counts = np.unique(occurrences, return_counts=True)
        top_indices = indices[np.argsort(-counts * self._idf_array[indices], kind="stable")[:TERM_COUNT]]
        topic_index = np.argmax(counts @ self._affinity_array[indices])
        return [self.terms[index] for index in top_indices] + self.leading[topic_index]

    @cached_property
    def _term_indices(self) -> dict[str, int]:
        return {term: index for index, term in enumerate(self.terms)}

    @cached_property
    def _idf_array(self) -> np.ndarray:
        return np.array(self.idf)

    @cached_property
    def _affinity_array(self) -> np.ndarray:
        return np.array(self.affinity)
