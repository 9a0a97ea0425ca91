"""Search stored files for text, also inside compressed Parquet and Zarr."""

import io
from compression import zstd

import pyarrow.parquet

from asc_pipeline.storage.filesystem import objects

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


def find_traces(directories, traces):
    """Return (URL, trace) for each of the strings `traces` in each file below `directories`."""
    matches = []
    for directory in map(str, directories):
        for file in objects.find_files(directory):
            content = objects.read_bytes(file.url)
            if content.startswith(b"PAR1"):
                content += str(pyarrow.parquet.read_table(io.BytesIO(content)).to_pydict()).encode()
            elif content.startswith(ZSTD_MAGIC):  # A chunk of a shard's coordinates
                content += zstd.decompress(content)
            matches += [(file.url, trace) for trace in traces if trace.encode() in content]
    return matches
