"""The FastAPI application of `serve`, which wraps any function that scores articles."""

import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Annotated

import prometheus_client
from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from pydantic import BaseModel, Discriminator, Field, Tag

from broadsheet.local_news.serving.buffering import MAX_BODY_BYTES
from broadsheet.local_news.serving.request import Article, ArticleInput
from broadsheet.runtime.http_guards import (
    build_error_response,
    build_validation_error_response,
    check_content_length,
    has_token,
)

MAX_ARTICLES_PER_REQUEST = 256
PUBLIC_PATHS = ("/health", "/docs", "/openapi.json")  # These need no token.

# Returns `article_id`, `score` and `label` for each article, in order, as `Model.score_articles` does.
type ScoreFunction = Callable[[list[ArticleInput]], Awaitable[Sequence[Mapping[str, object]]]]

ScoreRequestBody = Annotated[
    Annotated[Article, Tag("article")]
    | Annotated[list[Article], Field(max_length=MAX_ARTICLES_PER_REQUEST), Tag("articles")],
    Discriminator(lambda body: "articles" if isinstance(body, list) else "article"),
]


class ScoredArticle(BaseModel):
    """The prediction for one article."""

    article_id: str | int | None
    score: float = Field(description="The probability that the article is local news.")
    label: int
    model_id: str
    ignored_fields: list[str] = Field(
        default_factory=list, description="The article's fields that were not used. Absent if there is none."
    )


def build_app(score: ScoreFunction, model_id: str, token: str | None) -> FastAPI:
    """Return an application with the routes /score, /health and /metrics.

    Args:
        score: Called once for each valid request with at least one article.
        model_id: Included in the responses.
        token: The bearer token that requests outside `PUBLIC_PATHS` must send, or None for no authentication.
    """
    app = FastAPI(
        title="Broadsheet", description="Scores news articles as local or non-local.", version=model_id, redoc_url=None
    )
    registry = prometheus_client.CollectorRegistry()
    request_counter = prometheus_client.Counter(
        "broadsheet_requests", "Requests answered", ["status"], registry=registry
    )
    article_counter = prometheus_client.Counter("broadsheet_articles", "Articles scored", registry=registry)
    latency_histogram = prometheus_client.Histogram(
        "broadsheet_score_seconds", "Time to score a request", registry=registry
    )
    # This only declares the token in the OpenAPI schema. The middleware enforces it.
    security_dependencies = [Depends(HTTPBearer(auto_error=False))] if token else []

    @app.middleware("http")
    async def check_request(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
        response = _check_headers(request, token) or await call_next(request)
        request_counter.labels(response.status_code).inc()
        return response

    app.exception_handler(RequestValidationError)(_handle_validation_error)

    @app.post(
        "/score",
        response_model_exclude_defaults=True,
        dependencies=security_dependencies,
        summary="Score one article or a list of articles",
    )
    async def score_articles(body: ScoreRequestBody) -> ScoredArticle | list[ScoredArticle]:
        start_time = time.perf_counter()
        articles = body if isinstance(body, list) else [body]
        predictions = await score([article.to_input() for article in articles]) if articles else []
        latency_histogram.observe(time.perf_counter() - start_time)
        article_counter.inc(len(predictions))
        results = [
            ScoredArticle.model_validate({**prediction, "model_id": model_id, "ignored_fields": article.ignored_fields})
            for prediction, article in zip(predictions, articles, strict=True)
        ]
        return results if isinstance(body, list) else results[0]

    # FastAPI derives a route's OpenAPI operation id from `name`.
    @app.get("/health", name="health")
    async def get_health() -> dict[str, str]:
        return {"status": "ok", "model_id": model_id}

    @app.get("/metrics", name="metrics", dependencies=security_dependencies, summary="Get metrics in Prometheus format")
    async def get_metrics() -> Response:
        return Response(prometheus_client.generate_latest(registry), media_type=prometheus_client.CONTENT_TYPE_LATEST)

    return app


def _check_headers(request: Request, token: str | None) -> Response | None:
    """Return an error response if `request` lacks `token` or declares an invalid body size. The body is not read."""
    if token and request.scope["path"] not in PUBLIC_PATHS and not has_token(request.headers, token):
        detail = "the token is missing or wrong; send the header Authorization: Bearer TOKEN"
        return build_error_response(401, detail, {"WWW-Authenticate": "Bearer"})
    return check_content_length(request.headers, MAX_BODY_BYTES)


async def _handle_validation_error(request: Request, error: RequestValidationError) -> Response:
    if error.errors()[0]["type"] == "too_long":
        return build_error_response(413, f"the request exceeds the limit of {MAX_ARTICLES_PER_REQUEST} articles")
    if isinstance(error.body, bytes):
        return build_error_response(422, "the body must be sent with the header Content-Type: application/json")
    return build_validation_error_response(error)
