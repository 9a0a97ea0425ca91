"""Score tags and events: `python -m benchmarks.detection DATA WORK`

DATA holds the directories nips4b, esc50 and tut2017.
"""

import sys
from pathlib import Path

import pandas

from asc_pipeline import evaluate, load_model, run
from benchmarks.soundscapes import SOUND_SETS, write_soundscapes

data_directory, work_directory = (Path(name).resolve() for name in sys.argv[1:])
RUN_OPTIONS = {"store": work_directory / "asc-store", "progress": False}


def print_scores(title, scores):
    """Print one row of detection scores."""
    figures = f"mAP {scores.mean_average_precision:.3f} | F1 {scores.f1:.3f}"
    print(title, figures, f"false alarms an hour {scores.false_alarms_per_hour}", sep=" | ")


def write_event_table(nips4b_directory, output_path):
    """Write NIPS4B's events with their folds, and return `output_path`."""
    clips = pandas.read_csv(nips4b_directory / "clips.csv")
    events = pandas.read_csv(nips4b_directory / "events.csv")
    # A clip with labels but no timed events is not a negative, and an unknown call is not a class.
    clips = clips[clips["labels"].isna() | clips["path"].isin(events["path"])]
    events["label"] = events["label"].replace("Unknown", "")
    clips[["path", "fold"]].merge(events, how="left").to_csv(output_path, index=False)
    return output_path


for set_name, labels in SOUND_SETS.items():
    training_directory, test_directory = (
        write_soundscapes(
            data_directory,
            work_directory / f"{set_name}-{split}",
            labels,
            minutes=20,
            is_test=split == "test",
        )
        for split in ("training", "test")
    )
    model = load_model(run(training_directory, **RUN_OPTIONS).model)
    print_scores(f"soundscapes, {set_name}", evaluate(model, test_directory, progress=False).scores)

nips4b_directory = data_directory / "nips4b"
tag_result = run(nips4b_directory / "clips.csv", **RUN_OPTIONS)
print_scores(f"nips4b tags (mean of folds {tag_result.mean_of_folds:.3f})", tag_result.scores)

event_table = write_event_table(nips4b_directory, work_directory / "birds.csv")
event_result = run(event_table, audio_root=nips4b_directory, task="events", **RUN_OPTIONS)
print_scores("nips4b events", event_result.scores)
