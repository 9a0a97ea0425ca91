"""The routes, authentication and error responses of the prediction endpoint."""

import logging
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from http import HTTPStatus
from importlib.metadata import version
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.exceptions import HTTPException

from asc_pipeline.audio.duration_limit import DurationLimitError
from asc_pipeline.errors import AscError, InputError, UnreadableAudioError
from asc_pipeline.inference.served_model import ServedModel
from asc_pipeline.schemas.endpoint import EndpointError, EndpointHealth, PredictionQuery
from asc_pipeline.schemas.predictions import Predictions
from asc_pipeline.web.background_server import DISABLED_TELEMETRY
from asc_pipeline.web.endpoint.openapi_page import add_openapi_page
from asc_pipeline.web.endpoint.prediction_queue import PredictionQueue
from asc_pipeline.web.endpoint.uploads import receive_upload
from asc_pipeline.web.middleware import SecurityHeadersMiddleware
from asc_pipeline.web.validation_errors import describe_validation_error

ERROR_DESCRIPTIONS = {
    HTTPStatus.BAD_REQUEST: "A query parameter is invalid, or does not apply to the model",
    HTTPStatus.UNAUTHORIZED: "The bearer token is missing or wrong",
    HTTPStatus.REQUEST_TIMEOUT: "The upload stalled",
    HTTPStatus.CONTENT_TOO_LARGE: "The body's size or the audio's duration exceeds its limit",
    HTTPStatus.UNSUPPORTED_MEDIA_TYPE: "The body is multipart, or has a Content-Encoding",
    HTTPStatus.UNPROCESSABLE_CONTENT: "The body is empty, corrupt or not audio",
    HTTPStatus.SERVICE_UNAVAILABLE: "Too many requests are in progress",
}
AUDIO_REQUEST_BODY = {
    "required": True,
    "description": "An audio file. Its format is detected from its content.",
    "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
}

Credentials = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]
logger = logging.getLogger(__name__)


def build_app(
    served_model: ServedModel, queue: PredictionQueue, token: str, max_megabytes: float
) -> FastAPI:
    """Return the application, whose OpenAPI document is the same for every model and store."""

    @asynccontextmanager
    async def poll_while_running(app: FastAPI) -> AsyncIterator[None]:
        served_model.start_polling()
        try:
            yield
        finally:
            served_model.stop_polling()

    app = FastAPI(
        title="asc-pipeline",
        summary="Label audio with a trained model.",
        version=version("asc-pipeline"),
        docs_url=None,  # FastAPI's own pages load scripts from a CDN.
        redoc_url=None,
        lifespan=poll_while_running,
        telemetry=DISABLED_TELEMETRY,
    )
    app.include_router(_create_router(served_model, queue, token, max_megabytes))
    add_openapi_page(app)
    for error_type in (HTTPException, RequestValidationError, AscError, Exception):
        app.add_exception_handler(error_type, _create_error_response)
    app.add_middleware(SecurityHeadersMiddleware)
    return app


def _create_router(
    served_model: ServedModel, queue: PredictionQueue, token: str, max_megabytes: float
) -> APIRouter:
    router = APIRouter()

    async def require_token(credentials: Credentials) -> None:
        received_token = credentials.credentials if credentials else ""
        if not secrets.compare_digest(received_token.encode(), token.encode()):
            raise HTTPException(
                HTTPStatus.UNAUTHORIZED,
                "Expected the header 'Authorization: Bearer TOKEN', with ASC_API_TOKEN or the "
                "token that the server printed.",
                {"WWW-Authenticate": "Bearer"},
            )

    @router.post(
        "/predict",
        operation_id="predict_audio",
        dependencies=[Depends(require_token)],
        response_model=Predictions,
        response_description="The document that `asc predict --json` prints",
        responses=_describe_errors(*ERROR_DESCRIPTIONS),
        openapi_extra={"requestBody": AUDIO_REQUEST_BODY},
    )
    async def predict_audio(
        request: Request, query: Annotated[PredictionQuery, Query()]
    ) -> Response:
        """Label the audio file in the body."""
        served_model.start_polling()  # A mounted application receives no lifespan events.
        with queue.admit_request():
            async with receive_upload(request, query.name, max_megabytes) as upload:
                predictions_json = await queue.predict_upload(upload, query)
        return Response(predictions_json, media_type="application/json")

    @router.get(
        "/health",
        operation_id="get_health",
        response_model_exclude_none=True,
        response_description="The server can predict",
        responses=_describe_errors(HTTPStatus.UNAUTHORIZED),
        openapi_extra={"security": [{}]},  # Appended to the bearer scheme, which it makes optional.
    )
    async def get_health(credentials: Credentials) -> EndpointHealth:
        """Return the server's status and, if the request has the token, its model."""
        served_model.start_polling()
        model, detail = served_model.model, served_model.refresh_error
        health = EndpointHealth(status="stale" if detail else "ok")
        if not credentials:
            return health
        await require_token(credentials)
        return EndpointHealth(
            status=health.status,
            run=model.run,
            task=model.task,
            classes=model.classes,
            detail=detail,
        )

    return router


def _describe_errors(*statuses: HTTPStatus) -> dict[int | str, dict[str, Any]]:
    return {
        status.value: {"model": EndpointError, "description": ERROR_DESCRIPTIONS[status]}
        for status in statuses
    }


async def _create_error_response(request: Request, error: Exception) -> JSONResponse:
    """Return an `EndpointError`. A server error's cause may name paths, so it is only logged."""
    message, headers = str(error), None
    match error:
        case HTTPException():
            status, message, headers = error.status_code, error.detail, error.headers
        case RequestValidationError():
            status, message = HTTPStatus.BAD_REQUEST, describe_validation_error(error)
        case DurationLimitError():
            status = HTTPStatus.CONTENT_TOO_LARGE
        case UnreadableAudioError():
            status = HTTPStatus.UNPROCESSABLE_CONTENT
        case InputError():
            status = HTTPStatus.BAD_REQUEST
        case _:
            logger.error("A request failed: %s", error)
            status, message = HTTPStatus.INTERNAL_SERVER_ERROR, "The server's log has the cause."
    return JSONResponse(EndpointError(error=message).model_dump(), status, headers)
