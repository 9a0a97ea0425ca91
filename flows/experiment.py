"""Try a few values of the SVM's C, each as a sub-flow. After the first, only SVMs are fitted.

python flows/experiment.py RECORDINGS [RECIPE]
"""

import sys

from asc_pipeline import run  # First, to turn Prefect's telemetry off.

# isort: split
from prefect import flow


@flow(log_prints=True)
def sweep(data: str, recipe: str = "fast") -> None:
    """Run `recipe` on `data` with each value of `svm.c`, and print the accuracies."""
    for svm_c in (1, 10, 100):
        result = run(data, recipe=recipe, overrides={"svm.c": svm_c})
        print(f"{result.run}: {result.accuracy:.1%}  {result.report}")


if __name__ == "__main__":
    sweep(*sys.argv[1:])
