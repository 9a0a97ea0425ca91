"""The HTTP routes of the review page."""

import mimetypes
from functools import lru_cache
from http import HTTPStatus
from pathlib import Path

from fastapi import APIRouter, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles

from asc_pipeline.errors import AscError
from asc_pipeline.web.loopback_server import LoopbackServer
from asc_pipeline.web.review.excerpts import Excerpt, load_excerpt
from asc_pipeline.web.review.messages import DecisionRequest, ReviewListing, ReviewState
from asc_pipeline.web.review.session import Review, StaleDecisionError
from asc_pipeline.web.validation_errors import describe_validation_error

STATIC_DIRECTORY = Path(__file__).with_name("static")
EXCERPT_CACHE_SIZE = 16


class ReviewServer(LoopbackServer):
    """Serves the page for `review` on `port`, or on any free port if that is 0."""

    def __init__(self, review: Review, port: int = 0) -> None:
        super().__init__(port)
        self.review = review
        # Windows' registry may map .js to text/plain, which browsers reject for a module.
        mimetypes.add_type("text/javascript", ".js")
        self.app.include_router(create_review_router(review))
        self.app.mount("/static", StaticFiles(directory=STATIC_DIRECTORY))
        self.app.add_exception_handler(AscError, create_error_response)
        self.app.add_exception_handler(RequestValidationError, create_error_response)


def create_review_router(review: Review) -> APIRouter:
    """Return the routes that read `review` and save its decisions."""
    router = APIRouter()

    @lru_cache(maxsize=EXCERPT_CACHE_SIZE)
    def load_cached_excerpt(item_index: int) -> Excerpt:
        return load_excerpt(review.items[item_index])

    @router.get("/")
    def get_page() -> FileResponse:
        return FileResponse(STATIC_DIRECTORY / "page.html")

    @router.get("/listing")
    def get_listing() -> ReviewListing:
        return review.build_listing()

    @router.get("/state")
    def get_state() -> ReviewState:
        return review.read_state()

    @router.get("/excerpts/{item_index:int}")
    def get_excerpt(item_index: int) -> Excerpt:
        if item_index >= len(review.items):
            raise HTTPException(HTTPStatus.NOT_FOUND)
        return load_cached_excerpt(item_index)

    @router.post("/answer")
    def save_decision(request: DecisionRequest) -> ReviewState:
        return review.save_decision(request)

    return router


def create_error_response(request: Request, error: Exception) -> JSONResponse:
    """Return `{"error": message}`, with status 409 for a stale decision and otherwise 400."""
    message = str(error)
    if isinstance(error, RequestValidationError):
        message = describe_validation_error(error)
    is_stale = isinstance(error, StaleDecisionError)
    status = HTTPStatus.CONFLICT if is_stale else HTTPStatus.BAD_REQUEST
    return JSONResponse({"error": message}, status)
