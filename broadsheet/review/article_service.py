"""Reads articles with their predictions for the review app, and saves their labels."""

import threading
from datetime import date
from typing import TypedDict

import pyarrow as pa

from broadsheet.annotation import selections
from broadsheet.errors import EditConflictError, MissingFileError
from broadsheet.local_news.items import ARTICLE_STATES, ArticleItemStore
from broadsheet.review.queues import MODEL_QUEUE_NAMES
from broadsheet.review.service import ReviewService
from broadsheet.tasks import LOCAL_NEWS
from broadsheet.workspace.records import ArticleRecord
from broadsheet.workspace.schemas import ARTICLES_TABLE

MAX_DISPLAYED_BODY_LENGTH = 20_000


class LabelStatus(TypedDict):
    label: int | None
    state: str | None


class ArticleDetails(LabelStatus):
    title: str | None
    snippet: str | None
    body: str
    is_truncated: bool  # Whether `body` is only the first `MAX_DISPLAYED_BODY_LENGTH` characters.
    publisher: str | None
    url: str | None
    language: str | None
    day: date | None
    raw_label: int | None
    audit: bool
    blind: bool  # Whether predictions are hidden, so that they cannot bias the label of an audit article.
    scores: list[float | None]  # One for each model.


class ArticleService:
    """The operations behind the app's article endpoints."""

    def __init__(self, review_service: ReviewService) -> None:
        self._review_service = review_service
        self._workspace = review_service.workspace
        self._items = ArticleItemStore(self._workspace)
        self._save_lock = threading.Lock()

    def has_articles(self) -> bool:
        """Return whether the workspace contains any article."""
        return bool(self._workspace.list_file_names(ARTICLES_TABLE))

    def read_article_details(self, shard: str, article_id: str, model_names: list[str]) -> ArticleDetails:
        """Return everything that the app displays for an article, with the score of each of `model_names`."""
        articles = self._items.read_shard(shard)
        article: ArticleRecord = articles.slice(_find_row_index(articles, article_id), 1).to_pylist()[0]
        is_audit = article_id in selections.read_selected_ids(self._workspace, LOCAL_NEWS.name, selections.AUDIT)
        is_blind = is_audit and article["label"] is None
        return {
            **_build_label_status(article["label"]),
            "title": article["title"],
            "snippet": article["snippet"],
            "body": (article["body"] or "")[:MAX_DISPLAYED_BODY_LENGTH],
            "is_truncated": len(article["body"] or "") > MAX_DISPLAYED_BODY_LENGTH,
            "publisher": article["publisher"],
            "url": article["url"],
            "language": article["language"],
            "day": article["published"].date() if article["published"] else None,
            "raw_label": article["raw_label"],
            "audit": is_audit,
            "blind": is_blind,
            "scores": [] if is_blind else [self._read_score(shard, article_id, name) for name in model_names],
        }

    def save_label(
        self, shard: str, article_id: str, expected: int | None, new: int | None, queue_name: str
    ) -> LabelStatus:
        """Replace the label `expected` with `new`. It holds the `tables` lease, because ingest rewrites the same file.

        Raises:
            EditConflictError: If the stored label is neither `expected` nor `new`.
        """
        with self._save_lock, self._workspace.acquire_lease("tables"):
            articles = self._items.read_shard(shard)
            row_index = _find_row_index(articles, article_id)
            labels = articles["label"].to_pylist()
            if labels[row_index] not in (expected, new):
                raise EditConflictError("this article was changed elsewhere")
            is_chosen_by_model = expected is None and queue_name in MODEL_QUEUE_NAMES
            reason = selections.UNCERTAIN if is_chosen_by_model else selections.PLAIN
            selections.add_selections(self._workspace, LOCAL_NEWS.name, reason, [{"id": article_id, "shard": shard}])
            labels[row_index] = new
            articles = articles.set_column(articles.column_names.index("label"), "label", pa.array(labels, pa.int8()))
            self._workspace.write_table(ARTICLES_TABLE, shard, articles)
        return _build_label_status(new)

    def _read_score(self, shard: str, article_id: str, model_name: str) -> float | None:
        predictions = self._review_service.find_prediction_store(LOCAL_NEWS.name, model_name)
        scored_articles = self._items.read_with_scores(predictions, shard, "article_id")
        return scored_articles["score"][_find_row_index(scored_articles, article_id)].as_py()


def _find_row_index(articles: pa.Table, article_id: str) -> int:
    row_index = articles["article_id"].index(article_id).as_py()
    if row_index < 0:
        raise MissingFileError(f"the article {article_id} is not in the requested shard; reload the browser tab")
    return row_index


def _build_label_status(label: int | None) -> LabelStatus:
    return {"label": label, "state": None if label is None else ARTICLE_STATES[label]}
