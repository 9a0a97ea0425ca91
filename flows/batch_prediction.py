"""Label the new recordings in a directory or bucket, into Parquet parts.

python flows/batch_prediction.py production s3://bucket/incoming s3://bucket/predictions
"""

import sys

from asc_pipeline import (
    load_model,
    predict_batch,  # First, to turn Prefect's telemetry off.
)

# isort: split
import pandas
from prefect import flow


@flow(log_prints=True)
def label_incoming(model: str, audio: str, out: str) -> None:
    """Label the new recordings in `audio` with `model`, and print the count of each label."""
    result = predict_batch(load_model(model), audio, out)
    print(f"{result.labelled} labelled, {result.unchanged} unchanged")
    print(pandas.read_parquet(out)["label"].value_counts())


if __name__ == "__main__":
    label_incoming(*sys.argv[1:])
