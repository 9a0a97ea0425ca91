"""Clips and data sets. These are plain classes, since there may be millions of clips."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from asc_pipeline.errors import InputError
from asc_pipeline.formatting import format_names
from asc_pipeline.schemas.base import Schema, Seconds, Task

MAX_CLIP_COUNT = 5_000_000
MAX_CLASS_COUNT = 1_000
MAX_UNREADABLE_FRACTION = 0.25  # More suggests a problem with the data set, not its files.
REPAIRED_KEY_SUFFIX = "/mended"  # Stored in clip keys


class FileInfo(NamedTuple):
    """A file's metadata, from a listing or a stat call."""

    url: str
    size: int
    stat_signature: str  # Differs whenever the bytes may; empty if the storage cannot tell.
    changed_at: float  # Seconds since the epoch


class AudioMetadata(NamedTuple):
    """The properties of a file that decoding determines."""

    repaired: bool  # Its audio is not simply what a decoder gives; see `Clip.key`.
    note: str  # What was wrong with it, if anything
    lowest_hz: int  # Nearly all its energy is above this; 0 at ordinary sample rates
    sample_rate: int
    # Similar for duplicates in any format; empty for silence; None if it was not computed
    acoustic_fingerprint: str | None

    def to_text(self) -> str:
        """Serialise for the metadata cache."""
        fingerprint = "?" if self.acoustic_fingerprint is None else self.acoustic_fingerprint
        return f"{self.repaired:d}|{self.lowest_hz}|{self.sample_rate}|{fingerprint}|{self.note}"

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Parse the result of `to_text`."""
        repaired, lowest_hz, rate, fingerprint, note = text.split("|", 4)
        return cls(
            repaired == "1",
            note,
            int(lowest_hz),
            int(rate),
            None if fingerprint == "?" else fingerprint,
        )


class Event(NamedTuple):
    """A label with a start and an end in its file. An empty label marks unannotated time."""

    start: Seconds
    end: Seconds
    label: str


class AnnotatedRange(NamedTuple):
    """A time range of a file, in which the labels of `classes` are complete."""

    start: Seconds
    end: Seconds
    classes: tuple[str, ...]


class Clip(NamedTuple):
    """A file, or a time range of one. The last three fields are set when the file is read."""

    path: str  # As the user knows it, and free of credentials
    file: FileInfo
    label: str | None = None
    group: str | None = None
    start: Seconds | None = None
    end: Seconds | None = None
    extra_columns: Mapping[str, str] = {}  # A table's other columns
    tested_in: tuple[str, ...] = ()  # The user's folds
    trained_in: tuple[str, ...] | None = None  # By default, every fold that does not test it
    test_only: bool = False  # Kept out of the final model too
    row: int | None = None  # In its table
    tags: tuple[str, ...] | None = None  # For tags and events, `label` joins their names.
    events: tuple[Event, ...] | None = None
    annotated: tuple[tuple[Seconds, Seconds], ...] = ()  # If only some of its time is
    is_block: bool = False  # Of a long recording, whose blocks may be in different folds
    model_labelled: bool = False  # A model gave its labels, so it is trained on but never scored.
    complete_for: tuple[str, ...] | None = None  # For tags: the classes that were checked, or all
    partly_annotated: tuple[AnnotatedRange, ...] = ()  # For events: adds to `annotated`, by class
    content_hash: str = ""  # The hash of the file's bytes
    repaired: bool = False  # See `AudioMetadata`.
    duplicate_of: str = ""  # The least hash among files with the same audio, if there are others

    def with_content_hash(self, content_hash: str, repaired: bool) -> Clip:
        """Return a copy with these two fields replaced, in a third of the time of `_replace`."""
        return Clip(*self[:-3], content_hash, repaired, self.duplicate_of)

    @property
    def key(self) -> str:
        """Return the key of the clip's row in every table.

        Repaired audio has a distinct key, since format 1 stored such files incorrectly decoded.
        """
        if not self.start and self.end is None and not self.repaired:
            return self.content_hash
        suffix = REPAIRED_KEY_SUFFIX if self.repaired else ""
        return f"{self.content_hash}/{self.start or 0.0!r}/{self.end!r}{suffix}"

    @property
    def recording(self) -> str:
        """Return an ID that a recording's duplicates share in any format. A block has its own."""
        recording_hash = self.duplicate_of or self.content_hash
        return f"{recording_hash}/{self.start}" if self.is_block else recording_hash

    @property
    def classes(self) -> tuple[str, ...]:
        """Return its label, its tags, or the labels of its events."""
        if self.events is not None:
            return tuple(sorted({event.label for event in self.events} - {""}))
        return self.tags if self.tags is not None else (self.label,) if self.label else ()


class Skipped(Schema):
    """A file, or a row of a table, that was excluded, and the reason."""

    path: str
    reason: str
    start: Seconds | None = None
    end: Seconds | None = None
    row: int | None = None

    @classmethod
    def from_clip(cls, clip: Clip, reason: str) -> Self:
        """Create the entry for `clip`."""
        return cls(path=clip.path, reason=reason, start=clip.start, end=clip.end, row=clip.row)

    @property
    def location(self) -> str:
        """Return the path, time range and row, as in "a.wav, 1–4 s (row 7)"."""
        end = "end" if self.end is None else f"{self.end:g} s"
        times = f", {self.start or 0:g}–{end}" if self.start or self.end else ""
        return self.path + times + (f" (row {self.row})" if self.row else "")


@dataclass(frozen=True)
class Dataset:
    """Immutable clips, with the diagnostics and skipped entries from loading them."""

    name: str
    clips: Sequence[Clip]
    grouping: str = "file"  # What the groups are, in words
    skipped: tuple[Skipped, ...] = ()
    notes: tuple[str, ...] = ()
    unreadable_count: int = 0  # How many of the skipped are missing or corrupt files
    score_columns: tuple[str, ...] = ()  # Extra columns that scores are always broken down by
    columns: Mapping[str, str] = field(default_factory=dict)  # A table's headings, by role
    task: Task = "classes"

    @property
    def classes(self) -> list[str]:
        """Return the sorted class names of all clips."""
        return sorted({label for clip in self.clips for label in clip.classes})

    def with_clips(self, clips: Iterable[Clip]) -> Self:
        """Return a copy with `clips` instead of its own."""
        return replace(self, clips=list(clips))

    def with_notes(self, *notes: str) -> Self:
        """Return a copy with `notes` appended."""
        return replace(self, notes=(*self.notes, *notes))

    def exclude_clips(
        self, problem: Callable[[Clip], str | None], *, unreadable: bool = True
    ) -> Self:
        """Return a copy in which the clips for which `problem` gives a reason are `skipped`."""
        reasons = list(map(problem, self.clips))
        if not any(reasons):
            return self
        pairs = list(zip(self.clips, reasons, strict=True))
        skipped = [Skipped.from_clip(clip, reason) for clip, reason in pairs if reason]
        return replace(
            self,
            clips=[clip for clip, reason in pairs if not reason],
            skipped=(*self.skipped, *skipped),
            unreadable_count=self.unreadable_count + (len(skipped) if unreadable else 0),
        )

    def check_readable(self, set_aside: int = 0) -> None:
        """Raise `InputError` if too many clips are unreadable, counting `set_aside` others."""
        total = len(self.clips) + self.unreadable_count + set_aside
        if self.unreadable_count > MAX_UNREADABLE_FRACTION * total:
            examples = format_names(
                [f"{entry.location}: {entry.reason}" for entry in reversed(self.skipped)], 3
            )
            raise InputError(
                f"{self.unreadable_count:,} of {total:,} clips cannot be read, more than the "
                f"{MAX_UNREADABLE_FRACTION:.0%} that is allowed: {examples}."
            )


@dataclass(frozen=True)
class Fold:
    """A named split into training and test clips."""

    name: str
    train: list[Clip]
    test: list[Clip]

    @property
    def test_keys(self) -> list[str]:
        """Return the sorted, distinct keys of the test clips."""
        return sorted({clip.key for clip in self.test})


FINAL_FOLD = "final"  # The name of the fold that trains the final model and tests nothing.


class Segment(NamedTuple):
    """A time range, in seconds from the start of its clip, and the starts of its patches."""

    start: Seconds
    end: Seconds
    patches: tuple[Seconds, ...]  # Where each starts, from the start of the segment


class SegmentFeatures(NamedTuple):
    """One segment's patches, or their deep features."""

    segment: Segment
    values: Any  # An array, with a row for each patch
