from datetime import datetime, timedelta

import numpy as np
import pytest

from asc_pipeline.audio import background
from asc_pipeline.datasets.splits.folds import create_folds
from asc_pipeline.datasets.splits.group_inference import GroupEvidence, infer_groups
from asc_pipeline.datasets.splits.training_sets import TrainingSet
from asc_pipeline.errors import InputError
from asc_pipeline.schemas.clips import Clip, Dataset, FileInfo
from asc_pipeline.schemas.keys import compute_digest
from asc_pipeline.schemas.recipe import FoldsConfig

START_TIME = datetime(2026, 5, 1, 6)


def create_clip(path, **fields):
    file = FileInfo(f"/data/{path}", 1, "", 0)
    return Clip(path, file, path.partition("/")[0], content_hash=compute_digest(path), **fields)


def create_excerpts(format_name):
    """Return three excerpts of each of eight recordings, in two classes."""
    return [
        create_clip(f"{'dog' if recording % 2 else 'cat'}/{format_name(recording, part)}.wav")
        for recording in range(8)
        for part in range(3)
    ]


def run_inference(clips, timestamps=None, spectra=None):
    evidence = GroupEvidence(
        {clip.key: 10 for clip in clips}, lambda _: timestamps or {}, lambda _: spectra or {}
    )
    return infer_groups(Dataset("test", clips), evidence, FoldsConfig())


def assert_grouped_by_recording(data):
    groups = [clip.group for clip in data.clips]
    assert groups == [group for group in groups[::3] for _ in range(3)]
    assert len(set(groups)) == 8
    assert "--group-by file" in data.notes[-1]


@pytest.mark.parametrize(
    "format_name",
    [
        lambda r, p: f"a00{r}_{10 * p}_{10 * p + 10}",
        lambda r, p: f"walk {'abcdefgh'[r]}_{10000 * p}-{10000 * p + 10000}",
        lambda r, p: f"0.9{p}1_{p}_REC{r}_{3 * p}.0s_{3 * p + 3}.0s",
        lambda r, p: f"airport-lisbon-100{r}-4000{p}-{'abc'[p]}",
        lambda r, p: f"1-3022{r}-{'ABC'[p]}-0",
        lambda r, p: f"10003{r}-3-0-{p}",
        lambda r, p: f"rec1{r}_part{p}",
        lambda r, p: f"{'stuvwxyz'[r]}_seg00{p}",
        lambda r, p: f"XC1234{r}_{p}",
        lambda r, p: f"SM4_2026050{r + 1}_060{p}00",
        lambda r, p: f"UNIT{r}_20260501_060{p}00",
    ],
)
def test_infer_groups_joins_excerpts_by_name(format_name):
    assert_grouped_by_recording(run_inference(create_excerpts(format_name)))


@pytest.mark.parametrize(
    "format_name",
    [
        lambda r, p: f"{'dog' if r % 2 else 'cat'}_{3 * r + p:03}",
        lambda r, p: f"{'dog' if r % 2 else 'cat'}_clip_{3 * r + p:03}",
        lambda r, p: f"REC{3 * r + p:04}",
        lambda r, p: f"esc50_{3 * r + p}",
        lambda r, p: f"20260501_{r:02}{15 * p:02}00",
    ],
)
def test_infer_groups_leaves_counters_and_distant_times_separate(format_name):
    data = run_inference(create_excerpts(format_name))
    assert (data.grouping, data.notes) == ("file", ())
    assert not any(clip.group for clip in data.clips)


def test_infer_groups_joins_adjacent_metadata_timestamps():
    clips = create_excerpts(lambda r, p: f"{3 * r + p}")
    timestamps = {
        clip.content_hash: START_TIME + timedelta(days=index // 3, seconds=10 * index)
        for index, clip in enumerate(clips)
    }
    assert_grouped_by_recording(run_inference(clips, timestamps))


def test_infer_groups_splits_continuous_recording_by_hour():
    times = [START_TIME + timedelta(minutes=4 * index) for index in range(60)]
    clips = [create_clip(f"{'ab'[n % 2]}/{t:%Y%m%d_%H%M%S}.wav") for n, t in enumerate(times)]
    assert len({clip.group for clip in run_inference(clips).clips}) == 4


def test_infer_groups_warns_and_skips_one_recording_per_class():
    data = run_inference(create_excerpts(lambda r, p: f"rec{r % 2}_part{3 * r + p}"))
    assert not any(clip.group for clip in data.clips)
    assert "too few to cross-validate" in data.notes[0]


def test_infer_groups_keeps_given_groups():
    clips = create_excerpts(lambda r, p: f"rec{r}_part{p}")
    clips[0] = clips[0]._replace(group="given")
    assert [clip.group for clip in run_inference(clips).clips[:2]] == ["given", "rec0"]


def test_infer_groups_joins_matching_spectra_in_any_order():
    clips, generator = create_excerpts(lambda r, p: f"{3 * r + p}"), np.random.default_rng(0)
    levels = np.repeat(generator.normal(0, 4, (8, 60)), 3, 0) + generator.normal(0, 0.5, (24, 60))
    spectra = {clip.key: row for clip, row in zip(clips, levels, strict=True)}
    data = run_inference(clips, spectra=spectra)
    assert_grouped_by_recording(data)
    assert run_inference(clips[::-1], spectra=spectra).clips[::-1] == data.clips


def test_find_matching_pairs_ignores_background_shared_by_all_clips():
    assert not background.find_matching_pairs(np.random.default_rng(0).normal(0, 0.5, (60, 60)))


def test_find_matching_pairs_finds_pairs_across_partitions(monkeypatch):
    monkeypatch.setattr(background, "MAX_PARTITION_SIZE", 64)
    generator = np.random.default_rng(0)
    spectra = np.tile(generator.normal(0, 4, (150, 60)), (2, 1)) + generator.normal(
        0, 0.2, (300, 60)
    )
    assert set(background.find_matching_pairs(spectra)) == {(n, n + 150) for n in range(150)}


@pytest.mark.parametrize("has_given_folds", [False, True])
def test_make_folds_never_tests_or_leaks_model_labelled_clips(has_given_folds):
    clips = [
        clip._replace(
            group=f"g{index // 3}",
            model_labelled=index % 3 == 0 or index > 20,
            tested_in=(str(index // 6),) if has_given_folds else (),
        )
        for index, clip in enumerate(create_excerpts(lambda r, p: f"{3 * r + p}"))
    ]
    *folds, final = create_folds(Dataset("test", clips), FoldsConfig(count=3)).folds
    tested_paths = sorted(clip.path for fold in folds for clip in fold.test)
    assert tested_paths == sorted(clip.path for clip in clips if not clip.model_labelled)
    for fold in folds:
        assert not {clip.group for clip in fold.train} & {clip.group for clip in fold.test}
        assert any(clip.model_labelled for clip in fold.train)
    assert final.train == clips


def test_make_folds_excludes_unassigned_clip_from_fold_that_tests_its_group():
    clips = [
        clip._replace(group=f"g{index // 3}", tested_in=(str(index // 12),) if index else ())
        for index, clip in enumerate(create_excerpts(lambda r, p: f"{3 * r + p}"))
    ]
    folds = create_folds(Dataset("test", clips), FoldsConfig()).folds
    assert [clips[0] in fold.train for fold in folds] == [False, True, True]


def test_make_folds_refuses_only_model_labels():
    clips = [create_clip(f"{label}/1.wav", model_labelled=True) for label in "ab"]
    with pytest.raises(InputError, match="no clip can be scored"):
        create_folds(Dataset("test", clips), FoldsConfig())


def test_training_set_never_holds_out_model_labelled_units():
    clips = create_excerpts(lambda r, p: f"{3 * r + p}")
    clips[:12] = [clip._replace(model_labelled=True) for clip in clips[:12]]
    training_set = TrainingSet.from_clips(clips)
    held_out = training_set.select_validation_units(0.3, 0).union(
        *training_set.create_inner_folds(3, 0)
    )
    assert held_out == {clip.content_hash for clip in clips[12:]}
