from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from asc_pipeline.datasets.splits.folds import create_folds
from asc_pipeline.datasets.splits.training_overlap import TrainingOverlapIndex
from asc_pipeline.datasets.splits.training_sets import TrainingSet
from asc_pipeline.errors import InputError
from asc_pipeline.schemas.clips import Clip, Dataset, FileInfo
from asc_pipeline.schemas.recipe import FoldsConfig
from asc_pipeline.schemas.records import TrainingAudio


def make_clip(content, label, group=None, path="", **fields):
    return Clip(path, FileInfo(path, 0, "", 0), label, group, content_hash=str(content), **fields)


UNGROUPED_CLIPS = [make_clip(f"single{index}", "ab"[index % 2]) for index in range(10)]
ROWS = st.lists(
    st.tuples(st.integers(0, 30), st.sampled_from("abc"), st.sampled_from([None, *"uvwxyz"]))
)


@given(rows=ROWS, random=st.randoms())
def test_create_folds_keeps_units_together_regardless_of_paths(rows, random):
    clips = UNGROUPED_CLIPS + [make_clip(*row) for row in rows]
    *folds, final = create_folds(Dataset("", clips), FoldsConfig())[0]
    assert sorted(id(clip) for fold in folds for clip in fold.test) == sorted(map(id, final.train))
    for fold in folds:
        assert fold.test
        assert not {clip.content_hash for clip in fold.train} & {
            clip.content_hash for clip in fold.test
        }
        assert {clip.group for clip in fold.train} & {clip.group for clip in fold.test} <= {None}
    moved = [
        make_clip(
            clip.content_hash, clip.label, clip.group and clip.group.upper(), f"{random.random()}"
        )
        for clip in clips
    ]
    random.shuffle(moved)
    moved_folds = create_folds(Dataset("", moved), FoldsConfig())[0][:-1]
    assert [fold.test_keys for fold in moved_folds] == [fold.test_keys for fold in folds]


@given(rows=ROWS)
def test_held_out_units_never_remove_a_class(rows):
    training_set = TrainingSet.from_clips(UNGROUPED_CLIPS + [make_clip(*row) for row in rows])
    for held_out_units in [
        training_set.select_validation_units(0.3, 0),
        *training_set.create_inner_folds(5, 0),
    ]:
        assert {
            item.label for item in training_set.items if item.unit not in held_out_units
        } == set(training_set.classes)


def test_inner_folds_of_many_units_are_complete_and_stratified():
    training_set = TrainingSet.from_clips(
        [make_clip(index, f"class {index % 1200 % 6}", f"{index % 1200}") for index in range(2400)]
    )
    folds = training_set.create_inner_folds(5, 0)
    assert sorted(unit for held_out_units in folds for unit in held_out_units) == sorted(
        {item.unit for item in training_set.items}
    )
    for held_out_units in folds:
        assert set(
            Counter(
                item.label for item in training_set.items if item.unit in held_out_units
            ).values()
        ) == {80}


def test_create_folds_is_stratified_and_depends_on_seed():
    dataset = Dataset(
        "", [make_clip(index, "rare" if index < 10 else "common") for index in range(100)]
    )
    folds = create_folds(dataset, FoldsConfig())[0][:-1]
    for counts in (Counter(clip.label for clip in fold.test) for fold in folds):
        assert counts["rare"] == 2 and 17 <= counts["common"] <= 19
    assert create_folds(dataset, FoldsConfig(seed=1))[0][0].test_keys != folds[0].test_keys


def test_create_folds_reports_small_class():
    dataset = Dataset("", [*UNGROUPED_CLIPS, make_clip("x", "tiny")])
    assert "tiny (1)" in create_folds(dataset, FoldsConfig()).notes[0]


def test_create_folds_reports_group_in_several_given_folds():
    dataset = Dataset(
        "",
        [
            make_clip(index, "ab"[index % 2], f"g{index // 3}", tested_in=(str(index // 4),))
            for index in range(8)
        ],
    )
    assert [fold.name for fold in create_folds(dataset, FoldsConfig())[0]] == ["0", "1", "final"]
    assert create_folds(dataset, FoldsConfig()).notes[0].endswith("inflate the score: g1.")


def test_overlap_index_contains_overlapping_time_ranges():
    training_audio = TrainingAudio(
        keys=[make_clip("a", "x", start=2, end=5).key, make_clip("b", "x").key], groups=[]
    )
    spans = [(0, 2), (4, 6), (5, None), (None, None)]
    clips = [make_clip(name, "x", start=start, end=end) for name in "abc" for start, end in spans]
    assert [clip for clip in clips if clip in TrainingOverlapIndex([training_audio], {})] == [
        clips[1],
        *clips[3:8],
    ]


def test_create_folds_refuses_one_group_per_class():
    with pytest.raises(InputError, match="each class is a single group"):
        create_folds(
            Dataset("", [make_clip(index, "ab"[index % 2], "ab"[index % 2]) for index in range(8)]),
            FoldsConfig(),
        )


def get_fold_by_hash(clips):
    return {
        clip.content_hash: fold.name
        for fold in create_folds(Dataset("", clips), FoldsConfig()).folds
        for clip in fold.test
    }


@pytest.mark.parametrize(("group_size", "max_moved_count"), [(1, 6), (50, 0)])
def test_added_clip_moves_few_clips_between_folds(group_size, max_moved_count):
    def make_site_clip(index):
        site = index % 1000 // group_size
        return make_clip(
            f"{index * 7919 % 1009:04}-{index}",
            str(site % 4),
            f"site{site}" if max_moved_count == 0 else None,
        )

    clips = list(map(make_site_clip, range(1000)))
    before = get_fold_by_hash(clips)
    for new_index in range(1000, 2000, 97):
        after = get_fold_by_hash([*clips, make_site_clip(new_index)])
        assert sum(after[key] != fold for key, fold in before.items()) <= max_moved_count


@given(sizes=st.lists(st.integers(2, 40), min_size=2, max_size=6), seed=st.integers(0, 99))
def test_each_class_is_tested_in_as_many_folds_as_possible(sizes, seed):
    clips = [
        make_clip(f"{class_index}-{index}", str(class_index))
        for class_index, size in enumerate(sizes)
        for index in range(size)
    ]
    folds = create_folds(Dataset("", clips), FoldsConfig(seed=seed)).folds[:-1]
    for class_index, size in enumerate(sizes):
        assert sum(
            any(clip.label == str(class_index) for clip in fold.test) for fold in folds
        ) == min(size, len(folds))


@pytest.mark.parametrize("shared", [False, True])
def test_validation_units_cover_every_class_with_large_groups(shared):
    sizes = {"a": (5, 4, 4), "b": (4, 5, 4), "c": (4, 4, 5)}
    clips = [
        make_clip(f"{label}{group_index}{index}", label, f"{'' if shared else label}{group_index}")
        for label, groups in sizes.items()
        for group_index, size in enumerate(groups)
        for index in range(size)
    ]
    for fold in create_folds(Dataset("", clips), FoldsConfig()).folds:
        training_set = TrainingSet.from_clips(fold.train)
        held_out_units = training_set.select_validation_units(0.15, 0)
        for is_held_out in (True, False):
            assert {
                item.label
                for item in training_set.items
                if (item.unit in held_out_units) == is_held_out
            } == set("abc")
