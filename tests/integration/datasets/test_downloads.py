"""`asc download`, against a local HTTP server."""

import hashlib
import io
import tarfile
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from typer.testing import CliRunner

from asc_pipeline.cli.main import app
from asc_pipeline.datasets.loaders import downloads
from asc_pipeline.errors import AscError


@pytest.fixture
def archive_server(tmp_path, monkeypatch):
    """Serve the data set `tiny`. Yield a function that adds a part, and the requested paths."""
    served_directory, requested_paths, checksums = tmp_path / "served", [], {}
    served_directory.mkdir()

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requested_paths.append(self.path)

    def publish_part(part, member_name):
        if part.endswith(".zip"):
            with zipfile.ZipFile(served_directory / part, "w") as archive:
                archive.writestr(member_name, "sound")
        else:
            with tarfile.open(served_directory / part, "w:gz") as archive:
                archive.addfile(tarfile.TarInfo(member_name), io.BytesIO())
        checksums[part] = hashlib.md5((served_directory / part).read_bytes()).hexdigest()

    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(Handler, directory=served_directory)
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/{{}}"
        create_entry = partial(
            downloads.CatalogEntry, title="Tiny", terms="Be kind", citation="Us, 2027", url=url
        )
        monkeypatch.setattr(
            downloads, "load_catalog", lambda: {"tiny": create_entry(parts=checksums)}
        )
        yield publish_part, requested_paths
        server.shutdown()


def run_download(output_directory):
    return (
        CliRunner()
        .invoke(app, ["download", "tiny", str(output_directory)], catch_exceptions=False)
        .output
    )


def test_download_verifies_parts_and_fetches_each_once(archive_server, tmp_path):
    publish_part, requested_paths = archive_server
    publish_part("1.zip", "set/a.wav")
    publish_part("2.tar.gz", "set/b.wav")
    (tmp_path / "served/2.tar.gz").write_bytes(b"garbled")
    with pytest.raises(AscError, match="does not match its checksum"):
        run_download(tmp_path / "out")
    publish_part("2.tar.gz", "set/b.wav")
    output = run_download(tmp_path / "out")
    assert "Terms: Be kind" in output and "Cite: Us, 2027" in output
    assert "Fetched 0 of 2" in run_download(tmp_path / "out")
    assert requested_paths == ["/1.zip", "/2.tar.gz", "/2.tar.gz"]
    assert sorted(path.name for path in (tmp_path / "out/set").iterdir()) == ["a.wav", "b.wav"]


@pytest.mark.parametrize("part", ["1.zip", "1.tar.gz"])
def test_download_refuses_member_outside_output_directory(archive_server, tmp_path, part):
    publish_part, _ = archive_server
    publish_part(part, "../escaped")
    with pytest.raises(AscError, match="outside"):
        run_download(tmp_path / "out")
    assert not (tmp_path / "escaped").exists()


def test_catalog_has_official_urls_and_checksums(real_data_directory):
    _, *lines = (real_data_directory / "metadata/downloads.tsv").read_text().splitlines()
    rows = [line.split("\t") for line in lines]
    expected_checksums = {url: md5 for _, url, _, md5 in rows if "master" not in url}
    catalog_checksums = {
        entry.url.format(part_name): md5
        for entry in downloads.load_catalog().values()
        for part_name, md5 in entry.parts.items()
    }
    assert expected_checksums.items() <= catalog_checksums.items()


def test_catalog_has_no_checksum_for_master_branch():
    assert not any(entry.parts.get("master") for entry in downloads.load_catalog().values())


def test_download_does_not_overwrite_existing_file(archive_server, tmp_path):
    publish_part, _ = archive_server
    publish_part("1.zip", "meta.csv")
    (tmp_path / "out").mkdir()
    (tmp_path / "out/meta.csv").write_text("corrected")
    with pytest.raises(AscError, match="meta.csv exists, and differs"):
        run_download(tmp_path / "out")
    assert (tmp_path / "out/meta.csv").read_text() == "corrected"
