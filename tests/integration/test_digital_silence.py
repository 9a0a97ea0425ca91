"""Audio from a triggered recorder or a noise gate, with models of continuous audio."""

import numpy as np
import onnxruntime
import pytest
import soundfile

from asc_pipeline import Store, export, load_model
from asc_pipeline.execution.executors import open_executor
from asc_pipeline.execution.options import ExecutionOptions
from asc_pipeline.inference.timelines import compute_array_timelines
from asc_pipeline.schemas.predictions import FLAGS
from tests.scenes import BAND_OVERRIDES, SAMPLE_RATE

SAMPLE_TIMES = np.arange(2 * SAMPLE_RATE) / SAMPLE_RATE
CALL_FREQUENCIES_HZ = {"low": 500, "high": 1500}
OVERRIDES = BAND_OVERRIDES | {"audio.segment_seconds": 2, "branches.stft": None, "stress_test": 0}
OVERRIDES.pop("branches.stft.network.bands")


def generate_call(label, seed):
    """Return samples with one call in noise, a gate that is open around it, and its start."""
    rng = np.random.default_rng(seed)
    start_seconds = round(rng.uniform(0.3, 1.1), 2)
    is_call = (start_seconds <= SAMPLE_TIMES) & (start_seconds + 0.5 > SAMPLE_TIMES)
    samples = rng.normal(0, rng.uniform(0.005, 0.015), len(SAMPLE_TIMES))
    samples += 0.1 * np.sin(2 * np.pi * CALL_FREQUENCIES_HZ[label] * SAMPLE_TIMES) * is_call
    return samples, abs(SAMPLE_TIMES - start_seconds - 0.25) < 0.35, start_seconds


def write_gated_dataset(directory, task):
    """Write 24 continuous clips for training, and 4 gated ones for testing."""
    rows = ["path,label,split" + ",start,end" * (task == "events")]
    for index in range(28):
        label = list(CALL_FREQUENCIES_HZ)[index % 2]
        samples, is_gate_open, start_seconds = generate_call(label, index)
        soundfile.write(
            directory / f"{index}.wav", samples * (is_gate_open if index < 4 else 1), SAMPLE_RATE
        )
        event_times = f",{start_seconds},{start_seconds + 0.5}" * (task == "events")
        rows.append(f"{index}.wav,{label},{'test' if index < 4 else 'train'}{event_times}")
    (directory / "clips.csv").write_text("\n".join(rows))
    return directory / "clips.csv"


@pytest.mark.parametrize("task", ["classes", "tags", "events"])
def test_predict_labels_gated_calls_and_flags_other_gated_audio(run, store, tmp_path, task):
    result = run(write_gated_dataset(tmp_path, task), task=task, overrides=OVERRIDES)
    assert Store(store).predictions("test")["flag"].isna().all()
    assert (result.accuracy or result.scores.f1) > 0.9

    model = load_model(result.model)
    stored_predictions = model.predict([tmp_path / "0.wav", tmp_path / "1.wav"])
    assert [entry.label for entry in stored_predictions] == ["low", "high"]

    samples, is_gate_open, _ = generate_call("high", 99)
    hum = 0.3 * np.sin(2 * np.pi * 100 * SAMPLE_TIMES)
    noise = np.random.default_rng(0).normal(0, 0.2, len(SAMPLE_TIMES))
    audio = np.float32(
        [samples * is_gate_open, hum * is_gate_open, noise * is_gate_open, hum, 0 * hum]
    )
    entries = [
        entry for entry in model.predict(list(audio), sample_rate=SAMPLE_RATE) if entry.label
    ]
    assert [(entry.path, entry.label) for entry in entries] == [("<array 0>", "high")]

    export(model, tmp_path / "export", onnx=True)
    session = onnxruntime.InferenceSession(tmp_path / "export/model.onnx")
    probabilities, flag_codes = session.run(None, {"audio": audio})
    assert [FLAGS[code] for code in flag_codes] == [None, *["unfamiliar"] * 3, "silent"]
    with open_executor(ExecutionOptions(workers=1, progress=False), cache=model.cache) as executor:
        (timeline,) = compute_array_timelines(model, [audio[0]], SAMPLE_RATE, executor)[1]
    assert probabilities[0].ravel() == pytest.approx(timeline.probabilities.ravel(), abs=0.03)
