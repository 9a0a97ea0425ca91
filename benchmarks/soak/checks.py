"""What must hold after a completed night, and at the end."""

from collections import Counter

import numpy as np
import pandas

from asc_pipeline import Store, load_model
from asc_pipeline.storage.verification import verify_store
from benchmarks.soak.user_data import CLIP_SECONDS

ALIAS, RUN_NAME = "production", "soak"
# A cluster and a local run use different FFT kernels, so a few float16 values round differently.
PROBABILITY_TOLERANCE = 0.01
HISTORY_COLUMNS = ["run", "model", "predicted_at"]  # These identify a run, and not its results.


class SoakError(Exception):
    """A night failed, or a result is not the expected one."""


def read_batch_rows(output_url):
    """Return a batch directory's rows as users read them, sorted by path and start."""
    rows = pandas.read_parquet(output_url, storage_options={"use_listings_cache": False})
    return rows.sort_values(["path", "start"], ignore_index=True)


def check_batch_rows(parameters, recording_urls):
    """Check that each segment has one row, from the alias's model. Return that run's reference."""
    rows = read_batch_rows(parameters["out"])
    actual_keys = Counter(zip(rows["path"], rows["start"], strict=True))
    expected_keys = Counter((url, start) for url in recording_urls for start in range(CLIP_SECONDS))
    if actual_keys != expected_keys:
        raise SoakError(
            f"Missing rows: {list(expected_keys - actual_keys)}. "
            f"Surplus rows: {list(actual_keys - expected_keys)}."
        )
    reference = Store(parameters["store"]).runs.get_current_promotion(ALIAS).run
    # Rows keep an earlier run's name if its model is identical, as after a move of labelled clips.
    if rows["model"].nunique() != 1 or reference not in set(rows["run"]):
        raise SoakError(f"Expected the model of {reference}, got {sorted(set(rows['run']))}.")
    return reference


def check_store(parameters):
    """Check that `verify` finds nothing corrupt, and return the number of items that it read."""
    result = verify_store(Store(parameters["store"]))
    if result.damaged:
        raise SoakError(f"verify found corrupt objects: {result.damaged}.")
    return result.checked


def compare_results(actual_parameters, expected_parameters):
    """Check that two jobs have equal batch rows, out-of-fold predictions and model predictions.

    Returns:
        The row count and the largest difference of a probability, by the table's title.
    """
    actual_tables, expected_tables = map(_read_results, (actual_parameters, expected_parameters))
    return {
        title: (len(table), _compare_tables(title, table, expected_tables[title]))
        for title, table in actual_tables.items()
    }


def _read_results(parameters):
    """Return a job's tables by title, each with a `p(CLASS)` column for each class."""
    store = Store(parameters["store"])
    predictions = load_model(ALIAS, store=store).predict(parameters["if_no_worse"])
    batch_rows = read_batch_rows(parameters["out"]).drop(columns=HISTORY_COLUMNS)
    return {
        "batch rows": _expand_probabilities(batch_rows),
        "out-of-fold predictions": store.predictions(RUN_NAME),
        "model predictions": _expand_probabilities(pandas.DataFrame(map(dict, predictions))),
    }


def _expand_probabilities(table):
    probabilities = pandas.DataFrame(map(dict, table.pop("probabilities"))).sort_index(axis=1)
    return table.join(probabilities.add_prefix("p(").add_suffix(")"))


def _compare_tables(title, actual_table, expected_table):
    try:
        pandas.testing.assert_frame_equal(
            actual_table, expected_table, rtol=0, atol=PROBABILITY_TOLERANCE, obj=title
        )
    except AssertionError as error:
        raise SoakError(f"The {title} differ from those of a fresh run. {error}") from None
    differences = actual_table.filter(like="p(") - expected_table.filter(like="p(")
    return float(np.abs(differences.to_numpy()).max())
