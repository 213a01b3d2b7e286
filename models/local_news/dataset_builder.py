"""Converts the article shards to one file of tokenized examples, which the training workers memory-map."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from broadsheet.local_news.split import TRAINING, ArticleSelector
from broadsheet.local_news.text.snippets import MAX_SNIPPET_LENGTH, MAX_TEXT_LENGTH
from broadsheet.workspace.parquet import read_row_count
from broadsheet.workspace.schemas import ARTICLES_TABLE
from models.artifacts.directory import ModelDirectory
from models.local_news.article.batches import compute_balanced_weights
from models.local_news.article.dataset import build_example_dtype
from models.local_news.article.features import FIELDS
from models.local_news.article.lexicon import Lexicon
from models.local_news.article.preprocessing import ARTICLES_PER_PART, ArticlePreprocessor, build_lexicon_text
from models.local_news.article.topics import Topics
from models.local_news.model_directory import get_preprocessor_class
from models.local_news.recipe import LocalNewsRecipe
from models.training.task import ParallelMap

MAX_LEXICON_ARTICLES = 100_000
MAX_TOPIC_BODIES = 10_000  # They are sampled from the lexicon's articles.
NO_LABEL = -1  # The `label` of an example that has only a teacher's score.


@dataclass(frozen=True)
class DatasetInfo:
    """Describes a file of examples."""

    preprocessor: ArticlePreprocessor
    article_hashes: np.ndarray  # Of the training and held-out articles, sorted.
    translated_count: int
    fingerprint: str


class _TokenizedShard(NamedTuple):
    examples: np.ndarray
    article_hashes: np.ndarray
    translated_count: int
    digest: str


def build_dataset(
    selector: ArticleSelector,
    recipe: LocalNewsRecipe,
    init_model: ModelDirectory | None,
    output_path: Path,
    parallel_map: ParallelMap,
) -> DatasetInfo:
    """Write the rows that `selector` selects to `output_path`, as a NumPy array of `build_example_dtype`.

    The preprocessor is that of `init_model`, or is fitted on the training rows if `init_model` is None.
    """
    shards = selector.workspace.list_file_names(ARTICLES_TABLE)
    excluded_hashes = parallel_map(_find_excluded_hashes, shards, selector, activity="Finding trusted articles")
    selector = replace(selector, excluded_hashes=np.unique(np.concatenate(excluded_hashes)))
    if init_model:
        preprocessor = init_model.load_preprocessor(recipe.network)
    else:
        preprocessor = _sample_and_fit_preprocessor(shards, selector, recipe, parallel_map)
    tokenized_shards = parallel_map(_tokenize_shard, shards, selector, preprocessor, recipe, activity="Tokenising")
    _write_examples([shard.examples for shard in tokenized_shards], recipe.network.max_tokens, output_path)
    return DatasetInfo(
        preprocessor=preprocessor,
        article_hashes=np.unique(np.concatenate([shard.article_hashes for shard in tokenized_shards])),
        translated_count=sum(shard.translated_count for shard in tokenized_shards),
        fingerprint="".join(shard.digest for shard in tokenized_shards),
    )


def _find_excluded_hashes(shard: str, selector: ArticleSelector) -> np.ndarray:
    return selector.compute_excluded_hashes(shard)


def _sample_and_fit_preprocessor(
    shards: Sequence[str], selector: ArticleSelector, recipe: LocalNewsRecipe, parallel_map: ParallelMap
) -> ArticlePreprocessor:
    article_count = sum(read_row_count(selector.workspace.get_file_uri(ARTICLES_TABLE, shard)) for shard in shards)
    stride = article_count // MAX_LEXICON_ARTICLES + 1
    samples = parallel_map(_sample_training_rows, shards, selector, stride, activity="Sampling articles")
    # This single call runs remotely because it imports torch, which the driver must not.
    (preprocessor,) = parallel_map(_fit_preprocessor, [samples], recipe, activity="Fitting topics and the lexicon")
    return preprocessor


def _sample_training_rows(shard: str, selector: ArticleSelector, stride: int) -> pa.Table:
    """Return every `stride`-th training row of `shard`, with its body truncated to `MAX_TEXT_LENGTH` characters."""
    rows, _ = selector.select_examples(shard)
    training_rows = rows.filter(pc.field("part") == TRAINING)
    sample = training_rows.take(np.arange(0, len(training_rows), stride))
    bodies = pc.utf8_slice_codeunits(sample["body"].fill_null(""), 0, MAX_TEXT_LENGTH)
    return sample.drop_columns("body").append_column("body", bodies)


def _fit_preprocessor(samples: Sequence[pa.Table], recipe: LocalNewsRecipe) -> ArticlePreprocessor:
    from models.core.backbones import fetch_tokenizer

    config = recipe.network
    tokenizer = fetch_tokenizer(config.text)
    articles = [article for sample in samples for article in sample.to_pylist()]

    topics = None
    if config.topics:
        long_bodies = [article["body"] for article in articles if len(article["body"]) > MAX_SNIPPET_LENGTH]
        stride = len(long_bodies) // MAX_TOPIC_BODIES + 1
        topics = Topics.fit(long_bodies[::stride], config.topics)

    lexicon = None
    is_local = np.concatenate([_compute_targets(sample, recipe) for sample in samples]) > 0.5
    if config.lexicon and is_local.any() and not is_local.all():
        languages = np.array([article["language"] or "" for article in articles])
        weights = compute_balanced_weights(languages, is_local, recipe.articles.balance)
        lexicon = Lexicon.fit([build_lexicon_text(article) for article in articles], articles, is_local, weights)
    return get_preprocessor_class(config)(config, tokenizer, topics, lexicon)


def _compute_targets(rows: pa.Table, recipe: LocalNewsRecipe) -> np.ndarray:
    """Interpolate between each row's weak label and the teacher's score. If one is null, return the other."""
    weak_column = rows["weak"].cast("float32")
    teacher_column = rows["score"].cast("float32")
    weak_labels = pc.coalesce(weak_column, teacher_column).to_numpy()
    teacher_scores = pc.coalesce(teacher_column, weak_column).to_numpy()
    return weak_labels + recipe.articles.teacher_share * (teacher_scores - weak_labels)


def _tokenize_shard(
    shard: str, selector: ArticleSelector, preprocessor: ArticlePreprocessor, recipe: LocalNewsRecipe
) -> _TokenizedShard:
    rows, article_hashes = selector.select_examples(shard)
    examples = np.zeros(len(rows), build_example_dtype(preprocessor.config.max_tokens))
    for offset in range(0, len(rows), ARTICLES_PER_PART):
        inputs = preprocessor.build_inputs(rows.slice(offset, ARTICLES_PER_PART).to_pylist())
        for name, array in inputs.items():
            examples[name][offset : offset + len(array)] = array
    examples["sizes"] = np.stack([(examples["fields"] == field).sum(axis=1) for field in FIELDS], axis=1)
    examples["target"] = _compute_targets(rows, recipe)
    examples["label"] = rows["weak"].fill_null(NO_LABEL).to_numpy()
    examples["part"] = rows["part"].to_numpy()
    examples["language"] = rows["language"].fill_null("").to_numpy()
    translated_count = sum(rows["translated"].to_pylist())
    return _TokenizedShard(examples, article_hashes, translated_count, hashlib.sha256(examples.tobytes()).hexdigest())


def _write_examples(shard_examples: Sequence[np.ndarray], max_tokens: int, output_path: Path) -> None:
    """Concatenate `shard_examples` through a memory map, because together they may exceed the driver's memory."""
    example_count = sum(map(len, shard_examples))
    output = np.lib.format.open_memmap(output_path, "w+", build_example_dtype(max_tokens), (example_count,))
    offset = 0
    for examples in shard_examples:
        output[offset : offset + len(examples)] = examples
        offset += len(examples)
    output.flush()
