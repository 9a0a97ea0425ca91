import numpy as np
import pandas
import pytest
import soundfile

import asc_pipeline
from asc_pipeline import InputError
from asc_pipeline.cli import models
from tests.scenes import BAND_OVERRIDES, write_annotated_dataset, write_tone


@pytest.fixture
def new_audio(run, data_directory, tmp_path):
    run(data_directory)
    for seed in range(3):
        write_tone(tmp_path / f"new/{seed}.wav", "low", 900 + seed, seconds=2)
    return tmp_path / "new"


def test_evaluate_by_name_scores_only_confirmed_predictions(new_audio, store, tmp_path):
    table_path = tmp_path / "out.csv"
    models.predict_labels(
        "test", [str(new_audio)], out=str(table_path), store=store, force_label=True
    )
    with pytest.raises(InputError, match="unedited prediction"):
        asc_pipeline.evaluate("test", table_path, store=store, progress=False)
    table = pandas.read_csv(table_path)
    table.loc[0, "asc_prediction"] = ""
    table.to_csv(table_path, sep=";", index=False)
    assert asc_pipeline.evaluate("test", table_path, store=store, progress=False).clips == 1


def test_predict_writes_a_closed_set_submission_and_complete_raven_rows(new_audio, store, tmp_path):
    soundfile.write(new_audio / "silent.wav", np.zeros(88200), 44100)
    options = {"store": store, "force_label": True}
    models.predict_labels(
        "test", [str(new_audio)], f"{tmp_path}/out.tsv", probabilities=True, **options
    )
    table = pandas.read_table(tmp_path / "out.tsv")
    assert list(table.iloc[:, 2:].idxmax(axis=1)) == list(table["scene_label"])
    models.predict_labels(
        "test", [str(new_audio)], f"{tmp_path}/raven", models.OutputFormat.raven, **options
    )
    row = pandas.read_table(tmp_path / "raven/silent.Table.1.selections.txt").iloc[0]
    assert (row["High Freq (Hz)"], row["File Offset (s)"]) == (22050, 0)
    assert row["Begin Path"] == str(new_audio / "silent.wav")


def test_evaluate_rejects_late_events_and_unmarked_copies_of_detections(run, store, tmp_path):
    run(write_annotated_dataset(tmp_path / "train"), overrides=BAND_OVERRIDES | {"stress_test": 0})
    model, directory = asc_pipeline.load_model("test", store=store), tmp_path / "new"
    write_annotated_dataset(directory, 1, seed=500)
    track = directory / "0.txt"
    track.write_text("".join(f"{e.start}\t{e.end}\t{e.label}\n" for e in model.predict(directory)))
    with pytest.raises(InputError, match="identical to the predictions"):
        asc_pipeline.evaluate(model, directory, progress=False)
    track.write_text("900\t901\tlow\n")
    with pytest.raises(InputError, match="has an event at 900 s"):
        asc_pipeline.evaluate(model, directory, progress=False)
