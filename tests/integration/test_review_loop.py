"""Suggest segments, review them, and retrain with the decisions."""

import queue
import shutil
import threading
from contextlib import contextmanager

import httpx
import numpy as np
import pytest
import soundfile
from typer.testing import CliRunner

import asc_pipeline
from asc_pipeline import Store, load_model, suggest
from asc_pipeline.cli.main import app
from asc_pipeline.datasets.loaders.sources import DatasetSource, load_dataset
from asc_pipeline.web.review.messages import DecisionRequest
from asc_pipeline.web.review.server import ReviewServer
from tests.archives import write_recording
from tests.scenes import BAND_OVERRIDES, SAMPLE_RATE, write_annotated_dataset, write_soundscape


@contextmanager
def serve_review(*arguments, **options):
    """Run `asc_pipeline.review` in a thread, and yield its URL."""
    servers = queue.Queue()

    def run_review():
        try:
            asc_pipeline.review(
                *arguments, **options, ready=lambda server, _: servers.put(server), progress=False
            )
        except Exception as error:
            servers.put(error)

    (thread := threading.Thread(target=run_review)).start()
    if isinstance(server := servers.get(), Exception):
        raise server
    try:
        yield server.url
    finally:
        server.shutdown()
        thread.join()


def test_suggest_offers_unfamiliar_segments_until_they_are_trained_on(
    run, data_directory, store, tmp_path
):
    run(data_directory, overrides=BAND_OVERRIDES)
    write_recording(
        tmp_path / "archive/a.wav", ["low"] * 8 + ["new"] * 3 + [None] * 5 + ["high"] * 8
    )
    shutil.copy(data_directory / "middle/0-0.wav", tmp_path / "archive")
    items = suggest("test", tmp_path / "archive", store=store, top=30, progress=False).suggestions
    assert len(items) == 19  # Neither the silence nor the training clip
    assert any(8 <= item.start < 11 and item.reason == "unfamiliar" for item in items[:3])
    rows = [f"archive/a.wav,{start},{start + 1},new" for start in (8, 9, 10)]
    (tmp_path / "more.csv").write_text("\n".join(["path,start,end,label", *rows]))
    result = run(data_directory, overrides=BAND_OVERRIDES, labels=tmp_path / "more.csv")
    assert "more.csv corrects 0 clips, adds 3 and discards 0." in result.notes
    assert Store(store).predictions("test").query("label == 'new'")["fold"].nunique() == 1
    assert (
        len(suggest("test", tmp_path / "archive", top=30, store=store, progress=False).suggestions)
        == 16
    )


def test_precision_of_reviewed_sample_has_interval_and_threshold(
    run, data_directory, store, tmp_path
):
    run(data_directory, overrides=BAND_OVERRIDES | {"flags": None})
    write_recording(tmp_path / "archive/a.wav", ["low"] * 20 + ["high"] * 5)
    labels = tmp_path / "sample.csv"
    with serve_review("test", tmp_path / "archive", label="LOW", labels=labels, store=store) as url:
        items = httpx.get(f"{url}listing", trust_env=False).json()["items"]
        ranked_indices = sorted(range(20), key=lambda item_index: items[item_index]["confidence"])
        for item_index in ranked_indices:
            decision = {
                "item": item_index,
                "action": "label",
                "labels": ["high" if item_index in ranked_indices[:5] else "low"],
            }
            httpx.post(f"{url}answer", json=decision, trust_env=False)
    (estimate,) = asc_pipeline.precision(
        labels, wanted=0.84
    )  # 15 of 15 has a lower bound of 0.847.
    assert (len(items), estimate.precision) == (20, 0.75)
    assert estimate.interval == pytest.approx((0.531, 0.888), abs=0.001)
    assert estimate.threshold == pytest.approx(items[ranked_indices[5]]["confidence"], abs=0.001)
    assert asc_pipeline.precision(labels, wanted=0.9)[0].threshold is None
    confident_options = {"label": "low", "min_confidence": 0.1, "labels": labels, "store": store}
    with serve_review("test", tmp_path / "archive", **confident_options) as url:
        httpx.post(f"{url}answer", json=decision, trust_env=False)
    assert asc_pipeline.precision(labels)[0].reviewed == 1  # Another sample is not mixed in.


def test_event_rows_correct_recording_or_annotate_part_of_new_one(run, tmp_path):
    directory = write_annotated_dataset(tmp_path / "data", 3)
    (directory / "0.txt").write_text("1\t3\tlow\n2\t4\thigh\n")
    write_soundscape(tmp_path / "new.wav", 9, seconds=24)
    rows = ["data/0.wav,2.5,3.5,high;owl", "new.wav,21,22,low", "new.wav,23,23.5,"]
    (tmp_path / "l.csv").write_text("\n".join(["path,start,end,label", *rows]))
    clips = load_dataset(DatasetSource(directory, labels=[tmp_path / "l.csv"]), labelled=True).clips
    assert clips[0].events == ((1, 2.5, "low"), (2, 4, "high"), (2.5, 3.5, "owl"))
    new_clip = clips[-1]
    assert (new_clip.start, new_clip.end, new_clip.events, new_clip.annotated) == (
        20,
        24,
        ((21, 22, "low"),),
        ((21, 22), (23, 23.5)),
    )
    assert run(directory, labels=tmp_path / "l.csv").clips == 4
    (tmp_path / "l.csv").write_text("path,start,end,label,retimed\ndata/0.wav,0,2,low,yes")
    clips = load_dataset(DatasetSource(directory, labels=[tmp_path / "l.csv"]), labelled=True).clips
    assert clips[0].events == ((0, 2, "low"), (2, 4, "high"))


def test_suggest_locates_label_issues_in_moved_dataset(run, data_directory, store, tmp_path):
    run(data_directory)
    run(data_directory.rename(tmp_path / "moved"))
    assert suggest("test", store=store).suggestions[0].source.startswith(f"{tmp_path}/moved/")


def test_review_command_prints_url_and_retrain_command(
    run, data_directory, store, tmp_path, monkeypatch
):
    def decide_first_item(server, poll_interval):
        server.review.save_decision(DecisionRequest(item=0, action="label", labels=["low"]))

    run(data_directory)
    monkeypatch.setattr(ReviewServer, "serve_forever", decide_first_item)
    arguments = ["review", "test", "--store", store, "--labels", str(tmp_path / "reviewed.csv")]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert "http://127.0.0.1:" in result.stdout
    assert f"asc run {data_directory}" in result.stderr


def generate_call(frequency_hz, seed, *, is_gated=False):
    """Return 2 s of noise with one call. A gate leaves digital silence around the call."""
    generator = np.random.default_rng(seed)
    times = np.arange(2 * SAMPLE_RATE) / SAMPLE_RATE
    offsets = abs(times - generator.uniform(0.55, 1.35))
    samples = generator.normal(0, generator.uniform(0.005, 0.015), len(times))
    samples += 0.1 * np.sin(2 * np.pi * frequency_hz * times) * (offsets < 0.25)
    return samples * (offsets < 0.35) if is_gated else samples


def test_suggest_classifies_gated_segments_as_predict_does(run, store, tmp_path):
    for label, frequency_hz in {"low": 500, "high": 1500}.items():
        (directory := tmp_path / "data" / label).mkdir(parents=True)
        for index in range(12):
            samples = generate_call(frequency_hz, frequency_hz + index)
            soundfile.write(directory / f"{index}.wav", samples, SAMPLE_RATE)
    overrides = {key: value for key, value in BAND_OVERRIDES.items() if "stft" not in key}
    overrides |= {"audio.segment_seconds": 2, "branches.stft": None, "stress_test": 0}
    model = load_model(run(tmp_path / "data", overrides=overrides).model)
    calls = [generate_call(frequency_hz, 99, is_gated=True) for frequency_hz in (500, 1500, 500)]
    soundfile.write(audio_path := tmp_path / "gated.wav", np.concatenate(calls), SAMPLE_RATE)

    items = suggest(model, audio_path, store=store, progress=False).suggestions
    items = sorted(items, key=lambda item: item.start)
    predictions = model.predict(audio_path, timeline=True)
    assert [item.predicted for item in items] == ["low", "high", "low"]
    assert "unfamiliar" not in {item.reason for item in items}
    expected_confidences = [prediction.confidence for prediction in predictions]
    assert [item.confidence for item in items] == pytest.approx(expected_confidences, abs=1e-3)
