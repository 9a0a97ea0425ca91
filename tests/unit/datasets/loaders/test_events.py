"""Tables of time ranges as events, and the targets that events give."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from asc_pipeline.datasets.splits.targets import compute_span_targets
from asc_pipeline.schemas.clips import Clip, Event, FileInfo

SPARSE_TABLE = "path,start,end,label\naudio/a.WAV,1,2,Owl\naudio/a.WAV,2.5,2.6,owl\naudio/b.WAV,,,"


def test_sparse_time_ranges_suggest_events_task(load_with_audio):
    diagnostic = load_with_audio({"t.csv": SPARSE_TABLE}, "t.csv").notes[-1]
    assert diagnostic.code == "sparse-labels"
    assert "--task events" in diagnostic


def test_events_task_merges_rows_by_recording(load_with_audio):
    dataset = load_with_audio({"t.csv": SPARSE_TABLE}, "t.csv", task="events")
    assert {clip.path: clip.events for clip in dataset.clips} == {
        "audio/a.WAV": ((1, 2, "Owl"), (2.5, 2.6, "Owl")),
        "audio/b.WAV": (),
    }


@given(st.floats(0, 9), st.floats(0.2, 5), st.floats(0, 3))
def test_compute_span_targets_sums_to_event_duration(start, duration, offset):
    event = Event(offset + start, offset + start + duration, "owl")
    unlabelled_event = Event(offset + 19.5, 30, "")
    clip = Clip("", FileInfo("", 0, "", 0), start=offset, events=(event, unlabelled_event))
    windows = [(index / 2, index / 2 + 0.5) for index in range(40)]
    fractions, is_annotated = compute_span_targets(clip, windows, ["frog", "owl"])
    assert fractions.sum(0).tolist() == pytest.approx([0, 2 * duration], abs=1e-3)
    assert is_annotated[:38].all()
    assert not is_annotated[39]
