"""The graph of an experiment, written once for planning and for running.

`build_graph` follows Figure 1 of Zheng et al. (2018), "CNNs-based acoustic scene classification
using multi-spectrogram fusion and label expansions". For each fold:

    patches of each spectrogram
       │ train_network         a basic CNN for each branch
       │ find_superclasses     clusters of the classes that it confuses
       │ expand_labels         the CNN, trained further to predict them too
       │ extract_features      its deep features
       │ fit_pca               pooled over a segment and reduced
       │ fit_svm               all branches, concatenated and classified
       ▼ score_fold
    scores

Augmented samples, flags and the stress test are additions to the paper. A frozen branch loads
pretrained weights in place of training.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple, Protocol

from asc_pipeline.experiments import head_operations, network_operations
from asc_pipeline.experiments.references import (
    AugmentedFeaturesRef,
    FeaturesRef,
    ModelPartRef,
    NetworkRef,
    PatchesRef,
    ProjectionRef,
    Reference,
    ScoresRef,
    SuperclassesRef,
    SvmRef,
    list_ancestors,
)
from asc_pipeline.schemas.clips import FINAL_FOLD
from asc_pipeline.schemas.recipe import EnsembleMember, System

type Calls[K] = Mapping[K, tuple[Any, ...]]


class StepRunner(Protocol):
    """Decides how the graph's operations run: in a plan, in this process, or as Prefect tasks."""

    def run_stage[K: Hashable, R](
        self, title: str, operation: Callable[..., R], calls: Calls[K]
    ) -> dict[K, R]:
        """Return `operation(session, *arguments)` for each of `calls`, under the same key.

        The calls are independent, so they may run concurrently.
        """


class GraphOutputs(NamedTuple):
    """The references from which a run is recorded.

    Attributes:
        scores: The scores of each fold that tests clips.
        final: The parts of the final model, if the run fits one.
    """

    scores: list[ScoresRef]
    final: list[ModelPartRef]

    def list_references(self, patches: PatchesRef) -> list[Reference]:
        """Return every node of the graph that starts at `patches`, in topological order."""
        return list_ancestors([patches, *self.scores, *self.final])


def build_graph(patches: PatchesRef, runner: StepRunner) -> GraphOutputs:
    """Run each stage of the recipe through `runner`, for all the folds of `patches`."""
    if not patches.context.inputs.labelled:
        return GraphOutputs([], [])
    stages = _Stages(patches, runner)

    basic_networks = stages.train_basic_networks()
    superclasses = stages.find_superclasses(basic_networks)
    expanded_networks = stages.expand_labels(superclasses)
    features = stages.extract_features(basic_networks | expanded_networks)

    augmented_features = stages.embed_augmented_samples(features)
    projections = stages.fit_pcas(features, augmented_features)
    svms = stages.fit_svms(projections)
    model_parts = stages.fit_flags(stages.collect_model_parts(svms, features))

    stress_features = stages.embed_stress_test(features)
    scores = stages.score_folds(model_parts, stress_features)
    return GraphOutputs(scores, model_parts.get(FINAL_FOLD, []))


class _NetworkKey(NamedTuple):
    """Identifies a network. `fold` is None for a frozen network, which all folds share."""

    fold: str | None
    member: EnsembleMember

    def without_expansion(self) -> _NetworkKey:
        return _NetworkKey(self.fold, self.member._replace(expanded=False))


class _Stages:
    """The stages of `build_graph`. Each lists the calls of one operation, and runs them."""

    def __init__(self, patches: PatchesRef, runner: StepRunner) -> None:
        self.patches = patches
        self.recipe = patches.context.recipe
        self.fold_plan = patches.context.fold_plan
        self.run_stage = runner.run_stage

        systems = self.recipe.list_systems()
        self.headline = systems[0]
        # The other systems are only scored for comparison, so the final model omits them.
        self.fold_systems = [
            (fold, system)
            for fold in patches.folds
            for system in ([self.headline] if fold == FINAL_FOLD else systems)
        ]
        self.svm_systems = [
            (fold, system) for fold, system in self.fold_systems if system.rule == "svm"
        ]
        self.network_keys = {
            (fold, member): _NetworkKey(
                None if self.recipe.branches[member.branch].frozen else fold, member
            )
            for fold, system in self.fold_systems
            for member in system.members
        }
        self.svm_network_keys = {
            (fold, member): self.network_keys[fold, member]
            for fold, system in self.svm_systems
            for member in system.members
        }

    def train_basic_networks(self) -> dict[_NetworkKey, NetworkRef]:
        """Train the networks without label expansion, and load the frozen ones."""
        calls = {
            key.without_expansion(): (self.patches, key.member.branch, key.fold, key.member.model)
            for key in self.network_keys.values()
        }
        return self.run_stage("Networks", network_operations.train_network, calls)

    def find_superclasses(
        self, basic_networks: Mapping[_NetworkKey, NetworkRef]
    ) -> dict[_NetworkKey, SuperclassesRef]:
        """Cluster the confusions of the networks whose labels are to be expanded."""
        calls = {
            key: (basic_networks[key.without_expansion()],)
            for key in self.network_keys.values()
            if key.member.expanded
        }
        return self.run_stage("Super-classes", network_operations.find_superclasses, calls)

    def expand_labels(
        self, superclasses: Mapping[_NetworkKey, SuperclassesRef]
    ) -> dict[_NetworkKey, NetworkRef]:
        """Train those networks further, on classes and super-classes."""
        calls = {key: (reference,) for key, reference in superclasses.items()}
        title = "Training with label expansion"
        return self.run_stage(title, network_operations.expand_labels, calls)

    def extract_features(
        self, networks: Mapping[_NetworkKey, NetworkRef]
    ) -> dict[_NetworkKey, FeaturesRef]:
        """Embed every clip with each network that a system uses."""
        calls = {key: (networks[key],) for key in self.network_keys.values()}
        return self.run_stage("Deep features", network_operations.extract_features, calls)

    def embed_augmented_samples(
        self, features: Mapping[_NetworkKey, FeaturesRef]
    ) -> dict[str | None, AugmentedFeaturesRef]:
        """Embed the augmented samples, in one pass for each fold and one for frozen networks."""
        features_by_fold: dict[str | None, list[FeaturesRef]] = defaultdict(list)
        if self.fold_plan.robustness:
            for key in dict.fromkeys(self.svm_network_keys.values()):
                features_by_fold[key.fold].append(features[key])
        calls = {fold: (references,) for fold, references in features_by_fold.items()}
        return self.run_stage("Augmented samples", head_operations.embed_copies, calls)

    def fit_pcas(
        self,
        features: Mapping[_NetworkKey, FeaturesRef],
        augmented_features: Mapping[str | None, AugmentedFeaturesRef],
    ) -> dict[tuple[str, EnsembleMember], ProjectionRef]:
        """Fit a PCA to each fold of each network that an SVM uses."""
        calls = {
            (fold, member): (features[key], fold, augmented_features.get(key.fold))
            for (fold, member), key in self.svm_network_keys.items()
        }
        return self.run_stage("PCA", head_operations.fit_pca, calls)

    def fit_svms(
        self, projections: Mapping[tuple[str, EnsembleMember], ProjectionRef]
    ) -> dict[tuple[str, System], SvmRef]:
        """Fit each fold's SVMs."""
        calls = {
            (fold, system): ([projections[fold, member] for member in system.members],)
            for fold, system in self.svm_systems
        }
        return self.run_stage("SVMs", head_operations.fit_svm, calls)

    def collect_model_parts(
        self,
        svms: Mapping[tuple[str, System], SvmRef],
        features: Mapping[_NetworkKey, FeaturesRef],
    ) -> dict[str, list[ModelPartRef]]:
        """Return each fold's SVMs, followed by the networks that vote without an SVM."""
        model_parts: dict[str, list[ModelPartRef]] = {fold: [] for fold in self.patches.folds}
        for (fold, _), svm in svms.items():
            model_parts[fold].append(svm)
        voters = dict.fromkeys(
            (fold, member)
            for fold, system in self.fold_systems
            if system.rule != "svm"
            for member in system.members
        )
        for fold, member in voters:
            model_parts[fold].append(features[self.network_keys[fold, member]])
        return model_parts

    def fit_flags(
        self, model_parts: dict[str, list[ModelPartRef]]
    ) -> dict[str, list[ModelPartRef]]:
        """Return each fold's parts with its flags appended, if the recipe has flags."""
        if not self.recipe.flags:
            return model_parts
        calls = {fold: (parts,) for fold, parts in model_parts.items()}
        flags = self.run_stage("Flags", head_operations.fit_flags, calls)
        return {fold: [*parts, flags[fold]] for fold, parts in model_parts.items()}

    def embed_stress_test(
        self, features: Mapping[_NetworkKey, FeaturesRef]
    ) -> AugmentedFeaturesRef | None:
        """Embed the stress test once for all folds, if all the headline's networks are frozen.

        Otherwise `score_fold` embeds each fold's clips with that fold's networks.
        """
        frozen_keys = [_NetworkKey(None, member) for member in self.headline.members]
        if not self.fold_plan.stress_test_keys or not all(key in features for key in frozen_keys):
            return None
        calls = {None: ([features[key] for key in frozen_keys],)}
        return self.run_stage("Stress test", head_operations.embed_stressed, calls)[None]

    def score_folds(
        self,
        model_parts: Mapping[str, list[ModelPartRef]],
        stress_features: AugmentedFeaturesRef | None,
    ) -> list[ScoresRef]:
        """Score each fold that has test clips."""
        calls = {
            fold: (parts, stress_features)
            for fold, parts in model_parts.items()
            if fold != FINAL_FOLD
        }
        return list(self.run_stage("Scoring folds", head_operations.score_fold, calls).values())
