"""Assigns articles to the training, held-out and validation splits, and keeps copies of an article in one split.

A story is a set of articles that share a title or a canonical URL. `label local` computes the stories.
"""

import hashlib
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from broadsheet.annotation import selections
from broadsheet.tasks import LOCAL_NEWS
from broadsheet.workspace import parquet
from broadsheet.workspace.schemas import (
    ARTICLE_GROUND_TRUTH_TABLE,
    ARTICLE_PREDICTIONS_TABLE,
    ARTICLES_TABLE,
    STORIES_TABLE,
    TRANSLATED_ARTICLES_TABLE,
    TableSpec,
)
from broadsheet.workspace.workspace import Workspace

TRAINING, HELD_OUT, VALIDATION = range(3)  # The values of the column `part`.
HOLDOUT_BUCKET_COUNT = 10_000
IDENTITY_COLUMNS = ("article_id", "publisher", "canonical_url", "title_key")
MODEL_INPUT_COLUMNS = ("title", "snippet", "body", "url", "canonical_url", "language", "market")


def compute_article_hashes(articles: pa.Table) -> np.ndarray:
    """Return three int64 hashes for each article: of its title, of its publisher and id, and of its canonical URL.

    Two articles that share any hash are copies. An article whose URL is missing or is a front page has its title hash
    in place of the URL hash. Stored models depend on these values.

    Args:
        articles: A table with the `IDENTITY_COLUMNS`.
    """
    hashes = np.repeat(articles["title_key"].to_numpy(), 3).reshape(-1, 3)
    columns = (articles[name].to_pylist() for name in ("article_id", "publisher", "canonical_url"))
    for row, article_id, publisher, url in zip(hashes, *columns, strict=True):
        row[1] = _hash_text(f"{publisher}\n{article_id}")
        if url and ("/" in url or "?" in url):
            row[2] = _hash_text(url)
    return hashes


def contains_any_hash(hashes: np.ndarray, sorted_hashes: np.ndarray) -> np.ndarray:
    """Return, for each row of the matrix `hashes`, whether `sorted_hashes` contains any of its values."""
    if not len(sorted_hashes):
        return np.zeros(len(hashes), bool)
    indices = np.searchsorted(sorted_hashes, hashes).clip(max=len(sorted_hashes) - 1)
    return (sorted_hashes[indices] == hashes).any(axis=1)


def _hash_text(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little", signed=True)


@dataclass(frozen=True)
class ArticleSelector:
    """Selects the examples of a training run, one shard at a time.

    Attributes:
        workspace: The workspace with the articles and their weak labels.
        languages: The languages to include. An empty tuple includes all.
        include_translations: Whether to add the translations of training articles.
        holdout_fraction: The fraction of stories to hold out.
        validate_from: Articles published on or after this day form the validation split.
        teacher_table: The predictions of a teacher model, which also label articles without a weak label.
        trained_hashes: The sorted hashes of the articles that the teacher or the initial model was trained on.
        excluded_hashes: The sorted union of `compute_excluded_hashes` over all shards.
    """

    workspace: Workspace
    languages: tuple[str, ...]
    include_translations: bool
    holdout_fraction: float
    validate_from: date | None
    teacher_table: TableSpec | None
    trained_hashes: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    excluded_hashes: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))

    def compute_excluded_hashes(self, shard: str) -> np.ndarray:
        """Return the hashes and story ids of the trusted, audit and validation articles in `shard`.

        No copy of these articles may be trained on. They may have been added since the last `label local`.
        """
        articles = self._read_articles(shard, "label", "published")
        audit_ids = selections.read_selected_ids(self.workspace, LOCAL_NEWS.name, selections.AUDIT)
        is_audited = pc.is_in(articles["article_id"], pa.array(audit_ids, pa.string())).to_numpy()
        is_trusted = articles["label"].is_valid().to_numpy()
        excluded = articles.filter(is_trusted | is_audited | self._is_in_validation_period(articles))
        return np.concatenate([compute_article_hashes(excluded).ravel(), excluded["story"].to_numpy()])

    def select_examples(self, shard: str) -> tuple[pa.Table, np.ndarray]:
        """Return the examples of `shard`, and the hashes of the articles that the model will be trained on.

        The table has the `MODEL_INPUT_COLUMNS`, `source_language` (of a translation), `weak` (the weak label), `score`
        (the teacher's), `part` (the split) and `translated`. The hashes include those of held-out articles.
        """
        articles = self._read_articles(shard, *MODEL_INPUT_COLUMNS, "label", "published")
        articles = articles.append_column("score", self._read_teacher_scores(shard, articles["article_id"]))
        splits = self._assign_splits(articles)
        articles = articles.append_column("part", pa.array(splits))
        hashes = compute_article_hashes(articles)
        is_eligible = self._is_eligible(articles, splits, hashes)

        has_weak_label = articles["weak"].is_valid().to_numpy()
        sources = articles.filter(is_eligible & has_weak_label & (splits == TRAINING))
        translations = self._read_translations(shard, sources)
        is_source = pc.is_in(articles["article_id"], translations["source_id"].combine_chunks()).to_numpy()

        is_selected = is_eligible & self._has_requested_language(articles)
        examples = pa.concat_tables([articles.filter(is_selected), translations], promote_options="default")
        examples = examples.append_column("translated", examples["source_id"].is_valid())
        examples = examples.select([*MODEL_INPUT_COLUMNS, "source_language", "weak", "score", "part", "translated"])
        is_trained_on = (is_selected & (splits != VALIDATION)) | is_source
        return examples, hashes[is_trained_on].ravel()

    def _assign_splits(self, articles: pa.Table) -> np.ndarray:
        # A story id is a hash. No seed is used, so that a teacher was never trained on what its student holds out.
        buckets = articles["story"].to_numpy() % HOLDOUT_BUCKET_COUNT
        splits = np.where(buckets < self.holdout_fraction * HOLDOUT_BUCKET_COUNT, HELD_OUT, TRAINING)
        splits[self._is_in_validation_period(articles)] = VALIDATION
        return splits

    def _is_eligible(self, articles: pa.Table, splits: np.ndarray, hashes: np.ndarray) -> np.ndarray:
        """Return, for each article, whether it has a target and can be used in its split without leakage."""
        has_teacher_target = articles["score"].is_valid().to_numpy() & (splits == TRAINING)
        has_target = articles["weak"].is_valid().to_numpy() | has_teacher_target
        can_validate = articles["label"].is_null().to_numpy() & ~contains_any_hash(hashes, self.trained_hashes)
        hashes_and_stories = np.column_stack([hashes, articles["story"].to_numpy()])
        can_train = ~contains_any_hash(hashes_and_stories, self.excluded_hashes)
        return has_target & np.where(splits == VALIDATION, can_validate, can_train)

    def _has_requested_language(self, articles: pa.Table) -> np.ndarray:
        if not self.languages:
            return np.ones(len(articles), bool)
        return pc.is_in(articles["language"], pa.array(self.languages, pa.string())).to_numpy()

    def _is_in_validation_period(self, articles: pa.Table) -> np.ndarray:
        start = datetime.combine(self.validate_from or date.max, time.min, UTC)
        return pc.greater_equal(articles["published"], start).fill_null(False).to_numpy()

    def _read_articles(self, shard: str, *columns: str) -> pa.Table:
        """Return the `IDENTITY_COLUMNS` and `columns` of `shard`, with `weak` and `story`, sorted by id."""
        table = ARTICLES_TABLE.select(*dict.fromkeys((*IDENTITY_COLUMNS, *columns)))
        articles = self.workspace.read_table(table, shard).sort_by("article_id")
        ground_truth = self.workspace.read_table(ARTICLE_GROUND_TRUTH_TABLE, shard)
        stories = self.workspace.read_table(STORIES_TABLE, shard)
        weak_labels = parquet.lookup_column(articles["article_id"], ground_truth, "label")
        # The table omits an article whose story id is its `title_key`.
        story_ids = pc.coalesce(parquet.lookup_column(articles["article_id"], stories, "story"), articles["title_key"])
        return articles.append_column("weak", weak_labels).append_column("story", story_ids)

    def _read_teacher_scores(self, shard: str, article_ids: pa.ChunkedArray) -> pa.ChunkedArray:
        if self.teacher_table:
            predictions = self.workspace.read_table(self.teacher_table, shard)
        else:
            predictions = ARTICLE_PREDICTIONS_TABLE.schema.empty_table()
        return parquet.lookup_column(article_ids, predictions, "score")

    def _read_translations(self, shard: str, sources: pa.Table) -> pa.Table:
        """Return the translations of `sources` in the requested languages, with their sources' labels and splits."""
        if self.include_translations:
            translations = self.workspace.read_table(TRANSLATED_ARTICLES_TABLE, shard)
        else:
            translations = TRANSLATED_ARTICLES_TABLE.schema.empty_table()
        inherited_columns = {"weak": "weak", "part": "part", "market": "market", "source_language": "language"}
        for target_column, source_column in inherited_columns.items():
            values = parquet.lookup_column(translations["source_id"], sources, source_column)
            translations = translations.append_column(target_column, values)
        return translations.filter(self._has_requested_language(translations)).filter(pc.field("part").is_valid())
