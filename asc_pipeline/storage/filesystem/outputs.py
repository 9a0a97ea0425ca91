"""Output files, which never overwrite a user's own work.

A hidden file beside each output holds its digest. An output is replaced only if it is unchanged
since it was written, so a user's corrections are safe.
"""

import os
import re
from pathlib import Path

from asc_pipeline.errors import InputError
from asc_pipeline.schemas.keys import digest_bytes
from asc_pipeline.storage.filesystem import objects, urls


def check_output_file(location: urls.PathOrUrl, *, overwrite: bool = False) -> str:
    """Return the URL to write. Raise `InputError` if that would lose data, unless `overwrite`."""
    url = urls.normalize_url(location)
    if urls.is_local(url):  # Write to a symbolic link's target.
        url = urls.normalize_url(os.path.realpath(url))
    file = objects.stat_file(url)
    if not file and (Path(url).exists() if urls.is_local(url) else objects.list_names(url)):
        raise InputError(
            f"{urls.redact_url(str(location))} is a directory or a device; expected a file."
        )
    # An empty label track is an annotation too: it states that there are no events.
    has_content = file and (file.size or urls.get_suffix(url) == ".txt")
    if has_content and not overwrite and not is_unchanged_output(url):
        reason = (
            "has changed since asc wrote it"
            if objects.stat_file(_get_digest_url(url))
            else "exists, and is not known to be an earlier output"
        )
        raise InputError(
            f"{urls.redact_url(str(location))} {reason}. Choose another file, or pass --overwrite."
        )
    return url


def is_unchanged_output(url: str) -> bool:
    """Return whether the file is exactly what `write_output_file` wrote."""
    known_digests = objects.read_bytes(_get_digest_url(url))
    return bool(
        known_digests and digest_bytes(objects.read_bytes(url) or b"").encode() in known_digests
    )


def differs_from_output_record(url: str, content: bytes) -> bool:
    """Return whether `write_file` recorded writing to `url`, with other bytes than `content`."""
    record = objects.read_bytes(_get_digest_url(url))
    return bool(record and digest_bytes(content).encode() not in record)


def write_output_file(location: urls.PathOrUrl, content: bytes, *, overwrite: bool = False) -> str:
    """Write `content` if `check_output_file` allows it, and return the file's URL."""
    url = check_output_file(location, overwrite=overwrite)
    # Both digests count, since a kill may leave either file.
    digests = [digest_bytes(objects.read_bytes(url) or b""), digest_bytes(content)]
    objects.write_bytes(_get_digest_url(url), " ".join(digests).encode())
    objects.write_bytes(url, content, durable=True)
    objects.write_bytes(_get_digest_url(url), digests[1].encode())
    return url


def check_output_directory(location: urls.PathOrUrl) -> str:
    """Return the URL of an output directory. A new one must not be named like `x.xlsx`."""
    url, display_url = urls.normalize_url(location), urls.redact_url(os.fspath(location))
    if objects.resolve_file(url):
        raise InputError(f"{display_url} is a file; expected a directory.")
    has_file_suffix = re.fullmatch(
        r"\.(?:[a-z]{2,8}|h5|hdf5|sqlite3)", suffix := urls.get_suffix(url)
    )
    if has_file_suffix and not display_url.endswith(("/", os.sep)) and not objects.list_names(url):
        raise InputError(
            f"Cannot write {suffix} here. The formats of --out are .csv, .parquet, .json and .tsv. "
            f"For a directory of that name, write {display_url}/."
        )
    return url


def _get_digest_url(url: str) -> str:
    return f"{urls.get_parent(url)}/.{urls.get_name(url)[-200:]}.written"
