"""Plans the translations for `label local`, requests the missing ones, and reads them from the workspace's cache."""

import math
from collections.abc import Callable

import pyarrow as pa
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from broadsheet.local_news.ground_truth.config import ENGLISH, TranslationBackend, WeakLabelConfig
from broadsheet.local_news.text.snippets import MAX_SNIPPET_LENGTH, build_snippet
from broadsheet.workspace.schemas import (
    ARTICLE_PREDICTIONS_TABLE,
    ARTICLES_TABLE,
    TRANSLATION_REQUESTS_TABLE,
    TRANSLATIONS_TABLE,
    TableSpec,
)
from broadsheet.workspace.workspace import Workspace
from spark_etl.workspace_io import read_table, write_shards

REQUESTS_PER_FILE = 64  # The results are stored per file, so this bounds the work that an interruption loses.
TRANSLATED_FIELDS = ("title", "snippet")


class TranslationPlan:
    """The translations that one run of `label local` needs.

    A passage is a row with the `text` of an article's title or snippet, the `step` that needs its translation, and the
    `source` and `target` languages. Forward passages have an article's original text. Return passages are the second
    half of back translation, from English to the original language.
    """

    def __init__(
        self,
        articles: DataFrame,
        workspace: Workspace,
        scratch: Workspace,
        backend: TranslationBackend,
        config: WeakLabelConfig,
        steps: list[str],
    ) -> None:
        """Select the passages that `steps` need.

        Args:
            articles: The articles with their weak labels after the publisher step.
            workspace: Contains the articles' texts and the cache.
            scratch: Receives the request files and the English translations to score.
        """
        self._spark = articles.sparkSession
        self._workspace = workspace
        self._scratch = scratch
        self._backend = backend
        self._article_locales = articles.select("article_id", "language", "market")
        text_table = ARTICLES_TABLE.select("article_id", "title", "snippet", "body")
        texts = read_table(self._spark, workspace, text_table, transform=_build_snippets)
        selected_articles = _select_articles(articles, config).where(F.col("step").isin(steps))
        self._forward_passages = (
            selected_articles.join(texts, ["article_id", "shard"])
            .select("*", F.posexplode(F.array(*TRANSLATED_FIELDS)).alias("field_index", "text"))
            .drop(*TRANSLATED_FIELDS)
            .where("text != ''")
            .localCheckpoint()
        )
        self._cache = self._read_cache()

    def count_max_calls(self) -> int:
        """Return an upper bound on the number of translator calls that `translate_missing` makes."""
        forward_count = self._find_missing_requests(self._forward_passages).count()
        known_return_count = self._find_missing_requests(self._build_return_passages()).count()
        # A return passage is unknown until its forward passage is translated, and counts as one call.
        unknown_return_count = self._find_missing_requests(self._select_passages("back_translation")).count()
        return forward_count + known_return_count + unknown_return_count

    def translate_missing(self) -> int:
        """Translate the passages that are not cached. Return the number of texts that still have no translation."""
        self._request_translations(self._forward_passages)
        self._request_translations(self._build_return_passages())
        all_passages = self._forward_passages.unionByName(self._build_return_passages())
        return self._find_missing_requests(all_passages).count()

    def score_english_translations(self, score_articles: Callable[[Workspace], TableSpec]) -> DataFrame:
        """Return `article_id` and the `score` that `score_articles` gives the article's English translation."""
        translations = self._assemble_articles(self._select_passages("cross_lingual")).drop("language")
        # The original language and market determine which place names are domestic.
        translations = translations.join(self._article_locales, "article_id")
        null_columns = {name: F.lit(None) for name in ARTICLES_TABLE.schema.names if name not in translations.columns}
        write_shards(translations.withColumns(null_columns), self._scratch, ARTICLES_TABLE)
        has_articles = bool(self._scratch.list_file_names(ARTICLES_TABLE))
        prediction_table = score_articles(self._scratch) if has_articles else ARTICLE_PREDICTIONS_TABLE
        return read_table(self._spark, self._scratch, prediction_table).select("article_id", "score")

    def build_augmented_articles(self) -> DataFrame:
        """Return the front and back translations as rows of `TRANSLATED_ARTICLES_TABLE`, with `shard` and `step`."""
        passages = self._select_passages("front_translation").unionByName(self._build_return_passages())
        # An example is "123#front#de".
        translation_id = F.concat_ws("#", "article_id", F.substring_index("step", "_", 1), "language")
        articles = self._assemble_articles(passages)
        return articles.withColumns({"source_id": F.col("article_id"), "article_id": translation_id})

    def _select_passages(self, step: str) -> DataFrame:
        return self._forward_passages.where(F.col("step") == step)

    def _build_return_passages(self) -> DataFrame:
        """Return a passage in the opposite direction for each back-translation passage that is cached."""
        translated = self._join_cache(self._select_passages("back_translation")).where("translation is not null")
        replacements = {"source": "target", "target": "source", "text": "translation"}
        columns = [F.col(replacements.get(name, name)).alias(name) for name in self._forward_passages.columns]
        return translated.select(*columns)

    def _request_translations(self, passages: DataFrame) -> None:
        """Send the `passages` that are not cached to the translator, and read the cache again."""
        requests = self._find_missing_requests(passages).localCheckpoint()
        request_count = requests.count()
        if request_count == 0:
            return
        file_count = math.ceil(request_count / REQUESTS_PER_FILE)
        file_name = F.pmod(F.xxhash64("key"), F.lit(file_count)).cast("string")
        write_shards(requests.withColumn("shard", file_name), self._scratch, TRANSLATION_REQUESTS_TABLE)
        file_names = self._scratch.list_file_names(TRANSLATION_REQUESTS_TABLE)
        self._backend.translate_files(
            [self._scratch.get_file_uri(TRANSLATION_REQUESTS_TABLE, name) for name in file_names]
        )
        self._cache = self._read_cache()

    def _read_cache(self) -> DataFrame:
        """Return the cached translations. The failures that 0.6.0 cached as null are excluded, and so are retried."""
        translations = read_table(self._spark, self._workspace, TRANSLATIONS_TABLE).where("translation != ''")
        return translations.groupBy("key").agg(F.min("translation").alias("translation")).localCheckpoint()

    def _join_cache(self, passages: DataFrame) -> DataFrame:
        """Add the cache `key` and `translation`, which is null if it is not cached. Stored keys depend on this."""
        request = F.concat_ws("\n", F.lit(self._backend.translator_id), "source", "target", "text")
        key = F.left(F.sha2(request, 256), F.lit(32))
        return passages.withColumn("key", key).join(self._cache, "key", "left")

    def _find_missing_requests(self, passages: DataFrame) -> DataFrame:
        """Return a row of `TRANSLATION_REQUESTS_TABLE` for each distinct key of `passages` that is not cached."""
        missing_passages = self._join_cache(passages).where("translation is null")
        return missing_passages.select(*TRANSLATION_REQUESTS_TABLE.schema.names).distinct()

    def _assemble_articles(self, passages: DataFrame) -> DataFrame:
        """Return the translated `title` and `snippet` for each article, step and target `language` of `passages`."""
        translated = self._join_cache(passages).where("translation is not null")
        fields = [
            F.max(F.when(F.col("field_index") == index, F.col("translation"))).alias(name)
            for index, name in enumerate(TRANSLATED_FIELDS)
        ]
        return translated.groupBy("article_id", "shard", "step", F.col("target").alias("language")).agg(*fields)


def _build_snippets(articles: pa.Table) -> pa.Table:
    """Return `article_id`, `title`, and a `snippet` of at most `MAX_SNIPPET_LENGTH` characters."""
    snippets = [build_snippet(article)[:MAX_SNIPPET_LENGTH] for article in articles.to_pylist()]
    return articles.select(["article_id", "title"]).append_column("snippet", pa.array(snippets, pa.string()))


def _select_articles(articles: DataFrame, config: WeakLabelConfig) -> DataFrame:
    """Return `article_id`, `shard`, `step`, `source` and `target` for each forward translation of an article."""
    # An article outside the catalogue is not translated, because distant supervision labels it later.
    labelled = articles.where("in_catalog and weak_label is not null and language is not null")
    non_english = labelled.where(F.col("language") != ENGLISH)
    local_english = labelled.where((F.col("language") == ENGLISH) & (F.col("weak_label") == 1))
    languages = config.target_languages
    if not languages:
        languages = tuple(sorted(row["language"] for row in non_english.select("language").distinct().collect()))
    front_languages = [language for language in languages if language != ENGLISH]
    front_sample = _sample_by_language(local_english, config.max_augmentation_count)
    back_sample = _sample_by_language(non_english, config.max_augmentation_count)
    return (
        _assign_targets(non_english, "cross_lingual", [ENGLISH])
        .union(_assign_targets(front_sample, "front_translation", front_languages))
        .union(_assign_targets(back_sample, "back_translation", [ENGLISH]))
    )


def _sample_by_language(articles: DataFrame, max_count: int) -> DataFrame:
    """Return a deterministic sample of up to `max_count` training articles for each language."""
    hash_order = Window.partitionBy("language").orderBy(F.xxhash64("article_id"), "article_id")
    ranked = articles.where("not in_trusted_story").withColumn("rank", F.row_number().over(hash_order))
    return ranked.where(F.col("rank") <= max_count)


def _assign_targets(articles: DataFrame, step: str, target_languages: list[str]) -> DataFrame:
    target = F.explode(F.lit(target_languages).cast("array<string>")).alias("target")
    return articles.select("article_id", "shard", F.lit(step).alias("step"), F.col("language").alias("source"), target)
