"""Time what `asc.toml` adds to the start of a command."""

import statistics

from benchmarks.harness import Timing, print_row, time_asc

REPEAT_COUNT = 9
CONFIG_TEXT = """
store = "store"

[serve]
data = "labels.csv"
cron = "0 2 * * *"
predict = "incoming"
out = "predictions"
"""


def time_median(directory, *arguments):
    """Run `asc` in `directory` several times, and return the median `Timing`."""
    timings = [time_asc(*arguments, cwd=directory) for _ in range(REPEAT_COUNT)]
    return Timing(statistics.median(timing.seconds for timing in timings))


def time_configuration(workspace):
    """Time `asc --help` and a quick command, with and without a configuration file."""
    directory = workspace.reset_path("configuration")
    directory.mkdir(parents=True)
    baselines = {argument: time_median(directory, argument) for argument in ("--help", "recipes")}
    (directory / "asc.toml").write_text(CONFIG_TEXT)
    for argument, baseline in baselines.items():
        timing = time_median(directory, argument)
        print_row(f"asc {argument}, with asc.toml", timing, baseline, "without")


ROWS = {"configuration": time_configuration}
