"""Assemble the references of one fold into the systems that they make up."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from asc_pipeline.errors import InputError
from asc_pipeline.experiments.context import ExperimentContext
from asc_pipeline.experiments.references import FeaturesRef, FlagsRef, ModelPartRef, SvmRef
from asc_pipeline.experiments.steps.scoring import FoldModels
from asc_pipeline.extraction.embedders import SignalStatisticsEmbedder
from asc_pipeline.schemas.recipe import EnsembleMember, System


class AssembledFold(NamedTuple):
    """The model parts of one fold.

    Attributes:
        name: The fold's name.
        models: Everything that was fitted to the fold.
        systems: The headline, then the recipe's other systems in its order, then any others.
        features: The deep features of each network that a system uses.
    """

    name: str
    models: FoldModels
    systems: list[System]
    features: dict[EnsembleMember, FeaturesRef]


def assemble_fold(parts: Sequence[ModelPartRef]) -> AssembledFold:
    """Collect the models in `parts`, and find the systems that can be scored with them.

    Raises:
        InputError: If the parts are of several folds, make up no system that labels a clip, or
            include flags that were fitted to another headline.
    """
    context, recipe = parts[0].context, parts[0].context.recipe
    fold_name = resolve_single_fold(context, [part.fold for part in parts])
    svms = [part for part in parts if isinstance(part, SvmRef)]
    projections = [projection for svm in svms for projection in svm.projections]
    features = {projection.features.member: projection.features for projection in projections}
    features |= {part.member: part for part in parts if isinstance(part, FeaturesRef)}

    svm_systems = [svm.system for svm in svms]
    recipe_systems = [
        system
        for system in recipe.list_systems()
        if system in svm_systems
        or (system.rule != "svm" and set(system.members) <= features.keys())
    ]
    # The headline is an SVM if there is one, and never the accuracy of single patches.
    headline_candidates = [
        *(system for system in recipe_systems if system in svm_systems),
        *svm_systems,
        *(system for system in recipe_systems if system.rule != "patch"),
    ]
    if not headline_candidates:
        raise InputError(f"Expected parts that include a system that labels clips, got {parts}.")
    headline = headline_candidates[0]
    flags = next((part for part in parts if isinstance(part, FlagsRef)), None)
    if flags and flags.system != headline:
        raise InputError(f"Expected flags fitted to {headline.name}, got {flags.system.name}'s.")

    models = FoldModels(
        classes=context.fold_plan.training_sets[fold_name].classes,
        pooling=recipe.pooling,
        spectrogram_names={name: branch.spectrogram for name, branch in recipe.branches.items()},
        networks={member: features[member].network.artifact for member in features},
        embedders={member: features[member].embedder for member in features},
        projections={projection.features.member: projection.artifact for projection in projections},
        heads={svm.system.name: svm.artifact for svm in svms},
        statistics_embedder=SignalStatisticsEmbedder.from_audio_config(recipe.audio),
        rejection_model=flags.artifact if flags else None,
        task=recipe.task,
    )
    systems = list(dict.fromkeys([headline, *recipe_systems, *svm_systems]))
    return AssembledFold(fold_name, models, systems, features)


def resolve_single_fold(context: ExperimentContext, folds: Iterable[str | int | None]) -> str:
    """Return the one fold that `folds` names, ignoring None.

    Raises:
        InputError: If it names none or several. Parts of different folds must never be combined,
            because each was fitted to the other's test clips.
    """
    fold_names = sorted({str(fold) for fold in folds if fold is not None})
    if len(fold_names) > 1:
        raise InputError(f"Expected parts of one fold, got those of {' and '.join(fold_names)}.")
    return context.resolve_fold_name(fold_names[0] if fold_names else None)
