"""Time the commands for archives: relabelling, a round of review, a search and a nightly batch."""

import shutil
import time

import numpy as np
import soundfile

from asc_pipeline import embed, suggest
from asc_pipeline.analysis.archive_session import ArchiveOptions, open_archive_session
from asc_pipeline.execution.options import ExecutionOptions
from asc_pipeline.extraction.file_metadata_cache import FileScanResult, compact_file_metadata
from asc_pipeline.extraction.materialization import resolve_dataset
from asc_pipeline.schemas.clips import AudioMetadata, Segment
from asc_pipeline.storage.tables import ShardWriter
from benchmarks.harness import HASH_SETTLING_SECONDS, print_row, time_asc
from benchmarks.scale import measure_directory_bytes

SITE_COUNT = 50
SEGMENTS_PER_SHARD = 10_000
FILES_PER_HOUR = 12


def time_relabelling(workspace):
    """Time relabelling after a retrain, and then one round of review on the same archive."""
    store_directory, training_directory = (
        workspace.reset_path("archive-store"),
        workspace.write_clips(150),
    )
    store_options = ["--store", store_directory]
    training_arguments = ["run", training_directory, "--name", "a", *store_options]
    time_asc(*training_arguments)
    time_asc(*training_arguments, "--set", "svm.c=1")
    for first_seed, hours in ((1000, 2), (2000, 10)):
        file_count = round(FILES_PER_HOUR * hours * workspace.scale)
        audio_directory = workspace.write_clips(file_count, seconds=300, first_seed=first_seed)
        batch_directory = workspace.reset_path("labels")
        batch_options = ["--timeline", "--out", batch_directory, *store_options]
        initial_bytes = measure_directory_bytes(store_directory)
        first_timing = time_asc("predict", "a@1", audio_directory, *batch_options)
        added_bytes = measure_directory_bytes(store_directory) - initial_bytes
        print(f"store | {added_bytes / hours / workspace.scale / 1e6:.1f} MB an hour")
        timing = time_asc("predict", "a@2", audio_directory, "--relabel", *batch_options)
        print_row(f"relabel, {hours} hours", timing, first_timing, "first pass")
    print_row("summary, 10 hours", time_asc("summary", batch_directory))

    embed(audio_directory, model="a", store=store_directory, progress=False)
    suggestions = suggest("a@1", audio_directory, store=store_directory, progress=False).suggestions
    rows = [f"{item.source},{item.start},{item.end},{item.predicted}" for item in suggestions]
    label_table = workspace.directory / "labels.csv"
    label_table.write_text("\n".join(["path,start,end,label", *rows]))
    print_row("retrain with 20 more labels", time_asc(*training_arguments, "--labels", label_table))
    print_row("suggest, 10 hours", time_asc("suggest", "a", audio_directory, *store_options))


def write_synthetic_archive(audio_directory, file_count, segment_count, **archive_options):
    """Write tiny files, and store `segment_count` segments of random features for each.

    With several segments, only the sketches that a search reads are stored.
    """
    rng = np.random.default_rng(0)
    for index in range(file_count):
        path = audio_directory / f"site-{index % SITE_COUNT}/{index}.wav"
        path.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path, rng.normal(0, 0.1, 80), 8000)
    time.sleep(HASH_SETTLING_SECONDS)
    execution = ExecutionOptions(progress=False)
    options = ArchiveOptions(audio=audio_directory, execution=execution, **archive_options)
    with open_archive_session(options) as archive:
        store, executor, space = (
            archive.session.store,
            archive.session.executor,
            archive.feature_space,
        )
        clips = resolve_dataset(archive.dataset, store, executor, hash_all=True).dataset.clips
        metadata = {clip.content_hash: AudioMetadata(False, "", 0, 8000, None) for clip in clips}
        FileScanResult(audio_metadata=metadata).save_to_store(store)
        compact_file_metadata(store)
        table_widths = [(space.sketch, space.sketch.width)]
        if segment_count == 1:
            table_widths.append((space.statistics_embedder, 3))
            for embedder in space.embedders.values():
                table_widths.append((embedder, int(embedder.network.estimate_size(0).features)))
        for definition, width in table_widths:
            write_random_features(store, definition, clips, (segment_count, 1, width), rng)


def write_random_features(store, definition, clips, shape, rng):
    """Store random values of `shape`, (segment, patch, feature), for each clip in one table."""
    clips_per_shard = SEGMENTS_PER_SHARD // shape[0]
    for offset in range(0, len(clips), clips_per_shard):
        with ShardWriter(store.get_table(definition.key), definition.describe) as writer:
            for clip in clips[offset : offset + clips_per_shard]:
                for index, values in enumerate(rng.random(shape, np.float32)):
                    writer.append_segment(Segment(10 * index, 10 * index + 10, (0.0,)), values)
                writer.finish_clip(clip)


def time_search(workspace):
    """Time a search of an archive that is already embedded."""
    hours, store_directory = round(1000 * workspace.scale), workspace.reset_path("search-store")
    audio_directory = workspace.reset_path("searched")
    write_synthetic_archive(audio_directory, FILES_PER_HOUR * hours, 30, store=store_directory)
    arguments = ["search", audio_directory, "--like", workspace.write_clips(3)]
    arguments += ["--store", store_directory]
    time_asc(*arguments)
    print_row(f"search, {hours} hours", time_asc(*arguments))


def time_nightly_batch(workspace):
    """Time the labelling of stored features, and then nights that add 100 recordings or none."""
    file_count, store_directory = (
        workspace.scale_count(100_000),
        workspace.reset_path("night-store"),
    )
    time_asc("run", workspace.write_clips(60), "--name", "a", "--store", store_directory)
    audio_directory, batch_directory = (
        workspace.reset_path("nightly"),
        workspace.reset_path("labels"),
    )
    write_synthetic_archive(audio_directory, file_count, 1, model="a", store=store_directory)
    arguments = ["predict", "a", audio_directory, "--out", batch_directory]
    arguments += ["--store", store_directory]
    print_row(f"labelling {file_count} stored recordings", time_asc(*arguments))
    shutil.copytree(workspace.write_clips(100, first_seed=500), audio_directory / "new")
    print_row("a night that adds 100", time_asc(*arguments))
    print_row("a night that adds none", time_asc(*arguments))
    print_row("summary", time_asc("summary", batch_directory))
    print_row("gc", time_asc("gc", "--store", store_directory))


ROWS = {"relabel": time_relabelling, "search": time_search, "night": time_nightly_batch}
