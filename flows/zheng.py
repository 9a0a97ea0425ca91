"""Zheng's pipeline, built from the tasks: a start for a flow of your own.

python flows/zheng.py RECORDINGS [RECIPE]
"""

import sys

from asc_pipeline import tasks  # First, to turn Prefect's telemetry off.

# isort: split
from prefect import flow


@flow(log_prints=True)
def zheng(data: str, recipe: str = "zheng2018-quick", branches: tuple[str, ...] = ("stft", "cqt")):
    """Cross-validate an SVM on the fused, label-expanded `branches`, and record the run."""
    patches = tasks.materialize_patches(data, recipe=recipe, name="zheng")
    svms = {}
    for fold in patches.folds:  # The last, "final", trains on every clip.
        projections = []
        for branch in branches:
            basic_network = tasks.train_network(patches, branch, fold)
            expanded_network = tasks.expand_labels(tasks.find_superclasses(basic_network))
            projections.append(tasks.fit_pca(tasks.extract_features(expanded_network)))
        svms[fold] = tasks.fit_svm(projections)
    final_svm = svms.pop("final")
    scores = [tasks.score_fold([svm]) for svm in svms.values()]
    result = tasks.save_run(patches, scores, [final_svm])
    print(f"{result.run}: {result.accuracy:.1%}  {result.report}")
    return result


if __name__ == "__main__":
    zheng(*sys.argv[1:])
