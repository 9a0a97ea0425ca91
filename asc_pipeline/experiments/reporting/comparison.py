"""Compare the recipes, data sets and scores of two runs."""

from typing import TYPE_CHECKING

import numpy as np

from asc_pipeline.datasets.splits.training_sets import compute_split_units
from asc_pipeline.errors import InputError
from asc_pipeline.experiments.recipes.loading import diff_recipes
from asc_pipeline.experiments.reporting.dataset_changes import (
    count_dataset_changes,
    describe_changes,
)
from asc_pipeline.models.metrics.average_precision import compare_average_precision
from asc_pipeline.models.metrics.uncertainty import compare_paired_accuracy
from asc_pipeline.models.problem_types import get_problem_type
from asc_pipeline.schemas.clips import Clip, FileInfo
from asc_pipeline.schemas.results import Comparison, Difference
from asc_pipeline.storage.manifests import read_manifest
from asc_pipeline.storage.store import Store

if TYPE_CHECKING:
    from pandas import DataFrame, Series


def compare_runs(store: Store, first: str, second: str) -> Comparison:
    """Compare two runs, given by name or reference, on the clips that both tested.

    Both are scored against the second run's labels, so that a corrected label favours neither.

    Raises:
        InputError: If the runs have different tasks.
    """
    first_run = store.require_existing().runs.resolve_with_scores(first)
    second_run = store.runs.resolve_with_scores(second)
    first_task, second_task = first_run.result.task, second_run.result.task
    if first_task != second_task:
        raise InputError(
            f"{first} is for {first_task} and {second} for {second_task}, so they share no score."
        )
    is_multi_label = get_problem_type(second_task).is_multi_label
    compare_predictions = _compare_detections if is_multi_label else _compare_classifications
    difference = compare_predictions(
        store.predictions(first_run.reference), store.predictions(second_run.reference)
    )
    change_counts = count_dataset_changes(
        read_manifest(store.url, first_run), read_manifest(store.url, second_run)
    )
    return Comparison(
        runs=(first_run.reference, second_run.reference),
        recipe=diff_recipes(first_run.recipe, second_run.recipe),
        task=second_task,
        data=describe_changes(change_counts),
        scores=difference,
    )


def _compare_classifications(first_table: DataFrame, second_table: DataFrame) -> Difference | None:
    """Compare accuracies. A clip that several folds tested counts once, with its mean accuracy."""
    is_shared = second_table["key"].isin(first_table["key"])
    shared_clips = second_table[is_shared].drop_duplicates("key")
    if shared_clips.empty:
        return None
    true_labels = shared_clips.set_index("key")["label"]

    def compute_clip_accuracies(table: DataFrame) -> np.ndarray:
        is_correct = table["predicted"] == table["key"].map(true_labels)
        return np.array(is_correct.groupby(table["key"]).mean()[true_labels.index], float)

    return compare_paired_accuracy(
        compute_clip_accuracies(first_table),
        compute_clip_accuracies(second_table),
        _compute_resampling_groups(_get_content_hashes(shared_clips), shared_clips["group"]),
    )


def _compare_detections(first_table: DataFrame, second_table: DataFrame) -> Difference | None:
    """Compare mean average precisions, on the rows that have the same audio and start."""
    first_table, second_table = _index_by_audio(first_table), _index_by_audio(second_table)
    second_table = second_table[second_table.index.isin(first_table.index)]
    row_labels = [set(labels) for labels in second_table["classes"]]
    classes = sorted(set[str]().union(*row_labels))
    if not classes:
        return None
    targets = np.array([[name in labels for name in classes] for labels in row_labels])
    columns = [f"p({class_name})" for class_name in classes]
    first_probabilities, second_probabilities = (
        table.reindex(second_table.index, columns=columns, fill_value=0).to_numpy(float)
        for table in (first_table, second_table)
    )
    is_annotated = None
    if "unknown_classes" in second_table:
        is_annotated = np.array(
            [~np.isin(classes, list(names)) for names in second_table["unknown_classes"]]
        )
    # Clip keys replace content hashes, so that the blocks of one recording are separate groups.
    groups = _compute_resampling_groups(second_table["key"], second_table["group"])
    return compare_average_precision(
        targets, first_probabilities, second_probabilities, groups, is_annotated
    )


def _index_by_audio(table: DataFrame) -> DataFrame:
    """Index rows by content hash and start, which do not depend on how a run cut its blocks."""
    row_ids = _get_content_hashes(table) + table["start"].fillna(0).astype(float).astype(str)
    return table[~row_ids.duplicated()].set_index(row_ids.drop_duplicates().to_numpy())


def _get_content_hashes(table: DataFrame) -> Series:
    return table["key"].str.partition("/")[0]


def _compute_resampling_groups(recording_ids: Series, groups: Series) -> list[str]:
    """Return each row's group, merged with the groups that share a recording with it."""
    placeholder_file = FileInfo("", 0, "", 0)
    return compute_split_units(
        [
            Clip("", placeholder_file, group=group, content_hash=recording_id)
            for recording_id, group in zip(recording_ids, groups.fillna(""), strict=True)
        ]
    )
