"""Exports the articles that a model classifies as local news."""

from collections.abc import Iterator
from typing import override

import pyarrow as pa

from broadsheet.evaluation.metrics import is_positive
from broadsheet.export.exporter import Exporter, OutputRow, PageTally
from broadsheet.export.partitions import Partition, build_unscored_error
from broadsheet.export.records import ExportCounts
from broadsheet.local_news.items import ArticleItemStore
from broadsheet.workspace.schemas import ARTICLES_TABLE

_METADATA_SCHEMA = ARTICLES_TABLE.select("article_id", "publisher", "url", "published", "language", "title").schema
SCHEMA = pa.schema([*_METADATA_SCHEMA, ("score", pa.float32()), ("text", pa.string())])


class LocalNewsExporter(Exporter):
    """Writes one row per local article. Its `text` is the title, followed by the body or else the snippet."""

    @override
    def get_schema(self) -> pa.Schema:
        return SCHEMA

    @override
    def iter_outputs(self, partition: Partition, tally: PageTally) -> Iterator[OutputRow]:
        request = self.request
        (shard,) = partition.shards
        items = ArticleItemStore(request.workspace)
        articles = items.read_with_scores(request.predictions, shard, *_METADATA_SCHEMA.names, "snippet", "body")
        if articles["score"].null_count:
            raise build_unscored_error(request, "some articles")
        is_local = is_positive(articles["score"].to_numpy(), request.threshold)
        for article in articles.filter(is_local).to_pylist():
            publication_date = article["published"].date() if article["published"] else None
            if request.row_filter.matches(article["publisher"], publication_date):
                paragraphs = (article["title"], article["body"] or article["snippet"])
                yield {**article, "text": "\n\n".join(filter(None, paragraphs))}

    @override
    def describe_input(self, counts: ExportCounts) -> str:
        return "News articles"

    @override
    def describe_positive_label(self) -> str:
        return "An article counts as local news"
