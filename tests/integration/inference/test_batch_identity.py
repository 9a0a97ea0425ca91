"""A batch directory counts each recording once, and keeps the rows of deleted audio."""

import shutil
from datetime import datetime
from itertools import count
from pathlib import Path

import numpy as np
import pandas
import pyarrow.parquet
import pytest
import soundfile

from asc_pipeline import load_model, predict_batch
from asc_pipeline.inference.batch import parts
from asc_pipeline.storage.filesystem import objects
from tests import scenes
from tests.scenes import SAMPLE_RATE

TIMED_NAME = "20260501_060000"


@pytest.fixture(scope="module")
def models_by_name():
    return {}


@pytest.fixture
def train_model(models_by_name, run, tmp_path_factory):
    """Return a function that trains each named model once for the whole module."""
    writers = {"tags": scenes.write_tagged_dataset, "events": scenes.write_annotated_dataset}

    def get_model(name, **overrides):
        if "directory" not in models_by_name:
            models_by_name["directory"] = tmp_path_factory.mktemp("models")
        if name not in models_by_name:
            directory = models_by_name["directory"]
            dataset = writers.get(name, scenes.write_class_directories)(directory / name)
            overrides = scenes.BAND_OVERRIDES | overrides
            models_by_name[name] = load_model(
                run(dataset, name=name, store=directory / "store", overrides=overrides).model
            )
        return models_by_name[name]

    return get_model


@pytest.fixture
def model(train_model):
    return train_model("classes")


@pytest.fixture
def archive(tmp_path):
    """A directory with one recording, so that it is never empty."""
    write_audio(tmp_path / "archive/other/constant.wav", 999)
    return tmp_path / "archive"


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def update_batch(model, archive, output_directory):
    def update_predictions(audio=archive, model=model, out=output_directory, **options):
        return predict_batch(model, audio, out, progress=False, workers=1, **options)

    return update_predictions


@pytest.fixture
def list_paths(archive, output_directory):
    """Return a function that lists the path of each row, relative to the archive."""

    def list_row_paths():
        sources = pandas.read_parquet(output_directory)["source"]
        return sorted(
            source.removeprefix(f"{archive}/") for source in sources if "constant" not in source
        )

    return list_row_paths


def write_audio(path, seed, seconds=2):
    """Write a noisy tone, or digital silence if `seed` is None."""
    samples = (
        np.zeros(seconds * SAMPLE_RATE)
        if seed is None
        else scenes.generate_tone("middle", seed, seconds)
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, SAMPLE_RATE)
    return path


def convert_audio(source, target, start=0, end=None):
    samples = soundfile.read(source, dtype="int16")[0]
    soundfile.write(target, samples[start * SAMPLE_RATE : end and end * SAMPLE_RATE], SAMPLE_RATE)
    return target


def downgrade_directory(directory, **values):
    """Give every part the columns of release 0.2.0, and these constant values."""
    (directory / ".state.json").unlink()
    for path in directory.glob("part-*"):
        table = pyarrow.parquet.read_table(path)
        table = table.drop_columns(["signature", "version", "clock_zone"])
        constants = {"stamp": "", "origin": "old"} | values
        rows = [row | constants for row in table.to_pylist()]
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows, table.schema), path)


@pytest.mark.parametrize(
    ("stem", "seed", "new_suffix"),
    [
        (TIMED_NAME, 1, ".flac"),
        (TIMED_NAME, None, ".flac"),
        ("REC0001", 1, ".ogg"),
        ("REC0001", None, ".flac"),
    ],
)
def test_conversion_counts_once(update_batch, archive, list_paths, stem, seed, new_suffix):
    original = write_audio(archive / f"north/{stem}.WAV", seed)
    update_batch()
    convert_audio(original, original.with_suffix(new_suffix))
    update_batch()
    assert list_paths() == [f"north/{stem}.WAV"]
    original.unlink()
    update_batch()
    assert list_paths() == [f"north/{stem}{new_suffix}"]


@pytest.mark.parametrize("suffix", [".filepart", ".6f3aB2c1", ""])
def test_partial_upload_is_replaced(update_batch, archive, list_paths, tmp_path, suffix):
    audio_bytes = write_audio(tmp_path / "complete.wav", 1, 8).read_bytes()
    (archive / "north").mkdir()
    (partial_path := archive / f"north/REC0001.WAV{suffix}").write_bytes(
        audio_bytes[: len(audio_bytes) // 3]
    )
    update_batch()
    partial_path.unlink()
    (archive / "north/REC0001.WAV").write_bytes(audio_bytes)
    update_batch()
    assert list_paths() == ["north/REC0001.WAV"]


def test_copy_at_other_site_takes_over_when_original_is_deleted(update_batch, archive, list_paths):
    original = write_audio(archive / f"inbox/{TIMED_NAME}.wav", 1)
    update_batch()
    shutil.copytree(original.parent, archive / "north")
    update_batch()
    original.unlink()
    assert update_batch().labelled == 0
    assert list_paths() == [f"north/{TIMED_NAME}.wav"]


def test_time_ranges_and_whole_file_replace_each_other(update_batch, archive, list_paths, tmp_path):
    write_audio(archive / "north/a.wav", 1)
    (table := tmp_path / "ranges.csv").write_text(
        "path,start,end\narchive/north/a.wav,0,1\narchive/north/a.wav,1,2"
    )
    update_batch()
    update_batch(table)
    assert len(list_paths()) == 2
    assert "north/a.wav" not in list_paths()
    update_batch([archive, table])
    assert list_paths() == ["north/a.wav"]


def test_split_and_joined_files_replace_their_originals(
    update_batch, archive, list_paths, tmp_path
):
    original = write_audio(archive / f"north/{TIMED_NAME}.wav", 1, 6)
    update_batch()
    backup = shutil.move(original, tmp_path / "backup.wav")
    names = [f"north/20260501_06000{start}.flac" for start in (0, 2, 4)]
    for index, name in enumerate(names):
        convert_audio(backup, archive / name, 2 * index, 2 * index + 2)
    update_batch()
    assert list_paths() == names
    shutil.rmtree(archive / "north")
    write_audio(original, 1, 6)
    update_batch()
    assert list_paths() == [f"north/{TIMED_NAME}.wav"]


@pytest.mark.parametrize("is_original_known", [False, True])
@pytest.mark.parametrize(
    "stems",
    [[TIMED_NAME, "20260501_060002", "20260501_060004"], ["a", "a_part1", "a_part2", "a_part3"]],
)
def test_pieces_beside_original_count_once(
    update_batch, archive, list_paths, stems, is_original_known
):
    original = write_audio(archive / f"north/{stems[0]}.wav", 1, 6)
    if is_original_known:
        update_batch()
    names = [f"north/{stem}.flac" for stem in stems[-3:]]
    for index, name in enumerate(names):
        convert_audio(original, archive / name, 2 * index, 2 * index + 2)
    update_batch()
    assert list_paths() == [f"north/{original.name}"]
    original.unlink()
    update_batch()
    assert list_paths() == names


def test_short_excerpt_leaves_archived_rows(update_batch, archive, list_paths):
    original = write_audio(archive / f"north/{TIMED_NAME}.wav", 1, 6)
    convert_audio(original, archive / "north/20260501_060002.wav", 2, 4)
    update_batch()
    original.unlink()
    update_batch()
    assert list_paths() == [f"north/{TIMED_NAME}.wav"]


def test_simultaneous_recorders_each_keep_rows(update_batch, archive, list_paths):
    write_audio(archive / f"north/{TIMED_NAME}.wav", 1, 6)
    write_audio(archive / "north/20260501_060002.wav", 2)
    update_batch()
    assert len(list_paths()) == 2


def test_trimmed_counter_file_replaces_its_rows(update_batch, archive, list_paths):
    path = write_audio(archive / "north/REC0001.WAV", 1, 8)
    update_batch()
    convert_audio(path, path, start=1)
    assert update_batch().labelled == 1
    assert list_paths() == ["north/REC0001.WAV"]


@pytest.mark.parametrize(
    ("first_name", "second_name", "seeds"),
    [
        (f"north/{TIMED_NAME}.wav", f"south/{TIMED_NAME}.wav", (None, None)),
        (f"north/{TIMED_NAME}.wav", "north/20260501_070000.wav", (None, None)),
        (f"north/A_{TIMED_NAME}.wav", f"north/B_{TIMED_NAME}.wav", (None, None)),
        (f"north/{TIMED_NAME}_L.wav", f"north/{TIMED_NAME}_R.flac", (1, 2)),
        (f"north/{TIMED_NAME}.wav", "north/20260501_060001.wav", (1, 2)),
        ("north/REC0001.WAV", "north/REC0001.WAV", (1, 2)),
        ("north/dawn.wav", "north/dawn.wav", (1, 2)),
        ("north/19700101_000000.WAV", "north/19700101_000000.WAV", (1, 2)),
    ],
)
def test_other_recording_leaves_archived_rows(
    update_batch, archive, list_paths, tmp_path, first_name, second_name, seeds
):
    write_audio(archive / first_name, seeds[0])
    update_batch()
    shutil.move(archive / first_name, tmp_path / "cold.wav")
    write_audio(archive / second_name, seeds[1])
    assert [update_batch().labelled, update_batch().labelled] == [1, 0]
    assert list_paths() == sorted([first_name, second_name])


def test_silent_file_follows_renamed_directory(update_batch, archive, list_paths):
    write_audio(archive / "north/a.wav", 1)
    write_audio(archive / "north/dead.wav", None)
    update_batch()
    (archive / "north").rename(archive / "ridge")
    assert update_batch().moved == 2
    assert list_paths() == ["ridge/a.wav", "ridge/dead.wav"]


def test_finished_duplicates_are_not_read_again(update_batch, archive, monkeypatch):
    original = write_audio(archive / "north/a.wav", 1)
    convert_audio(original, original.with_suffix(".flac"))
    shutil.copy(original, archive / "north/copy.wav")
    assert update_batch().labelled == 2
    read_urls, read_bytes, open_path = [], objects.read_bytes, Path.open
    monkeypatch.setattr(
        objects,
        "read_bytes",
        lambda url, *arguments: read_urls.append(url) or read_bytes(url, *arguments),
    )
    monkeypatch.setattr(
        Path,
        "open",
        lambda path, *arguments, **keywords: (
            read_urls.append(str(path)) or open_path(path, *arguments, **keywords)
        ),
    )
    assert update_batch().labelled == 0
    assert not [url for url in read_urls if url.startswith(str(archive))]


def test_every_write_shows_each_recording_once(
    update_batch, archive, output_directory, monkeypatch
):
    paths = [write_audio(archive / f"north/{seed}.wav", seed) for seed in range(2)]
    update_batch()
    row_counts, write_part = [], parts._write_part

    def write_and_count(*arguments):
        write_part(*arguments)
        row_counts.append(len(pandas.read_parquet(output_directory)))

    monkeypatch.setattr(parts, "_write_part", write_and_count)
    convert_audio(paths[0], paths[0].with_suffix(".flac"))
    paths[0].unlink()
    paths[1].rename(archive / "north/renamed.wav")
    update_batch()
    write_audio(archive / "north/new.wav", 5)
    update_batch()
    assert row_counts == [3, 3, 4]
    assert len(parts.list_parts(str(output_directory))) == 1


def test_interrupted_merge_is_recovered(update_batch, archive, output_directory, tmp_path):
    update_batch()
    update_batch(write_audio(archive / "north/a.wav", 1), out=tmp_path / "second")
    (first,), (second,) = output_directory.glob("part-*"), tmp_path.glob("second/part-*")
    merged = pyarrow.concat_tables(map(pyarrow.parquet.read_table, (first, second)))
    metadata = {"replaces": f"{first.name} {second.name}"}
    pyarrow.parquet.write_table(
        merged.replace_schema_metadata(metadata), output_directory / parts.MERGE_FILENAME
    )
    assert update_batch().labelled == 0
    assert len(pandas.read_parquet(output_directory)) == 2


@pytest.mark.parametrize("is_archived", [False, True])
@pytest.mark.parametrize("old_suffix", [".WAV", ".flac.filepart"])
def test_old_directory_loses_double_count(
    update_batch, archive, output_directory, list_paths, tmp_path, old_suffix, is_archived
):
    original = write_audio(archive / f"north/{TIMED_NAME}.WAV", 1)
    converted = convert_audio(original, original.with_suffix(".flac"))
    original = original.rename(original.with_suffix(old_suffix))
    update_batch(original, out=tmp_path / "second")
    original.unlink()
    update_batch()
    shutil.move(next(tmp_path.glob("second/part-*")), output_directory)
    downgrade_directory(output_directory)
    if is_archived:
        converted.unlink()
    assert update_batch().labelled == 0
    assert len(list_paths()) == 1


def test_old_archived_rows_get_corrected_site_and_time(update_batch, archive, output_directory):
    path = write_audio(archive / "north/20200426_STUDY/2020-04-26 06.30.00 PM.flac", 1)
    update_batch(path)
    path.unlink()
    downgrade_directory(
        output_directory, site="20200426_STUDY", time=datetime(2020, 4, 26, 6, 30), utc_offset=2.0
    )
    update_batch()
    row = pandas.read_parquet(output_directory).set_index("source").loc[str(path)]
    assert list(row[["site", "time", "utc_offset"]]) == ["north", datetime(2020, 4, 26, 18, 30), 2]


def test_old_rows_of_time_expanded_file_are_replaced(update_batch, archive, output_directory):
    path = write_audio(archive / "north/bat.wav", 1, 10)
    guano = b"GUANO|Version: 1.0\nTE: 10\n"
    body = path.read_bytes()[8:] + b"guan" + len(guano).to_bytes(4, "little") + guano
    path.write_bytes(b"RIFF" + len(body).to_bytes(4, "little") + body)
    update_batch()
    downgrade_directory(output_directory, seconds=10.0)
    assert [update_batch().labelled, update_batch().labelled] == [1, 0]
    assert pandas.read_parquet(output_directory).set_index("source")["seconds"][str(path)] == 1


def test_clock_correction_reaches_archived_rows(update_batch, archive, output_directory):
    path = write_audio(archive / f"north/{TIMED_NAME}.wav", 1)
    update_batch()
    path.unlink()
    for _ in range(2):
        update_batch(clock_corrections=["north=+1h"])
        assert pandas.read_parquet(output_directory)["time"].max() == datetime(2026, 5, 1, 7)


def read_labels(directory):
    rows = pandas.read_parquet(directory).sort_values(["source", "start", "label"])
    columns = rows[["source", "start", "end", "label", "model"]].astype(object)
    return columns.where(columns.notna(), None).to_numpy().tolist()


@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("classes", {"min_confidence": 1}),
        ("tags", {"thresholds": {"high": 1}}),
        ("events", {"thresholds": {"low": 1}}),
    ],
)
def test_thresholds_reach_archived_rows_and_persist(
    update_batch, train_model, archive, output_directory, tmp_path, task, options
):
    model = train_model(task, **({"audio.segment_seconds": 4} if task == "events" else {}))
    paths = [scenes.write_tone(archive / "north/a.wav", "low", 1), archive / "north/b.wav"]
    scenes.write_soundscape(paths[1], 1)
    update_batch(model=model, timeline=True)
    default_labels = read_labels(output_directory)
    update_batch(model=model, timeline=True, out=tmp_path / "expected", **options)
    expected_labels = read_labels(tmp_path / "expected")
    assert [row[:4] for row in expected_labels] != [row[:4] for row in default_labels]
    shutil.rmtree(archive / "north")

    update_batch(model=model, timeline=True, **options)
    assert read_labels(output_directory) == expected_labels
    update_batch(model=model, timeline=True)
    assert read_labels(output_directory) == expected_labels
    downgrade_directory(output_directory)
    update_batch(model=model, timeline=True)
    assert read_labels(output_directory) == expected_labels
    update_batch(model=model, timeline=True, min_confidence=0, precision=0)
    assert read_labels(output_directory) == default_labels


def test_relabel_reaches_archived_rows(update_batch, train_model, archive, output_directory):
    path = write_audio(archive / f"north/{TIMED_NAME}.wav", 1)
    update_batch(clock_zone="Europe/Paris")
    path.unlink()
    assert update_batch(model=train_model("retrained", **{"svm.c": 1}), relabel=True).labelled == 2
    rows = pandas.read_parquet(output_directory).set_index("source")
    assert set(rows["run"]) == {"retrained@1"}
    assert rows["utc_offset"][str(path)] == 2


def test_predict_batch_accepts_model_name(update_batch, model):
    assert update_batch(model="classes", store=model.store.url).run == "classes@1"


class ArchiveSimulator:
    """Applies random file operations, and tracks which recording each file holds."""

    def __init__(self, directory, seed):
        self.directory, self.rng, self.id_counter = directory, np.random.default_rng(seed), count(1)
        self.files = {}  # For each recording that has audio: its paths
        self.silent_ids, self.seed = set(), seed

    def add_recording(self, path=None):
        recording_id = next(self.id_counter)
        names = [
            f"20260501_{recording_id // 60:02}{recording_id % 60:02}00",
            f"REC{recording_id:04}",
            f"take-{recording_id}",
        ]
        site = self.rng.choice(["north", "south"])
        if not path and self.rng.random() < 0.25:
            self.silent_ids.add(recording_id)
        path = path or self.directory / site / f"{self.rng.choice(names)}.wav"
        write_audio(path, None if recording_id in self.silent_ids else [self.seed, recording_id], 3)
        self.files[recording_id] = [path]

    def change_recording(self, recording_id):
        """Apply one operation. Return the paths of the recording if its audio vanished."""
        paths = self.files[recording_id]
        path, operations = paths[0], ["convert", "delete", "delete"]
        if recording_id not in self.silent_ids:
            operations += ["copy", "move", "trim", "reuse"] if len(paths) == 1 else []
        operation = self.rng.choice(operations)
        if operation == "convert" and len(paths) == 1:
            suffix = ".wav" if path.suffix == ".flac" else ".flac"
            if not (target := path.with_suffix(suffix)).exists():
                paths.append(convert_audio(path, target))
        elif operation in ("copy", "move"):
            site = path.parent.name if operation == "copy" else "east"
            (directory := self.directory / f"backup-{next(self.id_counter)}" / site).mkdir(
                parents=True
            )
            paths.append(Path(shutil.copy(path, directory)))
        elif operation == "trim":
            convert_audio(path, path, end=2)
        is_reused = operation == "reuse" and path.name.startswith("REC")
        if (
            operation in ("delete", "move")
            or is_reused
            or (len(paths) > 1 and self.rng.random() < 0.3)
        ):
            paths.pop(0).unlink()
        if is_reused:
            self.add_recording(path)
        return None if paths else self.files.pop(recording_id) or [path]


@pytest.mark.parametrize("seed", range(2))
def test_random_operations_equal_fresh_prediction_plus_vanished_rows(
    update_batch, archive, output_directory, tmp_path, seed
):
    def read_rows(directory):
        rows = pandas.read_parquet(directory).round({"confidence": 3})
        columns = ["source", "content", "site", "time", "seconds", "label", "confidence"]
        return sorted(tuple(map(str, row)) for row in rows[columns].to_numpy())

    simulator, vanished_rows, previous_rows = ArchiveSimulator(archive, seed), [], []
    for update_index in range(7):
        for recording_id in list(simulator.files):
            if paths := simulator.change_recording(recording_id):
                vanished_rows += [row for row in previous_rows if row[0] == str(paths[0])]
        simulator.add_recording()
        simulator.add_recording()
        update_batch()
        update_batch(out=tmp_path / f"fresh-{update_index}")
        previous_rows = read_rows(tmp_path / f"fresh-{update_index}")
        assert len(previous_rows) == len(simulator.files) + 1
        assert read_rows(output_directory) == sorted(previous_rows + vanished_rows)
