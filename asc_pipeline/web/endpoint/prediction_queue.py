"""Runs the predictions of concurrent requests on a fixed number of threads."""

import asyncio
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http import HTTPStatus
from typing import BinaryIO

from fastapi import HTTPException

from asc_pipeline.audio.duration_limit import limit_duration
from asc_pipeline.errors import UnreadableAudioError
from asc_pipeline.inference.served_model import ServedModel
from asc_pipeline.schemas.endpoint import PredictionQuery

MAX_REQUEST_COUNT = 128  # That are uploading, queued or running; this bounds memory and disk use.


class PredictionQueue:
    """Predicts uploads in order of arrival, `worker_count` at a time.

    Args:
        max_seconds: The limit on the decoded duration of an upload.
    """

    def __init__(self, served_model: ServedModel, worker_count: int, max_seconds: float) -> None:
        self._served_model = served_model
        self._max_seconds = max_seconds
        self._pool = ThreadPoolExecutor(worker_count, thread_name_prefix="asc-predict")
        self._count_lock = threading.Lock()
        self._request_count = 0

    @contextmanager
    def admit_request(self) -> Iterator[None]:
        """Count a request until the block ends. Raise a 503 if `MAX_REQUEST_COUNT` are counted."""
        with self._count_lock:
            if self._request_count >= MAX_REQUEST_COUNT:
                raise HTTPException(
                    HTTPStatus.SERVICE_UNAVAILABLE,
                    f"The server has {MAX_REQUEST_COUNT} requests in progress. Retry later.",
                    {"Retry-After": "1"},
                )
            self._request_count += 1
        try:
            yield
        finally:
            with self._count_lock:
                self._request_count -= 1

    async def predict_upload(self, upload: BinaryIO, query: PredictionQuery) -> str:
        """Return the `Predictions` for the audio file `upload`, as JSON.

        Raises:
            UnreadableAudioError: If `upload` cannot be decoded.
            DurationLimitError: If it exceeds `max_seconds`.
            InputError: If `query` does not apply to the model.
        """
        return await asyncio.wrap_future(self._pool.submit(self._run_prediction, upload, query))

    def _run_prediction(self, upload: BinaryIO, query: PredictionQuery) -> str:
        predictors = self._served_model.predictors
        predictor = predictors.parallel if self._request_count == 1 else predictors.serial
        with limit_duration(self._max_seconds):
            predictions = predictor.predict(
                upload,
                timeline=query.timeline,
                min_confidence=query.min_confidence,
                force_label=query.force_label,
                thresholds=query.threshold,
                precision=query.precision,
            )
        if predictions.skipped:
            raise UnreadableAudioError(f"Cannot decode the body: {predictions.skipped[0].reason}.")
        return predictions.model_dump_json()
