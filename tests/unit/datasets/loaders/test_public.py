"""Public data sets, from their real metadata and a simulated listing of their audio."""

import csv

import pytest

from asc_pipeline.datasets.loaders.listing import list_files
from asc_pipeline.datasets.loaders.public import load_public_dataset
from asc_pipeline.datasets.loaders.sources import DatasetSource, load_dataset
from asc_pipeline.datasets.splits.folds import create_folds
from asc_pipeline.schemas.clips import FileInfo
from asc_pipeline.schemas.recipe import FoldsConfig


class ListingWithAudio(dict):
    """A listing in which every audio path exists."""

    def get(self, path, default=None):
        return FileInfo(path, 1, "", 0)


def load_metadata(directory):
    return load_public_dataset(ListingWithAudio(list_files(str(directory))))


def count_clips_classes_groups(dataset):
    groups = {clip.group for clip in dataset.clips} - {None}
    return len(dataset.clips), len({clip.label for clip in dataset.clips}), len(groups)


def compute_fold_sizes(dataset):
    """Return the numbers of training and test clips, by fold name."""
    dataset = dataset.with_clips(clip._replace(content_hash=clip.path) for clip in dataset.clips)
    folds = create_folds(dataset, FoldsConfig())[0]
    return {fold.name: (len(fold.train), len(fold.test)) for fold in folds}


def write_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))


@pytest.mark.parametrize(
    ("edition", "clip_count", "split_sizes", "device_count"),
    [("2019", 14_400, (9185, 4185), 1), ("2020-mobile", 23_035, (13_962, 2968), 9)],
)
def test_tau_has_official_split_devices_and_cities(
    real_data_directory, edition, clip_count, split_sizes, device_count
):
    dataset = load_metadata(
        real_data_directory / f"metadata/TAU-urban-acoustic-scenes-{edition}-development"
    )
    assert count_clips_classes_groups(dataset) == (clip_count, 10, 514)
    assert compute_fold_sizes(dataset) == {"1": split_sizes, "final": (clip_count, 0)}
    assert (dataset.name, dataset.score_columns) == (f"tau{edition[:4]}", ("device", "city"))
    assert len({clip.extra_columns["device"] for clip in dataset.clips}) == device_count
    assert len({clip.extra_columns["city"] for clip in dataset.clips}) == 10


def test_esc50_has_official_folds(real_data_directory):
    dataset = load_metadata(real_data_directory / "metadata/ESC-50-master")
    assert count_clips_classes_groups(dataset) == (2000, 50, 1524)
    assert compute_fold_sizes(dataset) == dict.fromkeys("12345", (1600, 400)) | {"final": (2000, 0)}


def test_esc10_has_folds_from_file_names(real_data_directory):
    dataset = load_dataset(DatasetSource(real_data_directory / "esc10"), labelled=True)
    assert count_clips_classes_groups(dataset) == (400, 10, 304)
    assert compute_fold_sizes(dataset) == dict.fromkeys("12345", (320, 80)) | {"final": (400, 0)}
    assert dataset.clips[0].label == "Dog bark"


def test_urbansound8k_has_official_folds_and_no_time_ranges(real_data_directory):
    dataset = load_metadata(real_data_directory / "metadata/UrbanSound8K")
    assert count_clips_classes_groups(dataset) == (8732, 10, 1297)
    test_sizes = [test_size for _, test_size in compute_fold_sizes(dataset).values()]
    assert test_sizes == [873, 888, 925, 990, 936, 823, 838, 806, 816, 837, 0]
    assert all(clip.start is None for clip in dataset.clips)


@pytest.fixture
def tut2017_directory(real_data_directory, tmp_path):
    """Recreate the development set's metadata in `tmp_path / "development"`."""
    metadata_directory, directory = real_data_directory / "metadata", tmp_path / "development"
    metadata_path = metadata_directory / "TUT-acoustic-scenes-2017-development/meta.txt"
    write_lines(directory / "meta.txt", metadata_path.read_text().splitlines())
    fold_lines = (metadata_directory / "tut2017-test-folds.tsv").read_text().splitlines()
    rows = list(csv.DictReader(fold_lines, delimiter="\t"))
    for fold_name in "1234":
        for split, is_tested in (("train", False), ("evaluate", True)):
            lines = [
                f"{row['filename']}\t{row['scene_label']}"
                for row in rows
                if (fold_name in row["test_folds"]) == is_tested
            ]
            write_lines(directory / f"evaluation_setup/fold{fold_name}_{split}.txt", lines)
    return directory


def test_tut2017_folds_are_not_a_partition(tut2017_directory):
    dataset = load_metadata(tut2017_directory)
    assert count_clips_classes_groups(dataset) == (4680, 15, 248)
    expected_sizes = [(4680 - test_size, test_size) for test_size in (1170, 1173, 1173, 1170, 0)]
    assert list(compute_fold_sizes(dataset).values()) == expected_sizes
    folds_by_group = {clip.group: clip.tested_in for clip in dataset.clips}
    assert (folds_by_group["b031"], folds_by_group["a036"]) == (("3", "4"), ())


def test_tut2017_tests_on_evaluation_set_if_present(tut2017_directory):
    root = tut2017_directory.parent
    write_lines(root / "evaluation/evaluation_setup/evaluate.txt", ["audio/1.wav\tcafe/restaurant"])
    assert compute_fold_sizes(load_metadata(root)) == {"evaluation": (4680, 1), "final": (4680, 0)}


def test_litis_has_overlapping_splits(tmp_path):
    stems = ["metro-paris1", "metro-paris22", "train-tgv1", "train-tgv2"]
    index_lines = [f"{stem}.wav\t{index}" for index, stem in enumerate(stems, 1)]
    training_lines = ["  1.0e+00 2.0e+00 3.0e+00", "2.0 3.0 4.0"] * 2
    write_lines(tmp_path / "relation_wav_examples.txt", index_lines)
    write_lines(tmp_path / "fold3026-matrices_Learn.txt", training_lines)
    write_lines(tmp_path / "fold3026-matrices_Test.txt", ["4.0e+00", "1.0"] * 2)
    dataset = load_metadata(tmp_path)
    assert count_clips_classes_groups(dataset) == (4, 2, 0)
    assert compute_fold_sizes(dataset) == dict.fromkeys("1234", (3, 1)) | {"final": (4, 0)}
    clip = dataset.clips[3]
    assert (clip.path, clip.tested_in) == ("data_rouen/train-tgv2.wav", ("1", "3"))


def test_partial_download_reports_missing_clip_count(real_data_directory, tmp_path):
    metadata_directory = real_data_directory / "metadata/TAU-urban-acoustic-scenes-2019-development"
    for name in ("meta.csv", "evaluation_setup"):
        (tmp_path / name).symlink_to(metadata_directory / name)
    (tmp_path / "audio").symlink_to(real_data_directory / "tau2019-stereo")
    dataset = load_dataset(DatasetSource(tmp_path), labelled=True)
    assert (len(dataset.clips), dataset.skipped) == (5, ())
    assert dataset.notes[0].code == "missing-clips"
    assert dataset.notes[0].values == {"missing_count": 14_395, "clip_count": 14_400}
