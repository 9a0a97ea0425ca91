"""The estimator of the head for tags and events, which reads a block of rows at a time."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets, is_multilabel
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from asc_pipeline.models.heads.array_namespace import FloatArray
from asc_pipeline.models.heads.calibration import choose_thresholds, fit_calibration
from asc_pipeline.models.heads.calibration_sets import NO_INNER_FOLD, TrainingSegment
from asc_pipeline.models.heads.detector import Detector
from asc_pipeline.models.heads.detector_regression import (
    EventRegression,
    Hyperplanes,
    MarginRegression,
    TagRegression,
)

TRAINING_BLOCK_ROW_COUNT = 2048
CALIBRATION_BLOCK_ROW_COUNT = 256
MAX_LANDMARK_COUNT = 2_000
INNER_FOLD_COUNT = 5


class DetectorEstimator(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Multi-label ridge regression, with probabilities and thresholds fitted on inner folds.

    `fit` takes the tags of rows in memory. `fit_segments`, which it calls, streams segments with
    groups, unknown labels and, for events, windows.

    Args:
        penalty: The factor on the default ridge penalty.
        branch_count: The number of branches in the features, which scales the penalty of events.

    Attributes:
        classes_: The sorted labels of a one-dimensional `y`, or else the column indices.
        detector_: The fitted parameters.
        calibration_count_: The number of held-out clips or windows that calibrated the detector.
    """

    def __init__(self, *, penalty: float = 1.0, branch_count: int = 1) -> None:
        self.penalty = penalty
        self.branch_count = branch_count

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit to (row, feature) `X`, and (row, class) indicators or (row,) labels `y`."""
        features, labels = validate_data(self, X, y, dtype=np.float32, multi_output=True)
        check_classification_targets(labels)
        classes = None
        if is_multilabel(labels):
            targets = labels.astype(np.float32)
        else:
            classes, class_indices = np.unique(column_or_1d(labels, warn=True), return_inverse=True)
            targets = np.eye(len(classes), dtype=np.float32)[class_indices]
        segments = [
            TrainingSegment(
                features=features[[row_index]],
                targets=targets[[row_index]],
                weights=np.ones(1, np.float32),
                inner_fold=row_index % INNER_FOLD_COUNT,
                clip_index=row_index,
                group=str(row_index),
                time_ranges=np.array([[0.0, 1.0]]),
            )
            for row_index in range(len(features))
        ]
        landmark_stride = -(-len(features) // MAX_LANDMARK_COUNT)
        self.fit_segments(segments, segments, landmarks=features[::landmark_stride])
        if classes is not None:
            self.classes_, self.is_multilabel_ = classes, False
        return self

    def fit_segments(
        self,
        training_segments: Iterable[TrainingSegment],
        calibration_segments: Iterable[TrainingSegment],
        *,
        landmarks: FloatArray | None,
    ) -> Self:
        """Fit to streams of segments, which are each read once, in turn.

        Args:
            training_segments: Every segment to fit.
            calibration_segments: Those of them that may also calibrate.
            landmarks: For tags, the kernel's (landmark, feature) rows. None for events.
        """
        regression = (
            EventRegression(self.penalty, self.branch_count)
            if landmarks is None
            else TagRegression(self.penalty, landmarks)
        )
        for block in _batch_by_inner_fold(training_segments):
            regression.add_rows(
                block[0].inner_fold,
                np.concatenate([segment.features for segment in block]),
                np.concatenate([segment.targets for segment in block]),
                np.concatenate([segment.weights for segment in block]),
            )
        weights, bias = regression.fit_hyperplanes()

        inner_folds = regression.inner_folds
        has_holdout = len(inner_folds) > 1
        if has_holdout:
            fold_hyperplanes = {
                inner_fold: regression.fit_hyperplanes(excluded_fold=inner_fold)
                for inner_fold in inner_folds
                if inner_fold != NO_INNER_FOLD
            }
        else:  # Calibrate on the training rows themselves.
            fold_hyperplanes = dict.fromkeys(inner_folds, (weights, bias))
        rows = regression.collect_calibration_set(
            _predict_segments(regression, fold_hyperplanes, calibration_segments)
        )
        calibration = fit_calibration(rows.features, rows.is_positive, rows.sample_weights)
        thresholds, precisions, precision_bounds = choose_thresholds(
            calibration.probabilities,
            rows.is_positive,
            rows.sample_weights,
            rows.trial_indices,
            rows.group_counts,
            is_timed=regression.is_timed,
        )
        self.detector_ = Detector(
            weights=weights,
            bias=bias,
            calibration_weights=calibration.weights,
            slopes=calibration.slopes,
            offsets=calibration.offsets,
            thresholds=thresholds,
            precisions=precisions,
            landmarks=regression.landmarks,
            # Training rows support no claim about precision.
            precision_bounds=precision_bounds if has_holdout else np.zeros_like(precision_bounds),
        )
        self.calibration_count_ = len(rows.is_positive) if has_holdout else 0
        self.classes_, self.is_multilabel_ = np.arange(len(thresholds)), True
        self.n_features_in_ = (weights if landmarks is None else landmarks).shape[1]
        return self

    def predict_proba(self, X: ArrayLike) -> FloatArray:
        """Return (row, class) probabilities. For events, `X` is one segment's windows.

        After a fit to one label for each row, each row is normalised to sum to 1.
        """
        check_is_fitted(self)
        features = validate_data(self, X, dtype=[np.float64, np.float32], reset=False)
        probabilities = self.detector_.predict_probabilities(features)
        if self.is_multilabel_:
            return probabilities
        return probabilities / probabilities.sum(1, keepdims=True)

    def predict(self, X: ArrayLike) -> NDArray[np.generic]:
        """Return (row, class) indicators or (row,) labels, in the form of the fitted targets."""
        probabilities = self.predict_proba(X)
        if self.is_multilabel_:
            return (probabilities >= self.detector_.thresholds).astype(np.int64)
        return self.classes_[probabilities.argmax(1)]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


def _predict_segments(
    regression: MarginRegression,
    fold_hyperplanes: Mapping[int, Hyperplanes],
    segments: Iterable[TrainingSegment],
) -> Iterator[TrainingSegment]:
    """Yield each segment that has hyperplanes, with calibration features as its `features`."""
    usable_segments = (segment for segment in segments if segment.inner_fold in fold_hyperplanes)
    for block in _batch_in_order(usable_segments):
        mapped = regression.map_features(np.concatenate([segment.features for segment in block]))
        segment_starts = np.cumsum([len(segment.features) for segment in block])[:-1]
        for segment, features in zip(block, np.split(mapped, segment_starts), strict=True):
            weights, bias = fold_hyperplanes[segment.inner_fold]
            margins = features @ weights.T + bias
            yield segment._replace(features=regression.compute_calibration_features(margins))


def _batch_by_inner_fold(
    segments: Iterable[TrainingSegment],
) -> Iterator[Sequence[TrainingSegment]]:
    """Yield blocks of about `TRAINING_BLOCK_ROW_COUNT` rows, each from one inner fold."""
    pending_blocks: dict[int, list[TrainingSegment]] = defaultdict(list)
    for segment in segments:
        block = pending_blocks[segment.inner_fold]
        block.append(segment)
        if len(block) * len(segment.features) >= TRAINING_BLOCK_ROW_COUNT:
            yield pending_blocks.pop(segment.inner_fold)
    yield from pending_blocks.values()


def _batch_in_order(segments: Iterable[TrainingSegment]) -> Iterator[Sequence[TrainingSegment]]:
    """Yield blocks of consecutive segments, with about `CALIBRATION_BLOCK_ROW_COUNT` rows."""
    block = []
    for segment in segments:
        block.append(segment)
        if len(block) * len(segment.features) >= CALIBRATION_BLOCK_ROW_COUNT:
            yield block
            block = []
    if block:
        yield block
