"""String operations on local paths and URLs."""

import os
import posixpath
import re
from collections.abc import Iterable
from pathlib import Path

PathOrUrl = str | os.PathLike[str]
STORE_MARKER = "asc-store.json"  # The file that makes a directory a store.


def is_local(url: str) -> bool:
    """Return whether `url` is a path on the local file system."""
    return "://" not in url


def normalize_url(location: PathOrUrl) -> str:
    """Return the canonical form of `location`, independent of the working directory."""
    url = os.fspath(location).removeprefix("file://")
    if is_local(url):
        return Path(os.path.normpath(Path(url).expanduser().absolute())).as_posix()
    return url.rstrip("/")


def is_same_location(first: PathOrUrl, second: PathOrUrl) -> bool:
    """Return whether both denote the same file or directory, following symbolic links."""
    first_url, second_url = normalize_url(first), normalize_url(second)
    if first_url == second_url:
        return True
    both_local = is_local(first_url) and is_local(second_url)
    return both_local and os.path.realpath(first_url) == os.path.realpath(second_url)


def join_url(directory: str, path: str) -> str:
    """Resolve `path` against `directory`, unless it is absolute or a URL."""
    if not is_local(path) or path.startswith("/") or path[1:3] == ":/":
        return normalize_url(path)
    scheme, separator, base_path = directory.rpartition("://")
    return scheme + separator + posixpath.normpath(f"{base_path.rstrip('/')}/{path}")


def get_parent(url: str) -> str:
    """Return `url` without its last component."""
    return url.rpartition("/")[0] or "/"


def get_name(url: str) -> str:
    """Return the last component of `url`, without credentials."""
    return redact_url(url).rpartition("/")[2]


def get_suffix(url: str) -> str:
    """Return the file extension in lower case, with its dot."""
    return posixpath.splitext(get_name(url))[1].lower()


def has_credentials(url: str) -> bool:
    """Return whether `url` contains a password or a signature."""
    return not is_local(url) and redact_url(url) != url


def redact_url(url: str) -> str:
    """Return `url` as printable text, without any password or signature."""
    if not is_local(url):
        # A secret can contain slashes.
        if not re.match(r"(?:abfss?|az)://[\w$-]+@[\w.-]+(?:/|$)", url):  # container@account
            url = re.sub(r"://(?:[^/]*|[^/:@]+:(?!\d+/)[^@]*)@", "://", url)
        url = url.partition("?")[0] if url.startswith(("http", "abfs", "az:")) else url
    # A file name need not be valid UTF-8.
    return url.encode(errors="surrogateescape").decode(errors="backslashreplace")


def to_url_list(locations: PathOrUrl | Iterable[PathOrUrl]) -> list[str]:
    """Convert one location, or an iterable of them, to a list of strings."""
    return [
        os.fspath(location)
        for location in ([locations] if isinstance(locations, str | os.PathLike) else locations)
    ]
