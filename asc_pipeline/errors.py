"""The exceptions that users can meet. Each message names the cause and, if any, the remedy."""

import re


class AscError(Exception):
    """The root of this package's exceptions."""

    exit_status = 1


class InputError(AscError):
    """A data set, recipe, option or name that cannot be used as given."""

    exit_status = 2


class UnreadableAudioError(InputError):
    """A file was read, but cannot be decoded as audio."""


class NewerFormatError(InputError):
    """A store, model or record is valid, but needs a newer release."""


class StorageError(AscError):
    """A request to a disk or bucket failed. Trying again may help."""


class PermanentStorageError(StorageError):
    """Trying again will not help: the credentials are wrong, or the disk is full."""


class ArchivedError(PermanentStorageError):
    """An object has been moved to cold storage."""


class StoreBusyError(AscError):
    """Another process holds a conflicting lease on the store."""


class LeaseLostError(AscError):
    """A lease expired and another process may have taken over, so writing must stop."""


class WorkerLostError(AscError):
    """A job terminated a cluster worker on every attempt."""


class SchedulerLostError(AscError):
    """The connection to a cluster's scheduler was lost while jobs were running."""


class FileChangedError(AscError):
    """An audio file changed between being listed and being read."""


class CorruptDataError(AscError):
    """A stored object is missing or fails its checksum."""

    def __init__(self, path: str, problem: str) -> None:
        super().__init__(path, problem)
        self.path = path

    def __str__(self) -> str:
        is_in_store = re.search(
            r"/(tables|artifacts|checkpoints|memos|runs|aliases|results|batches)/", self.path
        )
        remedy = (
            "`asc verify --repair` restores it, or removes it so that a run recomputes it."
            if is_in_store
            else "Export the model again, or fetch another copy of it."
        )
        return f"{self.path} {self.args[1]}. {remedy}"


class RefusedError(AscError):
    """A run was not promoted, because it failed the regression check."""

    exit_status = 3
