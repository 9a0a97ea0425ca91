"""The operations from deep features to scores. `network_operations` has those that precede them."""

import time
from collections.abc import Iterable, Sequence, Set
from dataclasses import replace

from asc_pipeline.datasets.splits.targets import find_model_labelled_keys
from asc_pipeline.errors import FileChangedError, InputError
from asc_pipeline.experiments.context import ExperimentContext
from asc_pipeline.experiments.model_parts import AssembledFold, assemble_fold, resolve_single_fold
from asc_pipeline.experiments.references import (
    AugmentedFeaturesRef,
    FeaturesRef,
    FlagsRef,
    ModelPartRef,
    ProjectionRef,
    ScoresRef,
    SvmRef,
    format_title,
)
from asc_pipeline.experiments.steps.fusion import FitPcaStep
from asc_pipeline.experiments.steps.head import create_head_step
from asc_pipeline.experiments.steps.rejection import FitRejectionModelStep
from asc_pipeline.experiments.steps.scoring import ScoreFoldStep
from asc_pipeline.experiments.steps.training_features import AugmentedTable, TrainingFeatures
from asc_pipeline.extraction.embedders import Embedder, SignalStatisticsEmbedder
from asc_pipeline.extraction.session import Session
from asc_pipeline.schemas.recipe import EnsembleMember, System
from asc_pipeline.schemas.spectrograms import STRESS_VARIANTS


def embed_copies(
    session: Session, features: Sequence[FeaturesRef], fold: str | None = None
) -> AugmentedFeaturesRef:
    """Store the networks' deep features of the augmented samples of a fold's training clips.

    Each clip is decoded once for all the networks. If they are frozen and `fold` is None, this
    covers every fold.
    """
    fold_plan = features[0].context.fold_plan
    if not fold_plan.robustness:
        raise InputError("The recipe has robustness: null, so there are no augmented samples.")
    fold = _resolve_optional_fold(features, fold)
    fold_names = [fold] if fold else fold_plan.folds
    clip_keys = {key for name in fold_names for key in fold_plan.augmented_sets[name].keys}
    variants = fold_plan.robustness.get_variants()
    embedders = [reference.embedder.with_variants(variants) for reference in features]
    title = format_title("augment", fold, "copies")
    return _embed_variants(session, title, features, embedders, clip_keys)


def embed_stressed(
    session: Session, features: Sequence[FeaturesRef], fold: str | None = None
) -> AugmentedFeaturesRef:
    """Store the networks' deep features of a fold's stress test. See `embed_copies`."""
    context, fold_plan = features[0].context, features[0].context.fold_plan
    fold = _resolve_optional_fold(features, fold)
    fold_names = [fold] if fold else fold_plan.folds
    test_keys = {clip.key for name in fold_names for clip in fold_plan.folds[name].test}
    embedders: list[Embedder] = [
        *(reference.embedder.with_variants(STRESS_VARIANTS) for reference in features),
        SignalStatisticsEmbedder.from_audio_config(context.recipe.audio, STRESS_VARIANTS),
    ]
    title = format_title("augment", fold, "stress")
    clip_keys = fold_plan.stress_test_keys & test_keys
    return _embed_variants(session, title, features, embedders, clip_keys)


def fit_pca(
    session: Session,
    features: FeaturesRef,
    fold: str | None = None,
    augmented_features: AugmentedFeaturesRef | None = None,
) -> ProjectionRef:
    """Fit the pooling's scale and the PCA to a fold's training clips and augmented samples.

    The augmented samples are embedded first, unless `augmented_features` covers them.
    """
    recipe = features.context.recipe
    fold = resolve_single_fold(features.context, [features.fold, fold])
    training_features = _get_training_features(features, fold)
    if augmented := training_features.augmented:
        clip_keys = augmented.training_set.keys
        if not (augmented_features and augmented_features.has_rows(augmented.table, clip_keys)):
            augmented_features = embed_copies(session, [features], fold)
    branch_weight = recipe.branches[features.member.branch].share
    step = FitPcaStep(training_features, recipe.pooling, recipe.pca, recipe.seed, branch_weight)
    title = format_title("pca", fold, features.member.name)
    return ProjectionRef(title, features, augmented_features, session.run_step(step, title), fold)


def fit_svm(session: Session, projections: Sequence[ProjectionRef]) -> SvmRef:
    """Fit and calibrate an SVM on the concatenated projections of one fold."""
    context, system = projections[0].context, _create_svm_system(projections)
    recipe, fold_plan = context.recipe, context.fold_plan
    fold = resolve_single_fold(context, [projection.fold for projection in projections])
    if not fold_plan.svm:
        raise InputError("The recipe has svm: null, so there is no SVM to fit.")
    is_frozen = tuple(recipe.branches[member.branch].frozen for member in system.members)
    mixes_frozen_and_trained = any(is_frozen) and not all(is_frozen)
    step = create_head_step(
        recipe,
        tuple(
            (_get_training_features(projection.features, fold), projection.artifact)
            for projection in projections
        ),
        recipe.pooling,
        fold_plan.svm,
        recipe.seed,
        _get_validation_fraction(context, system.members),
        _find_pretraining_keys(context, fold),
        fold_plan.robustness.weight if fold_plan.robustness else 1,
        is_frozen if mixes_frozen_and_trained else (),
        find_model_labelled_keys(fold_plan.folds[fold].train),
    )
    title = format_svm_title(projections)
    return SvmRef(title, projections, session.run_step(step, title), system)


def fit_flags(session: Session, parts: Sequence[ModelPartRef]) -> FlagsRef:
    """Fit the thresholds for silent and unfamiliar audio, on the networks of the headline."""
    context, fold = parts[0].context, assemble_fold(parts)
    recipe, headline = context.recipe, fold.systems[0]
    if not recipe.flags:
        raise InputError("The recipe has flags: null, so there are no flags to fit.")
    training_features = tuple(
        _get_training_features(fold.features[member], fold.name, augment=headline.rule == "svm")
        for member in headline.members
    )
    step = FitRejectionModelStep(
        training_features,
        fold.models.statistics_embedder.key,
        recipe.flags,
        recipe.seed,
        _get_validation_fraction(context, headline.members),
        _find_pretraining_keys(context, fold.name),
    )
    title = format_title("flags", fold.name)
    return FlagsRef(title, parts, session.run_step(step, title), fold.name, headline)


def ensure_flags(session: Session, parts: Sequence[ModelPartRef]) -> list[ModelPartRef]:
    """Return `parts`, with flags added if the recipe has flags and `parts` lacks them."""
    has_flags = any(isinstance(part, FlagsRef) for part in parts)
    if parts and not has_flags and parts[0].context.recipe.flags:
        return [*parts, fit_flags(session, parts)]
    return list(parts)


def score_fold(
    session: Session,
    parts: Sequence[ModelPartRef],
    stress_features: AugmentedFeaturesRef | None = None,
) -> ScoresRef:
    """Score a fold's test clips with each SVM, and with the trained networks' own votes.

    The headline also scores the fold's clips in the stress test, which are embedded first unless
    `stress_features` covers them.
    """
    parts = ensure_flags(session, parts)
    fold_plan, fold = parts[0].context.fold_plan, assemble_fold(parts)
    clip_keys = fold_plan.folds[fold.name].test_keys
    if not clip_keys:
        raise InputError(f"The fold {fold.name} tests no clips. Pass its parts to save_run.")
    clips_by_key = {clip.key: clip for clip in fold_plan.folds[fold.name].test}
    test_clips = [clips_by_key[key] for key in clip_keys]
    title = format_title("score", fold.name)
    step = ScoreFoldStep(fold.models, fold.systems, clip_keys, test_clips)
    step_result = session.run_step(step, title)

    stress_scores = None
    if stress_keys := [key for key in clip_keys if key in fold_plan.stress_test_keys]:
        stress_scores = _score_stress_test(session, fold, stress_keys, stress_features)
    return ScoresRef(
        title,
        parts,
        step_result,
        fold.name,
        fold_models=fold.models,
        systems=fold.systems,
        clip_keys=clip_keys,
        stressed=stress_scores,
    )


def format_svm_title(projections: Sequence[ProjectionRef]) -> str:
    """Return the title of `fit_svm`, such as `svm fold-2/cqt+stft`."""
    system_name = _create_svm_system(projections).name.replace("/svm", "")
    return format_title("svm", projections[0].fold, system_name)


def _score_stress_test(
    session: Session,
    fold: AssembledFold,
    clip_keys: list[str],
    stress_features: AugmentedFeaturesRef | None,
) -> ScoresRef:
    """Score the clips' `STRESS_VARIANTS` with the fold's headline."""
    headline = fold.systems[0]
    embedders = {member: fold.models.embedders[member] for member in headline.members}
    models = replace(fold.models, embedders=embedders).with_variants(STRESS_VARIANTS)
    if not stress_features or not all(
        stress_features.has_rows(embedder.key, clip_keys) for embedder in models.embedders.values()
    ):
        features = [fold.features[member] for member in headline.members]
        stress_features = embed_stressed(session, features, fold.name)
    title = format_title("score", fold.name)
    return ScoresRef(
        title,
        [stress_features],
        session.run_step(ScoreFoldStep(models, [headline], clip_keys), title),
        fold.name,
        fold_models=models,
        systems=[headline],
        clip_keys=clip_keys,
    )


def _embed_variants(
    session: Session,
    title: str,
    features: Sequence[FeaturesRef],
    embedders: Sequence[Embedder],
    clip_keys: Set[str],
) -> AugmentedFeaturesRef:
    """Fill the tables of `embedders` for `clip_keys`, in one pass over the audio."""
    start_time = time.monotonic()
    clip_keys_by_table = {embedder.key: clip_keys for embedder in embedders}
    if not all(reference.embedder.weights.path for reference in features):
        # Some weights are a plan's placeholder, so every row would be computed.
        computed_keys = {table_key: set(clip_keys) for table_key in clip_keys_by_table}
        return AugmentedFeaturesRef(title, features, clip_keys_by_table, computed_keys, seconds=0)
    with session.get_lock(embedders[0].key):
        selected = features[0].context.resolved_dataset.select_clips(clip_keys)
        embedded, computed_keys = session.materialize_tables(selected, embedders, title)
    if newly_skipped := set(embedded.dataset.skipped) - set(selected.dataset.skipped):
        skipped = newly_skipped.pop()
        raise FileChangedError(
            f"Cannot read {skipped.location} again: {skipped.reason}. Run again."
        )
    seconds = time.monotonic() - start_time
    return AugmentedFeaturesRef(title, features, clip_keys_by_table, computed_keys, seconds)


def _resolve_optional_fold(features: Sequence[FeaturesRef], fold: str | None) -> str | None:
    """Return the one fold that `fold` and `features` name, or None if they name none."""
    folds = [fold, *(reference.fold for reference in features)]
    return resolve_single_fold(features[0].context, folds) if any(folds) else None


def _create_svm_system(projections: Sequence[ProjectionRef]) -> System:
    members = tuple(projection.features.member for projection in projections)
    return projections[0].context.recipe.create_system("svm", members)


def _get_training_features(
    features: FeaturesRef, fold: str, *, augment: bool = True
) -> TrainingFeatures:
    """Return the table rows that a head of `fold` is fitted to."""
    fold_plan, embedder = features.context.fold_plan, features.embedder
    augmented = None
    if fold_plan.robustness and augment:
        table_key = embedder.with_variants(fold_plan.robustness.get_variants()).key
        augmented = AugmentedTable(table_key, fold_plan.augmented_sets[fold])
    return TrainingFeatures(embedder.key, fold_plan.training_sets[fold], augmented, embedder.timing)


def _get_validation_fraction(
    context: ExperimentContext, members: Iterable[EnsembleMember]
) -> float | None:
    """Return the fraction of clips that `members` held out in training; None if all are frozen."""
    if all(context.recipe.branches[member.branch].frozen for member in members):
        return None
    return context.recipe.training.validation


def _find_pretraining_keys(context: ExperimentContext, fold: str) -> frozenset[str]:
    """Return the keys of the fold's training clips that an exported network was trained on."""
    fold_plan = context.fold_plan
    if not fold_plan.exported:
        return frozenset()
    training_clips = fold_plan.folds[fold].train
    return frozenset(clip.key for clip in training_clips if clip in fold_plan.training_overlap)
