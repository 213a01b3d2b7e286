"""The HTTP API and static files of the review app."""

import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, Field, FiniteFloat

from broadsheet.ads.ground_truth.areas import PageAnnotation
from broadsheet.ads.imaging.geometry import normalize_rectangle
from broadsheet.annotation import audit
from broadsheet.errors import BroadsheetError, EditConflictError, InvalidFileError, MissingFileError
from broadsheet.review.access_control import SECURITY_HEADERS, AccessPolicy
from broadsheet.review.article_service import ArticleService
from broadsheet.review.page_service import PageService, VolumeKey
from broadsheet.review.queues import QueueName, QueuePosition, build_queue
from broadsheet.review.scan_renderer import LEVEL_SIDES, OVERVIEW_SIDE, THUMBNAIL_SIDE, ScanRenderer
from broadsheet.review.service import ReviewService
from broadsheet.runtime.http_guards import build_error_response, build_validation_error_response
from broadsheet.tasks import TASKS

STATIC_DIRECTORY = Path(__file__).with_name("static")
STATUS_CODES = {MissingFileError: 404, EditConflictError: 409, InvalidFileError: 422, BroadsheetError: 503}
MAX_AREAS_PER_PAGE = 2000

TaskName = Annotated[str, Field(pattern=f"^({'|'.join(TASKS)})$")]
ShardName = Annotated[str, Query(pattern=r"^[\w-]{1,100}$")]
ModelNames = Annotated[list[str], Query(default_factory=list, max_length=2)]
Threshold = Annotated[float, Query(ge=0, le=1)]
ArticleLabel = Annotated[Literal[0, 1] | None, Body()]


class PageLabel(BaseModel):
    """A page's annotation in a request. Each of `ads` is x, y, width and height, in fractions of the page."""

    finished: bool
    ads: list[tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]] = Field(max_length=MAX_AREAS_PER_PAGE)


def build_app(service: ReviewService, scan_renderer: ScanRenderer, access_policy: AccessPolicy) -> FastAPI:
    """Return the review app. A PUT request names the label that the client last saw as `shown`, to detect conflicts."""
    app = FastAPI(openapi_url=None)
    page_service = PageService(service)
    article_service = ArticleService(service)

    @app.middleware("http")
    async def enforce_access_policy(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
        response = access_policy.check_request(request) or await call_next(request)
        for name, value in SECURITY_HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    for error_type in STATUS_CODES:
        app.add_exception_handler(error_type, _handle_error)

    @app.exception_handler(RequestValidationError)
    async def handle_validation_error(request: Request, error: RequestValidationError) -> Response:
        return build_validation_error_response(error)

    @app.get("/api/workspace")
    def get_workspace() -> Any:
        return {
            "root": service.workspace.root,
            "models": service.reload(),
            "first_page": page_service.find_first_page(),
            "has_articles": article_service.has_articles(),
        }

    @app.get("/api/{task}/queue")
    def get_queue(
        task: TaskName,
        name: QueueName,
        model: str | None = None,
        skip: Annotated[int, Query(ge=0, le=10**6)] = 0,
        after_priority: float = math.inf,
        after_id: str = "",
    ) -> Any:
        catalog = service.refresh_catalog(task).result()
        predictions = service.find_prediction_store(task, model)
        batch = build_queue(catalog, name, predictions, QueuePosition(skip, after_priority, after_id))
        draw_size = audit.compute_draw_size(catalog) if name == "audit" else 0
        return {"items": batch.items, "has_more": batch.has_more, "draw": draw_size}

    @app.get("/api/{task}/audit")
    def estimate_error_rates(task: TaskName, model: str, threshold: Threshold) -> Any:
        return service.estimate_error_rates(task, model, threshold)

    @app.post("/api/{task}/audit")
    def draw_audit_sample(task: TaskName) -> list[str]:
        return audit.draw_sample(service.refresh_catalog(task).result())

    @app.delete("/api/{task}/audit")
    def revert_audit_draw(task: TaskName, item_ids: Annotated[set[str], Body()]) -> None:
        audit.remove_from_sample(TASKS[task].open_item_store(service.workspace), item_ids)

    app.include_router(_build_page_router(page_service, scan_renderer))
    app.include_router(_build_article_router(article_service))
    app.mount("/", StaticFiles(directory=STATIC_DIRECTORY, html=True))
    return app


def prefetch_first_page(service: ReviewService, scan_renderer: ScanRenderer) -> None:
    """Render the first page's scan while the browser starts. An error is reported when the browser requests it."""
    page_service = PageService(service)
    with suppress(InvalidFileError, BroadsheetError):
        if item := page_service.find_first_page():
            page = page_service.read_page(item["shard"], item["id"])
            scan_renderer.render_jpeg(page["image_uri"], OVERVIEW_SIDE, page["version"])


def _build_page_router(page_service: PageService, scan_renderer: ScanRenderer) -> APIRouter:
    router = APIRouter(prefix="/api")

    @router.get("/volumes")
    def list_volumes() -> Any:
        return page_service.list_volumes()

    @router.get("/volume")
    def list_volume_pages(title: str | None = None, year: int | None = None, part: int = 0) -> Any:
        return page_service.list_volume_pages(VolumeKey(title, year, part))

    @router.get("/ads/item")
    def get_page(shard: ShardName, id: str, model: ModelNames) -> Any:
        return page_service.read_page_details(shard, id, model)

    @router.get("/ads/proposal")
    def get_proposal(shard: ShardName, id: str, model: str, threshold: Threshold) -> Any:
        return page_service.propose_regions(shard, {id}, model, threshold).get(id)

    @router.get("/ads/issue")
    def list_issue_pages(shard: ShardName, id: str, threshold: Threshold, model: str | None = None) -> Any:
        return page_service.list_issue_pages(shard, id, model, threshold)

    @router.get("/ads/search")
    def search_pages(query: str, threshold: Threshold, model: str | None = None, keep: str | None = None) -> Any:
        return page_service.search_pages(query, model, keep, threshold)

    @router.get("/ads/share-margins")
    def estimate_share_margins(model: str, threshold: Threshold) -> Any:
        return page_service.estimate_share_margins(model, threshold)

    @router.put("/ads/item")
    def save_page(
        shard: ShardName, id: str, shown: PageLabel | None = None, label: PageLabel | None = None, queue: str = ""
    ) -> Any:
        expected = PageAnnotation(shown.finished, tuple(shown.ads)) if shown else None
        new = _clip_changed_areas(label, shown) if label else None
        return page_service.save_annotation(shard, id, expected, new, queue)

    @router.get("/ads/scan")
    def get_scan(shard: ShardName, id: str, side: int = OVERVIEW_SIDE) -> Response:
        page = page_service.read_page(shard, id)
        max_side = min((THUMBNAIL_SIDE, *LEVEL_SIDES), key=lambda supported_side: abs(supported_side - side))
        return _build_jpeg_response(scan_renderer.render_jpeg(page["image_uri"], max_side, page["version"]))

    @router.get("/ads/blank")
    def get_blank_page() -> Response:
        return _build_jpeg_response(scan_renderer.render_jpeg(None, OVERVIEW_SIDE))

    return router


def _build_article_router(article_service: ArticleService) -> APIRouter:
    router = APIRouter(prefix="/api/local")

    @router.get("/item")
    def get_article(shard: ShardName, id: str, model: ModelNames) -> Any:
        return article_service.read_article_details(shard, id, model)

    @router.put("/item")
    def save_article(
        shard: ShardName, id: str, shown: ArticleLabel = None, label: ArticleLabel = None, queue: str = ""
    ) -> Any:
        return article_service.save_label(shard, id, shown, label, queue)

    return router


def _clip_changed_areas(label: PageLabel, previous_label: PageLabel | None) -> PageAnnotation:
    """Return `label` with its new areas clipped to the page. The other areas keep their exact coordinates."""
    unchanged_areas = previous_label.ads if previous_label else []
    ads = [area if area in unchanged_areas else normalize_rectangle(area, 1, 1) for area in label.ads]
    return PageAnnotation(label.finished, tuple(ads))


def _handle_error(request: Request, error: Exception) -> Response:
    status_code = next(STATUS_CODES[base] for base in type(error).__mro__ if base in STATUS_CODES)
    return build_error_response(status_code, str(error))


def _build_jpeg_response(jpeg: bytes) -> Response:
    return Response(jpeg, media_type="image/jpeg", headers={"Cache-Control": "private, max-age=300"})
