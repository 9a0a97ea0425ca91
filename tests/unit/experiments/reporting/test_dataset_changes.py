"""The summary of changes between two manifests."""

from asc_pipeline.experiments.reporting.dataset_changes import (
    count_dataset_changes,
    describe_changes,
)


def build_manifest(*clips):
    """Return the manifest of (path, key, label) tuples."""
    manifest = dict(zip(("path", "key", "label"), zip(*clips, strict=True), strict=True))
    return manifest | dict.fromkeys(("start", "end", "group"), [None] * len(clips))


def test_describe_changes_lists_new_clips_first():
    before = build_manifest(("a", "1", "owl"), ("b", "2", "owl"), ("c", "3", "owl"))
    after = build_manifest(("moved", "1", "owl"), ("b", "2", "frog"), ("d", "4", "owl"))
    description = describe_changes(count_dataset_changes(before, after))
    assert description == "1 new clip, 1 renamed, 1 relabelled, 1 removed"
