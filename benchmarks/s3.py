"""Time runs whose audio and store are on S3, behind a proxy that adds latency."""

import asyncio
import os
import threading
from contextlib import contextmanager, suppress

from asc_pipeline.storage.filesystem import objects
from asc_pipeline.storage.filesystem.remote import get_remote_filesystem
from benchmarks.harness import format_overrides, print_row, time_asc
from benchmarks.scale import write_small_recipe
from tests import servers

BUCKET_URL = "s3://bench"
LATENCY_SECONDS = 0.03
BUFFER_BYTES = 1 << 22
REQUEST_PREFIXES = (b"GET /", b"PUT /", b"HEAD /", b"POST /", b"DELETE /")


@contextmanager
def start_latency_proxy(endpoint_url, latency_seconds):
    """Delay each HTTP request to the loopback server at `endpoint_url`.

    Yields the proxy's URL, and a list that gains an entry for each request.
    """
    requests, proxy_port, event_loop = [], servers.find_free_port(), asyncio.new_event_loop()
    server_port = endpoint_url.rpartition(":")[2]

    async def relay_bytes(reader, writer, *, is_request):
        with suppress(ConnectionError):
            while chunk := await reader.read(BUFFER_BYTES):
                if is_request and chunk.startswith(REQUEST_PREFIXES):
                    requests.append(chunk[:4])
                    await asyncio.sleep(latency_seconds)
                writer.write(chunk)
                await writer.drain()
        writer.close()

    async def handle_connection(client_reader, client_writer):
        server_reader, server_writer = await asyncio.open_connection(
            "127.0.0.1", server_port, limit=BUFFER_BYTES
        )
        await asyncio.gather(
            relay_bytes(client_reader, server_writer, is_request=True),
            relay_bytes(server_reader, client_writer, is_request=False),
        )

    proxy = event_loop.run_until_complete(
        asyncio.start_server(handle_connection, "127.0.0.1", proxy_port, limit=BUFFER_BYTES)
    )
    threading.Thread(target=event_loop.run_forever, daemon=True).start()
    yield f"http://127.0.0.1:{proxy_port}", requests
    event_loop.call_soon_threadsafe(proxy.close)


def upload_directory(directory):
    """Copy `directory` into the bucket, and return its URL there."""
    directory_url = f"{BUCKET_URL}/{directory.name}"

    def upload_file(file):
        target_url = directory_url + file.url.removeprefix(str(directory))
        objects.write_bytes(target_url, objects.read_bytes(file.url))

    files = objects.find_files(str(directory))
    objects.map_concurrently(upload_file, files, storage_url=BUCKET_URL)
    return directory_url


def time_s3(workspace):
    """Time runs on S3 beside a local disk, on MinIO if `ASC_TEST_MINIO` is set.

    The server and the proxy share the client's cores.
    """
    with (
        servers.start_s3_server(workspace.reset_path("server")) as environment,
        start_latency_proxy(environment["AWS_ENDPOINT_URL"], LATENCY_SECONDS) as proxy,
    ):
        proxy_url, requests = proxy
        os.environ.update(environment)
        get_remote_filesystem(BUCKET_URL).fs.mkdir(BUCKET_URL)

        def time_with_empty_cache(*arguments):
            requests.clear()
            workspace.reset_path("cache/objects")
            variables = {
                "ASC_CACHE": str(workspace.directory / "cache"),
                "AWS_ENDPOINT_URL": proxy_url,
            }
            return time_asc(*arguments, env=os.environ | variables)

        clip_count = workspace.scale_count(20_000)
        audio_url = upload_directory(workspace.write_clips(clip_count, seconds=1, sample_rate=8000))
        arguments = ["run", audio_url, *write_small_recipe(workspace)]
        arguments += ["--store", f"{BUCKET_URL}/short"]
        print_row(f"run, {clip_count} short clips on S3", time_with_empty_cache(*arguments))
        print_row("  unchanged", time_with_empty_cache(*arguments))
        print(f"  that took {len(requests)} requests")

        audio_directory = workspace.write_clips(workspace.scale_count(500))
        audio_url, local_store = upload_directory(audio_directory), workspace.reset_path("out")
        one_epoch = format_overrides("training.max_epochs=1", "label_expansion=null")
        commands = {
            "features": ["features"],
            "an epoch and a fold": ["run", "--folds", 1, *one_epoch],
        }
        for title, command in commands.items():
            arguments = [*command, "--recipe", "zheng2018-quick", "--store"]
            local_timing = time_asc(*arguments, local_store, audio_directory)
            s3_timing = time_with_empty_cache(*arguments, f"{BUCKET_URL}/long", audio_url)
            print_row(f"{title} on S3", s3_timing, local_timing, "local")


ROWS = {"s3": time_s3}
