"""Time each stage beside its alternative, on the same cores.

    python -m benchmarks --audio DIRECTORY --work SCRATCH [--scale 0.1] [ROW ...]

DIRECTORY holds real recordings of 10 s or more in class directories, or is a table of them.
Distinct clips are generated from those. docs/performance.md explains the rows.
"""

import argparse
from pathlib import Path

from benchmarks import (
    archive,
    commands,
    configuration,
    endpoint,
    erasure,
    gpu,
    health,
    learning,
    lineage,
    lower_bounds,
    s3,
    scale,
)
from benchmarks.harness import Workspace

MODULES = (
    commands,
    learning,
    scale,
    s3,
    lower_bounds,
    archive,
    configuration,
    endpoint,
    erasure,
    health,
    lineage,
    gpu,
)
ROWS = {name: function for module in MODULES for name, function in module.ROWS.items()}

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("rows", nargs="*", metavar="ROW", help=f"By default all of: {', '.join(ROWS)}")
parser.add_argument("--audio", required=True)
parser.add_argument("--work", type=Path, required=True, help="A scratch directory with 30 GB free")
parser.add_argument("--scale", type=float, default=1, help="Multiplies the numbers of clips")
parser.add_argument("--peers", type=Path, help="The bin directory of the alternatives' environment")
arguments = parser.parse_args()
if unknown_rows := set(arguments.rows) - set(ROWS):
    parser.error(f"there is no row {min(unknown_rows)}")
workspace = Workspace(arguments.audio, arguments.work.absolute(), arguments.scale, arguments.peers)
for row_name in arguments.rows or ROWS:
    ROWS[row_name](workspace)
