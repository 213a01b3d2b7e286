"""The scoring hooks of the local-news task. A part is up to `ARTICLES_PER_PART` articles of a shard."""

from collections.abc import Iterator
from typing import override

from broadsheet.errors import BroadsheetError
from broadsheet.local_news.split import MODEL_INPUT_COLUMNS
from broadsheet.predictions.store import ShardScoringTask
from broadsheet.workspace.schemas import ARTICLES_TABLE
from models.core.inputs import Inputs
from models.inference.task import PartHeader, ScoringTask, sample_items
from models.local_news.article.preprocessing import ARTICLES_PER_PART, ArticlePreprocessor


class LocalNewsScoringTask(ScoringTask[PartHeader]):
    """Scores every article of a shard."""

    @override
    def decode_shard(
        self, shard_task: ShardScoringTask, preprocessor: ArticlePreprocessor, sample_size: int | None
    ) -> Iterator[tuple[PartHeader, Inputs]]:
        articles = self.store.workspace.read_table(
            ARTICLES_TABLE.select("article_id", *MODEL_INPUT_COLUMNS), shard_task.shard
        )
        if len(articles) != shard_task.pending_row_count:
            raise BroadsheetError(
                f"an ingest is changing the shard {shard_task.shard}; wait for it to finish, then score"
            )
        for part in sample_items(articles.to_batches(ARTICLES_PER_PART), sample_size, shard_task.shard):
            yield PartHeader(ids=part["article_id"].to_pylist()), preprocessor.build_inputs(part.to_pylist())
