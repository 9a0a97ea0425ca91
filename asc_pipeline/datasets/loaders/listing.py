"""Directory listing, and detection of audio files by suffix or content."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress

from asc_pipeline.errors import PermanentStorageError
from asc_pipeline.formatting import format_names
from asc_pipeline.schemas.clips import FileInfo
from asc_pipeline.schemas.diagnostics import Diagnostic
from asc_pipeline.storage.filesystem import objects, urls
from asc_pipeline.storage.filesystem.filtered_listing import DirectoryFilter, find_filtered_files

AUDIO_SUFFIXES = {
    *(".wav", ".wave", ".bwf", ".rf64", ".w64", ".aif", ".aiff", ".aifc", ".au", ".caf", ".sph"),
    *(".flac", ".wv", ".ape", ".tta", ".tak", ".dsf", ".ogg", ".oga", ".opus", ".spx", ".mpc"),
    *(".mp3", ".mp2", ".m4a", ".m4b", ".aac", ".wma", ".amr", ".ac3", ".mka", ".weba", ".3ga"),
    *(".mp4", ".m4v", ".mov", ".3gp", ".webm", ".mkv", ".avi", ".wmv", ".asf", ".mts", ".mpg"),
}
# Files that are skipped without a diagnostic: sidecars, documents and incomplete transfers.
IGNORED_SUFFIX = re.compile(
    r"\.(?:txt|md|rst|pdf|docx?|rtf|html?|log|[ct]sv|tab|xls[xmb]?|ods|parquet|(?:nd)?jsonl?|xml"
    r"|ya?ml|toml|ini|cfg|db|png|jpe?g|gif|svg|tiff?|heic|webp|py|ipynb|r|m|mat|sh|np[yz]|pkf|reapeaks"
    r"|sfk|asd|cue|m3u8?|gpx|kml|md5|bak|tmp|zip|gz|tar|7z|safetensors"
    r"|part|partial|filepart|crdownload|download|opdownload|upload|uploading|temp|incomplete)"
)
AUDIO_MAGIC_BYTES = re.compile(
    rb"(?:RIFF|RF64)....WAVE|fLaC|OggS|ID3|FORM....AIF|....ftyp|\x1aE\xdf\xa3|caff|\xff[\xf1-\xfb]",
    re.DOTALL,
)
HIDDEN_PATH = re.compile(r"(?:^|/)(?:\.|(?:__MACOSX|\$RECYCLE\.BIN|@eaDir)(?:/|$))")
IGNORED_NAME = re.compile(r"licen[cs]e|readme", re.IGNORECASE)
PLAUSIBLE_SUFFIX = re.compile(r"\.[a-z]\w{0,5}")
WILDCARD_PATTERNS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
MAGIC_BYTE_COUNT = 12
MAX_PROBED_FILE_COUNT = 20  # For each unknown suffix


def list_files(
    root: str, pattern: str = "", directory_filter: DirectoryFilter | None = None
) -> dict[str, FileInfo]:
    """List the files below `root` by relative path, except hidden and system files and stores.

    In `pattern`, `*` and `?` match within a directory, `**` matches across directories, and
    brackets are literal. A directory that matches contributes all its files. A directory that
    `directory_filter` rejects is not listed.
    """

    def should_enter_directory(directory_url: str) -> bool:
        is_hidden = HIDDEN_PATH.search(urls.get_name(directory_url))
        return not is_hidden and not objects.stat_file(f"{directory_url}/{urls.STORE_MARKER}")

    literal_prefix = re.split(r"[*?/]", pattern)[0]
    if directory_filter:
        listing = find_filtered_files(
            root, directory_filter, literal_prefix, should_enter_directory
        )
    else:
        listing = objects.find_files(
            root, prefix=literal_prefix, should_enter=should_enter_directory
        )
    root_length = len(root.rstrip("/")) + 1
    files_by_path = {file.url[root_length:]: file for file in listing}
    path_pattern = _compile_glob(pattern or "**")
    return {
        path: file
        for path, file in files_by_path.items()
        if path_pattern.fullmatch(path) and not HIDDEN_PATH.search(path)
    }


def _compile_glob(pattern: str) -> re.Pattern[str]:
    tokens = re.split(r"(\*\*/?|\*|\?)", pattern)
    expression = "".join(WILDCARD_PATTERNS.get(token, re.escape(token)) for token in tokens)
    return re.compile(f"{expression}(?:/.*)?", re.DOTALL)


def has_audio_suffix(path: str) -> bool:
    """Return whether `path` ends in one of `AUDIO_SUFFIXES`, in any case."""
    return path[path.rfind(".") :].lower() in AUDIO_SUFFIXES


def split_audio_name(name: str) -> tuple[str, str, str]:
    """Return the stem, the lower-case audio suffix, and any temporary suffix that follows it.

    `a.WAV.filepart` gives `("a", ".wav", ".filepart")`. Without an audio suffix, all is the stem.
    """
    for audio_name in (name, name.rpartition(".")[0]):
        if has_audio_suffix(audio_name):
            stem, _, suffix = audio_name.rpartition(".")
            return stem, f".{suffix.lower()}", name[len(audio_name) :]
    return name, "", ""


def filter_audio_files(
    files: Mapping[str, FileInfo],
) -> tuple[dict[str, FileInfo], list[Diagnostic]]:
    """Return the audio among `files`, and a diagnostic for skipped files of unknown type.

    A file with an unknown suffix, or none, is classified by its magic bytes.
    """
    audio_paths = set(filter(has_audio_suffix, files))
    paths_by_unknown_suffix = defaultdict(list)
    for path in sorted(files.keys() - audio_paths):
        suffix = urls.get_suffix(path)
        is_directory_marker = not files[path].size and files[path].stat_signature
        if not IGNORED_SUFFIX.fullmatch(suffix) and not is_directory_marker:
            paths_by_unknown_suffix[suffix if PLAUSIBLE_SUFFIX.fullmatch(suffix) else ""].append(
                path
            )

    skipped_paths = []
    for paths in paths_by_unknown_suffix.values():
        audio_paths |= _probe_audio_paths(paths, files)
        skipped_paths += [
            path for path in paths if path not in audio_paths and not IGNORED_NAME.match(path)
        ]
    diagnostics = []
    if skipped_paths:
        message = f"Skipped files that are not audio: {format_names(skipped_paths)}."
        diagnostics.append(Diagnostic("non-audio-files", message, file_count=len(skipped_paths)))
    return {path: file for path, file in files.items() if path in audio_paths}, diagnostics


def _probe_audio_paths(paths: Sequence[str], files: Mapping[str, FileInfo]) -> set[str]:
    """Return the audio among `paths`, which share a suffix, by reading an evenly spaced sample.

    If any sampled file is audio, the files outside the sample are assumed to be.
    """
    sample_paths = paths[:: math.ceil(len(paths) / MAX_PROBED_FILE_COUNT)]
    audio_flags = objects.map_concurrently(
        _has_audio_magic_bytes,
        [files[path] for path in sample_paths],
        storage_url=files[paths[0]].url,
    )
    if not any(audio_flags):
        return set()
    non_audio_paths = {
        path for path, is_audio in zip(sample_paths, audio_flags, strict=True) if not is_audio
    }
    return set(paths) - non_audio_paths


def _has_audio_magic_bytes(file: FileInfo) -> bool:
    if not file.size:
        return False
    with suppress(PermanentStorageError):  # A file that is not audio need not be readable.
        first_bytes = objects.read_bytes(file.url, 0, MAGIC_BYTE_COUNT) or b""
        return bool(AUDIO_MAGIC_BYTES.match(first_bytes))
    return False
