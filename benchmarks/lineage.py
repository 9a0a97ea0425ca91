"""Time the lineage queries, and the repetition of a run with nothing to compute."""

from benchmarks.harness import print_row, time_asc


def time_lineage(workspace):
    """Time `asc lineage` in both directions, and `asc run --from` beside an unchanged `asc run`."""
    clip_count = workspace.scale_count(200)
    audio_directory = workspace.write_clips(clip_count, seconds=2)
    store_option = ["--store", workspace.reset_path("out")]
    run_arguments = ["run", audio_directory, "--name", "a", "--group-by", "file", *store_option]
    time_asc(*run_arguments)
    recording = min(audio_directory.rglob("*.wav"))
    print_row(f"lineage RUN, {clip_count} clips", time_asc("lineage", "a@1", *store_option))
    print_row("lineage FILE", time_asc("lineage", recording, *store_option))
    timing = time_asc("run", "--from", "a@1", *store_option)
    print_row("run --from, unchanged", timing, time_asc(*run_arguments), "run DATA")


ROWS = {"lineage": time_lineage}
