"""Reads a workspace's rows and predictions from Python, and draws its pages. It needs no Spark, Ray or torch."""

import io
import warnings
from collections.abc import Callable, Iterable
from datetime import date
from os import PathLike, fspath
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image

from broadsheet import storage
from broadsheet.ads.delivery_labels import DeliveryLabelStore, is_delivery_name
from broadsheet.ads.imaging import overlay, scans
from broadsheet.ads.items import PageItemStore
from broadsheet.ads.search.scan import HIT_SCHEMA, SearchRequest, search_boxes, validate_keep
from broadsheet.errors import BroadsheetError, InvalidFileError
from broadsheet.evaluation.metrics import DEFAULT_THRESHOLD
from broadsheet.local_news.items import ArticleItemStore
from broadsheet.predictions.labels import append_labels
from broadsheet.predictions.lookup import list_models, open_prediction_store
from broadsheet.predictions.store import PredictionStore
from broadsheet.review.address import DEFAULT_REVIEW_URL
from broadsheet.tasks import ADS, LOCAL_NEWS
from broadsheet.workspace import parquet
from broadsheet.workspace.catalog import Catalog
from broadsheet.workspace.filters import RowFilter
from broadsheet.workspace.schemas import AD, ARTICLES_TABLE, PAGES_TABLE
from broadsheet.workspace.workspace import Workspace

TitleFilter = str | Iterable[str] | None
DateLimit = date | str | None

_NONEXISTENT_FILE_NAME = "none"


class Archive:
    """A read-only view of a workspace. Rows are returned as Arrow tables, which `to_pandas()` converts.

    In each method, `title` or `publisher` is one name or several, in any letter case. `first` and `last` are inclusive
    dates or ISO strings, and `model` is a name that `models` returns.
    """

    def __init__(self, workspace: str | PathLike[str]) -> None:
        self._workspace = Workspace.open(fspath(workspace))
        self._page_store = PageItemStore(self._workspace)
        self._catalog = Catalog(self._page_store)

    def models(self) -> list[str]:
        """Return the names of the models that are stored in the workspace or have predictions there."""
        return [model.name for model in list_models(self._workspace)]

    def pages(self, *, title: TitleFilter = None, first: DateLimit = None, last: DateLimit = None) -> pa.Table:
        """Return the matching rows of the pages table, sorted by title, date and page number."""
        row_filter = _build_row_filter(title, first, last)
        shards = {entry.shard for entry in self._catalog.refresh().select_entries(row_filter)}

        def read_shard(shard: str) -> pa.Table:
            return _filter_rows(self._page_store.read_shard(shard), row_filter, "title", "issue_date")

        pages = _read_files(read_shard, shards)
        return pages.sort_by([(name, "ascending") for name in ("title", "issue_date", "page_number", "page_id")])

    def boxes(
        self,
        model: str | None = None,
        *,
        title: TitleFilter = None,
        first: DateLimit = None,
        last: DateLimit = None,
        keep: Literal["editorial", "ad"] | None = None,
        threshold: float = DEFAULT_THRESHOLD,
    ) -> pa.Table:
        """Return the boxes of the matching pages in reading order, with their page's title, date and number.

        The columns `score` and `label` are null for a box that `model` has not scored.

        Args:
            keep: Return only the boxes that `model` assigns to this class.

        Raises:
            BroadsheetError: If `keep` is given and `model` has not scored one of the matching pages.
        """
        validate_keep(keep, has_model=bool(model))
        boxes = self._read_boxes(self.pages(title=title, first=first, last=last), model, threshold)
        if not (keep and model):
            return boxes
        if boxes["label"].null_count:
            self._check_unscored_pages(boxes, model)
        return boxes.filter(pc.field("label") == int(keep == AD))

    def search(
        self,
        model: str | None,
        query: str,
        *,
        title: TitleFilter = None,
        first: DateLimit = None,
        last: DateLimit = None,
        keep: Literal["editorial", "ad"] | None = None,
        threshold: float = DEFAULT_THRESHOLD,
        limit: int | None = None,
        review_url: str = DEFAULT_REVIEW_URL,
    ) -> pa.Table:
        """Return the boxes that contain each word and "quoted phrase" of `query`, with a snippet and a link to each.

        Args:
            model: A model, "delivery" for the deliveries' own labels, or None for no labels.
            keep: Return only the boxes that `model` assigns to this class. A warning counts the unscored matches.
            limit: The maximum number of rows. They are sorted by title, date and page.
            review_url: The address of `broadsheet review`, for the links.
        """
        if model and is_delivery_name(self._workspace, model):
            predictions: PredictionStore | None = DeliveryLabelStore.open(self._workspace)
        else:
            predictions = self._open_page_labels(model)
        row_filter = _build_row_filter(title, first, last)
        request = SearchRequest(query, predictions, keep, threshold, row_filter, limit, review_url)
        result = search_boxes(self._catalog.refresh(), request)
        if result.unscored_count:
            message = f"matching boxes excluded because {model} has no prediction for them: {result.unscored_count:,}"
            warnings.warn(message, stacklevel=2)
        return parquet.build_table(result.hits, HIT_SCHEMA)

    def articles(
        self,
        model: str | None = None,
        *,
        publisher: TitleFilter = None,
        first: DateLimit = None,
        last: DateLimit = None,
        threshold: float = DEFAULT_THRESHOLD,
    ) -> pa.Table:
        """Return the matching articles with the `score` and `label` of `model`, which are null if unscored.

        The column `label` of the articles table is renamed to `trusted_label`.
        """
        article_store = ArticleItemStore(self._workspace)
        row_filter = _build_row_filter(publisher, first, last)
        predictions = open_prediction_store(self._workspace, model, LOCAL_NEWS.name) if model else None

        def read_shard(shard: str) -> pa.Table:
            return _filter_rows(
                article_store.read_with_scores(predictions, shard), row_filter, "publisher", "published"
            )

        articles = _read_files(read_shard, self._workspace.list_file_names(ARTICLES_TABLE))
        return append_labels(articles.rename_columns({"label": "trusted_label"}), threshold)

    def show(
        self, page_id: str, model: str | None = None, *, threshold: float = DEFAULT_THRESHOLD, size: int = 1200
    ) -> Image.Image:
        """Return the scan of the page `page_id` with the labels of `model` drawn on it. A notebook displays it.

        Args:
            size: The maximum length of the scan's longer side, in pixels.
        """
        page = self._find_page(page_id)
        image_uri = page["image_uri"][0].as_py()
        try:
            scan = scans.load_display_image(image_uri, size)
        except InvalidFileError as error:
            raise BroadsheetError(f"{image_uri}: {error}") from error
        if not model:
            return scan
        boxes = self._read_boxes(page, model, threshold)
        if boxes["label"].null_count:
            raise BroadsheetError(f"{model} has not scored {page_id}; run `broadsheet score` first")
        return Image.open(io.BytesIO(overlay.draw_labels(scan, boxes.to_pylist())))

    def _open_page_labels(self, model: str | None) -> PredictionStore | None:
        return open_prediction_store(self._workspace, model, ADS.name) if model else None

    def _find_page(self, page_id: str) -> pa.Table:
        """Return the row of `page_id` as a table. Raises `BroadsheetError` if there is none."""

        def search_shard(shard: str) -> pa.Table:
            return parquet.filter_by_values(self._page_store.read_shard(shard), "page_id", [page_id])

        shards = sorted({entry.shard for entry in self._catalog.refresh().entries})
        for matches in storage.map_concurrently(search_shard, shards):
            if len(matches):
                return matches
        raise BroadsheetError(f"there is no page {page_id}")

    def _check_unscored_pages(self, boxes: pa.Table, model: str) -> None:
        """Raise for unscored pages in `boxes`, or only warn if scoring rejected them all, as it would again."""
        unscored_ids = set(boxes["page_id"].filter(boxes["label"].is_null()).to_pylist())
        reject_table = open_prediction_store(self._workspace, model, ADS.name).reject_table
        file_names = self._workspace.list_file_names(reject_table)
        rejects = _read_files(lambda file_name: self._workspace.read_table(reject_table, file_name), file_names)
        pending_ids = unscored_ids - set(rejects["page_id"].to_pylist())
        if pending_ids:
            raise BroadsheetError(
                f"{model} has not scored {len(pending_ids):,} of the selected pages, such as {min(pending_ids)}; "
                "run `broadsheet score` first, or select fewer pages with title, first and last"
            )
        message = f"pages excluded because scoring rejected them: {len(unscored_ids):,}; see {reject_table.name}"
        warnings.warn(message, stacklevel=3)

    def _read_boxes(self, pages: pa.Table, model: str | None, threshold: float) -> pa.Table:
        """Return the boxes of `pages` in the order of `pages`, with the page's metadata and the model's predictions."""
        predictions = self._open_page_labels(model)
        shards = pages["shard"].unique().to_pylist()
        boxes = _read_files(lambda shard: self._page_store.read_with_scores(predictions, shard), shards)
        page_indices = pc.index_in(boxes["page_id"], pages["page_id"].combine_chunks())
        # The sort is stable, and puts last the boxes of other pages, whose index is null.
        selected_count = len(page_indices) - page_indices.null_count
        box_indices = pc.sort_indices(page_indices)[:selected_count]
        boxes = boxes.take(box_indices)
        box_pages = pages.take(page_indices.take(box_indices))
        for index, field in enumerate(PAGES_TABLE.select("title", "issue_date", "page_number").schema, start=2):
            boxes = boxes.add_column(index, field, box_pages[field.name])
        return append_labels(boxes, threshold)


def _build_row_filter(titles: TitleFilter, first: DateLimit, last: DateLimit) -> RowFilter:
    if isinstance(titles, str):
        titles = [titles]
    return RowFilter(tuple(titles or ()), _parse_date("first", first), _parse_date("last", last))


def _parse_date(parameter_name: str, value: DateLimit) -> date | None:
    if not value:
        return None
    try:
        return date.fromisoformat(str(value)[:10])  # It also accepts a timestamp.
    except ValueError as error:
        raise BroadsheetError(f"{parameter_name} must be a date or a string like 1901-02-03; got {value!r}") from error


def _filter_rows(rows: pa.Table, row_filter: RowFilter, title_column: str, date_column: str) -> pa.Table:
    if not row_filter:
        return rows
    titles = rows[title_column].to_pylist()
    dates = rows[date_column].cast(pa.date32()).to_pylist()
    return rows.filter(pa.array(map(row_filter.matches, titles, dates, strict=True), pa.bool_()))


def _read_files(read_file: Callable[[str], pa.Table], file_names: Iterable[str]) -> pa.Table:
    """Concatenate `read_file` of each of `file_names`. If there are none, a missing file supplies the empty table."""
    return pa.concat_tables(storage.map_concurrently(read_file, sorted(file_names) or [_NONEXISTENT_FILE_NAME]))
