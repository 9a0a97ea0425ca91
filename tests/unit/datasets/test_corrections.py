import shutil

import pytest
import soundfile

from asc_pipeline import InputError
from asc_pipeline.datasets.loaders.sources import DatasetSource, load_dataset
from asc_pipeline.schemas.keys import compute_digest
from tests.label_tables import make_legacy_row, make_row, write_table
from tests.scenes import (
    SAMPLE_RATE,
    generate_tone,
    write_annotated_dataset,
    write_class_directories,
    write_tagged_dataset,
    write_tone,
)

CALLS = [(1.0, 1.1, "owl"), (1.3, 1.4, "owl"), (1.6, 1.7, "owl"), (1.8, 1.9, "owl")]
FROG = (1.2, 2.5, "frog")


@pytest.fixture
def load(tmp_path):
    def load_with_rows(source, *rows, **options):
        table = write_table(tmp_path / "reviewed.csv", *rows)
        return load_dataset(DatasetSource(source, labels=[table], **options), labelled=True)

    return load_with_rows


@pytest.fixture
def data_directory(tmp_path):
    return write_class_directories(tmp_path / "data", 2)


@pytest.fixture
def annotated(tmp_path):
    directory = write_annotated_dataset(tmp_path / "data", 2)
    (directory / "0.txt").write_text("".join(f"{a}\t{b}\t{c}\n" for a, b, c in [*CALLS, FROG]))
    return directory


@pytest.fixture
def split_data(tmp_path):
    """A data set whose test clip was cut from seconds 4.3 to 7.3 of `original.flac`."""
    write_class_directories(tmp_path / "data/train", 2)
    samples = generate_tone("low", 99, seconds=12)
    soundfile.write(tmp_path / "original.flac", samples, SAMPLE_RATE)
    (tmp_path / "data/test/low").mkdir(parents=True)
    soundfile.write(tmp_path / "data/test/low/cut.wav", samples[34_400:58_400], SAMPLE_RATE)
    return tmp_path / "data"


def get_labels(dataset):
    return {clip.path: clip.label for clip in dataset.clips}


def convert_to_flac(directory):
    for path in list(directory.rglob("*.wav")):
        soundfile.write(path.with_suffix(".flac"), *soundfile.read(path))
        path.unlink()


@pytest.mark.parametrize("make", [make_row, make_legacy_row])
@pytest.mark.parametrize("relocate", [shutil.copytree, shutil.move])
@pytest.mark.parametrize("suffix", ["wav", "flac"])
def test_corrections_follow_relocated_dataset(
    load, data_directory, tmp_path, make, relocate, suffix
):
    rows = [
        make(data_directory / "low/0-0.wav", "high", given="low"),
        make(data_directory / "low/0-1.wav", "", given="low", decision="discarded"),
    ]
    relocate(data_directory, tmp_path / "new")
    if suffix == "flac":
        convert_to_flac(tmp_path / "new")
    labels = get_labels(load(tmp_path / "new", *rows))
    assert len(labels) == 5
    assert labels[f"low/0-0.{suffix}"] == "high"
    assert f"low/0-1.{suffix}" not in labels


def test_corrections_skip_replaced_file(load, data_directory):
    row = make_row(data_directory / "low/0-0.wav", "high")
    write_tone(data_directory / "low/0-0.wav", "low", 123)
    dataset = load(data_directory, row)
    assert get_labels(dataset)["low/0-0.wav"] == "low"
    assert "no longer holds" in dataset.skipped[0].reason


def test_corrections_follow_swapped_file_names(load, data_directory):
    row = make_row(data_directory / "low/0-0.wav", "high")
    (data_directory / "low/0-0.wav").rename(data_directory / "low/renamed.wav")
    (data_directory / "low/0-1.wav").rename(data_directory / "low/0-0.wav")
    labels = get_labels(load(data_directory, row))
    assert (labels["low/renamed.wav"], labels["low/0-0.wav"]) == ("high", "low")


def test_corrections_find_renamed_and_converted_archive(load, data_directory, tmp_path):
    row = make_row(write_tone(tmp_path / "archive/north/REC1.wav", "low", 7), "low", confidence=1)
    write_tone(tmp_path / "another/north/REC1.wav", "high", 8)
    convert_to_flac((tmp_path / "archive").rename(tmp_path / "moved"))
    assert load(data_directory, row).clips[-1].path == f"{tmp_path}/moved/north/REC1.flac"


def test_legacy_archive_row_does_not_relabel_namesake(load, data_directory, tmp_path):
    row = make_legacy_row(tmp_path / "gone/low/0-0.wav", "high", confidence=0.5)
    with pytest.raises(InputError, match="no such file"):
        load(data_directory, row)


def test_discarding_mislabelled_duplicate_keeps_other_copy(load, data_directory):
    shutil.copy(data_directory / "low/0-0.wav", data_directory / "high/copy.wav")
    row = make_row(data_directory / "high/copy.wav", "", given="high", decision="discarded")
    labels = get_labels(load(data_directory, row))
    assert "low/0-0.wav" in labels
    assert "high/copy.wav" not in labels


def test_added_clips_take_group_and_fold_from_row(load, data_directory, tmp_path):
    lines = [
        f"{name}/0-{index}.wav,{name},g{index},{index + 1}"
        for name in ("low", "high")
        for index in range(2)
    ]
    (data_directory / "clips.csv").write_text("\n".join(["path,label,group,fold", *lines]))
    rows = [
        make_row(write_tone(tmp_path / f"{index}.wav", "low", index), "low", group=group)
        for index, group in enumerate(["G1", "new", "new"])
    ]
    added = load(data_directory / "clips.csv", *rows).clips[-3:]
    assert [(c.group, c.tested_in) for c in added] == [("g1", ("2",)), ("new", ()), ("new", ())]


@pytest.mark.parametrize(("start", "end"), [(4, 5), (7, 9), ("", "")])
def test_row_overlapping_test_clip_in_original_is_skipped(load, split_data, start, end):
    dataset = load(
        split_data, {"path": "original.flac", "start": start, "end": end, "label": "low"}
    )
    assert len(dataset.clips) == 7
    assert "overlaps the test clip test/low/cut.wav" in dataset.skipped[0].reason


@pytest.mark.parametrize(("start", "end"), [(3, 4.3), (7.3, 9)])
def test_row_adjacent_to_test_clip_in_original_is_added(load, split_data, start, end):
    dataset = load(
        split_data, {"path": "original.flac", "start": start, "end": end, "label": "low"}
    )
    assert (len(dataset.clips), dataset.skipped) == (8, ())


@pytest.mark.parametrize("excerpt", [slice(None), slice(5_000, 17_000)])
def test_row_for_copy_or_excerpt_of_test_clip_is_skipped(load, split_data, tmp_path, excerpt):
    samples = soundfile.read(split_data / "test/low/cut.wav")[0]
    soundfile.write(tmp_path / "copy.flac", samples[excerpt], SAMPLE_RATE)
    dataset = load(split_data, {"path": "copy.flac", "label": "high"})
    assert get_labels(dataset)["test/low/cut.wav"] == "low"
    assert (len(dataset.clips), len(dataset.skipped)) == (7, 1)


def test_row_overlapping_test_range_of_training_file_is_skipped(load, tmp_path):
    write_tone(tmp_path / "a.wav", "low", 0, seconds=8)
    lines = ["path,start,end,label,split", "a.wav,0,1,low,train", "a.wav,1,2,high,train"]
    (tmp_path / "clips.csv").write_text("\n".join([*lines, "a.wav,5,6,low,test"]))
    dataset = load(
        tmp_path / "clips.csv", {"path": "a.wav", "start": 2, "end": 5.5, "label": "low"}
    )
    assert (len(dataset.clips), len(dataset.skipped)) == (3, 1)


def test_error_text_is_a_label_only_in_review_table(load, data_directory):
    assert "#N/A" in load(data_directory, make_row(data_directory / "low/0-0.wav", "#N/A")).classes
    with pytest.raises(InputError, match="holds the error"):
        load(data_directory, {"path": "low/0-0.wav", "label": "#N/A"})


@pytest.mark.parametrize("events", ["[[1, 2]]", '[[2, 1, "owl"]]', '[[NaN, 1, "a"]]', "owl"])
def test_invalid_events_cell_is_refused(load, annotated, events):
    with pytest.raises(InputError, match="row 2: expected `events`"):
        load(annotated, make_row(annotated / "0.wav", "owl", start=1, end=2, events=events))


@pytest.mark.parametrize(
    ("shown", "left", "expected"),
    [
        pytest.param(CALLS, CALLS, [*CALLS, FROG], id="accepted"),
        pytest.param(CALLS, CALLS[1:], [*CALLS[1:], FROG], id="deleted"),
        pytest.param([FROG], [(4, 5, "frog")], [*CALLS, (4, 5, "frog")], id="moved"),
        pytest.param([(1, 2, "owl")], [(1, 2, "owl")], [*CALLS, FROG], id="detection accepted"),
        pytest.param([(1, 2, "owl")], [], [*CALLS, FROG], id="detection rejected"),
    ],
)
def test_event_row_changes_only_shown_events(load, annotated, shown, left, expected):
    cells = {"complete_for": "owl;frog", "shown_events": shown, "events": left}
    row = make_row(annotated / "0.wav", "owl", start=1, end=2, **cells)
    assert load(annotated, row).clips[0].events == tuple(sorted(expected))


@pytest.mark.parametrize("retimed", ["", "yes"])
def test_legacy_event_row_keeps_hidden_classes_and_short_calls(load, annotated, retimed):
    row = make_legacy_row(annotated / "0.wav", "owl", start=1, end=2, given="owl", retimed=retimed)
    assert load(annotated, row).clips[0].events == tuple(sorted([*CALLS, FROG]))


def test_legacy_event_row_moves_event_out_of_its_item(load, annotated):
    path = str(annotated / "0.wav")
    name = f"i{compute_digest(['test@1', '', '', path, 2.0, 3.0])[:15]}"
    row = make_legacy_row(path, "frog", start=3.5, end=4.5, given="frog", retimed="yes", item=name)
    assert load(annotated, row).clips[0].events == (*CALLS, (3.5, 4.5, "frog"))


def test_handwritten_event_rows_may_overlap(load, annotated):
    rows = [
        {"path": "1.wav", "start": start, "end": start + 2, "label": label}
        for start, label in ((1, "owl"), (2, "frog"))
    ]
    assert {(1, 3, "owl"), (2, 4, "frog")} <= set(load(annotated, *rows).clips[1].events)


def test_added_event_clip_is_annotated_only_for_offered_classes(load, annotated, tmp_path):
    path = write_tone(tmp_path / "new.wav", "middle", 50, seconds=14)
    events = {"events": [[9.5, 10.5, "owl"]], "shown_events": []}
    clip = load(
        annotated, make_row(path, "owl", start=9, end=10, complete_for="OWL", **events)
    ).clips[-1]
    assert (clip.start, clip.end, clip.annotated) == (0, 10.5, ())
    assert clip.partly_annotated == ((9, 10, ("owl",)), (9.5, 10.5, ("owl",)))


def test_event_row_after_end_of_file_is_skipped(load, annotated, tmp_path):
    write_tone(tmp_path / "new.wav", "middle", 50)
    dataset = load(annotated, {"path": "new.wav", "start": 5, "end": 6, "label": "owl"})
    assert "after the file's end" in dataset.skipped[0].reason


@pytest.mark.parametrize("cells", [{"complete_for": "low;middle"}, {"predicted": "middle"}])
def test_tag_row_changes_only_offered_classes(load, tmp_path, cells):
    table = write_tagged_dataset(tmp_path / "data", 8)
    paths = [tmp_path / "data/7.wav", write_tone(tmp_path / "new.wav", "low", 50)]
    clips = load(table, *(make_row(path, "low", **cells) for path in paths)).clips
    assert [(clip.tags, clip.complete_for) for clip in clips[-2:]] == [
        (("high", "low"), None),
        (("low",), ("low", "middle")),
    ]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ({}, [True, True]),
        ({"asc_prediction": "model:low@-"}, [True, False]),
        ({"label_2": "high"}, [True, False]),
        ({"p(low)": 0.9, "p(high)": 0.1}, [True, False]),
    ],
)
def test_prediction_row_is_model_labelled_unless_it_shows_edit(
    load, data_directory, tmp_path, cells, expected
):
    rows = [
        {"path": write_tone(tmp_path / f"{label}.wav", label, index + 50), "label": label}
        | {"confidence": 0.9, "run": "test@1", **cells}
        for index, label in enumerate(["low", "high"])
    ]
    assert [clip.model_labelled for clip in load(data_directory, *rows).clips[-2:]] == expected


def test_prediction_row_does_not_override_persons_label(load, data_directory):
    row = {"path": "low/0-0.wav", "label": "high", "confidence": 0.9, "run": "test@1"}
    clip = next(clip for clip in load(data_directory, row).clips if clip.path == row["path"])
    assert (clip.label, clip.model_labelled) == ("low", False)
