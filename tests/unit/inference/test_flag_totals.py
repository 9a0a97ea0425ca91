"""Totals of flagged audio, against known durations."""

import numpy as np

from asc_pipeline.inference.flag_totals import FlagTotals
from asc_pipeline.models.postprocessing.timeline import Timeline
from asc_pipeline.schemas.predictions import FLAGS


def build_timeline(flags):
    """Return a timeline with a one-second segment for each of `flags`."""
    times = np.array([(index, index + 1) for index in range(len(flags))], float)
    flag_codes = np.array([FLAGS.index(flag) for flag in flags], np.int8)
    return Timeline(times, np.full((len(flags), 2), 0.5), flag_codes)


def test_merge_totals_adds_seconds_by_flag():
    timelines = build_timeline([None, "silent"]), build_timeline(["silent", "unfamiliar"])
    totals = FlagTotals.merge_totals(FlagTotals([timeline]) for timeline in timelines)
    (diagnostic,) = totals.diagnose_flags(has_times=False)
    assert diagnostic.code == "flagged-audio"
    assert diagnostic.values == {
        "total_seconds": 4,
        "flagged_seconds": {"silent": 2, "unfamiliar": 1},
    }


def test_diagnose_flags_reports_long_clips_only_without_times():
    totals = FlagTotals([build_timeline([None] * 6), build_timeline([None] * 5)])
    (diagnostic,) = totals.diagnose_flags(has_times=False)
    assert (diagnostic.code, diagnostic.values) == ("long-recordings", {"clip_count": 1})
    assert totals.diagnose_flags(has_times=True) == []
