"""An exported ONNX file gives the predictions of its model."""

import io
import json
import re
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import soundfile
import soxr
from onnx import helper

from asc_pipeline import InputError, export, load_model
from asc_pipeline.audio.signal_statistics import compute_signal_statistics
from asc_pipeline.execution.executors import open_executor
from asc_pipeline.execution.options import ExecutionOptions
from asc_pipeline.inference.onnx_export.graph_builder import FLOAT, GraphBuilder, GraphTensor
from asc_pipeline.inference.onnx_export.model_graph import build_segment_graph
from asc_pipeline.inference.timelines import compute_array_timelines
from asc_pipeline.models.heads.array_namespace import get_namespace
from asc_pipeline.schemas.predictions import FLAGS
from tests.scenes import (
    BAND_OVERRIDES,
    SAMPLE_RATE,
    generate_tone,
    write_annotated_dataset,
    write_tagged_dataset,
    write_tone,
)

INT8_OVERRIDES = {"branches.mel.network.int8": True, "branches.mel.levels.relative_to": [2, 30]}
MFCC_AND_CQT_OVERRIDES = {
    "spectrograms.mel": {
        "kind": "mfcc",
        "coefficients": 16,
        "bands": 24,
        "width": 48,
        "shift": 40,
        "sample_rate": 6000,
    },
    "spectrograms.stft": {
        "kind": "cqt",
        "hop": 64,
        "bins": 48,
        "lowest_hz": 120,
        "width": 48,
        "shift": 48,
    },
}


def predict_timelines(model, segments):
    """Return the Python path's probabilities and flag codes for each of `segments`."""
    with open_executor(ExecutionOptions(workers=1, progress=False), cache=model.cache) as executor:
        return compute_array_timelines(model, list(segments), SAMPLE_RATE, executor)[1]


def check_predictions(model, session, seconds):
    """Compare three sounds and silence, each of `seconds`, between `session` and `model`."""
    sounds = [generate_tone(label, 9, seconds) for label in ("low", "high", "other")]
    segments = np.array([*sounds, 0 * sounds[0]], np.float32)
    probabilities, flag_codes = session.run(None, {"audio": segments})
    timelines = predict_timelines(model, segments)
    assert flag_codes.tolist() == [timeline.flag_codes[0] for timeline in timelines]
    for actual, timeline in zip(probabilities[:3], timelines[:3], strict=True):
        assert actual.ravel() == pytest.approx(timeline.probabilities.ravel(), abs=0.03)


def check_readme_example(model, export_directory):
    """Run the README's code on a recording, and check the label or the flag that it prints."""
    samples = generate_tone("low", 9)
    soundfile.write(export_directory / "recording.wav", samples, SAMPLE_RATE)
    readme = (export_directory / "README.md").read_text()
    code = re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1]
    output = subprocess.check_output([sys.executable, "-c", code], cwd=export_directory, text=True)
    (timeline,) = predict_timelines(model, [samples])
    assert len(code.splitlines()) == 13  # Ten, and three that turn telemetry off.
    assert (FLAGS[timeline.flag_codes[0]] or "low") in output


@pytest.mark.parametrize("model_kind", ["classes", "tags", "events", "trained"])
def test_export_matches_the_model_at_any_duration(
    run, data_directory, trained_recipe, tmp_path, subtests, model_kind
):
    if model_kind == "trained":
        overrides = MFCC_AND_CQT_OVERRIDES | {"label_expansion": None}
        result = run(data_directory, recipe=trained_recipe, overrides=overrides)
    else:
        writers = {"tags": write_tagged_dataset, "events": write_annotated_dataset}
        dataset = writers[model_kind](tmp_path / "d") if model_kind in writers else data_directory
        result = run(dataset, overrides=BAND_OVERRIDES | INT8_OVERRIDES)
    model, export_directory = load_model(result.model), tmp_path / "model"
    export(model, export_directory, onnx=True)
    session = onnxruntime.InferenceSession(export_directory / "model.onnx")

    with subtests.test("metadata"):
        metadata = session.get_modelmeta().custom_metadata_map
        assert json.loads(metadata["classes"]) == model.classes
        assert (metadata["sample_rate"], metadata["segment_seconds"]) == ("8000", "1")
    for seconds in (0.3, 1, 1.4):
        with subtests.test("predictions", seconds=seconds):
            check_predictions(model, session, seconds)
    with subtests.test("README"):
        check_readme_example(model, export_directory)


def copy_training_clips(esc10_directory, output_directory):
    """Copy eight clips of each of four classes, none of them from fold 5."""
    for class_directory in sorted(esc10_directory.glob("00[1-4]*")):
        (label_directory := output_directory / class_directory.name).mkdir(parents=True)
        for index, path in enumerate(sorted(class_directory.glob("[1-4]-*-A.ogg"))[:8]):
            path.copy(label_directory / f"{index}.ogg")
    return output_directory


def read_real_segments(paths):
    """Return (segment, sample): the first second of each file, in mono at `SAMPLE_RATE`."""
    segments = []
    for path in paths:
        channels, native_rate = soundfile.read(path, dtype="float32", always_2d=True)
        segments.append(soxr.resample(channels.mean(1), native_rate, SAMPLE_RATE)[:SAMPLE_RATE])
    return np.array(segments)


def run_exported_stages(model, segments):
    """Return each intermediate tensor of the export by stage name, stacked over `segments`."""
    graph, stage_names = GraphBuilder(), []

    def build_stages(samples):
        tensors = build_segment_graph(model, samples)
        stages = {"statistics": tensors.statistics}
        for name in model.embedders:
            stages[f"patches/{name}"] = tensors.patches[name].values
            stages[f"offsets/{name}"] = tensors.patches[name].offsets
            stages[f"features/{name}"] = tensors.deep_features[name].values
        stage_names.extend(stages)
        return [get_namespace(samples).astype(tensor, FLOAT) for tensor in stages.values()]

    stacked_tensors = graph.map_rows(GraphTensor(graph, "audio"), build_stages)
    outputs = {
        name: (tensor, FLOAT, None)
        for name, tensor in zip(stage_names, stacked_tensors, strict=True)
    }
    audio_input = helper.make_tensor_value_info("audio", FLOAT, ["segment", "sample"])
    session = onnxruntime.InferenceSession(graph.serialize_model([audio_input], outputs, {}))
    return dict(zip(stage_names, session.run(stage_names, {"audio": segments}), strict=True))


@pytest.mark.parametrize(
    "overrides",
    [BAND_OVERRIDES | INT8_OVERRIDES, MFCC_AND_CQT_OVERRIDES],
    ids=["int8-logmel-stft", "float-mfcc-cqt"],
)
def test_export_matches_each_stage_on_real_audio(
    run, real_data_directory, tmp_path, subtests, overrides
):
    training_audio = copy_training_clips(real_data_directory / "esc10", tmp_path / "data")
    model = load_model(run(training_audio, overrides=overrides | {"stress_test": 0}).model)
    recordings = read_real_segments(sorted(real_data_directory.glob("esc10/*/5-*-A.ogg"))[::2])
    noise = np.random.default_rng(0).normal(0, 0.1, (1, SAMPLE_RATE))
    segments = np.concatenate([recordings, noise, 0 * noise], dtype=np.float32)
    stages = run_exported_stages(model, segments)

    with subtests.test("signal statistics"):
        expected = [compute_signal_statistics(samples[None], SAMPLE_RATE) for samples in segments]
        np.testing.assert_allclose(stages["statistics"], expected, atol=0.01)
    for name, embedder in model.embedders.items():
        patcher = embedder.patch_table.create_patcher()
        patch_values, patch_offsets = zip(*map(patcher, segments[:, None]), strict=True)
        with subtests.test("patches", member=name):
            np.testing.assert_allclose(stages[f"offsets/{name}"], patch_offsets, atol=1e-6)
            errors = abs(stages[f"patches/{name}"] - patch_values)
            assert errors.max() < 0.5
            assert errors.mean() < 0.01
        with subtests.test("deep features", member=name):
            embed_segments = embedder.create_embed_function(None, model.cache)
            expected = np.array(embed_segments(patch_values), np.float32)
            errors = np.linalg.norm(stages[f"features/{name}"] - expected, axis=2)
            assert (errors <= 0.01 * np.linalg.norm(expected, axis=2)).all()

    export(model, tmp_path / "model", onnx=True)
    session = onnxruntime.InferenceSession(tmp_path / "model/model.onnx")
    probabilities, flag_codes = session.run(None, {"audio": segments})
    timelines = predict_timelines(model, segments)
    with subtests.test("probabilities"):
        expected = np.concatenate([timeline.probabilities for timeline in timelines])
        np.testing.assert_allclose(probabilities, expected, atol=0.01)
    with subtests.test("flags"):
        assert flag_codes.tolist() == [timeline.flag_codes[0] for timeline in timelines]
        # The flag `silent` is disabled, because these training clips are padded with silence.
        assert {FLAGS[code] for code in flag_codes} == {None, "unfamiliar"}


def test_export_replaces_an_onnx_file_and_keeps_it_after_a_refusal(
    run, data_directory, trained_recipe, tmp_path
):
    export_directory = tmp_path / "model"
    export(run(data_directory).model, export_directory, onnx=True)
    export(run(data_directory, overrides=["svm.c=1"]).model, export_directory)
    session = onnxruntime.InferenceSession(export_directory / "model.onnx")
    assert session.get_modelmeta().custom_metadata_map["run"] == "test@2"

    overrides = {"svm": None, "label_expansion": None, "folds.count": 2}
    voting_result = run(data_directory, recipe=trained_recipe, overrides=overrides)
    with pytest.raises(InputError, match="cannot be exported as ONNX: it decides by a vote"):
        export(voting_result.model, export_directory)
    assert load_model(export_directory).run == "test@2"


def test_predict_labels_bytes_and_open_files_as_it_does_paths(run, data_directory):
    model, path = load_model(run(data_directory).model), data_directory / "low/0-0.wav"
    with path.open("rb") as file:
        predictions = model.predict([path.read_bytes(), file, io.BytesIO(b"not audio")])
    expected = model.predict(path)[0].probabilities
    assert [entry.path for entry in predictions] == ["<bytes 0>", str(path)]
    assert predictions[0].probabilities == pytest.approx(expected, abs=1e-4)
    assert [skipped.path for skipped in predictions.skipped] == ["<bytes 2>"]


def test_int8_model_matches_the_float_model_and_imports_no_training_library(
    run, data_directory, tmp_path
):
    overrides = {"branches.stft": None} | INT8_OVERRIDES
    int8_path = run(data_directory, overrides=overrides).model
    float_path = run(
        data_directory, overrides=overrides | {"branches.mel.network.int8": False}
    ).model
    code = (
        "import sys, asc_pipeline; model = asc_pipeline.load_model(sys.argv[1]); "
        "print(model.predict(sys.argv[2])[0].label, *{'torch', 'sklearn'} & set(sys.modules))"
    )
    audio_path = write_tone(tmp_path / "new.wav", "low", 9)
    output = subprocess.check_output([sys.executable, "-c", code, int8_path, audio_path], text=True)
    assert output.split() == ["low"]

    int8_vectors, float_vectors = (
        model.store.vectors(model.run).values for model in map(load_model, [int8_path, float_path])
    )
    assert np.linalg.norm(int8_vectors - float_vectors) < 0.1 * np.linalg.norm(float_vectors)
