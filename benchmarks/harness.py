"""Generate benchmark inputs, and measure time and peak memory."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import psutil
import soundfile
import soxr

from asc_pipeline.datasets.loaders.sources import DatasetSource, load_dataset

ASC_EXECUTABLE = Path(sys.executable).with_name("asc")
SAMPLE_RATE = 44_100
MAX_SOURCE_COUNT = 150
POLL_INTERVAL_SECONDS = 0.1
HASH_SETTLING_SECONDS = 2  # The store does not cache the hash of a newer file.


@dataclass
class Timing:
    """Wall-clock time and, for a command, the peak memory of all its processes together."""

    seconds: float
    megabytes: float = 0

    def __str__(self):
        memory = f", {self.megabytes:,.0f} MB" if self.megabytes else ""
        return f"{self.seconds:.2f} s{memory}"


def time_command(*arguments, exit_codes=(0,), **popen_options):
    """Run a command, and return its `Timing`. Exit unless its code is one of `exit_codes`."""
    start_time, peak_bytes = time.perf_counter(), 0
    with tempfile.TemporaryFile() as log_file, ThreadPoolExecutor(1) as pool:
        command = list(map(str, arguments))
        child = subprocess.Popen(command, stdout=log_file, stderr=log_file, **popen_options)
        root_process = psutil.Process(child.pid)

        def wait_for_exit():
            child.wait()
            return time.perf_counter()

        end_time = pool.submit(wait_for_exit)
        while not end_time.done():
            with suppress(psutil.Error):
                processes = [root_process, *root_process.children(recursive=True)]
                resident_bytes = sum(process.memory_info().rss for process in processes)
                peak_bytes = max(peak_bytes, resident_bytes)
            time.sleep(POLL_INTERVAL_SECONDS)
        if child.returncode not in exit_codes:
            log_file.seek(0)
            raise SystemExit(log_file.read().decode()[-3000:])
    return Timing(end_time.result() - start_time, peak_bytes / 1e6)


def time_asc(*arguments, **options):
    """Run `asc` with `arguments`, and return its `Timing`."""
    return time_command(ASC_EXECUTABLE, *arguments, **options)


def time_function(function, repeat_count=1):
    """Call `function` `repeat_count` times, and return the median `Timing`."""
    durations = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return Timing(float(np.median(durations)))


def print_row(title, timing, baseline=None, baseline_name=""):
    """Print one measurement and, with a `baseline`, the speed-up over it."""
    cells = [title, timing]
    if baseline:
        cells += [f"{baseline_name} {baseline}", f"{baseline.seconds / timing.seconds:.2f}x"]
    print(*cells, sep=" | ", flush=True)


def format_overrides(*assignments):
    """Return a `--set` argument for each `KEY=VALUE`."""
    return [f"--set={assignment}" for assignment in assignments]


@dataclass
class Workspace:
    """The recordings, directories and scale that all benchmarks share.

    Attributes:
        source_url: Class directories or a table of real recordings, of 10 s or more each.
        directory: Scratch space, which keeps generated clips between benchmarks.
        scale: Multiplies the size of each benchmark.
        peer_bin_directory: The `bin` directory of an environment with the alternatives.
    """

    source_url: str
    directory: Path
    scale: float
    peer_bin_directory: Path | None

    def scale_count(self, full_count):
        """Return `full_count` at this scale, and at least 20."""
        return max(20, round(full_count * self.scale))

    def reset_path(self, name):
        """Delete the scratch path `name`, flush earlier writes to the disk, and return the path."""
        shutil.rmtree(self.directory / name, ignore_errors=True)
        if hasattr(os, "sync"):
            os.sync()
        return self.directory / name

    @cached_property
    def recordings(self):
        """A sample of the source, as (label, mono samples at `SAMPLE_RATE`)."""
        clips = load_dataset(DatasetSource(self.source_url), labelled=True).clips
        recordings = []
        for clip in clips[:: max(1, len(clips) // MAX_SOURCE_COUNT)]:
            samples, sample_rate = soundfile.read(
                clip.file.url, 10 * SAMPLE_RATE, dtype="float32", always_2d=True
            )
            resampled = soxr.resample(samples[:, 0], sample_rate, SAMPLE_RATE)
            recordings.append((clip.label.replace("/", "-"), resampled))
        return recordings

    def write_clips(
        self,
        clip_count,
        *,
        seconds=10,
        channel_count=1,
        sample_rate=SAMPLE_RATE,
        encoding="PCM_16.wav",
        first_seed=0,
    ):
        """Write distinct clips in class directories, unless they exist, and return their root.

        Each channel is a source recording at its own offset, and each clip has its own gain.
        `encoding` is a libsndfile subtype and a suffix.
        """
        name = f"clips-{clip_count}-{seconds}-{channel_count}-{sample_rate}-{encoding}-{first_seed}"
        output_directory = self.directory / name
        if (output_directory / "done").exists():
            return output_directory
        recordings, (subtype, suffix) = self.recordings, encoding.split(".")

        def write_clip(seed):
            rng = np.random.default_rng(seed)
            label, source = recordings[seed % len(recordings)]
            channels = [np.roll(source, rng.integers(len(source))) for _ in range(channel_count)]
            samples = np.stack([np.resize(row, seconds * SAMPLE_RATE) for row in channels], 1)
            if sample_rate != SAMPLE_RATE:
                samples = soxr.resample(samples, SAMPLE_RATE, sample_rate)
            path = output_directory / label / f"{seed}.{suffix}"
            path.parent.mkdir(parents=True, exist_ok=True)
            soundfile.write(path, samples * np.float32(rng.uniform(0.5, 1)), sample_rate, subtype)

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(write_clip, range(first_seed, first_seed + clip_count)))
        (output_directory / "done").touch()
        time.sleep(HASH_SETTLING_SECONDS)
        return output_directory
