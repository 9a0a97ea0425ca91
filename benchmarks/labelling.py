"""Score suggestions and search: `python -m benchmarks.labelling STORE TABLE ...`

Each table has the columns `path`, `label`, `group` and `fold`. Its labels simulate the reviewer.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas

from asc_pipeline import evaluate, load_model, run, search, suggest

LABEL_ERROR_COUNT = 30
INITIAL_LABEL_COUNT, LABELS_PER_ROUND = 30, 20
SUGGESTED_LABEL_COUNT, RANDOM_LABEL_COUNT = 110, 180
STORE_OPTIONS = {"store": sys.argv[1], "progress": False}
SCRATCH_DIRECTORY = tempfile.TemporaryDirectory()


def write_table(clips, name):
    """Write `clips` without their folds, and return the table's path."""
    path = Path(SCRATCH_DIRECTORY.name, f"{name}.csv")
    clips.drop(columns="fold").to_csv(path, index=False)
    return path


def train_model(clips):
    """Train `fast` on `clips`, and return the model."""
    overrides = {"folds.count": 2, "stress_test": 0}  # Neither changes the final model.
    table_path = write_table(clips, "labelled")
    result = run(table_path, overrides=overrides, name="labelling", **STORE_OPTIONS)
    return load_model(result.run, store=STORE_OPTIONS["store"])


def count_detected_label_errors(clips, seed):
    """Corrupt some labels, and count those among 1.5 times as many suggestions."""
    rng, classes = np.random.default_rng(seed), set(clips["label"])
    corrupted = clips.sample(LABEL_ERROR_COUNT, random_state=rng)
    corrupted["label"] = [rng.choice(sorted(classes - {label})) for label in corrupted["label"]]
    model = train_model(pandas.concat([clips.drop(corrupted.index), corrupted]).sort_index())
    suggestions = suggest(model, top=LABEL_ERROR_COUNT * 3 // 2, **STORE_OPTIONS).suggestions
    return len({suggestion.source for suggestion in suggestions} & set(corrupted["path"]))


def compare_label_selection(clips, seed):
    """Return one fold's accuracy with suggested labels, and with more random ones."""
    folds = sorted(set(clips["fold"]))
    is_test = clips["fold"] == folds[seed % len(folds)]
    test_table = write_table(clips[is_test], "test")
    pool = clips[~is_test].sample(frac=1, random_state=seed)
    selected = pool.head(INITIAL_LABEL_COUNT)
    while len(selected) < SUGGESTED_LABEL_COUNT:
        top = min(LABELS_PER_ROUND, SUGGESTED_LABEL_COUNT - len(selected))
        result = suggest(train_model(selected), list(pool["path"]), top=top, **STORE_OPTIONS)
        suggested_paths = [suggestion.source for suggestion in result.suggestions]
        selected = pandas.concat([selected, pool[pool["path"].isin(suggested_paths)]])
    return [
        evaluate(train_model(training_clips), test_table, progress=False).accuracy
        for training_clips in (selected, pool.head(RANDOM_LABEL_COUNT))
    ]


def measure_search_precision(clips, seed):
    """Return the mean precision of each class's top ten, outside the examples' recordings."""
    precisions, label_by_path = [], dict(zip(clips["path"], clips["label"], strict=True))
    for label, class_clips in clips.groupby("label"):
        examples = class_clips.sample(3, random_state=seed)
        candidates = list(clips["path"][~clips["group"].isin(examples["group"])])
        matches = search(candidates, like=list(examples["path"]), top=10, **STORE_OPTIONS).matches
        precisions.append(np.mean([label_by_path[match.source] == label for match in matches]))
    return np.mean(precisions)


SEED_COUNTS = {
    count_detected_label_errors: 3,
    compare_label_selection: 10,
    measure_search_precision: 3,
}

with SCRATCH_DIRECTORY:
    for table_path in (Path(name).resolve() for name in sys.argv[2:]):
        all_clips = pandas.read_csv(table_path, dtype={"group": str})
        all_clips["path"] = [str(table_path.parent / path) for path in all_clips["path"]]
        for metric, seed_count in SEED_COUNTS.items():
            scores = np.array([metric(all_clips, seed) for seed in range(seed_count)])
            figures = scores.mean(0).round(3), scores.round(3).tolist()
            print(table_path.parent.name, metric.__name__, *figures, sep=" | ", flush=True)
