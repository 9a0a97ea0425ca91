"""Recordings with Raven, Audacity and DCASE annotation files."""

import shutil
from pathlib import PurePosixPath

import pytest

from asc_pipeline import InputError
from asc_pipeline.datasets.annotation_formats import read_annotations
from asc_pipeline.datasets.loaders.events import split_into_blocks
from asc_pipeline.storage.filesystem.outputs import write_output_file
from tests.scenes import write_tone

RAVEN_HEADER = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)"
OWL_AND_FROG = ((0.5, 1.5, "owl"), (1.0, 2.0, "tree frog"))


def get_events_by_stem(dataset):
    return {PurePosixPath(clip.path).stem: clip.events for clip in dataset.clips}


@pytest.mark.parametrize(
    ("path", "expected_count", "expected_first_event"),
    [
        (
            "raven/Recording_1_Segment_02.Table.1.selections.txt",
            6,
            (154.387793, 154.911598, "EATO"),
        ),
        ("raven/raven_with_Annotation_col.txt", 1, (1.897648, 4.110571, "CSWA")),
        ("raven/soundscape.BirdNET.selection.table.txt", 25, (0, 3, "Black-capped Chickadee")),
        ("raven/LBH 1 selection table example.txt", 3, (1.169355, 1.342388, "")),
        ("audacity/spinetail.txt", 18, (0.101385, 0.36752, "SP")),
        ("dcase/a001.ann", 40, (1.589213, 2.38382, "people walking")),
        ("dcase/street_fold1_reference.txt", 142, (0.186989, 2.558792, "car")),
    ],
)
def test_read_annotations_parses_real_files(
    real_data_directory, path, expected_count, expected_first_event
):
    annotations = read_annotations(str(real_data_directory / "annotations" / path), {})
    events = [event for file_events in annotations.events.values() for event in file_events]
    assert (len(events), events[0]) == (expected_count, expected_first_event)


@pytest.mark.parametrize(
    ("path", "content"),
    [
        ("audio/a.txt", "0.5\t1.5\towl\n\\\t100\t900\n1\t2\ttree frog\n"),
        ("audio/A_labels.TXT", "0,5\t1,5\towl\r\n\r\n1,0\t2,0\ttree frog".encode("utf-16")),
        ("labels/a.ann", "0.5 1.5 owl\n1 2 tree frog"),
        ("list.txt", "x/a.wav\tpark\t0.5\t1.5\towl\tm\nx/a.wav\tpark\t1\t2\ttree frog\tm"),
        (
            "audio/a.Table.1.selections.txt",
            f"{RAVEN_HEADER}\tCall\n1\tWaveform 1\t1\t0.5\t1.5\t0\t\n"
            "1\tSpectrogram 1\t1\t0.5\t1.5\t0\towl\n"
            "2\tWaveform 1\t1\t1\t2\t0\ttree frog\n2\tSpectrogram 1\t1\t1\t2\t0\ttree frog\n",
        ),
        (
            "all.txt",
            f"{RAVEN_HEADER}\tBegin Path\tFile Offset (s)\tSpecies\n"
            "1\tS\t1\t60.5\t61.5\t0\tC:\\x\\a.wav\t0.5\towl\n"
            "2\tS\t1\t61\t62\t0\tC:\\x\\a.wav\t1\ttree frog",
        ),
    ],
)
def test_load_dataset_gives_same_events_for_every_format(load_with_audio, path, content):
    dataset = load_with_audio({path: content})
    assert (dataset.task, get_events_by_stem(dataset)) == ("events", {"a": OWL_AND_FROG})
    assert dataset.notes[0].code == "unannotated-recordings"
    assert dataset.notes[0].values == {"recording_count": 2}
    if "/" not in path:
        assert get_events_by_stem(load_with_audio({}, path)) == {"a": OWL_AND_FROG}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("0\t1\towl\n2\t1\towl", "row 2 needs a start, and an end"),
        ("0\t1\towl\nnonsense", "row 2 is not a start"),
        (f"{RAVEN_HEADER}\tCall\tWho\n1\tS\t1\t0\t1\t0\thoot\tme", "--column label=HEADING"),
        (
            f"{RAVEN_HEADER}\tBegin File\tSpecies\n"
            "1\tS\t1\t0\t1\t0\ta.wav\tx\n2\tS\t1\t4\t5\t0\tb.wav\tx",
            "File Offset",
        ),
    ],
)
def test_load_dataset_names_cause_of_invalid_annotations(load_with_audio, content, message):
    with pytest.raises(InputError, match=message):
        load_with_audio({"audio/a.txt": content})


def test_empty_annotation_file_means_no_events_and_missing_file_skips_recording(load_with_audio):
    files = {
        "audio/a.txt": "1\t1\tclick",
        "audio/b.Table.1.selections.txt": f"{RAVEN_HEADER}\tSpecies\t\n",
    }
    assert get_events_by_stem(load_with_audio(files)) == {"a": ((1, 1, "click"),), "b": ()}
    assert get_events_by_stem(load_with_audio({"audio/c.txt": ""}))["c"] == ()


def test_unrelated_text_in_class_directories_is_ignored(load_with_audio, tmp_path):
    shutil.copytree(tmp_path / "audio", tmp_path / "other")
    files = {"audio/a.txt": "A quiet night.", "other/b.txt": "", "gps.txt": "52.1,4.3"}
    assert load_with_audio(files).task == "classes"


def test_unlabelled_event_gets_default_label_if_no_event_has_one(load_with_audio):
    dataset = load_with_audio({"audio/a.txt": "0\t1"})
    assert get_events_by_stem(dataset) == {"a": ((0, 1, "event"),)}


def test_unlabelled_event_stays_unlabelled_if_another_has_a_label(load_with_audio):
    dataset = load_with_audio({"audio/a.txt": "0\t1", "audio/b.txt": "1\t2\towl"})
    assert get_events_by_stem(dataset)["a"] == ((0, 1, ""),)


def test_species_column_takes_precedence_over_annotation_column(load_with_audio):
    rows = "1\tS\t1\t0.5\t1.5\t0\towl\tfaint\n2\tS\t1\t1\t2\t0\ttree frog\t"
    dataset = load_with_audio({"audio/a.txt": f"{RAVEN_HEADER}\tSpecies\tAnnotation\n{rows}"})
    assert get_events_by_stem(dataset) == {"a": OWL_AND_FROG}


def test_prediction_file_is_skipped_until_edited(load_with_audio, tmp_path):
    write_output_file(tmp_path / "audio/b.txt", b"0\t1\towl")
    assert list(get_events_by_stem(load_with_audio({"audio/a.txt": "1\t2\towl"}))) == ["a"]
    assert get_events_by_stem(load_with_audio({"audio/b.txt": ""}))["b"] == ()


def test_write_output_file_refuses_to_overwrite_edited_predictions(tmp_path):
    write_output_file(tmp_path / "b.txt", b"0\t1\towl")
    (tmp_path / "b.txt").write_text("")
    with pytest.raises(InputError, match="has changed since"):
        write_output_file(tmp_path / "b.txt", b"0\t1\towl")


@pytest.fixture
def two_site_dataset(load_with_audio, tmp_path):
    """Load two directories, of which `other` has an annotation file named for the first's audio."""
    write_tone(tmp_path / "other/d.WAV", "low", 0, seconds=3)
    files = {f"{stem}.txt": "1\t2\towl" for stem in ("audio/b", "audio/c", "other/a", "other/d")}
    return load_with_audio(files, group_by="folder")


def test_annotation_file_beside_audio_matches_only_its_directory(two_site_dataset):
    assert sorted(get_events_by_stem(two_site_dataset)) == ["b", "c", "d"]
    assert two_site_dataset.skipped[0].path == "other/a.txt"


def test_split_into_blocks_keeps_groups_of_three_recordings(two_site_dataset):
    clips = split_into_blocks(two_site_dataset, fold_count=5, min_block_seconds=1).clips
    assert len({clip.group for clip in clips} - {None}) == 2


def test_annotation_files_beyond_sample_size_are_read(load_with_audio):
    prefix = f"{RAVEN_HEADER}\tBegin File\tSpecies\n1\tS\t1"
    files = {f"days/{day}.txt": f"{prefix}\t{day / 400}\t1\t0\ta.wav\towl" for day in range(365)}
    assert len(get_events_by_stem(load_with_audio(files))["a"]) == 365
