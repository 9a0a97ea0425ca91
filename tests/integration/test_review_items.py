"""What `suggest` and `review` offer, and how retraining applies the decisions."""

import shlex
import shutil

import numpy as np
import pytest
import soundfile

import asc_pipeline
from asc_pipeline import Store, export, load_model, suggest
from asc_pipeline.analysis.review import item_filter
from asc_pipeline.experiments.retraining import format_retrain_command
from asc_pipeline.storage.filesystem import objects
from tests.label_tables import make_legacy_row, make_row, write_table
from tests.scenes import (
    BAND_OVERRIDES,
    SAMPLE_RATE,
    generate_tone,
    write_annotated_dataset,
    write_class_directories,
    write_tone,
)

EXECUTION_OPTIONS = {"progress": False, "workers": 1}


def list_review_items(*arguments, **options):
    """Return the items of a review, without serving them."""
    items = []

    def interrupt(server, result):
        items.extend(result.suggestions)
        raise KeyboardInterrupt

    asc_pipeline.review(*arguments, **options, **EXECUTION_OPTIONS, ready=interrupt)
    return items


@pytest.fixture
def archive(run, tmp_path):
    """An archive with a copy of one test clip, the original of another, and a new recording."""
    write_class_directories(tmp_path / "data/train", 3)
    write_class_directories(tmp_path / "data/test", 1, seed=1)
    write_tone(tmp_path / "archive/new.wav", "low", 5, seconds=2)
    shutil.copy(tmp_path / "data/test/high/1-0.wav", tmp_path / "archive/copy.wav")
    samples = soundfile.read(tmp_path / "data/test/middle/1-0.wav")[0]
    soundfile.write(tmp_path / "archive/converted.ogg", samples, SAMPLE_RATE)
    samples = soundfile.read(tmp_path / "data/test/low/1-0.wav")[0]
    original = np.concatenate([generate_tone("low", 6, 1.37), samples, generate_tone("low", 7)])
    soundfile.write(tmp_path / "archive/original.flac", original, SAMPLE_RATE)
    run(tmp_path / "data", overrides=BAND_OVERRIDES | {"flags": None})
    return tmp_path / "archive"


def test_no_list_offers_test_audio(archive, store, tmp_path, monkeypatch):
    review_options = {"store": store, "labels": tmp_path / "reviewed.csv"}
    export(load_model("test", store=store), tmp_path / "export")
    lists = [
        suggest("test", archive, top=2, store=store, **EXECUTION_OPTIONS).suggestions,
        suggest(tmp_path / "export", archive, store=store, **EXECUTION_OPTIONS).suggestions,
        list_review_items("test", archive, label="low", **review_options),
        list_review_items("test", archive, like=tmp_path / "data/train/low", **review_options),
    ]
    read_training_audio = item_filter.read_training_audio
    monkeypatch.setattr(  # As release 0.2.0 recorded it
        item_filter,
        "read_training_audio",
        lambda *arguments: read_training_audio(*arguments).model_copy(update={"held_out": None}),
    )
    lists.append(suggest("test", archive, store=store, **EXECUTION_OPTIONS).suggestions)
    assert [{item.source for item in items} for items in lists] == [{f"{archive}/new.wav"}] * 5
    assert len(lists[0]) == 2
    label_issues = suggest("test", store=store).suggestions
    assert {item.path.partition("/")[0] for item in label_issues} == {"train"}


def test_suggest_excludes_decided_content_but_not_skipped_items(
    run, data_directory, store, tmp_path
):
    run(data_directory)
    paths = [write_tone(tmp_path / f"archive/{index}.wav", "low", index) for index in range(3)]
    rows = [make_row(path, "low") for path in paths[:2]] + [
        make_row(paths[2], "", decision="skipped")
    ]
    soundfile.write(tmp_path / "archive/moved.flac", *soundfile.read(paths[0]))
    paths[0].unlink()
    write_tone(paths[1], "high", 9)
    labels = write_table(tmp_path / "reviewed.csv", *rows)
    items = suggest(
        "test", tmp_path / "archive", labels=labels, store=store, **EXECUTION_OPTIONS
    ).suggestions
    assert {item.source for item in items} == set(map(str, paths[1:]))


def test_suggestion_has_identity_group_site_and_time(run, data_directory, store, tmp_path):
    run(data_directory)
    path = write_tone(tmp_path / "north/20260501_063000.wav", "low", 1)
    (tmp_path / "archive.csv").write_text("path,group\nnorth/20260501_063000.wav,night 1\n")
    (item,) = suggest(
        "test", tmp_path / "archive.csv", store=store, **EXECUTION_OPTIONS
    ).suggestions
    expected = make_row(path, "")
    assert (item.content, item.fingerprint) == (expected["content"], expected["fingerprint"])
    assert (item.group, item.site, item.time) == ("night 1", "north", "2026-05-01T06:30:00")


def test_legacy_rows_get_content_and_group_from_store(run, data_directory, store, tmp_path):
    run(data_directory)
    path = write_tone(tmp_path / "archive/a.wav", "low", 1)
    (tmp_path / "archive/clips.csv").write_text("path,group\na.wav,night 1\n")
    suggest("test", tmp_path / "archive/clips.csv", store=store, **EXECUTION_OPTIONS)
    rows = [
        make_legacy_row(path, "low", confidence=0.5),
        make_legacy_row(data_directory / "low/0-0.wav", "high", given="low"),
    ]
    write_tone(data_directory / "low/0-0.wav", "low", 123)
    result = run(data_directory, labels=write_table(tmp_path / "reviewed.csv", *rows))
    assert [skipped.row for skipped in result.skipped] == [3]
    assert Store(store).predictions("test").set_index("path").loc[str(path), "group"] == "night 1"


def test_label_issue_reason_depends_on_disagreement(run, data_directory, store):
    (data_directory / "low/0-0.wav").rename(data_directory / "high/a.wav")
    run(data_directory, overrides=BAND_OVERRIDES)
    items = suggest("test", store=store).suggestions
    assert items[0].path == "high/a.wav"
    assert {(item.label == item.predicted, item.reason) for item in items} == {
        (False, "likely mislabelled"),
        (True, "the model agrees with the label"),
    }


def test_event_label_issues_end_within_file_and_include_annotations(run, store, tmp_path):
    data = write_annotated_dataset(tmp_path / "data", 4)
    for index, path in enumerate(sorted(data.glob("*.wav"))):
        soundfile.write(path, soundfile.read(path)[0][: round(7.4 * SAMPLE_RATE)], SAMPLE_RATE)
        if not index:
            path.with_suffix(".txt").write_text("0.5\t7.3\tlow\n")
    result = run(data, overrides=BAND_OVERRIDES | {"audio.segment_seconds": 4, "flags": None})
    items = suggest("test", store=store, top=1000).suggestions
    assert max(item.end for item in items) == 7.4
    assert {item.events for item in items if item.path == "0.wav"} == {((0.5, 7.3, "low"),)}
    assert "–8 s" not in objects.read_bytes(result.report).decode()


def test_retrain_command_repeats_name_recipe_and_options(
    run, data_directory, frozen_recipe, store, tmp_path
):
    earlier = write_table(tmp_path / "a b.csv", {"path": "low/0-0.wav", "label": "high"})
    run(data_directory, overrides={"svm.c": 3}, labels=earlier)
    command = format_retrain_command(
        Store(store).runs.resolve_with_model("test"), Store(store), "/new.csv"
    )
    assert shlex.split(command) == [
        *(
            "asc",
            "run",
            str(data_directory),
            "--name",
            "test",
            "--recipe",
            frozen_recipe,
            "--set",
            "svm.c=3",
        ),
        *("--labels", str(earlier), "--store", store, "--labels", "/new.csv"),
    ]
