"""One system's path from deep features to segment scores, shared by scoring and prediction."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from asc_pipeline.models.heads.array_namespace import Array, Float32Array, FloatArray, get_namespace
from asc_pipeline.models.heads.detector import Detector
from asc_pipeline.models.heads.projection import Projection
from asc_pipeline.models.heads.rejection import FlagCodes, RejectionModel, pool_and_concatenate
from asc_pipeline.models.heads.serialization import deserialize_fusion_head, deserialize_head
from asc_pipeline.models.heads.voting import compute_softmax, compute_vote_fractions, count_votes
from asc_pipeline.models.heads.windows import (
    FeatureTiming,
    compute_window_spans,
    compute_window_vectors,
)
from asc_pipeline.schemas.clips import Segment, SegmentFeatures
from asc_pipeline.schemas.networks import get_step_count
from asc_pipeline.schemas.records import Blob, ModelParts

MemberFeatures = Mapping[str, Sequence[SegmentFeatures]]  # By member name, for the same segments.
ScoreMatrix = FloatArray


class SoftmaxHead(NamedTuple):
    """A trained network's own output layer."""

    weights: FloatArray  # (class, feature)
    bias: FloatArray

    def predict_probabilities(self, features: Array) -> Array:
        """Map (patch, feature) to (patch, class) probabilities."""
        xp = get_namespace(features)
        return compute_softmax(xp.astype(features, xp.float32) @ self.weights.T + self.bias)


class Classifier:
    """The heads of one system, loaded from the blobs that `parts` names.

    Attributes:
        fusion_head: The SVM or the detector, or None if the networks' own outputs decide.
        rejection_model: The model of the flags, or None if the recipe has none.
        timings: Each member's time axis, by member name.
        projections: The projection of each member that `fusion_head` fuses.
        softmax_heads: The output layer of each other member.
    """

    def __init__(
        self, parts: ModelParts, load_tensors: Callable[[Blob], Mapping[str, Any]]
    ) -> None:
        self.parts = parts
        self.fusion_head = deserialize_fusion_head(load_tensors(parts.svm)) if parts.svm else None
        self.rejection_model = (
            deserialize_head(RejectionModel, load_tensors(parts.flags)) if parts.flags else None
        )
        self.timings: dict[str, FeatureTiming] = {}
        self.projections: dict[str, Projection] = {}
        self.softmax_heads: dict[str, SoftmaxHead] = {}
        for name, member in parts.members.items():
            step_count = get_step_count(member.network_config.network)
            self.timings[name] = FeatureTiming(member.patch_seconds, step_count)
            if member.projection:
                tensors = load_tensors(member.projection)
                self.projections[name] = deserialize_head(Projection, tensors)
            else:
                tensors = load_tensors(member.network)
                self.softmax_heads[name] = SoftmaxHead(tensors["head.weight"], tensors["head.bias"])

    @property
    def detector(self) -> Detector | None:
        """The fusion head, if it is a detector."""
        return self.fusion_head if isinstance(self.fusion_head, Detector) else None

    def __call__(self, member_features: MemberFeatures) -> ScoreMatrix:
        """Return (segment, class) scores or, for events, (window, class).

        The scores are probabilities, except under the rule `patch`, where they count patches.
        """
        if not self.fusion_head:
            return self._vote_on_segments(member_features)
        features, step = self._project_members(member_features), self.parts.pooling.step
        if not step:
            return self.fusion_head.predict_probabilities(features)
        # Moving averages must not cross from one segment into the next.
        segments = _get_segments(member_features)
        window_counts = [len(compute_window_spans(segment, step)) for segment in segments]
        segment_windows = np.split(features, np.cumsum(window_counts)[:-1])
        return np.concatenate(list(map(self.fusion_head.predict_probabilities, segment_windows)))

    def compute_flags(self, member_features: MemberFeatures, statistics: FloatArray) -> FlagCodes:
        """Return each segment's flag code, given also its (segment, 3) signal statistics."""
        segments = _get_segments(member_features)
        if not self.rejection_model:
            return np.zeros(len(segments), np.int8)
        features = pool_and_concatenate(
            [timing.unstack_steps(segment.values) for segment in member_features[name]]
            for name, timing in self.timings.items()
        )
        durations = np.array([segment.end - segment.start for segment in segments])
        return self.rejection_model.predict_flags(features, statistics, durations)

    def _project_members(self, member_features: MemberFeatures) -> Float32Array:
        """Return (window, component): every member's vectors, projected and concatenated."""
        projected = []
        for name, projection in self.projections.items():
            timing, patch_count = self.timings[name], int(projection.patch_count[0])
            vectors = [
                compute_window_vectors(segment, self.parts.pooling, timing, patch_count=patch_count)
                for segment in member_features[name]
            ]
            projected.append(projection.project_features(np.concatenate(vectors)))
        return np.hstack(projected)

    def _vote_on_segments(self, member_features: MemberFeatures) -> ScoreMatrix:
        """Return (segment, class) scores from the networks' own output layers."""
        member_scores = np.array(
            [
                [self._vote_on_patches(head, segment.values) for segment in member_features[name]]
                for name, head in self.softmax_heads.items()
            ]
        )
        if len(member_scores) == 1 or self.parts.rule == "patch":
            return member_scores.sum(0)
        return np.array(list(map(compute_vote_fractions, member_scores.swapaxes(0, 1))))

    def _vote_on_patches(self, head: SoftmaxHead, features: FloatArray) -> FloatArray:
        """Return (class,) scores from one segment's (patch, feature), by the system's rule."""
        probabilities = head.predict_probabilities(features)
        if self.parts.rule == "softmax":
            return probabilities.mean(0)
        if self.parts.rule == "vote":
            return compute_vote_fractions(probabilities)
        return count_votes(probabilities)


def _get_segments(member_features: MemberFeatures) -> list[Segment]:
    return [features.segment for features in next(iter(member_features.values()))]
