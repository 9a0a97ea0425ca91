"""What the tasks take and return: references to results in the store, which hold no arrays.

They are plain classes, because Prefect would traverse a model or a dataclass in search of other
tasks' results.
"""

from collections.abc import Mapping, Sequence, Set

from asc_pipeline.experiments.context import ExperimentContext
from asc_pipeline.experiments.steps.scoring import FoldModels
from asc_pipeline.extraction.embedders import NetworkEmbedder
from asc_pipeline.extraction.materialization import ComputedKeys
from asc_pipeline.extraction.session import StepResult
from asc_pipeline.schemas.clips import FINAL_FOLD, Dataset
from asc_pipeline.schemas.recipe import EnsembleMember, System
from asc_pipeline.schemas.records import Artifact


class Reference:
    """A node of the experiment's graph: the result of a cached step, or the rows of a table.

    Attributes:
        stage: The stage that its work is counted under, such as `train`.
        title: Its name in progress messages and in Prefect, such as `train fold-2/cqt`.
        context: The experiment that it belongs to.
        sources: The references that it was computed from.
        step_result: The result, if it is a step's.
        computed_keys: The keys of the clips whose rows were computed, if it is a table's.
        seconds: The time that computing it took.
    """

    stage: str
    title: str
    context: ExperimentContext
    sources: Sequence[Reference] = ()
    step_result: StepResult | None = None
    computed_keys: Set[str] = frozenset()
    seconds: float = 0

    @property
    def reused(self) -> bool:
        """Whether the store already had all of it."""
        return not self.computed_keys and not (self.step_result and self.step_result.computed)

    def __repr__(self) -> str:
        return f"<{self.title}>"


class PatchesRef(Reference):
    """A data set's readable clips, with their patches in the store."""

    stage = "patches"

    def __init__(self, context: ExperimentContext, computed_keys: Set[str], seconds: float) -> None:
        self.title = f"patches {context.inputs.name}"
        self.context = context
        self.computed_keys = computed_keys
        self.seconds = seconds
        if context.inputs.labelled:
            # The run's record must list this artifact, but finding duplicates is not counted as
            # work: even a plan does it.
            self.step_result = context.fold_plan.duplicates._replace(computed=False)

    @property
    def dataset(self) -> Dataset:
        """The readable clips."""
        return self.context.dataset

    @property
    def folds(self) -> list[str]:
        """The names of the folds. The last, `final`, trains the final model and tests nothing."""
        return list(self.context.fold_plan.folds)

    @property
    def branches(self) -> list[str]:
        """The names of the recipe's branches."""
        return list(self.context.recipe.branches)


class StepRef(Reference):
    """The result of a cached step. `fold` is None if the result is the same for every fold."""

    step_result: StepResult

    def __init__(
        self, title: str, sources: Sequence[Reference], step_result: StepResult, fold: str | None
    ) -> None:
        self.stage = step_result.step.stage
        self.title = title
        self.context = sources[0].context
        self.sources = sources
        self.step_result = step_result
        self.seconds = step_result.seconds
        self.fold = fold

    @property
    def artifact(self) -> Artifact:
        """The stored result. In a plan, a placeholder if it is yet to be computed."""
        return self.step_result.artifact

    @property
    def metadata(self) -> Mapping[str, object]:
        """The JSON values that the step stored beside its arrays."""
        return self.artifact.metadata


class NetworkRef(StepRef):
    """A branch's network: trained on a fold or, with no fold, pretrained."""

    def __init__(
        self,
        title: str,
        source: Reference,
        step_result: StepResult,
        fold: str | None,
        member: EnsembleMember,
    ) -> None:
        super().__init__(title, [source], step_result, fold)
        self.member = member


class SuperclassesRef(StepRef):
    """The super-classes of a basic network's confusions.

    `of_class` holds each class's super-class index, and is empty if there was nothing to cluster.
    """

    def __init__(self, title: str, network: NetworkRef, step_result: StepResult) -> None:
        super().__init__(title, [network], step_result, network.fold)
        self.network = network
        # A placeholder has no metadata. The default makes a plan count the second training.
        self.of_class: tuple[int, ...] = tuple(self.artifact.metadata.get("superclasses", [0]))


class FeaturesRef(Reference):
    """A network's deep features of every clip."""

    stage = "embed"

    def __init__(
        self,
        title: str,
        network: NetworkRef,
        embedder: NetworkEmbedder,
        computed_keys: Set[str],
        seconds: float,
    ) -> None:
        self.title = title
        self.context = network.context
        self.sources = [network]
        self.computed_keys = computed_keys
        self.seconds = seconds
        self.network = network
        self.embedder = embedder
        self.member = network.member
        self.fold = network.fold


class AugmentedFeaturesRef(Reference):
    """Some networks' deep features of augmented samples, or of the stress test's audio."""

    stage = "augment"

    def __init__(
        self,
        title: str,
        features: Sequence[FeaturesRef],
        clip_keys_by_table: Mapping[str, Set[str]],
        computed_keys_by_table: ComputedKeys,
        seconds: float,
    ) -> None:
        self.title = title
        self.context = features[0].context
        self.sources = features
        self.computed_keys = set().union(*computed_keys_by_table.values())
        self.seconds = seconds
        self.features = features
        self.clip_keys_by_table = clip_keys_by_table
        self.computed_keys_by_table = computed_keys_by_table

    def has_rows(self, table_key: str, clip_keys: Sequence[str]) -> bool:
        """Return whether it includes a row of that table for each of `clip_keys`."""
        return set(clip_keys) <= self.clip_keys_by_table.get(table_key, set())


class ProjectionRef(StepRef):
    """The PCA of a fold's deep features from one network."""

    fold: str

    def __init__(
        self,
        title: str,
        features: FeaturesRef,
        augmented_features: AugmentedFeaturesRef | None,
        step_result: StepResult,
        fold: str,
    ) -> None:
        super().__init__(title, [augmented_features or features, features], step_result, fold)
        self.features = features


class SvmRef(StepRef):
    """A fold's SVM on the concatenated projections of some networks."""

    def __init__(
        self,
        title: str,
        projections: Sequence[ProjectionRef],
        step_result: StepResult,
        system: System,
    ) -> None:
        super().__init__(title, projections, step_result, projections[0].fold)
        self.projections = projections
        self.system = system


class FlagsRef(StepRef):
    """A fold's thresholds for silent and unfamiliar audio, on the networks of one system."""

    def __init__(
        self,
        title: str,
        sources: Sequence[Reference],
        step_result: StepResult,
        fold: str,
        system: System,
    ) -> None:
        super().__init__(title, sources, step_result, fold)
        self.system = system


ModelPartRef = SvmRef | FeaturesRef | FlagsRef


class ScoresRef(StepRef):
    """Each system's scores for a fold's test clips.

    Attributes:
        fold_models: Everything that was fitted to the fold.
        systems: The systems that were scored, with the headline first.
        clip_keys: The keys of the scored clips, in the order of the stored rows.
        stressed: The headline's scores in the stress test, if it includes clips of this fold.
    """

    fold: str

    def __init__(
        self,
        title: str,
        sources: Sequence[Reference],
        step_result: StepResult,
        fold: str,
        *,
        fold_models: FoldModels,
        systems: Sequence[System],
        clip_keys: Sequence[str],
        stressed: ScoresRef | None = None,
    ) -> None:
        super().__init__(title, [*sources, stressed] if stressed else sources, step_result, fold)
        self.fold_models = fold_models
        self.systems = systems
        self.clip_keys = clip_keys
        self.stressed = stressed


def format_title(stage: str, fold: str | None, *subjects: str) -> str:
    """Return a reference's title, such as `train fold-2/cqt`, `score fold-2` or `embed cqt`."""
    if fold is not None:
        subjects = (fold if fold == FINAL_FOLD else f"fold-{fold}", *subjects)
    return f"{stage} {'/'.join(subjects)}"


def list_ancestors(references: Sequence[Reference]) -> list[Reference]:
    """Return `references` and all their transitive sources, each once, in topological order."""
    visited: dict[Reference, None] = {}

    def visit_reference(reference: Reference) -> None:
        if reference not in visited:
            for source in reference.sources:
                visit_reference(source)
            visited[reference] = None

    for reference in references:
        visit_reference(reference)
    return list(visited)
