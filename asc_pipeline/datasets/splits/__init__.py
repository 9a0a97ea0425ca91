"""Build folds, training sets and targets."""
