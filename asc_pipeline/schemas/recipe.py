"""A recipe: the branches, and how they are trained and fused."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from asc_pipeline.schemas.base import Name, Schema, Seconds, Task
from asc_pipeline.schemas.networks import BranchConfig, LabelExpansionConfig, TrainingConfig
from asc_pipeline.schemas.spectrograms import (
    AudioConfig,
    CqtConfig,
    MfccConfig,
    SpectrogramConfig,
    VariantsConfig,
)

# Above these limits, libsvm's kernel matrix or its number of class pairs is too large.
MAX_PAIRWISE_ROW_COUNT = 10_000
MAX_PAIRWISE_CLASS_COUNT = 100
# A system that fuses all of more branches than this is named `all`.
MAX_NAMED_BRANCH_COUNT = 4

FusionRule = Literal["patch", "vote", "softmax", "svm"]


class FoldsConfig(Schema):
    """Cross-validation, for data sets that have no predefined folds."""

    count: int = Field(5, ge=2, le=100)
    seed: int = Field(0, ge=0)


class PoolingConfig(Schema):
    """How the deep features of a segment's patches become one vector."""

    method: Literal["concatenate", "mean", "mean-max"] = "concatenate"
    orders: int = Field(1, ge=1, le=64, description="Random orders per training segment")
    root: bool = Field(False, description="Take signed square roots")
    standardise: bool = Field(False, description="Give features, then branches, equal variance")
    step: Seconds | None = Field(None, gt=0, description="For events, the seconds per vector")

    @model_validator(mode="after")
    def _check_orders(self) -> Self:
        if self.orders > 1 and self.method != "concatenate":
            raise ValueError("orders apply to the method concatenate only")
        return self


class PcaConfig(Schema):
    """The dimensionality reduction of each branch's pooled features."""

    variance: float = Field(0.99, gt=0, le=1)
    components: int | None = Field(None, ge=1, description="The maximum for each branch")
    from_rows: int = Field(0, ge=0, description="With fewer training rows, only standardise")


class SvmConfig(Schema):
    """The linear SVM that classifies the concatenated branches."""

    c: float = Field(1.0, gt=0, le=1e6)
    scheme: Literal["pairs", "rest"] = Field("pairs", description="One-vs-one or one-vs-rest")
    balanced: bool = Field(False, description="Weight each class equally, whatever its size")
    loss: Literal["hinge", "squares"] = Field(
        "hinge", description="With `squares`, a least-squares SVM; it needs the scheme `rest`"
    )

    @model_validator(mode="before")
    @classmethod
    def _select_hinge_loss_for_pairs(cls, fields: Any) -> Any:
        """Set the loss, so that `--set svm.scheme=pairs` is valid whatever the recipe's loss."""
        is_pairwise = isinstance(fields, dict) and fields.get("scheme") == "pairs"
        return fields | {"loss": "hinge"} if is_pairwise else fields

    @model_validator(mode="after")
    def _check_loss(self) -> Self:
        if self.loss == "squares" and self.scheme != "rest":
            raise ValueError("the loss squares needs scheme: rest")
        return self


class RobustnessConfig(Schema):
    """Device augmentation: the head also trains on samples that simulate other recorders."""

    copies: int = Field(3, ge=1, le=24, description="Augmented samples per segment")
    seconds: Seconds = Field(5, ge=0.1, description="The maximum length of a sample")
    weight: float = Field(0.25, gt=0, le=1, description="Of a sample; an original has 1")
    most_clips: int = Field(1000, ge=1, description="The maximum augmented clips per fold")

    def get_variants(self) -> VariantsConfig:
        """Return the settings that generate the augmented samples."""
        return VariantsConfig(kind="recorders", count=self.copies, seconds=self.seconds)


class FlagsConfig(Schema):
    """The rejection of segments that are silent or unlike the training data."""

    unfamiliar: float = Field(
        0.025,
        ge=0,
        le=0.5,
        description="The fraction of ordinary unseen audio to flag; 0 disables it",
    )


class DetectionConfig(Schema):
    """The detector, which replaces the SVM for tags and events."""

    components: int = Field(256, ge=1, description="The maximum PCA size of each branch")
    penalty: float = Field(1, gt=0, description="Scales the penalty on large weights")
    step: Seconds = Field(0.25, ge=0.05, le=0.5, description="The time resolution of events")


class EnsembleMember(NamedTuple):
    """One network of a branch."""

    branch: str
    model: int = 1  # From 1 to `training.models`
    expanded: bool = False  # Whether it is trained with label expansion

    @property
    def name(self) -> str:
        """Return a name such as `stft`, `stft-2` or `stft-le`."""
        model_suffix = f"-{self.model}" if self.model > 1 else ""
        return f"{self.branch}{model_suffix}{'-le' if self.expanded else ''}"


class System(NamedTuple):
    """A set of networks and the rule that fuses them. A run scores each of its systems."""

    name: str
    rule: FusionRule
    members: tuple[EnsembleMember, ...]


class Recipe(Schema):
    """The branches of a model, and how they are trained and fused."""

    description: str = ""
    task: Task = Field("classes", description="A run sets it, from its data or from --task")
    seed: int = Field(0, ge=0, lt=2**32)
    audio: AudioConfig = AudioConfig()
    folds: FoldsConfig = FoldsConfig()
    spectrograms: dict[Name, SpectrogramConfig] = {}
    branches: dict[Name, BranchConfig] = Field(min_length=1)
    training: TrainingConfig = TrainingConfig()
    label_expansion: LabelExpansionConfig | None = None
    pooling: PoolingConfig = PoolingConfig()
    pca: PcaConfig | None = PcaConfig()
    svm: SvmConfig | None = SvmConfig()
    robustness: RobustnessConfig | None = None
    flags: FlagsConfig | None = FlagsConfig()
    detection: DetectionConfig = DetectionConfig()
    stress_test: int = Field(
        60, ge=0, le=10_000, description="Test clips to score again with simulated recorders"
    )
    fusions: list[list[Name]] = Field(
        [], description="The branches of each SVM, by default all. The first is the headline"
    )

    @model_validator(mode="after")
    def _check_branches(self) -> Self:
        for name, branch in self.branches.items():
            if branch.spectrogram and branch.spectrogram not in self.spectrograms:
                raise ValueError(
                    f"branches.{name} uses the spectrogram {branch.spectrogram!r}, "
                    f"but there are only {', '.join(self.spectrograms) or 'none'}"
                )
            if branch.frozen and not self.svm:
                raise ValueError(f"branches.{name} is frozen, so it needs an svm as its head")
        for fusion in self.fusions if self.svm else []:
            if not fusion or len(set(fusion) & set(self.branches)) < len(fusion):
                raise ValueError(
                    f"fusions lists {fusion}; expected some of {', '.join(self.branches)}, "
                    "once each"
                )
        return self

    @model_validator(mode="after")
    def _check_label_expansion(self) -> Self:
        if self.label_expansion and not self.training.validation:
            raise ValueError("label_expansion needs training.validation, for its confusion matrix")
        return self

    @model_validator(mode="after")
    def _check_spectrograms(self) -> Self:
        for name, spectrogram in self.spectrograms.items():
            sample_rate = spectrogram.sample_rate or self.audio.sample_rate
            if isinstance(spectrogram, CqtConfig) and spectrogram.highest_hz > sample_rate / 2:
                raise ValueError(
                    f"spectrograms.{name} reaches {spectrogram.highest_hz:.0f} Hz, above half the "
                    f"sample rate of {sample_rate}; use fewer bins or a higher rate"
                )
            if isinstance(spectrogram, MfccConfig) and spectrogram.coefficients > spectrogram.bands:
                raise ValueError(f"spectrograms.{name} has more coefficients than bands")
        return self

    @property
    def declared_task(self) -> Task | None:
        """Return `task`, or None if it is the default, with which a recipe serves any task."""
        return None if self.task == type(self).model_fields["task"].default else self.task

    def get_used_spectrograms(self) -> dict[str, SpectrogramConfig]:
        """Return the spectrograms that a branch reads, by name."""
        names = filter(None, (branch.spectrogram for branch in self.branches.values()))
        return {name: self.spectrograms[name] for name in names}

    def list_members(self, branch: str, *, expanded: bool = False) -> tuple[EnsembleMember, ...]:
        """Return the networks of `branch`: one if it is frozen, or else `training.models`."""
        if self.branches[branch].frozen:
            return (EnsembleMember(branch),)
        model_numbers = range(1, self.training.models + 1)
        return tuple(EnsembleMember(branch, number, expanded) for number in model_numbers)

    def list_systems(self) -> list[System]:
        """Return every system that a run scores, with the headline first."""
        systems: dict[tuple[FusionRule, tuple[EnsembleMember, ...]], System] = {}
        for expanded in (True, False) if self.label_expansion else (False,):
            for rule, branches in self._iterate_fusions():
                members = tuple(
                    member
                    for branch in branches
                    for member in self.list_members(branch, expanded=expanded)
                )
                systems.setdefault((rule, members), self.create_system(rule, members))
        return list(systems.values())

    def create_system(self, rule: FusionRule, members: tuple[EnsembleMember, ...]) -> System:
        """Create a system with a name such as `stft+cqt/svm-le`."""
        branches = list(dict.fromkeys(member.branch for member in members))
        branch_names = (
            "all"
            if len(self.branches) == len(branches) > MAX_NAMED_BRANCH_COUNT
            else "+".join(branches)
        )
        suffix = "-le" if any(member.expanded for member in members) else ""
        return System(f"{branch_names}/{rule}{suffix}", rule, members)

    def _iterate_fusions(self) -> Iterator[tuple[FusionRule, list[str]]]:
        """Yield the rule and the branch names of each system, the headline first."""
        trained_branches = [name for name, branch in self.branches.items() if not branch.frozen]
        if self.svm:
            yield from (("svm", fusion) for fusion in self.fusions or [list(self.branches)])
        else:
            yield "softmax", trained_branches
        # Voting needs one label per clip. This module is below `ProblemType`, so it tests `task`.
        for name in trained_branches if self.task == "classes" else ():
            yield "patch", [name]
            yield "vote", [name]
