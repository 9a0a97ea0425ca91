"""`create_app`, on a real loopback server."""

import io
import json
import logging
import re
import shutil
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import numpy as np
import pytest
import soundfile
from fastapi import FastAPI

from asc_pipeline import InputError, promote
from asc_pipeline.api.endpoint import create_app, serve_api
from asc_pipeline.errors import StorageError
from asc_pipeline.inference.predictor import Predictor
from asc_pipeline.web.background_server import BackgroundServer, open_listener
from asc_pipeline.web.endpoint import prediction_queue
from tests.scenes import SAMPLE_RATE, generate_tone

TOKEN = "test-token"
TIMEOUT_SECONDS = 30


def encode_audio(samples, audio_format="WAV"):
    buffer = io.BytesIO()
    soundfile.write(buffer, samples, SAMPLE_RATE, format=audio_format)
    return buffer.getvalue()


CLIP = encode_audio(generate_tone("low", 100, seconds=2))


def wait_until(predicate):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not predicate():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def open_client(stack, app):
    server = stack.enter_context(BackgroundServer(app, open_listener(0), lifespan="on"))
    client = httpx.Client(
        base_url=server.origin,
        headers={"Authorization": f"Bearer {TOKEN}"},
        timeout=TIMEOUT_SECONDS,
        trust_env=False,
        verify=False,  # Loading certificates is slow, and plain HTTP uses none.
    )
    return stack.enter_context(client)


@pytest.fixture(scope="module")
def shared_clients():
    with ExitStack() as stack:
        yield stack, []


@pytest.fixture
def client(shared_clients, model):
    stack, clients = shared_clients
    if not clients:
        app = create_app(model, token=TOKEN, max_megabytes=0.1, max_seconds=10)
        clients.append(open_client(stack, app))
    return clients[0]


@pytest.fixture
def alias_store(load_shared_model, store):
    """A store with the runs `test@1` and `test@2`, in which `production` is the first."""
    shutil.copytree(load_shared_model(retrained=True).store.url, store)
    promote("test@1", "production", store=store, progress=False)
    return store


@pytest.fixture
def stack():
    with ExitStack() as exit_stack:
        yield exit_stack


@pytest.mark.parametrize("options", [{}, {"timeline": True, "min_confidence": 1}])
def test_predict_matches_model(client, model, options):
    response = client.post("/predict", content=CLIP, params={"name": "<bytes 0>", **options})
    assert response.json() == json.loads(model.predict(CLIP, **options).model_dump_json())


def test_predict_accepts_chunked_body(client):
    response = client.post("/predict", content=iter([CLIP[:100], CLIP[100:]]))
    assert response.json()["predictions"][0]["label"] == "low"


def test_predict_flags_silence_without_error(client):
    response = client.post("/predict", content=encode_audio(np.zeros(SAMPLE_RATE)))
    (prediction,) = response.json()["predictions"]
    assert (prediction["label"], prediction["flag"]) == (None, "silent")


@pytest.mark.parametrize(
    ("request_options", "expected_status", "expected_cause"),
    [
        ({"content": b""}, 422, "empty"),
        ({"content": b"plain text" * 50}, 422, "not audio"),
        ({"content": CLIP[:44]}, 422, "no audio"),
        ({"content": bytes(100_001)}, 413, "--max-megabytes=0.1"),
        ({"content": [bytes(60_000)] * 2}, 413, "--max-megabytes=0.1"),
        ({"content": encode_audio(np.zeros(11 * SAMPLE_RATE), "FLAC")}, 413, "--max-seconds=10"),
        ({"files": {"file": CLIP}}, 415, "multipart"),
        ({"content": CLIP, "headers": {"Content-Encoding": "gzip"}}, 415, "gzip"),
        ({"content": CLIP, "params": {"min_confidence": 2}}, 400, "min_confidence"),
        ({"content": CLIP, "params": {"timelines": True}}, 400, "timelines"),
        ({"content": CLIP, "params": {"threshold": 0.5}}, 400, "tags and events"),
        ({"content": CLIP, "params": {"precision": 0.5}}, 400, "tags and events"),
        ({"content": CLIP, "params": {"force_label": 1, "min_confidence": 1}}, 400, "force_label"),
        ({"content": CLIP, "headers": {"Authorization": ""}}, 401, "Bearer"),
        ({"content": CLIP, "headers": {"Authorization": b"Bearer \xe9"}}, 401, "Bearer"),
    ],
)
def test_predict_names_cause_of_refusal(client, request_options, expected_status, expected_cause):
    response = client.post("/predict", **request_options)
    assert response.status_code == expected_status
    assert expected_cause in response.json()["error"]


def test_predict_refuses_request_beyond_queue_limit(client, monkeypatch):
    monkeypatch.setattr(prediction_queue, "MAX_REQUEST_COUNT", 0)
    response = client.post("/predict", content=CLIP)
    assert (response.status_code, response.headers["Retry-After"]) == (503, "1")


def test_server_error_is_logged_and_not_returned(client, monkeypatch, caplog):
    def raise_storage_error(*arguments, **keywords):
        raise StorageError("/private/directory is full")

    monkeypatch.setattr(Predictor, "predict", raise_storage_error)
    response = client.post("/predict", content=CLIP)
    assert response.status_code == 500
    assert "private" in caplog.text and "private" not in response.text


def test_health_describes_model_only_with_token(client):
    assert client.get("/health").json()["classes"] == ["high", "low", "middle"]
    assert client.get("/health", headers={"Authorization": ""}).json() == {"status": "ok"}
    assert client.get("/health", headers={"Authorization": "Bearer other"}).status_code == 401


def test_openapi_page_is_self_contained_and_omits_model_and_token(client, model):
    page = client.get("/docs", headers={"Authorization": ""}).text
    assert "POST /predict" in page and "min_confidence" in page
    linked_paths = re.findall(r'(?:src|href)="(?!#|data:)([^"]+)"', page)
    assert len(linked_paths) == 3
    assert all("//" not in path for path in linked_paths)
    texts = [page, *(client.get(path).raise_for_status().text for path in linked_paths)]
    for private_text in ("://", TOKEN, model.run, model.store.url, "middle"):
        assert private_text not in "".join(texts)


def test_create_app_takes_token_from_environment(model, monkeypatch, capsys):
    monkeypatch.setenv("ASC_API_TOKEN", "from-a-file\n")
    assert create_app(model).state.token == "from-a-file"
    assert "from-a-file" not in capsys.readouterr().err


def test_create_app_prints_generated_token_without_logging_it(model, monkeypatch, capsys, caplog):
    monkeypatch.setenv("ASC_API_TOKEN", "")
    with caplog.at_level(logging.INFO):
        token = create_app(model).state.token
    assert len(token) == 32
    assert token in capsys.readouterr().err and token not in caplog.text


@pytest.mark.parametrize(
    ("keyword", "value", "expected_name"),
    [
        ("token", "", "token"),
        ("max_seconds", float("nan"), "--max-seconds"),
        ("max_megabytes", 0, "--max-megabytes"),
        ("poll_seconds", -1, "--poll-seconds"),
    ],
)
def test_create_app_rejects_invalid_argument(keyword, value, expected_name):
    with pytest.raises(InputError, match=expected_name):
        create_app("unused", **{keyword: value})


def test_serve_api_listens_on_loopback_until_interrupted(model, monkeypatch):
    monkeypatch.delenv("ASC_API_TOKEN", raising=False)
    responses = []

    def request_health(address):
        headers = {"Authorization": f"Bearer {address.token}"}
        responses.append(httpx.get(f"{address.url}/health", headers=headers, trust_env=False))
        with pytest.raises(InputError, match="--port"):
            serve_api(model, ready=request_health, port=responses[0].url.port)
        raise KeyboardInterrupt

    serve_api(model, ready=request_health, port=0)
    assert (responses[0].url.host, responses[0].json()["run"]) == ("127.0.0.1", "test@1")


def test_promotion_replaces_model_without_dropping_requests(alias_store, stack):
    app = create_app("production", store=alias_store, token=TOKEN, poll_seconds=0.02)
    old_model = weakref.ref(app.state.served_model.model)
    client, has_started = open_client(stack, app), threading.Barrier(3, timeout=TIMEOUT_SECONDS)

    def collect_runs():
        runs = []

        def is_new_run_served():
            runs.append(client.post("/predict", content=CLIP).raise_for_status().json()["run"])
            return runs[-1] == "test@2"

        is_new_run_served()
        has_started.wait()
        wait_until(is_new_run_served)
        return set(runs)

    with ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(collect_runs) for _ in range(2)]
        has_started.wait()
        promote("test@2", "production", store=alias_store, progress=False)
        assert [future.result() for future in futures] == [{"test@1", "test@2"}] * 2
    wait_until(lambda: old_model() is None)


def test_mounted_app_serves_old_model_until_new_one_loads(alias_store, stack, tmp_path):
    outer_app = FastAPI()
    app = create_app("production", store=alias_store, token=TOKEN, poll_seconds=0.02)
    stack.callback(app.state.served_model.stop_polling)
    outer_app.mount("/asc", app)
    client = open_client(stack, outer_app)
    promote("test@2", "production", store=alias_store, progress=False)
    shutil.move(f"{alias_store}/artifacts", tmp_path / "artifacts")

    wait_until(lambda: client.get("/asc/health").json()["status"] == "stale")
    assert client.post("/asc/predict", content=CLIP).json()["run"] == "test@1"
    shutil.move(tmp_path / "artifacts", f"{alias_store}/artifacts")
    wait_until(lambda: client.get("/asc/health").json()["status"] == "ok")
    assert client.post("/asc/predict", content=CLIP).json()["run"] == "test@2"
