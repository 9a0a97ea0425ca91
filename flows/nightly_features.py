"""Keep an archive's deep features up to date, as a Prefect flow of your own.

python flows/nightly_features.py AUDIO [RECIPE]

To schedule it, call `archive.serve(cron="0 2 * * *", parameters=...)` instead.
"""

import sys

from asc_pipeline.flows.archive import embed  # First, to turn Prefect's telemetry off.

# isort: split
from prefect import flow


@flow(log_prints=True)
def archive(audio: str, recipe: str = "fast") -> None:
    """Embed the new recordings in `audio`, as the run `archive`."""
    result = embed([audio], recipe=recipe, name="archive")
    print(f"{result.clips} clips, {len(result.skipped)} skipped")


if __name__ == "__main__":
    archive(*sys.argv[1:])
