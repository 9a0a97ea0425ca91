"""Compose a month of sites from a pool of real clips, which is embedded once.

A simulated file is one minute of one pool clip. It has its own rows, content hash and entries in
the feature tables, and those entries point to the pool clip's stored features.
"""

import io
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np
import pandas
import pyarrow
import soundfile
from scipy import signal

from asc_pipeline import Store, predict_batch
from asc_pipeline.experiments.pipeline import run_in_process
from asc_pipeline.experiments.request import RunRequest
from asc_pipeline.inference.batch import ingestion_log, parts
from asc_pipeline.schemas.clips import Segment
from asc_pipeline.schemas.health import IngestionLog, UnreadableFile
from asc_pipeline.storage.filesystem import objects
from asc_pipeline.storage.manifests import encode_parquet
from asc_pipeline.storage.reader import FeatureReader
from asc_pipeline.storage.shard_metadata import TableDescription
from asc_pipeline.storage.shards import write_chunks
from benchmarks.harness import SAMPLE_RATE

START_TIME, DAY_COUNT, SITE_COUNT = datetime(2025, 6, 2), 30, 20  # It starts on a Monday.
SEGMENT_SECONDS, FILE_SEGMENT_COUNT = 10, 6
# Health reads only the first network of `fast`.
OVERRIDES = [
    *(f"branches.{name}=null" for name in ("cqt", "logmel", "whitened", "speech")),
    *(f"spectrograms.{name}=null" for name in ("cqt", "logmel", "speech")),
    "robustness=null",
]
# The minutes between files, the hours of the day, and the number of days a week
SCHEDULES = {
    "continuous": (6, range(24), 7),
    "night": (6, [*range(6), *range(20, 24)], 7),
    "dawn": (5, range(4, 8), 7),
    "weekdays": (4, range(8, 18), 5),
    "hourly": (60, range(24), 7),
}
# The expected status of each planted failure
FAILURES = {
    "zeros": "silent",
    "hiss": "silent",
    "stopped": "stopped",
    "corrupt": "unreadable",
    "half-corrupt": "unreadable",
    "wet": "drifted",
    "hum": "drifted",
    "attenuated": "drifted",
}


def filter_samples(samples, cutoff_hz, kind):
    """Apply a second-order Butterworth filter of `kind`, such as "lowpass"."""
    return signal.sosfilt(signal.butter(2, cutoff_hz, kind, fs=SAMPLE_RATE, output="sos"), samples)


def add_hum(samples, rng):
    """Add mains hum and crackle, each 10 dB below the signal."""
    phases = np.linspace(0, 2 * np.pi, SAMPLE_RATE // 50, endpoint=False)
    hum = np.resize(sum(np.sin(order * phases) / order for order in range(1, 20, 2)), len(samples))
    crackle = rng.normal(size=len(samples)) * (rng.random(len(samples)) < 2e-4)
    return samples + 0.3 * samples.std() * (hum / hum.std() + crackle / crackle.std())


def add_rain(samples, rng):
    """Add broadband noise as loud as the signal."""
    noise = filter_samples(rng.normal(size=len(samples)), (500, 8000), "bandpass")
    return samples + samples.std() * noise / noise.std()


CONDITIONS = {
    "clean": lambda samples, _: samples,
    "rain": add_rain,
    "wet": lambda samples, _: filter_samples(samples, 1500, "lowpass") * 0.7,
    "hum": add_hum,
    "attenuated": lambda samples, _: samples / 10,
    "zeros": lambda samples, _: np.zeros_like(samples),
    "hiss": lambda samples, rng: rng.normal(0, 1e-4, len(samples)),
}


@dataclass
class Pool:
    """Embedded clips.

    Attributes:
        rows: A batch directory's row for each clip, with its `condition`, `scene` and `clip_index`.
        directory: That batch directory.
        log: Its `IngestionLog`.
    """

    rows: pandas.DataFrame
    directory: str
    log: IngestionLog


def embed_pool(workspace):
    """Write every recording under every condition, train a model, and predict the pool."""
    directory, rng = workspace.directory / "health-pool", np.random.default_rng(0)
    for condition, transform in CONDITIONS.items():
        for index, (scene, samples) in enumerate(workspace.recordings):
            path = directory / "audio" / condition / scene / f"{index}.flac"
            if not path.exists() and (FAILURES.get(condition) != "silent" or index < 5):
                path.parent.mkdir(parents=True, exist_ok=True)
                samples = transform(np.resize(samples, SEGMENT_SECONDS * SAMPLE_RATE), rng)
                soundfile.write(path, samples.clip(-1, 1), SAMPLE_RATE, "PCM_16")
    options = {"store": str(directory / "store"), "progress": False}
    parameters = {"data": directory / "audio/clean", "overrides": OVERRIDES, "name": "pool"}
    run_in_process(RunRequest.from_parameters(parameters | options))
    predict_batch("pool", directory / "audio", directory / "labels", timeline=True, **options)
    rows = pandas.read_parquet(directory / "labels").sort_values("path", ignore_index=True)
    names = rows["path"].str.extract(r"(?P<condition>[^/]+)/(?P<scene>[^/]+)/(?P<clip_index>\d+)\.")
    log = ingestion_log.read_ingestion_log(str(directory / "labels"))
    return Pool(rows.join(names.astype({"clip_index": int})), str(directory / "labels"), log)


def list_schedule_times(schedule_name, scale):
    """Return the start of every scheduled file in the month."""
    interval_minutes, hours, weekday_count = SCHEDULES[schedule_name]
    interval = timedelta(minutes=min(60, round(interval_minutes / scale)))
    times = pandas.date_range(START_TIME, START_TIME + timedelta(DAY_COUNT), freq=interval)[:-1]
    return times[times.hour.isin(hours) & (times.day_of_week < weekday_count)]


def simulate_site(pool, times, variant, failure, onset, rng):
    """Return a `time`, `condition` and `clip_index` for each of a site's files.

    A site has one scene by day and another by night, and each day has its own mix of their clips.
    One day has rain, 0.5% of the files are corrupt, and there is one outage of 10 hours.

    Args:
        variant: "weekend" has a third scene at weekends, and "quiet" is silent from 22:00 to 05:00.
    """
    clean_rows = pool.rows[pool.rows["condition"] == "clean"]
    scenes = rng.choice(clean_rows["scene"].unique(), 3, replace=False)
    scene_indices = np.where((times.hour >= 6) & (times.hour < 21), 0, 1)
    if variant == "weekend":
        scene_indices[(times.day_of_week >= 5) & (scene_indices == 0)] = 2
    days = (times - START_TIME).days
    files = pandas.DataFrame({"time": times, "condition": "clean", "clip_index": 0})
    for (_, scene_index), group in files.groupby([days, scene_indices]):
        clip_indices = clean_rows["clip_index"][clean_rows["scene"] == scenes[scene_index]]
        weights = rng.dirichlet(np.ones(len(clip_indices)))
        files.loc[group.index, "clip_index"] = rng.choice(clip_indices, len(group), p=weights)
    files.loc[days == rng.integers(DAY_COUNT), "condition"] = "rain"
    if variant == "quiet":
        files.loc[(times.hour >= 22) | (times.hour < 5), "condition"] = "hiss"
    if failure == "half-corrupt":
        files.loc[(times >= onset) & (rng.random(len(times)) < 0.5), "condition"] = "corrupt"
    elif failure:
        files.loc[times >= onset, "condition"] = failure
    is_recorded = files["condition"] != "stopped"
    files.loc[rng.random(len(times)) < 0.005, "condition"] = "corrupt"
    files.loc[files["condition"].isin(["zeros", "hiss"]), "clip_index"] = 0
    outage_start = START_TIME + timedelta(days=rng.uniform(0, DAY_COUNT))
    is_outage = (times >= outage_start) & (times < outage_start + timedelta(hours=10))
    return files[is_recorded & ~is_outage]


def simulate_month(pool, seed, scale):
    """Return the files of all sites, and the planted failures.

    Each failure has a `site`, `failure`, `status` and `onset`, and a `deadline`: the time by which
    the site's schedule has two more days of recordings.
    """
    rng, site_frames, failures = np.random.default_rng(seed), [], []
    planted_failures = rng.permutation([*FAILURES, "stopped", "wet", *[""] * (SITE_COUNT - 10)])
    for site_index, failure in enumerate(planted_failures):
        schedule_name = list(SCHEDULES)[site_index % len(SCHEDULES)]
        site, times = f"{schedule_name}-{site_index}", list_schedule_times(schedule_name, scale)
        onset_index = rng.integers(int(0.35 * len(times)), int(0.85 * len(times)))
        onset, variant = (
            times[onset_index],
            {0: "weekend", 4: "weekend", 5: "quiet"}.get(site_index),
        )
        site_frames.append(
            simulate_site(pool, times, variant, failure, onset, rng).assign(site=site)
        )
        if failure:
            daily_count = len(times) // len(set(times.date))
            deadline = times[onset_index + 2 * daily_count]
            failures.append((site, str(failure), FAILURES[failure], onset, deadline))
    files = pandas.concat(site_frames, ignore_index=True).sort_values("time", ignore_index=True)
    return files, pandas.DataFrame(
        failures, columns=["site", "failure", "status", "onset", "deadline"]
    )


def write_archive(pool, files, directory):
    """Write the store and the batch directory of `files`, and return the batch directory."""
    unreadable_files = {
        str(file.Index): UnreadableFile(site=file.site, time=file.time, reason="it is not audio")
        for file in files[files["condition"] == "corrupt"].itertuples()
    }
    pool_indices = pool.rows[["condition", "clip_index"]].reset_index(names="pool_index")
    files = files.merge(pool_indices, on=["condition", "clip_index"])
    files["content"] = [f"{index:032x}" for index in range(len(files))]
    files["path"] = "/audio/" + files["site"] + files["time"].dt.strftime("/%Y%m%d_%H%M%S.wav")
    store, source = Store(directory / "store"), pool.log.features
    store.open_for_writing()
    for table_key in (source.table, source.statistics_table):
        write_feature_table(pool, files, store, table_key)
    batch_directory = str(directory / "labels")
    pool_table = parts.add_missing_columns(
        pyarrow.concat_tables(
            parts.read_part(file.url, None) for file in parts.list_parts(pool.directory)
        )
    ).sort_by("path")
    for date, day_files in files.groupby(files["time"].dt.date):
        rows = day_files.loc[day_files.index.repeat(FILE_SEGMENT_COUNT)]
        starts = np.tile(np.arange(FILE_SEGMENT_COUNT) * float(SEGMENT_SECONDS), len(day_files))
        rows = rows.assign(
            start=starts,
            end=starts + SEGMENT_SECONDS,
            time=rows["time"] + pandas.to_timedelta(starts, unit="s"),
            source=rows["path"],
        )
        table = pool_table.take(rows["pool_index"].to_numpy())
        for name in ("path", "source", "content", "site", "time", "start", "end"):
            column = pyarrow.array(rows[name], table.schema.field(name).type)
            table = table.set_column(table.schema.get_field_index(name), name, column)
        part_url = f"{batch_directory}/part-{date:%Y%m%d}T{0:012}-{0:032}.parquet"
        objects.write_bytes(part_url, encode_parquet(table))
    features = source.model_copy(update={"store": store.url})
    log = IngestionLog(unreadable_files=unreadable_files, features=features)
    ingestion_log.write_ingestion_log(batch_directory, log)
    return batch_directory


def write_feature_table(pool, files, store, table_key):
    """Write one shard with a minute of each pool clip, and a record that maps `files` to those."""
    pool_table = Store(pool.log.features.store).get_table(table_key)
    locations = pool_table.locate_clips(pool.rows["content"])
    patch_starts = locations[0].segments[0].patches
    file_patch_count = FILE_SEGMENT_COUNT * len(patch_starts)
    table = store.get_table(table_key)
    shape = (len(locations) * file_patch_count, *locations[0].shard.shape[1:])
    shard = table.get_shard("0" * 32, shape)
    content = io.BytesIO()
    for values in FeatureReader(locations).iterate_segment_values():
        write_chunks(content, np.tile(values, (FILE_SEGMENT_COUNT, 1)))
    objects.write_bytes(shard.data_url, content.getvalue() + shard.build_index())
    segments = tuple(
        Segment(index * SEGMENT_SECONDS, (index + 1) * SEGMENT_SECONDS, patch_starts)
        for index in range(FILE_SEGMENT_COUNT)
    )
    rows = {
        content_hash: (pool_index * file_patch_count, segments)
        for content_hash, pool_index in zip(files["content"], files["pool_index"], strict=True)
    }
    table.commit("0" * 32, shape, rows, TableDescription({}), {})
