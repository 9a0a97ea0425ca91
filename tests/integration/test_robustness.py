"""Flags, device augmentation and the stress test in complete runs."""

import numpy as np
import soundfile

from asc_pipeline import Store, load_model
from tests.scenes import BAND_OVERRIDES, SAMPLE_RATE, generate_tone, get_computed_counts, write_tone


def test_predict_excludes_flagged_segments_from_labels_and_pooling(run, data_directory):
    model = load_model(run(data_directory, overrides=BAND_OVERRIDES).model)
    sample_indices = np.arange(SAMPLE_RATE)
    chirp = 0.3 * np.sin(2 * np.pi * 1900 * (sample_indices / SAMPLE_RATE) ** 2)
    gated_chirp = chirp * (sample_indices % 900 < 400)
    samples = np.concatenate([np.zeros(3 * SAMPLE_RATE), gated_chirp, generate_tone("low", 99)])

    segment_predictions = model.predict(samples, sample_rate=SAMPLE_RATE, timeline=True)
    (clip_prediction,) = model.predict(samples, sample_rate=SAMPLE_RATE)

    expected = [(None, "silent")] * 3 + [(None, "unfamiliar"), ("low", None)]
    assert [(prediction.label, prediction.flag) for prediction in segment_predictions] == expected
    assert "3.0 s (60.0%) as silent" in segment_predictions.notes[0]
    assert clip_prediction.probabilities == segment_predictions[-1].probabilities


def test_predict_labels_silence_if_it_is_a_class(run, data_directory):
    (data_directory / "off").mkdir()
    for index in range(6):
        silence = np.zeros(SAMPLE_RATE + index)
        soundfile.write(data_directory / f"off/{index}.wav", silence, SAMPLE_RATE)
    model = load_model(run(data_directory).model)
    assert model.predict(np.zeros(SAMPLE_RATE), sample_rate=SAMPLE_RATE)[0].label == "off"


def test_run_caches_augmented_samples_and_never_scores_them(run, data_directory, store):
    overrides = {"robustness.copies": 2, "stress_test": 0}
    assert get_computed_counts(run(data_directory, overrides=overrides))["augment"] == 2 * 18
    write_tone(data_directory / "low/new.wav", "low", 99)
    assert get_computed_counts(run(data_directory, overrides=overrides))["augment"] == 2
    assert len(Store(store).predictions("test")) == 19


def test_run_scores_stress_test_sample_under_each_condition(run, data_directory):
    result = run(data_directory, overrides={"stress_test": 5})
    clip_counts = {condition: scores.clips for condition, scores in result.robustness.items()}
    assert clip_counts == dict.fromkeys(["as recorded", "quieter", "band-limited", "equalised"], 5)


def test_run_reports_labels_that_are_confounded_with_sample_rate(run, data_directory):
    for seed, path in enumerate((data_directory / "low").iterdir()):
        soundfile.write(path, generate_tone("low", seed, 1, 16_000), 16_000)
    assert run(data_directory).notes[0].code == "confounded-sample-rate"
