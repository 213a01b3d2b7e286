"""Scores single pages and articles from Python, without Spark, Ray or a workspace."""

from collections.abc import Iterable, Mapping
from datetime import date
from itertools import batched
from os import PathLike, fspath
from typing import Any, NotRequired, TypedDict

from pydantic import ValidationError

from broadsheet import storage
from broadsheet.ads.imaging.scans import resolve_oriented_uri
from broadsheet.ads.ingest.page_parser import parse_page
from broadsheet.ads.region_predictions import build_region_table
from broadsheet.ads.thresholds import ThresholdCurve
from broadsheet.errors import BroadsheetError, InvalidFileError, get_first_validation_error
from broadsheet.evaluation.metrics import DEFAULT_THRESHOLD, is_positive, validate_threshold
from broadsheet.local_news.serving.request import Article
from broadsheet.predictions.pretrained import PRETRAINED_MODEL_URIS
from broadsheet.tasks import ADS, LOCAL_NEWS, TASKS
from broadsheet.workspace.records import RectangleFields
from models.artifacts.directory import ModelDirectory
from models.artifacts.weights import load_network
from models.devices import get_default_device
from models.inference.scorer import Scorer
from models.local_news.article.preprocessing import ARTICLES_PER_PART
from models.recipes.schema import Precision

Location = str | PathLike[str]  # A path or a URI.


class ScoredBox(RectangleFields):
    """A result of `Model.score_page`. The rectangle is in fractions of the page."""

    block_id: str | None
    kind: str  # "text" or "image".
    text: str | None
    score: float
    label: int  # 1 for an advertisement.


class DetectedRegion(RectangleFields):
    """A result of `Model.detect_regions`. The rectangle is in fractions of the page."""

    category: str
    score: float


class ScoredArticle(TypedDict):
    """A result of `Model.score_articles`."""

    article_id: str | int | None
    score: float
    label: int  # 1 for local news.
    ignored_fields: NotRequired[list[str]]  # Present if the article has any.


class Model:
    """A model that is loaded for scoring. Use an instance in one thread at a time.

    Args:
        directory: The path or s3:// URI of a model directory, or "ads-base" for the pretrained model.
        precision: The floating-point precision. "auto" selects the lowest one that the hardware accelerates.
    """

    def __init__(self, directory: Location, precision: Precision = "auto") -> None:
        uri = PRETRAINED_MODEL_URIS.get(fspath(directory)) or _resolve_uri(directory)
        self._directory = ModelDirectory.open(uri)
        self.model_id = self._directory.model_id
        self._preprocessor = self._directory.load_preprocessor()
        low_latency = TASKS[self._directory.task].low_latency
        self._scorer = Scorer(load_network(self._directory), get_default_device(), precision, low_latency=low_latency)

    def threshold(self, *, keep_editorial: float | None = None, remove_ads: float | None = None) -> float:
        """Return the score threshold of an ads model that meets exactly one target on its held-out pages.

        Args:
            keep_editorial: The minimum fraction of editorial words to keep.
            remove_ads: The minimum fraction of advertisement words to remove.
        """
        curve: ThresholdCurve = self._directory.require_task(ADS.name).require_thresholds()
        return curve.select_threshold(keep_editorial, remove_ads)

    def score_page(
        self,
        ocr: Location,
        scan: Location | None = None,
        issue_date: date | None = None,
        threshold: float = DEFAULT_THRESHOLD,
    ) -> list[ScoredBox]:
        """Return the boxes of the OCR file `ocr` in reading order, with their predictions.

        Raises:
            BroadsheetError: If this is not an ads model, or `ocr` or `scan` is unreadable.
        """
        self._directory.require_task(ADS.name)
        validate_threshold(threshold)
        image_uri = _resolve_uri(scan) if scan else None
        try:
            page = parse_page({"page_id": "", "ocr_uri": _resolve_uri(ocr), "image_uri": image_uri})
        except InvalidFileError as error:
            raise BroadsheetError(f"{fspath(ocr)}: {error}") from error
        try:
            decoded_page = self._preprocessor.decode_page({"image_uri": page.image_uri, "issue_date": issue_date})
        except InvalidFileError as error:
            raise BroadsheetError(f"{fspath(scan or ocr)}: {error}") from error
        scores = []
        for _, inputs in decoded_page.iter_parts(page.boxes):
            scores += self._scorer([inputs]).tolist()
        return [
            ScoredBox(
                block_id=box["block_id"],
                kind=box["kind"],
                x=box["x"],
                y=box["y"],
                width=box["width"],
                height=box["height"],
                text=box["text"],
                score=score,
                label=int(is_positive(score, threshold)),
            )
            for box, score in zip(page.boxes, scores, strict=True)
        ]

    def detect_regions(self, scan: Location, threshold: float = DEFAULT_THRESHOLD) -> list[DetectedRegion]:
        """Return the regions of `scan` whose score is above `threshold`, highest score first. It needs no OCR.

        Raises:
            BroadsheetError: If the model has no detector, or `scan` is unreadable.
        """
        validate_threshold(threshold)
        if not self._directory.config.detects_regions:
            raise BroadsheetError(f"the model {self._directory.uri} does not detect regions; use ads-base")
        image_uri = resolve_oriented_uri(_resolve_uri(scan), None)
        try:
            decoded_page = self._preprocessor.decode_page({"image_uri": image_uri, "issue_date": None})
        except InvalidFileError as error:
            raise BroadsheetError(f"{fspath(scan)}: {error}") from error
        (detections,) = self._scorer.predict([decoded_page.build_inputs([])]).regions
        regions = build_region_table(detections).to_pylist()
        return [region for region in regions if is_positive(region["score"], threshold)]

    def score_articles(
        self, articles: Iterable[Mapping[str, Any]], threshold: float = DEFAULT_THRESHOLD
    ) -> list[ScoredArticle]:
        """Return the prediction for each of `articles`, in order.

        Raises:
            BroadsheetError: If this is not a local-news model, or an article is invalid. None is scored then.
        """
        self._directory.require_task(LOCAL_NEWS.name)
        validate_threshold(threshold)
        valid_articles = [_validate_article(article, index) for index, article in enumerate(articles)]
        scores = []
        for part in batched((article.model_dump() for article in valid_articles), ARTICLES_PER_PART, strict=False):
            scores += self._scorer([self._preprocessor.build_inputs(part)]).tolist()
        results = []
        for article, score in zip(valid_articles, scores, strict=True):
            result = ScoredArticle(article_id=article.article_id, score=score, label=int(is_positive(score, threshold)))
            if article.ignored_fields:
                result["ignored_fields"] = article.ignored_fields
            results.append(result)
        return results


def _resolve_uri(location: Location) -> str:
    return storage.resolve_uri(fspath(location))


def _validate_article(article: Mapping[str, Any], index: int) -> Article:
    try:
        return Article.model_validate(article)
    except ValidationError as error:
        field_path, message = get_first_validation_error(error)
        error_location = ", ".join([f"article {index}", *field_path])
        raise BroadsheetError(f"{error_location}: {message}") from None
