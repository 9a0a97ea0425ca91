"""Use of a trained model: prediction, export, evaluation and promotion."""
