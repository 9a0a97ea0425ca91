"""Storage that differs from the usual: odd buckets, web servers, other mounts."""

import multiprocessing
import os
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from asc_pipeline import InputError, Store
from asc_pipeline.datasets.loaders.sources import DatasetSource, load_dataset
from asc_pipeline.errors import PermanentStorageError, StorageError
from asc_pipeline.storage.filesystem import cache, objects
from asc_pipeline.storage.filesystem.remote import _build_file_info, get_remote_filesystem
from asc_pipeline.storage.garbage_collection import collect_garbage


def intercept_s3_calls(monkeypatch, bucket, handle_call):
    """`handle_call(call, operation, **parameters)` stands between the product and the bucket."""
    call = (fs := get_remote_filesystem(bucket).fs).call_s3
    monkeypatch.setattr(
        fs, "call_s3", lambda operation, **parameters: handle_call(call, operation, **parameters)
    )


def test_listing_continues_after_empty_pages(bucket, monkeypatch):
    urls = [f"{bucket}/a/{n:02}" for n in range(30)]
    objects.map_concurrently(lambda url: objects.write_bytes(url, b"x"), urls, storage_url=bucket)

    def return_empty_pages(call, operation, **parameters):
        token = parameters.pop("ContinuationToken", None)
        if token is None:
            return {
                "IsTruncated": True,
                "NextContinuationToken": f"after {parameters.get('StartAfter', '')}",
            }
        position = {"StartAfter": token[6:]} if token[6:] else {}
        page = call(operation, **parameters | position, MaxKeys=7)
        return page | {"NextContinuationToken": f"after {page['Contents'][-1]['Key']}"}

    intercept_s3_calls(monkeypatch, bucket, return_empty_pages)
    assert (
        [file.url for file in objects.find_files(f"{bucket}/a")]
        == urls
        == list(objects.stat_files(urls))
    )


def test_stat_files_needs_no_list_permission(bucket, monkeypatch):
    urls = [f"{bucket}/{n}.wav" for n in range(30)]
    objects.map_concurrently(lambda url: objects.write_bytes(url, b"x"), urls, storage_url=bucket)

    def deny_listing(call, operation, **parameters):
        if operation.startswith("list"):
            raise PermissionError("Access Denied")
        return call(operation, **parameters)

    intercept_s3_calls(monkeypatch, bucket, deny_listing)
    assert set(objects.stat_files([*urls, f"{bucket}/absent.wav"])) == set(urls)


def test_create_if_absent_retries_after_conflict(bucket, monkeypatch):
    fs, conflicts = get_remote_filesystem(bucket).fs, [OSError("409")] * 2
    conflicts[0].response, pipe = (
        {"Error": {"Code": "ConditionalRequestConflict"}},
        fs.pipe_file,
    )

    def raise_conflict(*arguments, **options):
        if conflicts:
            raise conflicts.pop()
        pipe(*arguments, **options)

    monkeypatch.setattr(fs, "pipe_file", raise_conflict)
    assert (
        objects.create_if_absent(f"{bucket}/record", b"mine")
        and objects.read_bytes(f"{bucket}/record") == b"mine"
    )


@pytest.mark.skipif("ASC_TEST_MINIO" in os.environ, reason="MinIO has no cold storage")
def test_an_object_in_cold_storage_is_skipped_and_named(run, bucket, upload, data_directory):
    audio = upload(data_directory)
    get_remote_filesystem(bucket).fs.pipe_file(
        f"{audio}/low/cold.wav", b"RIFF", StorageClass="GLACIER"
    )
    objects.write_bytes(audio, b"")  # As some tools mark a folder
    result = run(audio)
    assert result.clips == 18
    assert [(s.path, "cold storage" in s.reason) for s in result.skipped] == [
        ("low/cold.wav", True)
    ]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_makes_its_own_connections(bucket):
    if "fork" not in multiprocessing.get_all_start_methods():
        pytest.skip("this system cannot fork")
    objects.write_bytes(f"{bucket}/a", b"x")
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(objects.read_bytes, [f"{bucket}/a"]).get(60) == b"x"


def test_http_errors_other_than_not_found_raise(tmp_path, monkeypatch):
    raise_conflict = [429, 429]

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            name = self.path.strip("/").partition(".")[0]
            self.send_response(
                int(name) if name.isdigit() else raise_conflict.pop() if raise_conflict else 200
            )
            self.send_header("Content-Length", "0")
            self.end_headers()

        do_GET = do_HEAD

        def log_message(self, *_):
            pass

    monkeypatch.setattr("asc_pipeline.storage.filesystem.remote.MAX_HTTP_RETRIES", 1)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        site = f"http://127.0.0.1:{server.server_port}"
        assert objects.stat_file(f"{site}/404.wav") is None and objects.stat_file(
            f"{site}/raise_conflict.wav"
        )
        for status, error in (
            (503, StorageError),
            (429, StorageError),
            (403, PermanentStorageError),
        ):
            with pytest.raises(error, match=str(status)):
                objects.stat_file(f"{site}/{status}.wav")
        with pytest.raises(InputError, match="Cannot write"):
            objects.write_bytes(f"{site}/a.csv", b"")
        server.shutdown()


def test_an_unsupported_scheme_is_refused():
    with pytest.raises(InputError, match="Cannot use ftp://"):
        load_dataset(DatasetSource("ftp://127.0.0.1/audio"), labelled=True)


@pytest.mark.parametrize("name", ["LastModified", "last_modified", "updated"])
def test_modification_time_is_read_from_each_backends_field(name):
    when = datetime(2026, 5, 1, tzinfo=UTC)
    value = "2026-05-01T00:00:00.000Z" if name == "updated" else when
    assert _build_file_info("a", {"size": 1, name: value}).changed_at == when.timestamp()


def test_programming_error_is_not_translated(tmp_path):
    with pytest.raises(TypeError):
        objects.write_bytes(str(tmp_path / "a"), "text")


def test_create_if_absent_survives_lost_nfs_reply(tmp_path, monkeypatch):
    link = os.link

    def link_with_lost_reply(*arguments):
        link(*arguments)
        raise FileExistsError

    monkeypatch.setattr(os, "link", link_with_lost_reply)
    assert [objects.create_if_absent(str(tmp_path / "a"), b"x") for _ in "12"] == [True, False]


def test_is_same_version_ignores_inode(tmp_path):
    (tmp_path / "a").write_bytes(b"x")
    file = objects.stat_file(str(tmp_path / "a"))
    with cache.open_local_copy(file._replace(stat_signature=file.stat_signature + "0")) as path:
        assert path.read_bytes() == b"x"


def test_a_dry_run_writes_nothing(run, data_directory, store, monkeypatch):
    run(data_directory)
    monkeypatch.setattr(objects, "write_bytes", None)
    assert collect_garbage(Store(store), dry_run=True).objects == 0
