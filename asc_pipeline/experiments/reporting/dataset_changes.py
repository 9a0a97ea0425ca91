"""Count and describe the changes between the manifests of two runs."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from asc_pipeline.formatting import format_count
from asc_pipeline.storage.manifests import Columns


class _ManifestEntry(NamedTuple):
    """What is compared of a clip. `labels` is its label or, if it has them, its events."""

    key: str
    labels: Any
    group: str | None


def count_dataset_changes(before: Columns, after: Columns) -> Counter[str]:
    """Count the clips that are new, renamed, edited, relabelled, regrouped and removed."""
    old_entries, new_entries = _index_by_location(before), _index_by_location(after)
    missing_entries = {
        entry.key: entry for location, entry in old_entries.items() if location not in new_entries
    }
    change_counts: Counter[str] = Counter()
    for location, new_entry in new_entries.items():
        old_entry = old_entries.get(location) or missing_entries.pop(new_entry.key, None)
        if old_entry is None:
            change_counts["new"] += 1
            continue
        is_relabelled = old_entry.labels != new_entry.labels
        # Moving a file to another class directory is a relabelling, and not also a rename.
        change_counts["renamed"] += location not in old_entries and not is_relabelled
        change_counts["edited"] += old_entry.key != new_entry.key
        change_counts["relabelled"] += is_relabelled
        change_counts["regrouped"] += old_entry.group != new_entry.group
    change_counts["removed"] = len(missing_entries)
    return change_counts


def describe_changes(change_counts: Mapping[str, int]) -> str:
    """Return a summary such as "12 new clips, 1 edited", or "" if nothing changed."""
    changes = [change for change, count in change_counts.items() if count]
    if not changes:
        return ""
    first_change, *other_changes = sorted(changes, key=lambda change: change != "new")
    phrases = [format_count(change_counts[first_change], f"{first_change} clip")]
    phrases += [f"{change_counts[change]:,} {change}" for change in other_changes]
    return ", ".join(phrases)


def _index_by_location(manifest: Columns) -> dict[tuple[Any, ...], _ManifestEntry]:
    """Return the manifest's entries by (path, start, end)."""
    locations = zip(manifest["path"], manifest["start"], manifest["end"], strict=True)
    labels = manifest.get("events", manifest["label"])
    entries = map(_ManifestEntry, manifest["key"], labels, manifest["group"], strict=True)
    return dict(zip(locations, entries, strict=True))
