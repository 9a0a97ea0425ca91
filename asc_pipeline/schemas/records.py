"""The JSON records of a store and of an exported model.

A field's alias is its stored name, and must not change. A new field needs a default that means
the earlier behaviour; earlier releases of the same format then ignore it.
"""

from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, computed_field

from asc_pipeline.schemas.base import Plugin, Schema, Task
from asc_pipeline.schemas.clips import Segment
from asc_pipeline.schemas.networks import NetworkConfig
from asc_pipeline.schemas.recipe import (
    FusionRule,
    PcaConfig,
    PoolingConfig,
    Recipe,
    RobustnessConfig,
    SvmConfig,
)
from asc_pipeline.schemas.results import Result
from asc_pipeline.schemas.spectrograms import AudioConfig, SpectrogramConfig

FORMAT_VERSION = 3  # Of stores and of exported models


class Record(Schema):
    """A stored schema, which is constructed by Python names and serialised by aliases."""

    model_config = ConfigDict(validate_by_name=True)


class Blob(Record):
    """A reference to a file, with its expected digest and size in bytes."""

    path: str = Field(description="Relative to the store, or to a model directory")
    digest: str
    size: int


class Artifact(Record):
    """The result of a step: arrays in a safetensors file, and JSON metadata."""

    stage: str
    key: str
    blob: Blob
    metadata: dict[str, Any] = Field(alias="facts")


class ShardRecord(Record):
    """The commit record of a shard.

    Clip `keys[i]` starts at patch `offsets[i]`, and has the segments `layouts[layout_indices[i]]`.
    """

    shape: tuple[int, ...]
    keys: list[str]
    offsets: list[int] = Field(alias="firsts")
    layout_indices: list[int] = Field(alias="layout")
    layouts: list[tuple[Segment, ...]]
    metadata_digests: dict[str, str] = Field(
        default={}, alias="documents", description="Of its other files, by path; empty in format 1"
    )
    replaces: dict[str, int] = Field({}, description="The offset of each shard merged into it")


class BatchRecord(Record):
    """What `gc` must keep for a batch directory."""

    directory: str = Field(alias="folder")
    host: str = Field(description="The host name, if the directory is on a local disk")
    runs: list[str] = Field(description="The runs whose predictions it holds")
    tables: list[str]
    content_hashes: list[str] = Field(
        alias="contents", description="Its recordings' content hashes"
    )


class MetadataCacheRecord(Record):
    """Entries of a metadata cache, such as content hashes by stat signature."""

    entries: dict[str, str] = Field(alias="answers")


class RunRecord(Record):
    """A finished run. `gc` keeps what its `tables`, `artifacts` and `files` reference."""

    name: str
    number: int
    created: datetime
    scope: Literal["features", "archive", "folds", "all"]
    data: str
    recipe: Recipe
    signature: str = Field(description="The digest of all inputs of the result")
    versions: dict[str, str]
    tables: dict[str, str] = Field(description="Keys, by patches/NAME and embed/FOLD/NETWORK")
    artifacts: list[str] = Field(description="Their records and blobs, as paths in the store")
    files: dict[str, Blob] = Field(description="The manifest, predictions, model and report")
    model_parts: list[Blob] = Field(description="The blobs that the final model consists of")
    result: Result
    options: tuple[tuple[str, str], ...] = Field(
        (), description="The options of `asc run` that repeat it; none before format 3"
    )
    former_model_digests: tuple[str, ...] = Field(
        (), description="Of its model's card before each purge, which promotions may refer to"
    )

    @property
    def reference(self) -> str:
        """Return the run as `NAME@N`."""
        return f"{self.name}@{self.number}"


class LostRunRecord(Record):
    """A tombstone for a corrupt run record, so that the name never resolves to an older run."""

    lost: Literal[True]


class PromotionRecord(Record):
    """One assignment of a run to an alias."""

    run: str = Field(description="Empty if the record was corrupt")
    model: str = Field(description="The digest of the run's model")
    created: datetime
    best: list[str] = Field([], description="Earlier runs of the alias that scored above this one")


class ModelMember(Record):
    """One network of a model, with its optional PCA projection."""

    spectrogram: str | None  # None for an encoder that takes waveforms
    network_config: NetworkConfig = Field(alias="blueprint")
    network: Blob
    projection: Blob | None = None
    patch_seconds: float = 0  # Used to compute event times


class ModelParts(Record):
    """Everything that one system needs to classify patches."""

    rule: FusionRule
    classes: tuple[str, ...]
    members: dict[str, ModelMember]
    pooling: PoolingConfig
    svm: Blob | None = None
    flags: Blob | None = None
    task: Task = "classes"  # For tags and events, `svm` holds a detector.

    def list_blobs(self) -> list[Blob]:
        """Return each referenced blob once."""
        member_blobs = [
            blob for member in self.members.values() for blob in (member.network, member.projection)
        ]
        return list(dict.fromkeys(filter(None, [*member_blobs, self.svm, self.flags])))

    def with_blob_paths(self, get_path: Callable[[Blob], str]) -> Self:
        """Return a copy in which each blob has the path `get_path(blob)`."""

        def move_blob(blob: Blob | None) -> Blob | None:
            return blob and blob.model_copy(update={"path": get_path(blob)})

        members = {
            name: member.model_copy(
                update={
                    "network": move_blob(member.network),
                    "projection": move_blob(member.projection),
                }
            )
            for name, member in self.members.items()
        }
        head_blobs = {"svm": move_blob(self.svm), "flags": move_blob(self.flags)}
        return self.model_copy(update={"members": members, **head_blobs})


class TrainingAudio(Record):
    """The clip keys, groups and acoustic fingerprints of a model's training set."""

    keys: list[str]
    groups: list[str]
    acoustic_fingerprints: dict[str, str] | None = Field(
        default=None, alias="signatures", description="By content hash; None in format 1"
    )
    held_out: TrainingAudio | None = Field(
        None, description="Its test clips, which it was not trained on; None before format 3"
    )


class ModelCard(Record):
    """A model's settings and blobs.

    Only `audio`, `spectrograms` and `parts` may affect predictions. A release refuses a model if
    one of them has an unknown field with a non-default value, and ignores other unknown fields.
    """

    model_config = ConfigDict(extra="ignore")  # `defaulted_fields` is stored, but derived.

    format: int = FORMAT_VERSION
    run: str
    audio: AudioConfig
    spectrograms: dict[str, SpectrogramConfig]
    parts: ModelParts = Field(alias="decider")
    training_audio: Blob = Field(alias="seen")
    pca: PcaConfig | None = None  # With the next two, how its head was fitted; None in format 1
    svm: SvmConfig | None = None
    robustness: RobustnessConfig | None = None
    scores: dict[str, float] = {}  # With the next, for an export's README
    weights: list[str] | None = None  # The sources of its pretrained weights
    code: dict[str, str] = Field({}, description="The source of any plugins, by digest")

    @computed_field  # type: ignore[prop-decorator]
    @property
    def defaulted_fields(self) -> list[str]:
        """Return the dotted paths of the prediction settings that have their default values.

        They tell an earlier release which of the fields that it does not know it may ignore.
        """
        non_default_settings = self._dump_prediction_settings(exclude_defaults=True)
        return list(_find_extra_paths(self._dump_prediction_settings(), non_default_settings))

    def find_unsupported_settings(self, stored_card: Mapping[str, Any]) -> list[str]:
        """Return the paths of unknown fields that affect predictions.

        Args:
            stored_card: The JSON object that this card was parsed from.
        """
        known_settings = self._dump_prediction_settings()
        stored_settings = {section: stored_card.get(section) for section in known_settings}
        default_prefixes = tuple(f"{path}." for path in stored_card.get("defaulted_fields", ()))
        return [
            path
            for path in _find_extra_paths(stored_settings, known_settings)
            if not f"{path}.".startswith(default_prefixes)
        ]

    def list_plugins(self) -> list[Plugin]:
        """Return the spectrograms and networks that are implemented by a user's code."""
        networks = (member.network_config.network for member in self.parts.members.values())
        configs = (*self.spectrograms.values(), *networks)
        return [config for config in configs if isinstance(config, Plugin)]

    def _dump_prediction_settings(self, *, exclude_defaults: bool = False) -> dict[str, Any]:
        sections = {"audio", "spectrograms", "parts"}
        return self.model_dump(mode="json", include=sections, exclude_defaults=exclude_defaults)


def _find_extra_paths(tree: object, baseline: object, prefix: str = "") -> Iterator[str]:
    """Yield the dotted paths of the keys in the JSON value `tree` that `baseline` lacks."""
    if isinstance(tree, list) and isinstance(baseline, list):
        tree, baseline = dict(enumerate(tree)), dict(enumerate(baseline))
    if isinstance(tree, dict) and isinstance(baseline, dict):
        for key, value in tree.items():
            if key in baseline:
                yield from _find_extra_paths(value, baseline[key], f"{prefix}{key}.")
            else:
                yield f"{prefix}{key}"
