"""Fit PCA and an SVM to synthetic features: `python -m benchmarks.many_rows ROW_COUNT`"""

import sys

import numpy as np

from asc_pipeline.models.heads.projection_estimator import MAX_ROW_COUNT, ProjectionEstimator
from asc_pipeline.models.heads.svm_estimator import Holdout, SvmEstimator

CLASS_COUNT, FEATURE_COUNT = 15, 960

row_count = int(sys.argv[1])
rng, labels = np.random.default_rng(0), np.arange(row_count) % CLASS_COUNT
class_means = rng.normal(0, 0.1, (CLASS_COUNT, FEATURE_COUNT)).astype(np.float32)
feature_blocks = (
    rng.standard_normal((len(block), FEATURE_COUNT), np.float32) + class_means[block]
    for block in np.array_split(labels, row_count // MAX_ROW_COUNT + 1)
)
first_block = next(feature_blocks)
project = ProjectionEstimator(standardize=True).fit(first_block).transform
rows = np.concatenate([project(first_block), *map(project, feature_blocks)])
is_held_out = np.arange(row_count) // CLASS_COUNT % 5 == 0
SvmEstimator(c=10, scheme="rest").fit(rows, labels, holdouts=[Holdout(~is_held_out, is_held_out)])
