"""Reads articles as the items that people annotate."""

from collections.abc import Collection
from typing import override

import numpy as np
import pyarrow as pa

from broadsheet.annotation import selections
from broadsheet.annotation.items import EVALUATION_SCHEMA, Item, ItemStore
from broadsheet.local_news.shards import list_trusted_shards
from broadsheet.predictions.store import PredictionStore
from broadsheet.tasks import LOCAL_NEWS
from broadsheet.workspace import parquet, schemas

TABLES = (
    schemas.ARTICLES_TABLE,
    schemas.CLICK_COUNTS_TABLE,
    schemas.GAP_RATIOS_TABLE,
    schemas.PUBLISHERS_TABLE,
    schemas.ARTICLE_GROUND_TRUTH_TABLE,
    schemas.TRANSLATED_ARTICLES_TABLE,
)
ARTICLE_STATES = ("not local", "local")  # Indexed by the trusted label.


class ArticleItemStore(ItemStore):
    """The item is an article, which is also its only row."""

    TASK = LOCAL_NEWS.name
    TABLE = schemas.ARTICLES_TABLE
    GROUP_COLUMN = "language"
    DATE_COLUMN = "published"

    @override
    def list_items(self, shard: str) -> list[Item]:
        articles = self.read_shard(shard, "article_id", "language", "publisher", "title", "label", "published")
        publication_dates = articles["published"].cast(pa.date32())
        columns = articles.drop_columns("published").append_column("day", publication_dates).to_pydict()
        return [
            Item(
                id=article_id,
                shard=shard,
                group=language,
                title=publisher,
                day=publication_date,
                name=title,
                empty=False,
                state=None if label is None else ARTICLE_STATES[label],
            )
            for article_id, language, publisher, title, label, publication_date in zip(*columns.values(), strict=True)
        ]

    @override
    def list_annotated_shards(self) -> list[str]:
        trusted_shards = set(list_trusted_shards(self.workspace))
        selected_shards = {selection["shard"] for selection in selections.read_selections(self.workspace, self.TASK)}
        return sorted(trusted_shards | selected_shards)

    def read_with_scores(self, predictions: PredictionStore | None, shard: str, *columns: str) -> pa.Table:
        """Return the articles of `shard` as `read_shard` does, with a column `score` that is null if unscored."""
        articles = self.read_shard(shard, *columns)
        scores = predictions.read_file(shard) if predictions else schemas.ARTICLE_PREDICTIONS_TABLE.schema.empty_table()
        return articles.append_column("score", parquet.lookup_column(articles["article_id"], scores, "score"))

    @override
    def read_evaluation_rows(self, predictions: PredictionStore, shard: str) -> pa.Table:
        articles = self.read_with_scores(predictions, shard, "article_id", "label", "raw_label", "title")
        rows = articles.select(["article_id", "score", "label", "raw_label", "title"])
        return rows.rename_columns(EVALUATION_SCHEMA.names).filter(rows["score"].is_valid())

    @override
    def find_trained_ids(self, shard: str, item_ids: Collection[str], training_set: np.ndarray) -> set[str]:
        from broadsheet.local_news import split  # It imports pyarrow.compute, which is slow to load.

        articles = parquet.filter_by_values(self.read_shard(shard, *split.IDENTITY_COLUMNS), "article_id", item_ids)
        is_trained = split.contains_any_hash(split.compute_article_hashes(articles), training_set)
        return set(articles["article_id"].filter(is_trained).to_pylist())
