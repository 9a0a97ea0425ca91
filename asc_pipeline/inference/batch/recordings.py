"""A recording, as far as its file or its rows describe it."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from asc_pipeline.datasets.loaders.listing import split_audio_name
from asc_pipeline.inference.batch.entries import Entry
from asc_pipeline.schemas.clips import Clip, FileInfo
from asc_pipeline.storage.filesystem import urls

# Names that a recorder reuses when its counter restarts: REC0001, ZOOM0001_LR, DR0000_0012, 0001
COUNTER_NAME_PATTERN = re.compile(
    r"(?:[A-Z]+|(?i:rec(?:ord(?:ing)?)?|track|audio|voice|file))?[-_ ]?\d{3,}(?:[-_]\w{1,5})?"
)
LAST_UNSET_CLOCK_YEAR = 2000  # A clock that lost power restarts in 1970, 1980 or 2000.


@dataclass(eq=False)
class Recording:
    """One version of one file. It is listed in this call, or has rows, or both."""

    url: str  # Without credentials
    file: FileInfo
    site: str
    clock_time: datetime | None  # Its start by the recorder's clock, without a time zone
    stamp: str
    clips: list[Clip] = field(default_factory=list)  # As listed in this call
    entries: list[Entry] = field(default_factory=list)
    content: str = ""  # Empty if the file is new, and no other recording can be the same
    signature: str | None = None
    seconds: float | None = None
    is_silent: bool | None = None  # None if unknown
    is_readable: bool = True
    is_in_input_directory: bool = False  # Its URL is below a directory that this call lists.
    was_missing: bool = False  # An earlier call found that it had left `url`.
    has_stale_rows: bool = False  # An earlier release decoded it incorrectly.
    edited_from: frozenset[str] = frozenset()  # Contents that it extends or was trimmed from

    excerpt_of: Recording | None = None  # A longer recording that holds its audio

    @cached_property
    def directory(self) -> str:
        """Return the URL of the file's directory."""
        return urls.get_parent(self.url)

    @cached_property
    def stem(self) -> str:
        """Return the file name up to its audio suffix."""
        return split_audio_name(urls.get_name(self.url))[0]

    @cached_property
    def suffix(self) -> str:
        """Return the audio suffix of the file name."""
        return split_audio_name(urls.get_name(self.url))[1]

    @cached_property
    def unnumbered_stem(self) -> str | None:
        """Return `a` for the stem `a_part2` or `a-002`, or None if it has no final number."""
        match = re.fullmatch(r"(.+?)[-_ .](?:[A-Za-z]+[-_ ]?)?\d+", self.stem)
        return match[1] if match else None

    @property
    def is_partial_upload(self) -> bool:
        """Return whether its name continues after the audio suffix, as in `a.WAV.filepart`."""
        return bool(split_audio_name(urls.get_name(self.url))[2])

    @property
    def has_counter_name(self) -> bool:
        """Return whether a recorder may reuse its name when its counter restarts."""
        return bool(COUNTER_NAME_PATTERN.fullmatch(self.stem))

    @property
    def has_reliable_time(self) -> bool:
        """Return whether it has a start time from a clock that was set."""
        return bool(self.clock_time and self.clock_time.year > LAST_UNSET_CLOCK_YEAR)

    @property
    def is_distinctive(self) -> bool:
        """Return whether its audio identifies it. Failed recorders write identical files."""
        return self.is_silent is False

    @property
    def is_new(self) -> bool:
        """Return whether the directory has no rows for it."""
        return not self.entries

    @cached_property
    def series(self) -> tuple[str, str]:
        """Return the directory and the name without its time: one recorder and channel."""
        year = f"{self.clock_time:%Y}" if self.clock_time else "$^"
        return self.directory, re.sub(rf"{year}(?:\D?\d\d){{4,5}}", "", self.stem, count=1)


def group_recordings[Key: Hashable](
    recordings: Iterable[Recording], get_key: Callable[[Recording], Key]
) -> dict[Key, list[Recording]]:
    """Return `recordings` by `get_key(recording)`, in their order."""
    groups = defaultdict(list)
    for recording in recordings:
        groups[get_key(recording)].append(recording)
    return dict(groups)
