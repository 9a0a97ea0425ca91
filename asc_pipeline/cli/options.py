"""The arguments and options that several commands share."""

from typing import Annotated

from typer import Argument, Option

# Data sets and archives

Data = Annotated[
    str,
    Argument(help="Class directories, annotated recordings, a table or a public data set."),
]
Audio = Annotated[list[str], Argument(help="Files, directories, globs, tables or URLs.")]
AudioRoot = Annotated[
    str | None,
    Option(metavar="URL", help="The base of a table's paths. By default, its directory."),
]
Columns = Annotated[
    list[str] | None,
    Option(
        "--column",
        metavar="ROLE=HEADING",
        help="A table's path, label, group, fold, split, start, end or duration; repeatable.",
    ),
]
Since = Annotated[
    str | None,
    Option(metavar="DATE|TIME", help="Only recordings that start on this date or time, or later."),
]
Until = Annotated[
    str | None,
    Option(
        metavar="DATE|TIME",
        help="Only recordings that start by the end of this date, or before this time.",
    ),
]
GroupBy = Annotated[
    str | None,
    Option(metavar="COLUMN|folder|file", help="Group clips by this. Folds never split a group."),
]
GroupPattern = Annotated[
    str | None, Option(metavar="REGEX", help="Extract the group from file names, as in '^(.+?)_'.")
]
Task = Annotated[
    str | None, Option(metavar="classes|tags|events", help="By default, inferred from the data.")
]
Labels = Annotated[
    list[str] | None,
    Option(metavar="FILE", help="A table that corrects labels or adds clips; repeatable."),
]
CounterExamples = Annotated[
    list[str] | None, Option(metavar="FILE[@12.5-15]", help="A counter-example; repeatable.")
]

# Runs

Store = Annotated[
    str | None,
    Option(metavar="URL", help="A directory or URL. By default ASC_STORE, or ./asc-store."),
]
Recipe = Annotated[str, Option(metavar="NAME|FILE", help="See `asc recipes`.")]
Overrides = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Override a recipe field; repeatable."),
]
Name = Annotated[
    str | None, Option(help="The run's name. By default, derived from the data and the recipe.")
]
Folds = Annotated[
    str | None, Option(metavar="1,2", help="Evaluate only these folds, and fit no final model.")
]
By = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="Also score by this column; repeatable.")
]

# Execution

Cluster = Annotated[str | None, Option(metavar="ADDRESS", help="A dask.distributed scheduler.")]
Workers = Annotated[
    int | None, Option(min=1, max=4096, help="The number of cores. By default, all available.")
]
Device = Annotated[
    str | None, Option(help="cpu, cuda, cuda:0,cuda:2 or mps. By default, every GPU.")
]
Port = Annotated[
    int, Option(min=0, max=65535, help="The local Prefect server's port. By default, any free one.")
]

# Models and promotion

Model = Annotated[str, Argument(help="NAME, NAME@N, an alias or an exported directory.")]
TrustCode = Annotated[bool, Option("--trust-code", help="Allow a model to run its custom code.")]
IfNoWorse = Annotated[
    str | None,
    Option(metavar="DATA", help="Promote only if the run does not regress on these clips."),
]
Margin = Annotated[float, Option(min=0, max=1, help="The tolerated drop in accuracy.")]
MinClips = Annotated[
    int, Option(min=1, help="The minimum number of clips outside the training set for a check.")
]

# Prediction

Timeline = Annotated[bool, Option("--timeline", help="Label each segment.")]
Relabel = Annotated[bool, Option("--relabel", help="In --out DIR, replace other models' labels.")]
Thresholds = Annotated[
    list[str] | None,
    Option("--threshold", metavar="[CLASS=]0.6", help="For tags and events; repeatable."),
]
Precision = Annotated[
    float | None,
    Option(
        min=0,
        max=1,
        help="For tags and events: thresholds that give this precision, at 95% confidence.",
    ),
]
TimePattern = Annotated[
    str | None, Option(metavar="FORMAT", help="The format of times in paths, as '%d-%m-%Y_%H%M'.")
]
SitePattern = Annotated[
    str | None,
    Option(metavar="REGEX", help="Extract the site from paths. By default, the directory name."),
]
ClockZone = Annotated[
    str | None,
    Option(metavar="ZONE", help="The time zone of the recorders' clocks, for files without one."),
]
ClockCorrections = Annotated[
    list[str] | None,
    Option(
        "--clock-correction",
        metavar="SITE=SHIFT",
        help="Correct a wrong clock: pond=+1h, or pond=CLOCK_TIME/TRUE_TIME; repeatable.",
    ),
]

# Output

Json = Annotated[bool, Option("--json", help="Print one JSON document on stdout.")]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace a file even if it is not an earlier output.")
]
TableOutput = Annotated[
    str | None, Option("--out", metavar="FILE", help="Also write a .csv, .parquet or .json file.")
]
ZarrOutput = Annotated[
    str | None,
    Option("--out", metavar="X.zarr", help="Also write the features as one labelled data set."),
]
