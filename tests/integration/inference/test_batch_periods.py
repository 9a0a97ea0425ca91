"""`since` and `until` on the commands of an archive, and the batch directory as a table."""

import shutil
from contextlib import nullcontext
from datetime import date, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import duckdb
import pandas
import pyarrow.parquet
import pytest

import asc_pipeline
from asc_pipeline import predict_batch
from asc_pipeline.errors import InputError
from asc_pipeline.execution.orchestration import connection
from asc_pipeline.inference.batch.table_schema import get_schema
from asc_pipeline.storage.filesystem.remote import get_remote_filesystem
from asc_pipeline.storage.garbage_collection import collect_garbage
from asc_pipeline.storage.store import Store
from tests.scenes import write_tone

START_TIMES = [
    datetime(2026, 4, 30, 12),
    datetime(2026, 5, 1),
    datetime(2026, 5, 31, 23, 59, 59),  # It ends in June.
    datetime(2026, 6, 1, 6),
]
MAY = {"since": "2026-05-01", "until": "2026-05-31"}
MAY_NAMES = ["20260501_000000.wav", "20260531_235959.wav"]
SERIAL = {"workers": 1, "progress": False}


def get_recording_path(archive, start_time):
    return archive / f"pond/{start_time:%Y/%m/%d/%Y%m%d_%H%M%S}.wav"


def write_recording(archive, start_time):
    seed = int(f"{start_time:%Y%m%d%H}")
    return write_tone(get_recording_path(archive, start_time), 1000, seed, seconds=2)


def read_rows(directory):
    return pandas.read_parquet(directory).sort_values(["source", "start"], ignore_index=True)


def get_names(paths):
    return sorted({Path(path).name for path in paths})


def read_parts(directory):
    return {path.name: path.read_bytes() for path in directory.glob("*.parquet")}


@pytest.fixture
def archive(tmp_path):
    for start_time in START_TIMES:
        write_recording(tmp_path / "archive", start_time)
    return tmp_path / "archive"


@pytest.fixture
def labels(tmp_path):
    return tmp_path / "labels"


@pytest.fixture
def update_labels(model, archive, labels):
    def predict_archive(model=model, **options):
        return predict_batch(model, archive, labels, timeline=True, **SERIAL, **options)

    return predict_archive


def test_adjacent_periods_predict_each_recording_once(update_labels, labels):
    assert update_labels(**MAY).labelled == 2
    assert get_names(read_rows(labels)["path"]) == MAY_NAMES
    assert update_labels(until=date(2026, 4, 30)).labelled == 1
    assert update_labels(since=datetime(2026, 6, 1)).labelled == 1
    result = update_labels()
    assert (result.labelled, result.unchanged) == (0, 4)


def test_period_without_recordings_is_not_an_error(update_labels):
    result = update_labels(since="2025-01-01", until="2025-01-31")
    assert (result.labelled, result.skipped) == (0, [])
    assert result.notes[0].values["selected_count"] == 0


def test_s3_prefixes_and_objects_outside_period_get_no_request(model, archive, labels, upload):
    archive_url, requests = upload(archive), set()
    filesystem = get_remote_filesystem(archive_url).fs

    def record_request(params, model, **_):
        requests.add((model.name, params.get("Key") or params.get("Prefix")))

    filesystem.s3.meta.events.register("before-parameter-build.s3", record_request)
    try:
        period = {"since": "2026-05-02", "until": "2026-05-31"}
        assert predict_batch(model, archive_url, labels, **SERIAL, **period).labelled == 1
    finally:
        filesystem.s3.meta.events.unregister("before-parameter-build.s3", record_request)
    directories = ["", "pond/", "pond/2026/", "pond/2026/05/", "pond/2026/05/31/"]
    assert {key for name, key in requests if name == "ListObjectsV2"} == {
        f"audio/{directory}" for directory in directories
    }
    assert {key for name, key in requests if name != "ListObjectsV2"} == {
        "audio",
        "audio/pond/2026/05/31/20260531_235959.wav",
    }


def test_rows_outside_period_are_not_relabelled_or_moved(
    update_labels, load_shared_model, archive, labels
):
    update_labels()
    old_parts = read_parts(labels)
    moved_path = get_recording_path(archive, datetime(2026, 5, 1, 12))
    get_recording_path(archive, START_TIMES[0]).rename(moved_path)
    retrained_model = load_shared_model(retrained=True)
    result = update_labels(retrained_model, relabel=True, min_confidence=1, clock_zone="UTC", **MAY)
    assert (result.labelled, result.moved) == (3, 0)
    assert len(old_parts.items() & read_parts(labels).items()) == 2  # April and June
    update_labels()
    assert len(get_names(read_rows(labels)["path"])) == 4


def test_rows_outside_period_stay_when_their_path_is_reused(model, tmp_path, labels):
    table_path = tmp_path / "clips.csv"
    for month, options in ((4, {}), (5, {"min_confidence": 1, **MAY})):
        write_tone(tmp_path / "pond/a.wav", 1000, month)
        table_path.write_text(f"path,datetime\npond/a.wav,2026-0{month}-10 06:00\n")
        predict_batch(model, table_path, labels, **SERIAL, **options)
    rows = read_rows(labels).sort_values("time")
    assert rows["min_confidence"].tolist() == [0, 1]


def test_flows_receive_period_as_text(model, archive, labels, monkeypatch):
    from asc_pipeline.flows import archive as archive_flows
    from asc_pipeline.flows import prediction

    # The flows' own functions run, and their tasks return the options that they are given.
    batch_function = prediction.predict_batch.fn
    batch_flow = SimpleNamespace(with_options=lambda **_: batch_function)
    monkeypatch.setattr(connection, "has_external_server", lambda: True)
    monkeypatch.setattr(connection, "connect_to_server", nullcontext)
    monkeypatch.setattr(prediction, "predict_batch", batch_flow)
    monkeypatch.setattr(prediction, "update_predictions", lambda *arguments: arguments[3])
    monkeypatch.setattr(archive_flows, "embed", archive_flows.embed.fn)
    monkeypatch.setattr(archive_flows, "embed_archive", lambda options, *_: options)
    bounds = {"since": datetime(2026, 5, 1, 6), "until": date(2026, 5, 31)}
    expected_text = "--since 2026-05-01T06:00:00 --until 2026-05-31"
    assert str(predict_batch(model, archive, labels, **bounds).period) == expected_text
    assert str(asc_pipeline.embed(archive, **bounds).period) == expected_text


def test_clock_correction_moves_rows_into_period(update_labels, labels):
    update_labels()
    result = update_labels(clock_corrections=["pond=+1d"], **MAY)
    assert (result.labelled, result.unchanged) == (0, 2)
    dates = read_rows(labels).groupby("source")["date"].first()
    assert list(map(str, dates)) == ["2026-05-01", "2026-05-02", "2026-06-01", "2026-06-01"]


def test_gc_keeps_features_of_batch_rows_outside_period(update_labels, model, tmp_path):
    store = Store(shutil.copytree(model.store.url, tmp_path / "copy"))
    copied_model = asc_pipeline.load_model(model.run, store=store)
    update_labels(copied_model, until="2026-04-30")
    update_labels(copied_model, **MAY)
    result = collect_garbage(store, keep=1, grace_days=0, dry_run=True)
    (cost,) = (cost for cost in result.archives if cost.name == str(tmp_path / "labels"))
    assert cost.hours * 3600 == pytest.approx(6)


def test_gc_keeps_embedded_periods_until_entire_archive_is_embedded(frozen_recipe, archive, store):
    def embed_archive(**period):
        return asc_pipeline.embed(
            archive, recipe=frozen_recipe, store=store, name="reserve", **SERIAL, **period
        )

    assert embed_archive(until="2026-04-30").clips == 1
    assert embed_archive(**MAY).clips == 2
    assert collect_garbage(Store(store), keep=1, grace_days=0).runs == []
    assert embed_archive().run == "reserve@3"
    embed_archive(**MAY)
    expired_runs = collect_garbage(Store(store), keep=1, grace_days=0).runs
    assert sorted(expired_runs) == ["reserve@1", "reserve@2"]
    assert embed_archive().work["embed"].computed == 0


def test_predict_search_and_suggest_use_only_period(model, archive):
    predictions = model.predict(archive, workers=1, **MAY)
    assert get_names(entry.path for entry in predictions) == MAY_NAMES
    example = get_recording_path(archive, START_TIMES[0])
    matches = asc_pipeline.search(archive, like=example, model=model, **SERIAL, **MAY).matches
    assert get_names(match.path for match in matches) == MAY_NAMES
    items = asc_pipeline.suggest(model, archive, **SERIAL, **MAY).suggestions
    assert items
    assert set(get_names(item.path for item in items)) <= set(MAY_NAMES)
    with pytest.raises(InputError, match="--since"):
        asc_pipeline.suggest(model, **MAY)


def test_summary_selects_recordings_by_start_time(update_labels, labels):
    def get_recorded_seconds(**options):
        rows = asc_pipeline.summary(labels, by="date", **options).rows
        return {row["date"]: row["recorded"] for row in rows}

    update_labels(clock_zone="UTC")
    assert get_recorded_seconds(**MAY) == {"2026-05-01": 2, "2026-05-31": 1, "2026-06-01": 1}
    assert get_recorded_seconds(since="2026-06-01", timezone="Europe/Paris") == {"2026-06-01": 4}
    with pytest.raises(InputError, match="--since 2027-01-01"):
        get_recorded_seconds(since="2027-01-01")


def test_duckdb_date_filter_skips_parts_after_nights_and_backfill(update_labels, archive, labels):
    for night in range(4):
        start_time = datetime(2026, 6, 29, 22) + timedelta(days=night)
        write_recording(archive, start_time)
        update_labels(since=start_time.date(), clock_zone="+02:00")
    update_labels(until="2026-06-28", clock_zone="+02:00")
    part_paths = list(labels.glob("*.parquet"))
    assert len(part_paths) == 4  # April to July
    assert sorted(labels.glob("[!._]*")) == sorted(part_paths)
    table = f"read_parquet('{labels}/*.parquet')"
    assert duckdb.sql(f"SELECT count(*) FROM {table}").fetchall() == [(len(read_rows(labels)),)]

    # With only its footer left, a part fails any query that does not skip it.
    for path in part_paths:
        if pandas.read_parquet(path)["date"][0].month != 7:
            content = path.read_bytes()
            footer_offset = len(content) - 8 - pyarrow.parquet.read_metadata(path).serialized_size
            path.write_bytes(content[:4] + b"\xff" * (footer_offset - 4) + content[footer_offset:])
    query = f"SELECT sum(seconds) FROM {table} WHERE "
    for condition in (
        "date >= DATE '2026-07-01'",
        "time >= TIMESTAMP '2026-07-01'",
        "time_utc >= TIMESTAMPTZ '2026-07-01 20:00:00+00'",
    ):
        assert duckdb.sql(query + condition).fetchall() == [(4,)]
    with pytest.raises(duckdb.Error):
        duckdb.sql(query + "date >= DATE '2026-06-01'").fetchall()


def test_update_rewrites_parts_of_earlier_schema(update_labels, labels):
    update_labels(clock_zone="+02:00")
    expected_rows = read_rows(labels)
    for path in labels.glob("*.parquet"):
        table = pyarrow.parquet.read_table(path)
        pyarrow.parquet.write_table(table.drop_columns(["date", "time_utc"]), path)
    update_labels(clock_zone="+02:00", **MAY)
    assert all(
        pyarrow.parquet.read_schema(path) == get_schema() for path in labels.glob("*.parquet")
    )
    pandas.testing.assert_frame_equal(read_rows(labels), expected_rows)
