"""The fitted linear SVM and its calibrated probabilities (Zheng et al., 2018, Eq. 9 to 11)."""

from dataclasses import dataclass

import numpy as np

from asc_pipeline.models.heads.array_namespace import Array, FloatArray, IndexArray, get_namespace
from asc_pipeline.models.heads.voting import compute_softmax

MAX_LOG_ODDS = 50.0


@dataclass(frozen=True)
class LinearSvm:
    """The parameters that `SvmEstimator` fits.

    Attributes:
        weights: (hyperplane, feature).
        bias: (hyperplane,).
        inverse_temperature: (1,), the factor from margins to logits.
        class_pairs: (2, hyperplane), the classes that each hyperplane separates; a positive margin
            favours the first. If None, there is one hyperplane for each class against the rest.
    """

    weights: FloatArray
    bias: FloatArray
    inverse_temperature: FloatArray
    class_pairs: IndexArray | None = None

    def compute_margins(self, features: Array) -> Array:
        """Map (row, feature) to (row, hyperplane) margins."""
        return features @ self.weights.T + self.bias

    def predict_probabilities(self, features: Array) -> Array:
        """Map (row, feature) to (row, class) probabilities."""
        margins = self.compute_margins(features)
        probabilities = compute_probabilities(margins * self.inverse_temperature, self.class_pairs)
        if self.class_pairs is None:
            return probabilities
        return _promote_pairwise_winner(probabilities, margins, self.class_pairs)


def compute_probabilities(logits: Array, class_pairs: IndexArray | None) -> Array:
    """Map (row, hyperplane) `logits` to (row, class) probabilities.

    Pairs are coupled as in Price et al. (1994). For differences of scores, that is a softmax.
    """
    if class_pairs is None:
        return compute_softmax(logits)
    xp = get_namespace(logits)
    odds = xp.exp(xp.clip(xp.astype(logits, xp.float64), -MAX_LOG_ODDS, MAX_LOG_ODDS))
    coupled = 1.0 / (1.0 + _sum_by_class(1.0 / odds, odds, class_pairs))
    return coupled / xp.sum(coupled, axis=1, keepdims=True)


def _promote_pairwise_winner(
    probabilities: Array, margins: Array, class_pairs: IndexArray
) -> Array:
    """Swap the highest probability with that of the class that wins most pairs.

    That class is the SVM's prediction. The two rarely differ.
    """
    xp = get_namespace(probabilities)
    first_wins = xp.astype(margins > 0.0, xp.float64)
    win_counts = _sum_by_class(first_wins, 1.0 - first_wins, class_pairs)
    class_indices = np.arange(class_pairs.max() + 1)
    tie_broken_counts = win_counts + probabilities / 2.0
    is_winner = xp.equal(xp.argmax(tie_broken_counts, axis=1, keepdims=True), class_indices)
    is_likeliest = xp.equal(xp.argmax(probabilities, axis=1, keepdims=True), class_indices)
    max_probability = xp.max(probabilities, axis=1, keepdims=True)
    winner_probability = xp.sum(xp.where(is_winner, probabilities, 0.0), axis=1, keepdims=True)
    demoted = xp.where(is_likeliest, winner_probability, probabilities)
    return xp.where(is_winner, max_probability, demoted)


def _sum_by_class(first_values: Array, second_values: Array, class_pairs: IndexArray) -> Array:
    """Sum (row, hyperplane) values into (row, class), by the class's position in each pair."""
    first_classes, second_classes = np.eye(class_pairs.max() + 1)[class_pairs]
    return first_values @ first_classes + second_values @ second_classes
