import numpy as np

from asc_pipeline.datasets.splits.targets import (
    MultiLabelTrainingSet,
    compute_class_targets,
    find_model_labelled_keys,
)
from asc_pipeline.schemas.clips import AnnotatedRange, Clip, Event, FileInfo
from asc_pipeline.schemas.keys import compute_digest

NAN = np.nan


def build_clip(content="a", **fields):
    return Clip(content, FileInfo("", 0, "", 0), content_hash=content, **fields)


def test_compute_class_targets_gives_nan_for_a_tag_that_was_not_checked():
    clip = build_clip(tags=("owl",), complete_for=("frog",))
    targets = compute_class_targets(clip, [(0, 1)], ["bat", "frog", "owl"])
    np.testing.assert_array_equal(targets, [[NAN, 0, 1]])


def test_compute_class_targets_adds_partly_annotated_ranges_by_class():
    clip = build_clip(
        start=10,
        events=(Event(11, 12, "owl"),),
        annotated=((10, 11),),
        partly_annotated=(AnnotatedRange(11, 13, ("owl",)),),
    )
    targets = compute_class_targets(clip, [(n, n + 1) for n in range(4)], ["frog", "owl"])
    np.testing.assert_array_equal(targets, [[0, 0], [NAN, 1], [NAN, 0], [NAN, NAN]])


def test_compute_class_targets_with_only_partial_ranges_knows_nothing_else():
    clip = build_clip(events=(), partly_annotated=(AnnotatedRange(0, 1, ("owl",)),))
    targets = compute_class_targets(clip, [(0, 1), (1, 2)], ["frog", "owl"])
    np.testing.assert_array_equal(targets, [[NAN, 0], [NAN, NAN]])


def test_patch_targets_are_nan_for_an_unknown_class():
    clips = [build_clip(tags=("owl",), complete_for=()), build_clip("b", tags=("frog",))]
    data = MultiLabelTrainingSet.from_clips(clips)
    np.testing.assert_array_equal(data.build_patch_targets(data.items[0], [(0, 1)]), [[NAN, 1]])


def test_digest_changes_only_for_data_with_provenance():
    clip = build_clip(tags=("owl",))
    data = MultiLabelTrainingSet.from_clips([clip])
    assert data.digest == compute_digest([data.items, [(("owl",), None, ())]])
    variants = [clip, clip._replace(complete_for=("owl",)), clip._replace(model_labelled=True)]
    assert len({MultiLabelTrainingSet.from_clips([variant]).digest for variant in variants}) == 3


def test_marked_set_joins_the_checked_classes_of_duplicates():
    clips = [build_clip(tags=(), complete_for=(name,)) for name in ("owl", "frog")]
    assert MultiLabelTrainingSet.from_clips(clips).clips["a"].complete_for == ("frog", "owl")


def test_marked_set_prefers_a_persons_labels_to_a_models():
    clips = [build_clip(tags=("owl",)), build_clip(tags=("frog",), model_labelled=True)]
    assert (
        MultiLabelTrainingSet.from_clips(clips).classes
        == MultiLabelTrainingSet.from_clips(clips[::-1]).classes
        == ("owl",)
    )


def test_inner_folds_hold_out_no_model_labelled_unit():
    clips = [build_clip(name, tags=("owl",), model_labelled=name > "c") for name in "abcdef"]
    assert set().union(*MultiLabelTrainingSet.from_clips(clips).create_inner_folds(3, 0)) == set(
        "abc"
    )


def test_find_model_labelled_keys_is_empty_without_a_persons_labels():
    assert not find_model_labelled_keys([build_clip(model_labelled=True)])
