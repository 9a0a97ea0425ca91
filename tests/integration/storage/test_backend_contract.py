"""What the product needs of storage, on a local folder and on an S3 server."""

import os
from concurrent.futures import ThreadPoolExecutor
from urllib.request import Request, urlopen

import numpy as np
import pytest
import xarray
import zarr

from asc_pipeline import InputError, Store
from asc_pipeline.errors import CorruptDataError, FileChangedError, PermanentStorageError
from asc_pipeline.schemas.clips import Clip, Segment
from asc_pipeline.schemas.records import FORMAT_VERSION, MetadataCacheRecord
from asc_pipeline.storage.artifacts import ArtifactRepository
from asc_pipeline.storage.filesystem import cache, objects
from asc_pipeline.storage.filesystem.remote import RemoteFilesystem
from asc_pipeline.storage.reader import FeatureReader
from asc_pipeline.storage.record_log import RecordLog
from asc_pipeline.storage.shard_metadata import TableDescription
from asc_pipeline.storage.tables import ShardWriter

VALUES = np.random.default_rng(0).normal(size=(6, 1, 4, 5)).astype(np.float16)
DESCRIPTION = TableDescription({"spectrogram": "mine"}, [0, 10, 20, 30])


@pytest.fixture(params=["local", "s3"])
def root(request, tmp_path):
    base = request.getfixturevalue("bucket") if request.param == "s3" else tmp_path.as_posix()
    return f"{base}/my [1] store"


def write_shard(table, keys="abc", then=lambda: None):
    with ShardWriter(table, lambda: DESCRIPTION) as writer:
        for key, values in zip(keys, np.split(VALUES, 3), strict=True):
            writer.append_segment(Segment(0, 1, (0, 0.5)), values)
            writer.finish_clip(Clip(f"{key}.wav", None, start=0, content_hash=key))
        then()
    table.refresh()


def test_special_characters_in_names_are_literal(root):
    for name in ("a[1].wav", "a1.wav", "é +%.wav"):
        objects.write_bytes(f"{root}/{name}", name.encode())
    assert objects.read_bytes(f"{root}/a[1].wav") == b"a[1].wav"
    objects.remove_file(f"{root}/a[1].wav")
    assert [file.url for file in objects.find_files(root)] == [f"{root}/a1.wav", f"{root}/é +%.wav"]
    assert objects.read_bytes(f"{root}/a[1].wav") is objects.stat_file(f"{root}/a[1].wav") is None


def test_listing_returns_keys_beyond_first_page(root, monkeypatch):
    urls = [f"{root}/{n % 3}/{n}" for n in range(1100)]
    objects.map_concurrently(lambda url: objects.write_bytes(url, b"x"), urls, storage_url=root)
    assert [file.url for file in objects.find_files(root)] == sorted(urls)
    pages, page = [], RemoteFilesystem._iterate_pages
    monkeypatch.setattr(
        RemoteFilesystem, "_iterate_pages", lambda *args: pages.append(args) or page(*args)
    )
    assert set(objects.stat_files([*urls[::2], f"{root}/1/absent"])) == set(urls[::2])
    assert len(pages) <= 3


def test_create_if_absent_has_one_winner(root):
    with ThreadPoolExecutor(8) as pool:
        won = list(
            pool.map(lambda n: objects.create_if_absent(f"{root}/record", b"%d" % n), range(8))
        )
    assert won.count(True) == 1
    assert objects.read_bytes(f"{root}/record") == b"%d" % won.index(True)


def test_second_commit_returns_first_artifact(root):
    first, second = (ArtifactRepository(root).commit("svm", "k", {}, {"by": n}) for n in (1, 2))
    assert first == second and second.metadata == {"by": 1}
    objects.write_bytes(f"{root}/artifacts/svm/k.json", b'{"checksum":"')
    artifacts = ArtifactRepository(root)
    assert artifacts.commit("svm", "k", {}, {"by": 3}).metadata == {"by": 3}


def test_replaced_file_is_detected(root):
    objects.write_bytes(f"{root}/a.wav", b"first")
    (listed,) = objects.find_files(root)
    objects.write_bytes(f"{root}/a.wav", b"other")
    with pytest.raises(FileChangedError), cache.open_local_copy(listed):
        pass
    with cache.open_local_copy(objects.find_files(root)[0]) as path:
        assert path.read_bytes() == b"other"


def test_rows_read_back_in_any_order_and_plain_zarr_opens_them(root):
    table = Store(root).get_table("t")
    write_shard(table)
    assert np.array_equal(
        FeatureReader(table.locate_clips("ca")).read(np.array([3, 0, 1])), VALUES[[1, 4, 5]]
    )
    url = table.locations["a"].shard.url
    assert np.array_equal(zarr.open_group(url, mode="r")["values"][:], VALUES)
    dataset = xarray.open_dataset(zarr.open_group(url, mode="r").store, engine="zarr")
    opened = dataset["values"]
    assert dataset.attrs == {"asc_pipeline": {"spectrogram": "mine"}}
    assert [list(opened[name].values) for name in ("clip", "start", "frequency")] == [
        list("aabbcc"),
        [0, 0.5] * 3,
        [0, 10, 20, 30],
    ]
    assert opened["path"].values[2] == "b.wav"
    assert opened.dims == ("patch", "channel", "frequency", "time")
    assert np.array_equal(opened[2], VALUES[2])


def test_shard_bytes_match_zarr(tmp_path):
    write_shard(table := Store(tmp_path).get_table("t"))
    shard = table.locations["a"].shard
    ours = objects.read_bytes(shard.data_url)
    objects.remove_file(shard.data_url)
    zarr.open_group(shard.url, mode="r+")["values"][:] = VALUES
    assert objects.read_bytes(shard.data_url) == ours


def test_shard_writer_commits_nothing_after_error(root):
    table = Store(root).get_table("t")
    with pytest.raises(ZeroDivisionError):
        write_shard(table, then=lambda: 1 / 0)
    assert objects.find_files(root) == []


def test_reading_corrupt_shard_raises(root, monkeypatch, tmp_path):
    table = Store(root).get_table("t")
    write_shard(table)
    monkeypatch.setenv("ASC_CACHE", str(tmp_path / "another machine"))
    rows, shard = table.locate_clips("abc"), table.locations["a"].shard.data_url
    whole = objects.read_bytes(shard)
    objects.write_bytes(shard, whole[:50] + bytes([whole[50] ^ 1]) + whole[51:])
    with pytest.raises(CorruptDataError, match="checksum"):
        FeatureReader(rows).read(np.arange(6))
    objects.remove_file(shard)
    with pytest.raises(CorruptDataError, match="missing"):
        FeatureReader(rows).read(np.arange(6))
    table.refresh()
    assert table.locations == {}


def test_index_entry_of_removed_record_is_ignored(root):
    record_log = RecordLog(root, MetadataCacheRecord)
    for n in range(8):
        record_log.add_record(MetadataCacheRecord(entries={"n": str(n)}))
    names = list(record_log.read_records(merge=True))
    assert len(objects.find_files(f"{root}/index")) == 1
    objects.remove_file(record_log.get_record_url(names[0]))
    assert list(record_log.read_records(merge=True)) == names[1:]


def test_store_refuses_unrelated_directory_and_newer_format(root):
    objects.write_bytes(f"{root}/thesis.tex", b"")
    with pytest.raises(InputError, match="not a store: it holds thesis.tex"):
        Store(root)
    objects.write_bytes(f"{root}/asc-store.json", b'{"format": %d}' % (FORMAT_VERSION + 1))
    with pytest.raises(InputError, match="Upgrade"):
        Store(root)


def test_remote_shard_is_downloaded_once_within_cache_limit(bucket, monkeypatch, tmp_path):
    table = Store(bucket).get_table("t")
    for keys in ("abc", "def", "ghi"):
        write_shard(table, keys)
    size = table.locations["a"].shard.shard_bytes
    monkeypatch.setenv("ASC_CACHE", str(tmp_path))
    monkeypatch.setenv("ASC_CACHE_GB", str(2.9 * size / 1e9))
    fetched, download = [], RemoteFilesystem.download_file
    monkeypatch.setattr(
        RemoteFilesystem, "download_file", lambda *args: fetched.append(args) or download(*args)
    )
    readers = [
        FeatureReader(table.locate_clips(keys)) for keys in ("abcdef", "defghi")
    ]  # As in a training
    for reader in readers * 3:
        assert np.array_equal(reader.read(np.arange(12)), np.vstack([VALUES] * 2))
    assert len(fetched) == 2
    for file in objects.find_files(bucket):
        with cache.open_local_copy(file):
            pass
    assert sum(file.size for file in objects.find_files(str(tmp_path))) <= 2.9 * size


def test_wrong_credentials_are_not_an_empty_store(bucket, monkeypatch):
    switch = f"{os.environ['AWS_ENDPOINT_URL']}/moto-api/reset-auth"

    def check_keys_after(requests):
        if not os.environ.get("ASC_TEST_MINIO"):
            urlopen(Request(switch, requests, {"Content-Type": "text/plain"})).close()

    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "wrong")
    check_keys_after(b"0")
    try:
        for attempt in (Store, objects.find_files, objects.stat_file):
            with pytest.raises(PermanentStorageError, match="credentials"):
                attempt(f"{bucket}/store")
    finally:
        check_keys_after(b"inf")
