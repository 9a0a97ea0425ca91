"""Decide which audio is not offered for review: test clips, and what already has a label."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from asc_pipeline.audio.fingerprint_search import get_duration
from asc_pipeline.datasets.corrections.audio_overlap import AudioRange, OverlapIndex, parse_clip_key
from asc_pipeline.datasets.corrections.decisions import Decision
from asc_pipeline.datasets.labels import find_column, normalize_spelling
from asc_pipeline.datasets.recording_identity import Identity, compute_identity
from asc_pipeline.datasets.recording_metadata.header import read_start_time
from asc_pipeline.datasets.recording_metadata.origins import Origins
from asc_pipeline.errors import AscError
from asc_pipeline.experiments.store_history import StoreHistory
from asc_pipeline.inference.model import Model
from asc_pipeline.schemas.base import Seconds
from asc_pipeline.schemas.clips import Clip
from asc_pipeline.schemas.records import RunRecord, TrainingAudio
from asc_pipeline.schemas.suggestions import Suggestion
from asc_pipeline.storage.filesystem import urls
from asc_pipeline.storage.model_directory import read_training_audio
from asc_pipeline.storage.store import Store

# Audio this near a test clip in its recording is so similar that it would inflate the score.
TEST_MARGIN_SECONDS = 60
NO_AUDIO = TrainingAudio(keys=[], groups=[])


def find_model_run(model: Model | None) -> RunRecord | None:
    """Return the run that `model` was loaded from, or None for an export."""
    if model and model.store and model.directory.startswith(f"{model.store.url}/results/"):
        return model.store.runs.resolve_with_model(model.run)
    return None


class ItemFilter:
    """Filters and identifies the items of one review.

    Args:
        model: Its test clips are never offered.
        decisions: Rows of a review table. Their time ranges are not offered again, unless skipped.
        store: Used if `model` has none.
    """

    def __init__(
        self, model: Model | None, decisions: Sequence[Decision], store: Store | None = None
    ) -> None:
        self.run = find_model_run(model)
        self.history = StoreHistory((model and model.store) or store)
        self.training_audio = (
            read_training_audio(model.directory, model.card) if model else NO_AUDIO
        )
        rows = self.history.migrate_decisions(
            [row for row in decisions if row.decision != "skipped"]
        )
        # A row with no content hash is indexed by its path.
        self._decided = OverlapIndex(
            (AudioRange(row.content or row.path, row.start, row.end) for row in rows),
            {row.content: row.fingerprint for row in rows if row.content and row.fingerprint},
        )
        self._trained = self._index_audio(self.training_audio, 0)
        self._held_out = self._index_audio(self.held_out_audio, TEST_MARGIN_SECONDS)
        held_out_groups = set(map(normalize_spelling, self.held_out_audio.groups))
        training_groups = set(map(normalize_spelling, self.training_audio.groups))
        self._test_groups = held_out_groups - training_groups
        self._identities: dict[str, Identity] = {}

    @cached_property
    def held_out_audio(self) -> TrainingAudio:
        """The model's test clips. Before format 3, only its run's manifest lists them."""
        if self.training_audio.held_out or not self.run:
            return self.training_audio.held_out or NO_AUDIO
        trained_keys = set(self.training_audio.keys)
        manifest_rows = (
            row for rows in self.history.load_manifest(self.run).values() for row in rows
        )
        rows = [row for row in manifest_rows if row["key"] not in trained_keys]
        return TrainingAudio(
            keys=[row["key"] for row in rows], groups=[row["group"] for row in rows if row["group"]]
        )

    def is_decided(
        self, url: str, identity: Identity, start: Seconds | None, end: Seconds | None
    ) -> bool:
        """Return whether a decision overlaps that time range of the recording at `url`."""
        keys = (identity, Identity(urls.redact_url(url)))
        return any(self._decided.find_in_recording(key, start, end) for key in keys)

    def is_known(self, clip: Clip, start: Seconds, end: Seconds) -> bool:
        """Return whether the hash alone shows the range to be decided, trained on or tested."""
        identity = Identity(clip.content_hash)
        return self.is_decided(clip.file.url, identity, start, end) or any(
            index.find_in_recording(identity, start, end)
            for index in (self._trained, self._held_out)
        )

    def is_test_audio(self, clip: Clip, start: Seconds | None, end: Seconds | None) -> bool:
        """Return whether the range is in a test group, or near a test clip in any file."""
        if not self.held_out_audio.keys:
            return False
        in_test_group = normalize_spelling(self._get_group(clip)) in self._test_groups
        return in_test_group or self._shares_audio(self._held_out, clip, start, end)

    def is_training_audio(self, clip: Clip, start: Seconds, end: Seconds) -> bool:
        """Return whether the range overlaps a training clip, in any file or format."""
        return self._shares_audio(self._trained, clip, start, end)

    def identify_clip(self, clip: Clip) -> Identity:
        """Return the identity of the clip's file. It is read only if the store lacks that."""
        if clip.content_hash in self.history.fingerprints:
            return Identity(clip.content_hash, self.history.fingerprints[clip.content_hash])
        if clip.file.url not in self._identities:
            self._identities[clip.file.url] = compute_identity(clip.file, clip.content_hash)
        return self._identities[clip.file.url]

    def describe_item(self, item: Suggestion, clip: Clip) -> Suggestion:
        """Return `item` with the identity, group, site and time of its clip."""
        identity = self.identify_clip(clip)
        fields: dict[str, object] = {**identity._asdict(), "group": self._get_group(clip)}
        with suppress(AscError):  # An unreadable time is no reason to withhold an item.
            origin = Origins().resolve_origin(clip, read_start_time(clip.file))
            fields |= {
                "site": origin.site,
                "time": origin.began.isoformat() if origin.began else "",
            }
        if identity.fingerprint and item.end is not None:
            duration = get_duration(identity.fingerprint)
            fields["end"] = duration if (item.start or 0) < duration < item.end else item.end
        return item.model_copy(update=fields)

    def _get_group(self, clip: Clip) -> str:
        """Return the clip's cell in the column that the run was grouped by, or else its group."""
        heading = self.run.result.columns.get("group") if self.run else None
        column = find_column([clip], heading) if heading else None
        return (clip.extra_columns[column] if column else "") or clip.group or ""

    def _index_audio(self, audio: TrainingAudio, margin_seconds: Seconds) -> OverlapIndex:
        fingerprints = audio.acoustic_fingerprints or (
            self.history.fingerprints if audio.keys else {}
        )
        return OverlapIndex(map(parse_clip_key, audio.keys), fingerprints, margin_seconds)

    def _shares_audio(
        self, index: OverlapIndex, clip: Clip, start: Seconds | None, end: Seconds | None
    ) -> bool:
        return bool(
            index.find_in_recording(self.identify_clip(clip), start, end)
            or index.find_excerpts(clip.file, start, end)
        )
