"""Scans the shards of a workspace for the boxes that match a query."""

from dataclasses import dataclass
from datetime import date
from functools import partial
from typing import NamedTuple, TypedDict
from urllib.parse import urlencode

import pyarrow as pa
import pyarrow.compute as pc

from broadsheet import storage
from broadsheet.ads.search.query import MATCH_GROUP, TermPatterns, build_patterns
from broadsheet.ads.shards import PageShard
from broadsheet.errors import BroadsheetError
from broadsheet.evaluation.metrics import DEFAULT_THRESHOLD, validate_threshold
from broadsheet.predictions.labels import append_labels
from broadsheet.predictions.store import PredictionStore
from broadsheet.review.address import DEFAULT_REVIEW_URL
from broadsheet.workspace import parquet
from broadsheet.workspace.catalog import Catalog
from broadsheet.workspace.filters import NO_FILTER, RowFilter
from broadsheet.workspace.schemas import AD, BOXES_TABLE, EDITORIAL, PAGES_TABLE

SNIPPET_CONTEXT_LENGTH = 80  # In characters, on each side of the match.

_BOX_TABLE = BOXES_TABLE.select("box_id", "page_id", "text")
_PAGE_TABLE = PAGES_TABLE.select("page_id", "shard", "title", "issue_date", "page_number", "version")
_PAGE_SCHEMA = _PAGE_TABLE.select("shard", "title", "issue_date", "page_number").schema
_SORT_KEYS = [(name, "ascending") for name in ("title", "issue_date", "page_number", "page_id")]
HIT_SCHEMA = pa.schema(
    [
        *_BOX_TABLE.select("box_id", "page_id").schema,
        *_PAGE_SCHEMA,
        ("score", pa.float32()),
        ("label", pa.int8()),
        ("snippet", pa.string()),
        ("link", pa.string()),
    ]
)


class SearchHit(TypedDict):
    """A row of `HIT_SCHEMA`. `score` and `label` are None for a box that has no prediction."""

    box_id: str
    page_id: str
    shard: str
    title: str | None
    issue_date: date | None
    page_number: int | None
    score: float | None
    label: int | None
    snippet: str  # Plain text around the first occurrence of the query's first term.
    link: str  # Opens the box in `review`.


@dataclass(frozen=True)
class SearchRequest:
    """The options of a search.

    Attributes:
        query: Words and quoted phrases, all of which a box must contain.
        predictions: The source of `score` and `label`, if any.
        keep: Selects the boxes that `predictions` assigns to this class.
        limit: The maximum number of hits, or None for all.
        review_url: The address of the review app, for the links.
    """

    query: str
    predictions: PredictionStore | None = None
    keep: str | None = None
    threshold: float = DEFAULT_THRESHOLD
    row_filter: RowFilter = NO_FILTER
    limit: int | None = None
    review_url: str = DEFAULT_REVIEW_URL


@dataclass(frozen=True)
class SearchResult:
    """The result of `search_boxes`. The field names are keys of `search --json`."""

    hits: list[SearchHit]  # Sorted by title, date, page and reading order.
    match_count: int  # It includes the hits beyond `limit`.
    unscored_count: int  # The boxes that match the query, and that `keep` excluded because they have no prediction.


class _ShardMatches(NamedTuple):
    rows: pa.Table  # The first `limit` matches, with their text.
    match_count: int
    unscored_count: int


def search_boxes(catalog: Catalog, request: SearchRequest) -> SearchResult:
    """Return the boxes that match `request`. `catalog` is the refreshed catalog of the workspace's pages.

    Raises:
        BroadsheetError: If an option of `request` is invalid.
    """
    validate_keep(request.keep, has_model=request.predictions is not None)
    validate_threshold(request.threshold)
    if request.limit is not None and request.limit < 0:
        raise BroadsheetError(f"limit must not be negative; got {request.limit}")
    patterns = build_patterns(request.query)
    shard_names = sorted({entry.shard for entry in catalog.select_entries(request.row_filter)})
    shards = [PageShard(catalog.items.workspace, name) for name in shard_names]
    matches = list(filter(None, storage.map_concurrently(partial(_search_shard, request, patterns), shards)))
    if not matches:
        return SearchResult([], 0, 0)
    rows = pa.concat_tables(match.rows for match in matches).sort_by(_SORT_KEYS)[: request.limit]
    return SearchResult(
        hits=_build_hits(request, patterns[0].exact, rows),
        match_count=sum(match.match_count for match in matches),
        unscored_count=sum(match.unscored_count for match in matches),
    )


def validate_keep(keep: str | None, *, has_model: bool) -> None:
    """Raise `BroadsheetError` unless `keep` is None, or is a class of boxes and there is a model to assign it."""
    if keep not in (None, EDITORIAL, AD):
        raise BroadsheetError(f"keep must be {EDITORIAL!r}, {AD!r} or None; got {keep!r}")
    if keep and not has_model:
        raise BroadsheetError(f"keep={keep!r} needs a model")


def _search_shard(request: SearchRequest, patterns: list[TermPatterns], shard: PageShard) -> _ShardMatches | None:
    """Return the matches in `shard`, or None if no box contains the query."""
    boxes = shard.read(_BOX_TABLE)
    for pattern in [term.prefilter for term in patterns] + [term.exact for term in patterns]:
        boxes = boxes.filter(pc.match_substring_regex(boxes["text"], pattern))
        if not len(boxes):
            return None
    pages = shard.read(_PAGE_TABLE)
    records = pages.to_pylist()
    page_ids = [page["page_id"] for page in records if request.row_filter.matches(page["title"], page["issue_date"])]
    if len(page_ids) < len(records):
        boxes = parquet.filter_by_values(boxes, "page_id", page_ids)
    for field in _PAGE_SCHEMA:
        boxes = boxes.append_column(field, parquet.lookup_column(boxes["page_id"], pages, field.name))
    scores = pa.nulls(len(boxes), pa.float32())
    if request.predictions:
        predictions = request.predictions.read_file(shard.get_prediction_file_name(records))
        scores = parquet.lookup_column(boxes["box_id"], predictions, "score")
    boxes = append_labels(boxes.append_column("score", scores), request.threshold)
    unscored_count = 0
    if request.keep:
        unscored_count = scores.null_count
        boxes = boxes.filter(pc.equal(boxes["label"], int(request.keep == AD)))
    # Unlike a slice, `take` does not keep the text of the other matches in memory.
    first_rows = boxes.take(pc.sort_indices(boxes, _SORT_KEYS)[: request.limit])
    return _ShardMatches(first_rows, len(boxes), unscored_count)


def _build_hits(request: SearchRequest, pattern: str, rows: pa.Table) -> list[SearchHit]:
    spans = pc.struct_field(pc.extract_regex_span(rows["text"], pattern), MATCH_GROUP)
    hits = rows.to_pylist()
    for hit, (byte_offset, byte_count) in zip(hits, spans.to_pylist(), strict=True):
        hit["snippet"] = _build_snippet(hit.pop("text"), byte_offset, byte_count)
        route = urlencode({"shard": hit["shard"], "id": hit["page_id"], "box": hit["box_id"]})
        hit["link"] = f"{request.review_url.rstrip('/')}/#{route}"
    return hits


def _build_snippet(text: str, byte_offset: int, byte_count: int) -> str:
    """Return the match at `byte_offset` of the UTF-8 `text` with its context, and an ellipsis for omitted text."""
    data = text.encode()
    start = max(len(data[:byte_offset].decode()) - SNIPPET_CONTEXT_LENGTH, 0)
    end = len(data[: byte_offset + byte_count].decode()) + SNIPPET_CONTEXT_LENGTH
    prefix = "…" if start > 0 else ""
    suffix = "…" if end < len(text) else ""
    return prefix + " ".join(text[start:end].split()) + suffix
