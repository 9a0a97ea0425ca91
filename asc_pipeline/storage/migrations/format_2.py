"""Manifests of formats 1 and 2, which have no `split` and `fold` columns."""

from collections import defaultdict
from collections.abc import Mapping, Set
from typing import Any


def copy_split_columns(manifest: Mapping[str, list[Any]]) -> dict[str, list[str]]:
    """Return `split` and `fold` from the user's columns of those names, or as empty strings."""
    headings = {heading.casefold().removesuffix(" (table)"): heading for heading in manifest}
    empty_column = [""] * len(manifest["key"])
    return {
        name: [value or "" for value in manifest.get(headings.get(name, name), empty_column)]
        for name in ("split", "fold")
    }


def infer_split_columns(
    manifest: Mapping[str, list[Any]],
    predictions: Mapping[str, list[Any]],
    training_keys: Set[str] | None,
    fold_count: int,
) -> dict[str, list[str]]:
    """Infer `split` and `fold` from what a run predicted and trained on.

    Args:
        manifest: The manifest's columns.
        predictions: The `path`, `key` and `fold` columns of the out-of-fold predictions.
        training_keys: The final model's clip keys, or None if the run fitted only some folds.
        fold_count: The number of folds that the run scored.
    """
    test_folds: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)  # Ordered sets
    for path, key, fold in zip(
        predictions["path"], predictions["key"], predictions["fold"], strict=True
    ):
        test_folds[path, key][fold] = None
    clip_ids = zip(manifest["path"], manifest["key"], strict=True)
    folds = [";".join(test_folds[clip_id]) for clip_id in clip_ids]

    def infer_split(key: str, fold: str) -> str:
        if fold in ("test", "validation"):
            return fold
        if training_keys is None:
            return "test" if fold == "evaluation" else "train" if fold else ""
        return "test" if key not in training_keys or (fold and fold_count == 1) else "train"

    return {"split": list(map(infer_split, manifest["key"], folds, strict=True)), "fold": folds}
