"""Download and extraction of the public data sets in `downloads.yaml`."""

import filecmp
import logging
import shutil
import tarfile
import zipfile
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

import yaml

from asc_pipeline.errors import AscError, InputError
from asc_pipeline.schemas.base import Schema
from asc_pipeline.storage.filesystem.file_retries import remove_file, replace_file

CHUNK_SIZE_BYTES = 1 << 20
TIMEOUT_SECONDS = 60

# Takes a title and a total, and yields a function that advances the bar.
ProgressBarFactory = Callable[[str, float], AbstractContextManager[Callable[[float], None]]]


class CatalogEntry(Schema):
    """A downloadable data set.

    Attributes:
        url: The archives' URL, with `{}` for a part's name.
        parts: Each archive's MD5 by part name. None if the archive has no stable checksum.
    """

    title: str
    terms: str
    citation: str
    url: str
    parts: dict[str, str | None]
    gigabytes: float | None = None


def load_catalog() -> dict[str, CatalogEntry]:
    """Return the downloadable data sets by name."""
    entries = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text("utf-8"))
    return {name: CatalogEntry(**fields) for name, fields in entries.items()}


class _PoochProgressAdapter:
    """A progress bar with the interface that pooch expects, which is tqdm's."""

    total = 0  # Bytes; pooch sets it.

    def __init__(self, advance_bar: Callable[[float], None]) -> None:
        self._advance_bar = advance_bar
        self._is_finished = False

    def update(self, byte_count: int) -> None:
        """Advance the bar by `byte_count` as a fraction of the total."""
        if self.total and not self._is_finished:
            self._advance_bar(byte_count / self.total)

    def reset(self) -> None:
        """Ignore further updates: at the end, pooch resets the bar and reports the total again."""
        self._is_finished = True

    def close(self) -> None:
        """Do nothing, because the bar's context manager closes it."""


def download_dataset(
    entry: CatalogEntry, output_directory: Path, open_bar: ProgressBarFactory
) -> int:
    """Download, verify and extract each part that an earlier call did not complete.

    Returns:
        The number of parts that this call extracted.

    Raises:
        AscError: If a part cannot be fetched or extracted, or does not match its checksum.
        InputError: If extraction would overwrite a file or write outside `output_directory`.
    """
    archive_directory = output_directory / ".downloads"
    fetched_count = 0
    for part_name, md5 in entry.parts.items():
        url = entry.url.format(part_name)
        archive_name = f"{md5 or entry.title}-{url.rpartition('/')[2]}"
        completion_marker = archive_directory / f"{archive_name}.unpacked"
        if completion_marker.exists():
            continue
        with open_bar(f"Part {part_name}", 1) as advance_bar:
            archive_path = _fetch_archive(url, md5, archive_directory, archive_name, advance_bar)
        _install_archive(archive_path, output_directory)
        completion_marker.touch()
        remove_file(archive_path)
        fetched_count += 1
    return fetched_count


def _fetch_archive(
    url: str, md5: str | None, directory: Path, name: str, advance_bar: Callable[[float], None]
) -> Path:
    import pooch

    pooch.get_logger().setLevel(logging.ERROR)
    downloader = pooch.HTTPDownloader(
        progressbar=_PoochProgressAdapter(advance_bar),
        chunk_size=CHUNK_SIZE_BYTES,
        timeout=TIMEOUT_SECONDS,
    )
    known_hash = md5 and f"md5:{md5}"
    try:
        return Path(pooch.retrieve(url, known_hash, name, directory, downloader=downloader))
    except ValueError as error:
        raise AscError(f"{url} does not match its checksum. Try again.") from error
    except OSError as error:
        raise AscError(f"Cannot fetch {url}: {error}. Completed parts are kept.") from error


def _install_archive(archive_path: Path, output_directory: Path) -> None:
    """Extract to a staging directory first, so that files appear atomically and overwrite none."""
    staging_directory = archive_path.with_name(f"{archive_path.name}.unpacking")
    shutil.rmtree(staging_directory, ignore_errors=True)
    _extract_archive(archive_path, staging_directory)
    target_paths = {
        path: output_directory / path.relative_to(staging_directory)
        for path in staging_directory.rglob("*")
        if path.is_file()
    }
    for staged_path, target_path in target_paths.items():
        if target_path.exists() and not filecmp.cmp(staged_path, target_path, shallow=False):
            raise InputError(
                f"{target_path} exists, and differs from the download. Move or rename it."
            )
    for staged_path, target_path in target_paths.items():
        target_path.parent.mkdir(parents=True, exist_ok=True)
        replace_file(staged_path, target_path)
    shutil.rmtree(staging_directory, ignore_errors=True)


def _extract_archive(archive_path: Path, directory: Path) -> None:
    """Extract a zip or tar archive. A corrupt one is deleted, so that a retry fetches it again."""
    try:
        if zipfile.is_zipfile(archive_path):
            with zipfile.ZipFile(archive_path) as zip_archive:
                for member_name in zip_archive.namelist():
                    if not (directory / member_name).resolve().is_relative_to(directory.resolve()):
                        raise InputError(
                            f"{archive_path.name} would write outside the output directory: "
                            f"{member_name}."
                        )
                zip_archive.extractall(directory)
        else:
            with tarfile.open(archive_path) as tar_archive:
                tar_archive.extractall(directory, filter="data")
    except (zipfile.BadZipFile, tarfile.TarError, EOFError) as error:
        remove_file(archive_path)
        raise AscError(f"Cannot extract {archive_path.name}: {error}") from error
