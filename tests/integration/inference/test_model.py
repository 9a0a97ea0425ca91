"""Prediction, export and evaluation with a trained model."""

import pickle
import shutil

import numpy as np
import pytest
import soundfile
import soxr

from asc_pipeline import InputError, Store, evaluate, export, load_model
from asc_pipeline.datasets.loaders.sources import load_audio
from asc_pipeline.execution.jobs import JobContext
from asc_pipeline.execution.resource_cache import ResourceCache
from asc_pipeline.extraction.stream import FeatureStream, open_audio_file
from asc_pipeline.inference import model as model_module
from asc_pipeline.inference.model import resolve_model
from asc_pipeline.inference.model_export import write_model_directory
from tests.scenes import SAMPLE_RATE, generate_tone, write_class_directories, write_tone


@pytest.fixture
def two_tone_samples():
    return np.concatenate([generate_tone("low", 0, 10), generate_tone("high", 0, 2.3)])


def test_feature_stream_matches_training_features(run, trained_recipe, data_directory, store):
    path = write_tone(data_directory / "low/long.wav", "low", 5, seconds=11)
    model = load_model(run(data_directory, recipe=trained_recipe).model)
    stored_features = Store(store).embeddings("test", "mel")
    expected_features = stored_features[stored_features["path"] == "low/long.wav"]
    (clip,) = load_audio([path]).clips
    table_key = model.embedders["mel-le"].key
    for core_count in (1, 3):
        stream = FeatureStream(list(model.embedders.values()), None)
        with open_audio_file(clip.file) as recording:
            blocks = stream(recording, clip, JobContext(core_count=core_count))
            features = np.vstack([row.values for block in blocks for row in block[table_key]])
        np.testing.assert_allclose(features, expected_features, rtol=0.02, atol=0.02)


def test_predict_agrees_for_array_layouts_and_files(model, tmp_path):
    samples = generate_tone("middle", 7)
    resampled = soxr.resample(samples, SAMPLE_RATE, 96_000)
    soundfile.write(tmp_path / "a.flac", resampled, 96_000, "PCM_24")
    arrays = [
        samples,
        np.int16(samples * 32768),
        np.stack([samples] * 2),
        np.stack([samples] * 2, 1),
    ]
    array_predictions = model.predict(arrays, sample_rate=SAMPLE_RATE)
    predictions = [*array_predictions, *model.predict(tmp_path / "a.flac")]
    assert [entry.label for entry in predictions] == ["middle"] * 5
    assert np.ptp([entry.confidence for entry in array_predictions]) < 0.01


def test_predict_rejects_array_without_sample_rate(model):
    with pytest.raises(InputError, match="sample_rate"):
        model.predict(generate_tone("middle", 7))


def test_predict_timeline_covers_recording(model, two_tone_samples):
    predictions = model.predict(two_tone_samples, sample_rate=SAMPLE_RATE, timeline=True)
    assert [entry.label for entry in predictions] == ["low"] * 10 + ["high"] * 2
    assert (predictions[0].start, predictions[-1].start, predictions[-1].end) == (0, 11, 12.3)


def test_predict_averages_segments_and_applies_min_confidence(model, two_tone_samples):
    segments = model.predict(two_tone_samples, sample_rate=SAMPLE_RATE, timeline=True)
    predictions = model.predict(two_tone_samples, sample_rate=SAMPLE_RATE, min_confidence=0.9)
    (prediction,) = predictions
    expected_confidence = np.mean([entry.probabilities["low"] for entry in segments])
    assert prediction.label is None
    assert prediction.confidence == pytest.approx(expected_confidence)
    assert "long-recordings" in [note.code for note in predictions.notes]


def test_export_predicts_without_store_and_contains_no_pickle(run, data_directory, store, tmp_path):
    model = load_model(run(data_directory).model)
    expected_predictions = model.predict(data_directory)
    write_model_directory(model.directory, tmp_path / "model")
    write_model_directory(model.directory, tmp_path / "model")
    shutil.rmtree(store)
    predictions = load_model(tmp_path / "model").predict(data_directory)
    assert [entry.probabilities for entry in predictions] == [
        pytest.approx(entry.probabilities, abs=1e-4) for entry in expected_predictions
    ]
    suffixes = {path.suffix for path in (tmp_path / "model").iterdir()}
    assert suffixes == {".json", ".safetensors", ".yaml"}


def test_export_rejects_directory_with_other_files(model, data_directory):
    with pytest.raises(InputError, match="holds other files"):
        export(model, data_directory)


def test_evaluate_rejects_dataset_of_only_training_clips(model, data_directory):
    with pytest.raises(InputError, match="every one"):
        evaluate(model, data_directory, progress=False)


def test_evaluate_by_name_excludes_training_clips(model, data_directory):
    write_tone(write_class_directories(data_directory, 1, seed=1) / "shrill/a.wav", "shrill", 0)
    evaluation = evaluate("test@1", data_directory, store=model.store, progress=False)
    assert (evaluation.clips, evaluation.left_out, evaluation.accuracy) == (4, 18, 0.75)
    assert "unknown-classes" in [note.code for note in evaluation.notes]


def test_resolve_model_accepts_model_name_and_directory(model):
    assert resolve_model(model) is model
    assert resolve_model("test@1", store=model.store).identity == model.identity
    assert resolve_model(model.directory).identity == model.identity


def test_deserialised_models_are_shared_only_through_worker_cache(model, monkeypatch):
    serialised_model = pickle.dumps(model)
    assert pickle.loads(serialised_model) is not pickle.loads(serialised_model)
    worker_cache = ResourceCache()
    monkeypatch.setattr(model_module, "get_worker_cache", lambda: worker_cache)
    assert pickle.loads(serialised_model) is pickle.loads(serialised_model)
