"""Rank a run's training clips by how likely their labels are to be wrong."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from asc_pipeline.execution.array_cache import ArrayCache
from asc_pipeline.experiments.references import PatchesRef
from asc_pipeline.experiments.steps.pooled_features import iterate_pooled_features
from asc_pipeline.experiments.steps.scoring import FoldModels
from asc_pipeline.extraction.embedders import SignalStatisticsEmbedder
from asc_pipeline.models.heads.leave_one_out import compute_leave_one_out_scores
from asc_pipeline.models.heads.rejection import REJECTION_POOLING
from asc_pipeline.models.heads.windows import FeatureTiming
from asc_pipeline.models.problem_types import get_problem_type
from asc_pipeline.schemas.clips import Clip
from asc_pipeline.schemas.suggestions import Suggestion
from asc_pipeline.storage.filesystem import urls
from asc_pipeline.storage.manifests import Columns
from asc_pipeline.storage.store import Store

MAX_ISSUE_COUNT = 1_000
# Leave-one-out scoring runs on partitions of this size, so that its time is linear in the clips.
MAX_PARTITION_CLIP_COUNT = 2_500
MIN_POSITIVE_ROW_COUNT = 3  # Errors in a rarer tag or event class are not ranked.
MAX_EXTENSION_SECONDS = 5  # On each side of the second with the largest error.
MIN_ITEM_SECONDS = 0.1

# A clip's path, start, end and label.
LabelledLocation = tuple[str, float | None, float | None, str | None]


def find_label_issues(
    patches: PatchesRef,
    final_models: FoldModels | None,
    predictions: Columns,
    store: Store,
    *,
    array_cache: ArrayCache | None = None,
) -> list[Suggestion]:
    """Return suspected label errors, the most likely first.

    Clips of a fixed test split are excluded: correcting only the labels that a model disputes
    would inflate its score.

    Args:
        patches: The run's data set and recipe.
        final_models: The models that were fitted to all training clips, if any.
        predictions: The run's prediction table.
        store: The store that holds the run's deep features.
        array_cache: The session's cache, which may already hold the pooled features.
    """
    dataset = patches.dataset
    source_urls = {clip.path: urls.redact_url(clip.file.url) for clip in dataset.clips}
    test_keys = {clip.key for clip in dataset.clips if clip.test_only}
    is_training_row = [key not in test_keys for key in predictions["key"]]
    table = {name: list(compress(cells, is_training_row)) for name, cells in predictions.items()}

    problem_type = get_problem_type(dataset.task)
    if problem_type.is_multi_label:
        issues = _rank_detection_errors(
            table, dataset.classes, source_urls, merge_seconds=problem_type.is_timed
        )
        return _limit_to_recordings(issues, patches, store) if problem_type.is_timed else issues

    training_clips = [clip for clip in dataset.clips if clip.key not in test_keys]
    # Only frozen networks are used: one that was trained on a clip would reproduce its label.
    embedders = final_models.embedders.values() if final_models else ()
    frozen_table_keys = [embedder.key for embedder in embedders if not embedder.classes]
    locations: list[LabelledLocation]
    if frozen_table_keys:
        training_clips.sort(key=lambda clip: (clip.key, clip.path))
        scores = _score_leave_one_out(
            training_clips, dataset.classes, frozen_table_keys, store, array_cache or ArrayCache(0)
        )
        locations = [(clip.path, clip.start, clip.end, clip.label) for clip in training_clips]
    else:
        scores = _get_probabilities(table, dataset.classes)
        locations = list(
            zip(table["path"], table["start"], table["end"], table["label"], strict=True)
        )
    class_sizes = Counter(clip.label for clip in training_clips)
    return _rank_classification_errors(locations, scores, dataset.classes, class_sizes, source_urls)


def describe_agreement(label: str | None, predicted: str | None) -> str:
    """Return the reason for listing a training clip. Tags are joined by semicolons."""
    is_equal = set((label or "").split(";")) == set((predicted or "").split(";"))
    return "the model agrees with the label" if is_equal else "likely mislabelled"


def limit_to_duration(item: Suggestion, duration: float) -> list[Suggestion]:
    """Return `item` truncated at `duration` seconds, or no item if the remainder is too short."""
    if item.end is None or item.end <= duration:
        return [item]
    is_long_enough = duration - (item.start or 0) >= MIN_ITEM_SECONDS
    return [item.model_copy(update={"end": duration})] if is_long_enough else []


def _get_probabilities(table: Columns, classes: Sequence[str]) -> NDArray[np.floating]:
    """Return the probability columns of a prediction table, shape (row, class)."""
    return np.array([table[f"p({class_name})"] for class_name in classes]).T


def _create_issue(
    location: LabelledLocation, predicted: str | None, source_urls: Mapping[str, str]
) -> Suggestion:
    path, start, end, label = location
    return Suggestion(
        path=path,
        start=start,
        end=end,
        label=label,
        predicted=predicted,
        reason=describe_agreement(label, predicted),
        source=source_urls[path],
    )


def _score_leave_one_out(
    clips: Sequence[Clip],
    classes: list[str],
    table_keys: Sequence[str],
    store: Store,
    array_cache: ArrayCache,
) -> NDArray[np.floating]:
    """Score each clip with a model of the other clips, and return shape (clip, class).

    The other clips of its own recording are included on purpose: they are the most informative.
    """
    class_indices = {class_name: index for index, class_name in enumerate(classes)}
    label_indices = np.array([class_indices[clip.label or ""] for clip in clips])
    indices_by_class = np.argsort(label_indices, kind="stable")
    partition_count = math.ceil(len(clips) / MAX_PARTITION_CLIP_COUNT)
    scores = np.empty((len(clips), len(classes)), np.float32)
    for partition_index in range(partition_count):
        clip_indices = indices_by_class[partition_index::partition_count]  # Stratified by class
        clip_keys = [clips[index].key for index in clip_indices]
        branch_features = []
        for table_key in table_keys:
            locations = store.get_table(table_key).locate_clips(clip_keys)
            pooled_features = iterate_pooled_features(
                locations, REJECTION_POOLING, FeatureTiming(), array_cache
            )
            branch_features.append(np.array([vectors.mean(axis=0) for vectors in pooled_features]))
        scores[clip_indices] = compute_leave_one_out_scores(
            branch_features, label_indices[clip_indices], len(classes)
        )
    return scores


def _rank_classification_errors(
    locations: Sequence[LabelledLocation],
    scores: NDArray[np.floating],
    classes: list[str],
    class_sizes: Mapping[str | None, int],
    source_urls: Mapping[str, str],
) -> list[Suggestion]:
    """Rank clips by the best score of another class minus twice the score of their label."""
    if not locations:
        return []
    labels = np.array([label for *_, label in locations], object)
    is_label = labels[:, None] == np.array(classes, object)
    error_scores = np.where(is_label, -np.inf, scores).max(axis=1) - 2 * scores[is_label]
    issues: dict[LabelledLocation, Suggestion] = {}
    for row_index in np.argsort(-error_scores, kind="stable")[: 2 * MAX_ISSUE_COUNT].tolist():
        location = locations[row_index]
        # The only clip of a class has no other example to be compared with.
        if class_sizes[labels[row_index]] > 1 and location not in issues:
            predicted_label = classes[scores[row_index].argmax()]
            issues[location] = _create_issue(location, predicted_label, source_urls)
    return list(issues.values())[:MAX_ISSUE_COUNT]


def _rank_detection_errors(
    table: Columns, classes: list[str], source_urls: Mapping[str, str], *, merge_seconds: bool
) -> list[Suggestion]:
    """Rank unflagged rows by the largest difference between a class's probability and its target.

    With `merge_seconds`, each row is a second, and an issue also covers similar adjacent rows.
    """
    if not table["path"]:
        return []
    row_labels = map(set, table["classes"])
    targets = np.array([[name in labels for name in classes] for labels in row_labels])
    has_enough_positives = targets.sum(axis=0) >= MIN_POSITIVE_ROW_COUNT
    errors = abs(_get_probabilities(table, classes) - targets) * has_enough_positives
    is_listed = np.zeros(len(targets), bool)
    issues: list[Suggestion] = []
    for row_index in np.argsort(-errors.max(axis=1), kind="stable").tolist():
        if len(issues) == MAX_ISSUE_COUNT:
            break
        if is_listed[row_index] or table["flag"][row_index]:
            continue
        first_row = last_row = row_index
        if merge_seconds:
            first_row = _find_last_similar_row(table, is_listed, row_index, direction=-1)
            last_row = _find_last_similar_row(table, is_listed, row_index, direction=1)
        is_listed[first_row : last_row + 1] = True
        path, label = table["path"][row_index], table["label"][row_index]
        location = path, table["start"][first_row], table["end"][last_row], label
        issues.append(_create_issue(location, table["predicted"][row_index], source_urls))
    return issues


def _find_last_similar_row(
    table: Columns, is_listed: NDArray[np.bool_], row_index: int, *, direction: int
) -> int:
    """Extend a row over consecutive unlisted seconds with the same file, label and prediction."""

    def is_similar(other_index: int) -> bool:
        return (
            0 <= other_index < len(is_listed)
            and not is_listed[other_index]
            and all(
                table[column][other_index] == table[column][row_index]
                for column in ("path", "label", "predicted")
            )
            and table["start"][other_index] - table["start"][row_index] == other_index - row_index
        )

    last_row = row_index
    while abs(last_row - row_index) < MAX_EXTENSION_SECONDS and is_similar(last_row + direction):
        last_row += direction
    return last_row


def _limit_to_recordings(
    issues: list[Suggestion], patches: PatchesRef, store: Store
) -> list[Suggestion]:
    """Truncate issues at the end of their recording, which the last scored second can exceed."""
    embedder = SignalStatisticsEmbedder.from_audio_config(patches.context.recipe.audio)
    locations = store.get_table(embedder.key).locations
    durations: dict[str, float] = {}
    for clip in patches.dataset.clips:
        clip_end = round((clip.start or 0) + locations[clip.key].segments[-1].end, 3)
        durations[clip.path] = max(durations.get(clip.path, 0), clip_end)
    return [item for issue in issues for item in limit_to_duration(issue, durations[issue.path])]
