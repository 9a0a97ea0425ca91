"""Directories with a subdirectory per class."""

import pytest

from asc_pipeline.datasets.loaders.sources import DatasetSource, load_dataset
from asc_pipeline.errors import InputError


def load_directory(directory, *paths, pattern=""):
    """Create an empty file at each of `paths`, and load the directory."""
    for path in paths:
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).touch()
    return load_dataset(DatasetSource(directory / pattern), labelled=True)


def test_load_dataset_skips_system_files_and_follows_symlinks(tmp_path):
    directory = tmp_path / "my [1] data"
    ignored_paths = [
        ".DS_Store",
        "park/._a.wav",
        "__MACOSX/park/a.wav",
        "park/notes.txt",
        ".Trash/b.wav",
    ]
    load_directory(
        directory,
        *ignored_paths,
        "park/a[1].WAV",
        "café/b.Flac",
        "store/asc-store.json",
        "store/x/a.wav",
    )
    load_directory(tmp_path / "elsewhere", "bus/c.mp3")
    (directory / "bus").symlink_to(tmp_path / "elsewhere/bus")
    (directory / "park/loop").symlink_to(directory)
    (directory / "park/up").symlink_to(tmp_path)
    dataset = load_directory(directory, "stray.wav")
    assert {clip.path: clip.label for clip in dataset.clips} == {
        "bus/c.mp3": "bus",
        "café/b.Flac": "café",
        "park/a[1].WAV": "park",
    }
    assert [entry.path for entry in dataset.skipped] == ["stray.wav"]


def test_subdirectories_are_groups(tmp_path):
    dataset = load_directory(tmp_path, "a/mon/1.wav", "a/tue/x/2.wav", "b/wed/3.wav", "b/thu/4.wav")
    assert ([clip.group for clip in dataset.clips], dataset.grouping) == (
        ["mon", "tue", "thu", "wed"],
        "sub-folder",
    )


def test_one_subdirectory_per_class_groups_by_file(tmp_path):
    assert load_directory(tmp_path, "a/wav/1.wav", "a/wav/2.wav", "b/wav/3.wav").grouping == "file"


def test_train_and_test_directories_are_splits(tmp_path):
    dataset = load_directory(tmp_path, "Test/a/1.wav", "Train/a/2.wav", "Train/b/3.wav")
    assert [(clip.label, clip.test_only) for clip in dataset.clips] == [
        ("a", True),
        ("a", False),
        ("b", False),
    ]


def test_train_and_validation_directories_are_not_classes(tmp_path):
    dataset = load_directory(tmp_path, "train/a/1.wav", "val/b/2.wav", "example.wav")
    assert [clip.label for clip in dataset.clips] == ["a", "b"]


def test_glob_selects_matching_files(tmp_path):
    dataset = load_directory(
        tmp_path, "a/2025.wav", "a/x/2026.wav", "b/2026.wav", pattern="**/2026*"
    )
    assert [clip.path for clip in dataset.clips] == ["a/x/2026.wav", "b/2026.wav"]


def test_directory_without_classes_suggests_its_table(tmp_path):
    with pytest.raises(InputError, match="its table.*labels.csv"):
        load_directory(tmp_path, "audio/1.wav", "labels.csv")


def test_groups_are_kept_when_some_classes_have_only_one(tmp_path):
    site_counts = {"a": 6, "b": 6, "c": 1, "d": 1}
    paths = [
        f"{label}/{label}{site_index}/{stem}.wav"
        for label, site_count in site_counts.items()
        for site_index in range(site_count)
        for stem in "12"
    ]
    assert len({clip.group for clip in load_directory(tmp_path, *paths).clips}) == 14


@pytest.mark.parametrize(
    ("paths", "expected_folds"),
    [
        ("train/a train/b val/a", [None, None, "validation"]),
        ("train/a val/b test/a", ["test", None, None]),
        ("train/a train/b test/a unlabelled", ["test", None, None]),
        ("train/a train/b val/a test", [None, None, "validation"]),
        ("Training_set/a Training_set/b test-audio/a extra/x", [None, None, "test"]),
        ("Train_data/a Train_data/b test_2024/a", [None, None, "test"]),
        ("a/train a/test b/train", ["test", None, None]),
        ("fold1/a fold2/b", ["1", "2"]),
        ("a b unlabeled", [None, None]),
    ],
)
def test_split_directories_are_not_classes(tmp_path, paths, expected_folds):
    dataset = load_directory(tmp_path, *(f"{path}/1.wav" for path in paths.split()))
    assert {clip.label for clip in dataset.clips} == {"a", "b"}
    assert [next(iter(clip.tested_in), None) for clip in dataset.clips] == expected_folds


def test_train_is_a_class_without_other_splits(tmp_path):
    dataset = load_directory(tmp_path, "train/mon/1.wav", "train/tue/1.wav", "bus/mon/2.wav")
    assert {clip.label for clip in dataset.clips} == {"train", "bus"}


def test_self_referential_symlink_is_listed_as_broken(tmp_path):
    load_directory(tmp_path, "a/1.wav")
    (tmp_path / "a/self.wav").symlink_to("self.wav")
    (tmp_path / "loop").symlink_to("loop")
    dataset = load_directory(tmp_path)
    assert [clip.path for clip in dataset.clips] == ["a/1.wav", "a/self.wav"]
    assert "loop" in dataset.notes[0]


def test_audio_is_detected_by_content_and_other_files_are_reported(tmp_path):
    load_directory(tmp_path, "a/1.webm", "a/2.WMA", "a/3.wv", "a/4.mov", "pictures/1.jpg")
    (tmp_path / "a/REC001").write_bytes(b"RIFF....WAVEfmt ")
    (tmp_path / "a/5.xyz").write_bytes(b"something else")
    dataset = load_directory(tmp_path)
    assert len(dataset.clips) == 5
    skipped_files, empty_directories = dataset.notes
    assert skipped_files.code == "non-audio-files"
    assert skipped_files.endswith(": a/5.xyz.")
    assert empty_directories.code == "directories-without-audio"
    assert empty_directories.endswith(" in pictures.")
