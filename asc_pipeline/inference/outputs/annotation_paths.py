"""The choice of a file for each recording's track, so that no recording replaces another's."""

import posixpath
from collections import Counter
from collections.abc import Mapping, Sequence

from asc_pipeline.errors import InputError
from asc_pipeline.storage.filesystem import objects, outputs, urls


def choose_track_urls(
    source_urls: Mapping[str, str], directory: str, suffix: str, *, overwrite: bool
) -> list[str]:
    """Return a URL in `directory` for each of `source_urls`, which are keyed by clip path.

    Directories below the common one are kept. If a track there belongs to another recording,
    parent directories are added until none does.
    """

    def is_owned_by_other(url_pair: tuple[str, str]) -> bool:
        track_url, source_url = url_pair
        if not objects.stat_file(track_url):
            return False
        if owner_url := objects.read_bytes(_get_owner_url(track_url)):
            return owner_url != source_url.encode()
        # Release 0.2.0 recorded no owner.
        is_beside_source = urls.get_parent(track_url) == urls.get_parent(source_url)
        return not overwrite and not is_beside_source and outputs.is_unchanged_output(track_url)

    paths = list(source_urls.values())
    for parent_count in range(max((path.count("/") for path in paths), default=0) + 1):
        names = _build_names(paths if parent_count else list(source_urls), parent_count)
        track_urls = [f"{directory}/{name}{suffix}" for name in names]
        url_pairs = list(zip(track_urls, paths, strict=True))
        if not any(objects.map_concurrently(is_owned_by_other, url_pairs, storage_url=directory)):
            return track_urls
    raise InputError(
        f"{urls.redact_url(directory)} has tracks of other recordings with the same names. Choose "
        "another --out."
    )


def record_track_owner(track_url: str, source_url: str) -> None:
    """Record, in a hidden file, that the track at `track_url` describes `source_url`."""
    objects.write_bytes(_get_owner_url(track_url), source_url.encode())


def _get_owner_url(track_url: str) -> str:
    return f"{urls.get_parent(track_url)}/.{urls.get_name(track_url)[-200:]}.source"


def _build_names(paths: Sequence[str], parent_count: int) -> list[str]:
    """Return `paths` relative to their common directory, keeping `parent_count` levels of it.

    A suffix is kept only where it distinguishes two recordings.
    """
    path_components = [
        [
            component
            for component in posixpath.normpath(path).split("/")
            if component not in ("", ".", "..")
        ]
        for path in paths
    ]
    common_depth = max(
        0,
        len(posixpath.commonprefix([components[:-1] for components in path_components]))
        - parent_count,
    )
    full_names = [
        "/".join(components[common_depth:]).replace(":", "") for components in path_components
    ]
    stems = [posixpath.splitext(name)[0] for name in full_names]
    stem_counts = Counter(stem.casefold() for stem in stems)
    names = [
        stem if stem_counts[stem.casefold()] == 1 else name
        for stem, name in zip(stems, full_names, strict=True)
    ]
    if len({name.casefold() for name in names}) < len(names):
        raise InputError("Two recordings would get the same file. Give their paths in full.")
    return names
