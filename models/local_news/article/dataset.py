"""The tokenized articles of a training run."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from models.core.inputs import NO_TOKEN, Inputs
from models.local_news.article.features import FIELDS, SNIPPET, TITLE, TOPICS, URL
from models.local_news.recipe import ArticleSettings


def build_example_dtype(max_tokens: int) -> np.dtype:
    """Return the structured type of one tokenized article."""
    return np.dtype(
        [
            ("tokens", "i4", max_tokens),
            ("fields", "i1", max_tokens),  # The field of each token, or -1 for a start token or padding.
            ("sizes", "i2", len(FIELDS)),  # The token count of each field.
            ("evidence", "f4", 2),  # The lexicon's two logits.
            ("target", "f4"),  # The training target, in [0, 1].
            ("label", "i1"),  # The weak label, or -1 if only a teacher provides `target`.
            ("part", "i1"),  # The split: TRAINING, HELD_OUT or VALIDATION.
            ("language", "S3"),
        ]
    )


@dataclass(frozen=True)
class ArticleDataset:
    """Builds network inputs from `rows`, a memory-mapped array of `build_example_dtype`."""

    rows: np.ndarray
    # Returns a frozen encoder's cached hidden states for row indices. It is set only if no field is ever dropped.
    read_states: Callable[[np.ndarray], np.ndarray] | None = None

    def build_inputs(self, indices: np.ndarray, is_dropped: np.ndarray) -> Inputs:
        """Return the inputs of the rows `indices`, without the fields that `is_dropped`, [indices, fields], marks."""
        rows = self.rows[indices]
        if self.read_states:
            return {"tokens": rows["tokens"], "evidence": rows["evidence"], "states": self.read_states(indices)}
        is_token_dropped = np.take_along_axis(is_dropped, rows["fields"].clip(0), axis=1) & (rows["fields"] >= 0)
        kept_first = np.argsort(is_token_dropped, axis=1, kind="stable")
        tokens = np.take_along_axis(np.where(is_token_dropped, NO_TOKEN, rows["tokens"]), kept_first, axis=1)
        return {"tokens": tokens, "evidence": rows["evidence"]}

    def draw_dropped_fields(
        self, indices: np.ndarray, settings: ArticleSettings, rng: np.random.Generator
    ) -> np.ndarray:
        """Return a random mask, [indices, fields], of the fields to drop. A row without a title keeps its text."""
        is_dropped = np.zeros((len(indices), len(FIELDS)), bool)
        is_dropped[:, URL] = rng.random(len(indices)) < settings.drop_url
        has_title = self.rows["sizes"][indices, TITLE] > 0
        is_text_dropped = (rng.random(len(indices)) < settings.drop_text) & has_title
        is_dropped[:, SNIPPET] = is_text_dropped
        is_dropped[:, TOPICS] = is_text_dropped
        return is_dropped
