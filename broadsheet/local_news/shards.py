"""Names and in-place updates of article shards.

A shard never gains a row or changes a model input, so its prediction files stay complete.
"""

import re
from dataclasses import dataclass
from typing import Self

import pyarrow as pa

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

MAX_ARTICLES_PER_SHARD = 20_000
MAX_SHARD_BYTES = 64 << 20
TRAINING_TABLES = (ARTICLE_GROUND_TRUTH_TABLE, STORIES_TABLE, TRANSLATED_ARTICLES_TABLE)
WEAK_LABEL_INPUT_COLUMNS = ("raw_label", "publisher", "in_catalog")


@dataclass(frozen=True)
class ShardName:
    """The parts of an article shard's name, such as `000003-trusted-0000-0001`.

    Attributes:
        ingest_number: Increases with each ingest, so that newer shards sort after older ones.
        is_trusted: Whether the shard's articles had trusted labels when they were ingested.
        partition_index: The Spark partition that wrote the shard.
        shard_index: The index of the shard in that partition.
    """

    ingest_number: int
    is_trusted: bool
    partition_index: int
    shard_index: int

    def __str__(self) -> str:
        kind = "trusted" if self.is_trusted else "other"
        return f"{self.ingest_number:06d}-{kind}-{self.partition_index:04d}-{self.shard_index:04d}"

    @classmethod
    def parse(cls, name: str) -> Self | None:
        """Return the parts of `name`, or None if `ingest articles` does not write such a name."""
        match = re.fullmatch(r"(\d+)-(trusted|other)-(\d+)-(\d+)", name)
        if match is None:
            return None
        return cls(int(match[1]), match[2] == "trusted", int(match[3]), int(match[4]))


def list_trusted_shards(workspace: Workspace) -> list[str]:
    """Return the shards whose articles had trusted labels when they were ingested."""
    return [shard for shard, name in _parse_shard_names(workspace).items() if name.is_trusted]


def compute_next_ingest_number(workspace: Workspace) -> int:
    """Return an `ingest_number` that is greater than that of every shard in `workspace`."""
    return max((name.ingest_number for name in _parse_shard_names(workspace).values()), default=0) + 1


def remove_articles(workspace: Workspace, shard: str, article_ids: list[str]) -> None:
    """Remove `article_ids` from `shard` and from the tables that derive from it."""
    prediction_tables = workspace.list_model_tables(ARTICLE_PREDICTIONS_TABLE)
    # The articles are removed last, so that a rerun of an interrupted ingest finds them.
    for table in (*prediction_tables, *TRAINING_TABLES, ARTICLES_TABLE):
        _remove_rows(workspace, table, shard, article_ids)


def update_metadata(workspace: Workspace, shard: str, updates: pa.Table) -> None:
    """Overwrite rows of `shard` with `updates`, whose model inputs are unchanged, and keep their predictions.

    An article loses its training labels only if one of `WEAK_LABEL_INPUT_COLUMNS` changes.
    """
    articles = workspace.read_table(ARTICLES_TABLE, shard)
    columns = ["article_id", *WEAK_LABEL_INPUT_COLUMNS]
    previous_rows = {row["article_id"]: row for row in articles.select(columns).to_pylist()}
    updated_rows = updates.select(columns).to_pylist()
    stale_ids = [row["article_id"] for row in updated_rows if row != previous_rows[row["article_id"]]]
    if stale_ids:
        for table in TRAINING_TABLES:
            _remove_rows(workspace, table, shard, stale_ids)
    workspace.write_table(ARTICLES_TABLE, shard, parquet.upsert_rows(articles, updates, "article_id"))


def _parse_shard_names(workspace: Workspace) -> dict[str, ShardName]:
    names = {shard: ShardName.parse(shard) for shard in workspace.list_file_names(ARTICLES_TABLE)}
    return {shard: name for shard, name in names.items() if name}


def _remove_rows(workspace: Workspace, table: TableSpec, shard: str, article_ids: list[str]) -> None:
    """Remove the rows of `article_ids`, and those of their translations, from `shard` of `table`."""
    rows = workspace.read_table(table, shard)
    if len(rows):
        key = "source_id" if "source_id" in table.schema.names else "article_id"
        workspace.write_table(table, shard, parquet.filter_by_values(rows, key, article_ids, keep=False))
