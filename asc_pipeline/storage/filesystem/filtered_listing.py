"""A recursive listing that makes no request for the directories that a filter rejects."""

from collections.abc import Callable
from typing import Protocol

from asc_pipeline.schemas.clips import FileInfo
from asc_pipeline.storage.filesystem import objects, urls


class DirectoryFilter(Protocol):
    """The choice of the directories to list. Its methods may be called on several threads."""

    def accepts_directory(self, directory_url: str) -> bool:
        """Return whether to list the directory."""

    def accepts_subtree(self, directory_url: str) -> bool:
        """Return whether all that is below an accepted directory can be listed at once."""


def find_filtered_files(
    url: str, directory_filter: DirectoryFilter, prefix: str, should_enter: Callable[[str], bool]
) -> list[FileInfo]:
    """List the files below `url` as `objects.find_files` does, in accepted directories only.

    A bucket is listed one level at a time, down to the subtrees that are accepted entirely.
    """
    if urls.is_local(url) or url.startswith(("http://", "https://")):
        return objects.find_files(
            url,
            prefix=prefix,
            should_enter=lambda path: (
                directory_filter.accepts_directory(path) and should_enter(path)
            ),
        )
    from asc_pipeline.storage.filesystem.remote import get_remote_filesystem

    def list_directory(directory_url: str) -> tuple[list[FileInfo], list[str]]:
        if directory_url != url and directory_filter.accepts_subtree(directory_url):
            return objects.find_files(directory_url), []
        with objects.translate_storage_errors("list", directory_url):
            filesystem = get_remote_filesystem(directory_url)
            return filesystem.list_children(directory_url, prefix if directory_url == url else "")

    files: list[FileInfo] = []
    pending_urls = [url]
    while pending_urls:
        listings = objects.map_concurrently(list_directory, pending_urls, storage_url=url)
        files += [file for directory_files, _ in listings for file in directory_files]
        child_urls = (child_url for _, child_urls in listings for child_url in child_urls)
        pending_urls = list(filter(directory_filter.accepts_directory, child_urls))
    return sorted(files)
