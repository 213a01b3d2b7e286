"""The row types of the workspace tables, as `Table.to_pylist` returns them.

Each type has the columns of one schema. A `NotRequired` key may be omitted when a row is written, and is then stored as
null. This module does not import pyarrow, so any module can use it in annotations.
"""

from datetime import date, datetime
from typing import NotRequired, TypedDict


class RectangleFields(TypedDict):
    """A rectangle in fractions of the page's width and height, measured from the top left corner."""

    x: float
    y: float
    width: float
    height: float


class LocationFields(TypedDict):
    """The geographic location of a group of readers."""

    city: str | None
    region: str | None
    country: str | None


class PageRecord(TypedDict):
    """A row of `pages/`."""

    page_id: str
    collection: str
    title: str | None
    issue_date: date | None
    page_number: int | None
    source: str
    ocr_uri: str | None
    image_uri: str | None
    box_count: int
    source_ad_count: int
    shard: str
    version: str


class BoxRecord(RectangleFields):
    """A row of `boxes/`: one text block or image of a page."""

    box_id: str
    page_id: str
    block_id: str | None
    kind: str
    text: str | None
    source_label: str | None
    article: str | None
    ocr_confidence: float | None
    headline: str | None
    mets_id: str | None
    mets_order: int | None


class AreaRecord(RectangleFields):
    """A row of `areas/`: one annotated rectangle of a page."""

    page_id: str
    label: str | None
    finished: bool | None
    category: NotRequired[str | None]
    annotated_categories: NotRequired[list[str] | None]


class SelectionRecord(TypedDict):
    """A row of `picks/`: a page or article that was selected for annotation, and the reason."""

    id: str
    shard: str
    reason: str


class BoxGroundTruthRecord(TypedDict):
    """A row of `truth/ads/`: the training label of one box."""

    box_id: str
    page_id: str
    label: int
    origin: str


class BoxPredictionRecord(TypedDict):
    """A row of `labels/NAME/MODEL_ID/` for an ads model."""

    box_id: str
    page_id: str
    score: float
    label: int
    model_id: str
    scan_used: bool | None


class RegionRecord(RectangleFields):
    """A row of `regions/NAME/MODEL_ID/`: one detected region."""

    region_id: str
    page_id: str
    category: str
    score: float
    label: int
    model_id: str


class ArticleRecord(TypedDict):
    """A row of `articles/`."""

    article_id: str
    publisher: str | None
    url: str | None
    canonical_url: str | None
    title: str | None
    snippet: str | None
    body: str | None
    language: str | None
    market: str | None
    published: datetime | None
    in_catalog: bool
    raw_label: int | None
    label: int | None
    title_key: int | None
    version: int


class ClickLogRecord(TypedDict):
    """A row of `click_logs/`: one day of one ingested log."""

    uri: str
    version: str
    log: str
    day: date | None
    clicks: int
    fingerprint: int
    first: int | None
    last: int | None
    by_article: bool


class CityClicks(LocationFields):
    """An element of a publisher's `top_cities`."""

    clicks: int


class PublisherRecord(TypedDict):
    """A row of `publishers/`."""

    publisher: str
    clicks: int
    impressions: int | None
    focus_cities: int
    paper_verdict: str | None
    verdict: str
    reason: str | None
    country: str | None
    divergence: float | None
    top_cities: list[CityClicks] | None


class ArticleGroundTruthRecord(TypedDict):
    """A row of `truth/local/`: the training label of one article or translation."""

    article_id: str
    label: int
    origin: str
    source_id: str
    story: int | None


class TranslationRequestRecord(TypedDict):
    """A row of the scratch table `requests/`: one text to translate from the language `source` to `target`."""

    key: str
    source: str
    target: str
    text: str


class TranslationRecord(TypedDict):
    """A row of `translations/`: the cached result of the request with the same `key`."""

    key: str
    translation: str | None


class TranslatedArticleRecord(TypedDict):
    """A row of `translated/`: a translation of the article `source_id`."""

    article_id: str
    source_id: str
    language: str
    title: str | None
    snippet: str | None


class ArticlePredictionRecord(TypedDict):
    """A row of `labels/NAME/MODEL_ID/` for a local-news model."""

    article_id: str
    score: float
    label: int
    model_id: str


class RejectRecord(TypedDict):
    """A row of `rejects/`: an input that a job could not use, and the reason."""

    uri: str
    stage: str
    reason: str
    page_id: NotRequired[str | None]
    model_id: NotRequired[str | None]
