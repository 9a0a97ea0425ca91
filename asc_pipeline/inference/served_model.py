"""A model that a server keeps loaded, and replaces when its alias is promoted."""

import gc
import io
import os
import threading
import wave
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from asc_pipeline.errors import AscError
from asc_pipeline.inference.model import Model, ModelLike, resolve_model, resolve_model_directory
from asc_pipeline.inference.predictor import Predictor
from asc_pipeline.storage.filesystem import urls
from asc_pipeline.storage.store import Store

MAX_RETRY_INTERVAL_SECONDS = 60


class Predictors(NamedTuple):
    """Two predictors that share one loaded model.

    They receive only buffers, so they open no session or cluster and need no closing. A replaced
    pair is freed when its last request ends.

    Attributes:
        parallel: Uses every worker, which minimises the latency of a request that runs alone.
        serial: Uses one core, which maximises the throughput of concurrent requests.
    """

    parallel: Predictor
    serial: Predictor


class ServedModel:
    """The warm model that a name currently denotes. Thread-safe.

    An alias or a run's name is resolved again every `poll_seconds`. A new model is loaded beside
    the old one, which serves requests until then, and remains if loading fails.

    Args:
        model, store, trust_code, device, workers: As for `Predictor`.
        poll_seconds: The interval between resolutions of the name.
        print_message: Receives a line for each replacement and each new failure.

    Attributes:
        predictors: Those of the current model. Read it once for each request.
        refresh_error: The message of the last refresh if that failed, and otherwise None.
    """

    def __init__(
        self,
        model: ModelLike,
        *,
        store: urls.PathOrUrl | Store | None,
        trust_code: bool,
        device: str | None,
        workers: int,
        poll_seconds: float,
        print_message: Callable[[str], None],
    ) -> None:
        initial_model = resolve_model(model, store=store, trust_code=trust_code, device=device)
        self._followed_name = _get_followed_name(model, initial_model)
        self._worker_count = workers
        self._poll_seconds = poll_seconds
        self._print_message = print_message
        self._polling_lock = threading.Lock()
        self._stop_event: threading.Event | None = None
        self.predictors = self._create_predictors(initial_model)
        self.refresh_error: str | None = None

    @property
    def model(self) -> Model:
        """Return the current model."""
        return self.predictors.serial.model

    def start_polling(self) -> None:
        """Start to refresh the model in the background, unless it is fixed or that has started."""
        with self._polling_lock:
            if self._followed_name and not self._stop_event:
                self._stop_event = threading.Event()
                threading.Thread(target=self._poll, args=[self._stop_event], daemon=True).start()

    def stop_polling(self) -> None:
        """Stop the background refreshes. The current model stays usable."""
        with self._polling_lock:
            if self._stop_event:
                self._stop_event.set()
            self._stop_event = None

    def _poll(self, stop_event: threading.Event) -> None:
        interval_seconds = self._poll_seconds
        while not stop_event.wait(interval_seconds):
            try:
                if self._replace_model():
                    gc.collect()  # The old networks have reference cycles.
                self.refresh_error, interval_seconds = None, self._poll_seconds
            except Exception as error:  # No failure may end polling, or affect requests.
                message = str(error) if isinstance(error, AscError) else repr(error)
                if message != self.refresh_error:
                    self._print_message(
                        f"Still serving {self.model.run}: cannot load {self._followed_name}. "
                        f"{message}"
                    )
                self.refresh_error = message
                # Each attempt may download the whole model.
                max_interval_seconds = max(self._poll_seconds, MAX_RETRY_INTERVAL_SECONDS)
                interval_seconds = min(2 * interval_seconds, max_interval_seconds)

    def _replace_model(self) -> bool:
        """Load the model that the name now denotes, and return whether it is a different one."""
        current = self.model
        assert self._followed_name
        directory = resolve_model_directory(self._followed_name, current.store)
        if directory == current.directory:
            return False
        model = Model(
            directory, store=current.store, trust_code=current.trust_code, device=current.device
        )
        self.predictors = self._create_predictors(model)
        self._print_message(f"Serving {model.run}, which replaces {current.run}.")
        return True

    def _create_predictors(self, model: Model) -> Predictors:
        """Return the predictors of `model`, after a prediction that loads all of its blobs."""
        predictors = Predictors(
            Predictor(model, workers=self._worker_count), Predictor(model, workers=1)
        )
        audio_config = model.card.audio
        predictors.serial.predict(
            _encode_noise(audio_config.segment_seconds, audio_config.sample_rate)
        )
        return predictors


def _get_followed_name(model: ModelLike, loaded_model: Model) -> str | None:
    """Return `model` if it is an alias or a run's name, whose model can change."""
    if isinstance(model, Model) or urls.normalize_url(model) == loaded_model.directory:
        return None
    name = os.fspath(model)
    return None if "@" in name else name


def _encode_noise(seconds: float, sample_rate: int) -> bytes:
    """Return a mono 16-bit WAV file of white noise."""
    samples = np.random.default_rng(0).integers(-3000, 3000, round(seconds * sample_rate), np.int16)
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as wav_file:
        wav_file.setparams((1, 2, sample_rate, 0, "NONE", ""))
        wav_file.writeframes(samples.tobytes())
    return buffer.getvalue()
