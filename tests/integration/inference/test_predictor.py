"""A `Predictor` serves many calls, from many threads, without reloading anything."""

import gc
import io
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import soundfile

from asc_pipeline import InputError, export
from asc_pipeline.inference.predictor import Predictor
from tests.scenes import write_tone


@pytest.fixture
def audio_path(tmp_path):
    return write_tone(tmp_path / "a.wav", "high", 99)


@pytest.fixture
def predictor(model):
    with Predictor(model, workers=1) as open_predictor:
        yield open_predictor


def test_predict_agrees_for_path_bytes_open_file_and_array(predictor, audio_path):
    samples, sample_rate = soundfile.read(audio_path)
    with audio_path.open("rb") as audio_file:
        predictions = [
            *predictor.predict(audio_path),
            *predictor.predict(audio_path.read_bytes()),
            *predictor.predict(audio_file),
            *predictor.predict(samples, sample_rate=sample_rate),
        ]
    expected_probabilities = pytest.approx(predictions[0].probabilities, abs=1e-4)
    assert [entry.probabilities for entry in predictions] == [expected_probabilities] * 4


def test_predict_skips_unreadable_bytes(predictor, audio_path):
    predictions = predictor.predict([b"not audio", audio_path.read_bytes()])
    assert [entry.label for entry in predictions] == ["high"]
    assert [skipped.path for skipped in predictions.skipped] == ["<bytes 0>"]


def test_concurrent_first_calls_return_their_own_results(model, tmp_path):
    labels = ["low", "middle", "high"] * 4
    paths = [write_tone(tmp_path / f"{i}.wav", label, 70 + i) for i, label in enumerate(labels)]
    inputs = [path.read_bytes() if index % 2 else path for index, path in enumerate(paths)]
    with Predictor("test@1", store=model.store) as predictor, ThreadPoolExecutor(6) as pool:
        results = list(pool.map(predictor.predict, inputs))
    assert [predictions[0].label for predictions in results] == labels


def test_warm_call_does_not_need_model_directory(model, audio_path, tmp_path):
    export(model, tmp_path / "export")
    with Predictor(tmp_path / "export") as predictor:
        expected_predictions = predictor.predict(audio_path.read_bytes())
        shutil.rmtree(tmp_path / "export")
        assert predictor.predict(audio_path.read_bytes()) == expected_predictions


def test_predict_does_not_write_to_store(predictor, audio_path):
    store_directory = Path(predictor.model.store.url)
    expected_paths = set(store_directory.rglob("*"))
    predictor.predict(audio_path)
    assert set(store_directory.rglob("*")) == expected_paths


def test_predict_detects_overwritten_file(predictor, audio_path):
    assert predictor.predict(audio_path)[0].label == "high"
    write_tone(audio_path, "low", 0, seconds=3)
    assert predictor.predict(audio_path)[0].label == "low"


def test_warm_calls_retain_no_objects(predictor, audio_path):
    def count_objects_after_calls(call_count):
        for _ in range(call_count):
            predictor.predict(audio_path.read_bytes())
        gc.collect()
        return len(gc.get_objects())

    initial_count = count_objects_after_calls(3)
    assert count_objects_after_calls(30) - initial_count < 30


def test_close_waits_for_call_in_progress(predictor, audio_path):
    read_started, read_allowed = threading.Event(), threading.Event()

    class BlockingFile(io.BytesIO):
        def read(self, size=-1):
            read_started.set()
            assert read_allowed.wait(timeout=30)
            return super().read(size)

    with ThreadPoolExecutor(2) as pool:
        prediction_future = pool.submit(predictor.predict, BlockingFile(audio_path.read_bytes()))
        assert read_started.wait(timeout=30)
        close_future = pool.submit(predictor.close)
        with pytest.raises(TimeoutError):
            close_future.result(timeout=0.05)
        read_allowed.set()
    assert prediction_future.result()[0].label == "high"


def test_predict_rejects_call_after_close(predictor, audio_path):
    predictor.close()
    with pytest.raises(InputError, match="closed"):
        predictor.predict(audio_path)
