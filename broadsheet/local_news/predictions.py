"""Stores a local-news model's predictions of articles."""

from collections.abc import Collection
from typing import override

import numpy as np
import pyarrow as pa

from broadsheet import storage
from broadsheet.evaluation.metrics import is_positive
from broadsheet.predictions.store import PredictionStore, ScoredPart, ShardInfo
from broadsheet.workspace import parquet
from broadsheet.workspace.filters import NO_FILTER, RowFilter
from broadsheet.workspace.records import RejectRecord
from broadsheet.workspace.schemas import ARTICLE_PREDICTIONS_TABLE, ARTICLES_TABLE
from broadsheet.workspace.workspace import Workspace


class ArticlePredictionStore(PredictionStore):
    """A shard's prediction file has the shard's name, and is either complete or absent. No article is rejected."""

    TABLE = ARTICLE_PREDICTIONS_TABLE
    ID_COLUMN = "article_id"
    GROUP_COLUMN = "publisher"

    @staticmethod
    @override
    def list_shards(
        workspace: Workspace, shards: Collection[str] | None = None, row_filter: RowFilter = NO_FILTER
    ) -> list[ShardInfo]:
        def inspect_shard(shard: str) -> ShardInfo | None:
            if row_filter and not _has_matching_article(workspace, shard, row_filter):
                return None
            return ShardInfo(shard, shard, parquet.read_row_count(workspace.get_file_uri(ARTICLES_TABLE, shard)))

        shard_names = sorted(shards or workspace.list_file_names(ARTICLES_TABLE))
        return [shard for shard in storage.map_concurrently(inspect_shard, shard_names) if shard is not None]

    @override
    def build_rows(self, part: ScoredPart, scores: np.ndarray) -> pa.Table:
        columns = {
            "article_id": part["ids"],
            "score": scores,
            "label": is_positive(scores).astype(np.int8),
            "model_id": [self.model_id] * len(scores),
        }
        return pa.table(columns, self.TABLE.schema)

    @override
    def write_file(self, file_name: str, predictions: list[pa.Table], rejects: list[RejectRecord]) -> None:
        """Write `predictions`, except those of articles that an ingest removed from the shard during scoring."""
        current_ids = self.workspace.read_table(ARTICLES_TABLE.select("article_id"), file_name)["article_id"]
        rows = parquet.filter_by_values(pa.concat_tables(predictions), "article_id", current_ids.to_pylist())
        self.workspace.write_table(self.table, file_name, rows.sort_by("article_id"))

    @override
    def read_with_groups(self, shard: ShardInfo) -> pa.Table:
        import pyarrow.compute as pc

        articles = self.workspace.read_table(ARTICLES_TABLE.select("article_id", "publisher", "published"), shard.shard)
        articles = articles.append_column("year", pc.year(articles["published"]))
        return self.read_file(shard.file_name).join(articles, "article_id")


def _has_matching_article(workspace: Workspace, shard: str, row_filter: RowFilter) -> bool:
    columns = workspace.read_table(ARTICLES_TABLE.select("publisher", "published"), shard).to_pydict()
    return any(
        row_filter.matches(publisher, published.date() if published else None)
        for publisher, published in zip(columns["publisher"], columns["published"], strict=True)
    )
