"""Time a purge, and check that it leaves no trace and changes no other row."""

import numpy as np
import pyarrow.parquet

from asc_pipeline import Store
from asc_pipeline.analysis.erasure.shard_erasure import list_tables
from asc_pipeline.experiments.usage.run_usage import get_content_hash
from asc_pipeline.schemas.keys import digest_bytes
from asc_pipeline.storage.reader import FeatureReader
from benchmarks.harness import print_row, time_asc
from tests.byte_search import find_traces


def time_purge(workspace):
    """Purge one training clip that a batch directory also has, and search for what remains."""
    store_directory, batch_directory = map(workspace.reset_path, ("purge-store", "purge-labels"))
    clip_count = workspace.scale_count(150)
    audio_directory, store_options = workspace.write_clips(clip_count), ["--store", store_directory]
    time_asc("run", audio_directory, "--name", "a", *store_options)
    time_asc("predict", "a", audio_directory, "--out", batch_directory, *store_options)
    path = min(audio_directory.glob("*/*.wav"))
    content_hash = digest_bytes(path.read_bytes())
    traces = [content_hash, path.relative_to(audio_directory).as_posix()]
    directories = [store_directory, batch_directory]
    initial_trace_count = len(find_traces(directories, traces))
    old_rows = read_rows(store_directory, batch_directory)

    print_row(f"purge of 1 of {clip_count} clips, report", time_asc("purge", path, *store_options))
    print_row("purge --yes", time_asc("purge", path, "--yes", *store_options))
    time_asc("verify", *store_options)
    new_rows = read_rows(store_directory, batch_directory)
    print_row("traces", f"{len(find_traces(directories, traces))}, from {initial_trace_count}")
    # Rows of converted copies are erased too, and generated clips can be such copies.
    erased_hashes = {row[0] for row in old_rows} - {row[0] for row in new_rows}
    retained_rows = {row for row in old_rows if row[0] not in erased_hashes}
    print_row("recordings erased", len(erased_hashes))
    print_row("other rows changed", f"{len(retained_rows ^ new_rows)} of {len(retained_rows):,}")


def read_rows(store_directory, batch_directory):
    """Return (content hash, location, digest) for each row of a feature table or Parquet file."""
    rows = set()
    for table in list_tables(Store(store_directory)):
        for key, location in table.locations.items():
            values = FeatureReader([location]).read(np.arange(location.patch_count))
            rows.add((get_content_hash(key), table.url, digest_bytes(values.tobytes())))
    for path in [*store_directory.rglob("*.parquet"), *batch_directory.glob("*.parquet")]:
        for row in pyarrow.parquet.read_table(path).to_pylist():
            content_hash = get_content_hash(row.get("key") or row["content"])
            rows.add((content_hash, path, digest_bytes(repr(row).encode())))
    return rows


ROWS = {"purge": time_purge}
