"""Find the runs that used a recording, and the URLs at which they listed it."""

import json
import re
from collections.abc import Iterator, Set
from typing import NamedTuple

from asc_pipeline.datasets.loaders.listing import has_audio_suffix
from asc_pipeline.datasets.tabular.sheets import is_table
from asc_pipeline.schemas.records import RunRecord, TrainingAudio
from asc_pipeline.storage import layout
from asc_pipeline.storage.checksummed_io import parse_record, read_blob
from asc_pipeline.storage.filesystem import objects, urls
from asc_pipeline.storage.manifests import decode_parquet
from asc_pipeline.storage.store import Store


class RunUsage(NamedTuple):
    """How one run used some recordings."""

    run: RunRecord
    clip_count: int  # The rows of its manifest that are from those recordings
    is_trained_on: bool  # Its final model, or an exported network in it, was fitted to them.


class RunPathResolver:
    """Converts the paths in a run's manifest, which are as the user gave them, to URLs."""

    def __init__(self, store: Store, run: RunRecord) -> None:
        sources = re.split(r" (?=/|[A-Za-z]:/|\w+://)", run.data)
        self.sources = [re.split(r"/[^/]*[*?]", source)[0] for source in sources]
        self._is_archive = run.scope == "archive"
        audio_root = dict(run.options).get("--audio-root") or _infer_audio_root(store, run)
        directories = [
            urls.get_parent(source) if is_table(source) or has_audio_suffix(source) else source
            for source in self.sources
        ]
        self.roots = [audio_root] if audio_root else list(dict.fromkeys(directories))
        self._recorded_urls = _read_recorded_urls(store, run)

    def resolve_path(self, path: str) -> str:
        """Return the URL of `path`, or `path` itself if the run does not determine one."""
        if recorded_url := self._recorded_urls.get(path):
            return recorded_url
        if self._is_archive and urls.is_local(path) and not path.startswith("/"):
            # An archive's path starts with the trailing components of its source.
            components = strip_parent_components(path).split("/")
            for overlap_count in range(len(components), 0, -1):
                for source in self.sources:
                    if source.split("/")[-overlap_count:] == components[:overlap_count]:
                        return "/".join([source, *components[overlap_count:]])
        candidate_urls = {urls.join_url(root, path) for root in self.roots}
        return candidate_urls.pop() if len(candidate_urls) == 1 else path


def find_run_usage(store: Store, content_hashes: Set[str]) -> list[RunUsage]:
    """Return the runs that list or were trained on any of `content_hashes`, oldest first.

    Raises:
        CorruptDataError: A run's record, manifest or training audio is corrupt.
    """

    def inspect_run(run: RunRecord) -> RunUsage:
        clips = iterate_run_clips(store, run)
        clip_count = sum(content_hash in content_hashes for _, content_hash in clips)
        training_audio = read_run_training_audio(store, run)
        training_keys = training_audio.keys if training_audio else []
        return RunUsage(
            run, clip_count, not content_hashes.isdisjoint(map(get_content_hash, training_keys))
        )

    usages = objects.map_concurrently(inspect_run, store.runs.list_runs(), storage_url=store.url)
    return [usage for usage in usages if usage.clip_count or usage.is_trained_on]


def iterate_run_clips(store: Store, run: RunRecord) -> Iterator[tuple[str, str]]:
    """Yield the stored path and the content hash of each clip of `run`."""
    # A repair may have dropped the manifest.
    if blob := run.files.get(layout.MANIFEST_FILE) or run.files.get(layout.PREDICTIONS_FILE):
        columns = decode_parquet(read_blob(store.url, blob), ["path", "key"]).to_pydict()
        yield from zip(columns["path"], map(get_content_hash, columns["key"]), strict=True)


def read_run_training_audio(store: Store, run: RunRecord) -> TrainingAudio | None:
    """Return what the final model of `run` was trained on, or None if it has no such file."""
    blob = run.files.get(layout.TRAINING_AUDIO_FILE)
    return parse_record(read_blob(store.url, blob), TrainingAudio, blob.path) if blob else None


def get_content_hash(clip_key: str) -> str:
    """Return the content hash that `clip_key` starts with."""
    return clip_key.partition("/")[0]


def strip_parent_components(path: str) -> str:
    """Return `path` without its leading `/`, `./`, `../` and `~/` components."""
    return re.sub(r"^(?:(?:\.{0,2}|~)/)+", "", path)


def _read_recorded_urls(store: Store, run: RunRecord) -> dict[str, str | None]:
    """Return the URLs that the manifest stores for files outside the audio root, by path."""
    if not (blob := run.files.get(layout.MANIFEST_FILE)):
        return {}
    table = decode_parquet(read_blob(store.url, blob), ["path", "asc_url"])
    if "asc_url" not in table.column_names:
        return {}
    return dict(zip(table["path"].to_pylist(), table["asc_url"].to_pylist(), strict=True))


def _infer_audio_root(store: Store, run: RunRecord) -> str | None:
    """Return the audio root of a run without `options`, from the URLs of its label issues."""
    if run.options or not (blob := run.files.get(layout.LABEL_ISSUES_FILE)):
        return None
    for issue in json.loads(read_blob(store.url, blob))["suggestions"]:
        if issue["source"].endswith(suffix := f"/{issue['path']}"):
            return issue["source"].removesuffix(suffix)
    return None
