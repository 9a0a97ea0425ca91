"""What follows from a recipe and a data set's readable clips, before anything is fitted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from asc_pipeline.datasets.event_times import check_event_times
from asc_pipeline.datasets.splits.folds import Split, create_folds, record_test_folds
from asc_pipeline.datasets.splits.group_inference import infer_groups
from asc_pipeline.datasets.splits.training_overlap import TrainingOverlapIndex
from asc_pipeline.datasets.splits.training_sets import TrainingSet, sample_by_digest
from asc_pipeline.errors import InputError
from asc_pipeline.experiments.group_evidence import get_background_embedder, load_group_evidence
from asc_pipeline.experiments.lineage.recorded_clips import list_training_folds
from asc_pipeline.experiments.run_inputs import RunInputs
from asc_pipeline.experiments.steps.duplicates import FindDuplicatesStep
from asc_pipeline.experiments.steps.weights import LoadExportedStep
from asc_pipeline.extraction.audio_diagnostics import check_bandwidth, diagnose_sample_rates
from asc_pipeline.extraction.embedders import SignalStatisticsEmbedder
from asc_pipeline.extraction.materialization import ResolvedDataset
from asc_pipeline.extraction.patch_tables import PatchTable
from asc_pipeline.extraction.session import Session, StepResult
from asc_pipeline.extraction.stream import TableDefinition
from asc_pipeline.formatting import format_names
from asc_pipeline.models.problem_types import get_problem_type
from asc_pipeline.schemas.clips import FINAL_FOLD, Dataset, Fold
from asc_pipeline.schemas.diagnostics import Diagnostic
from asc_pipeline.schemas.networks import ExportedNetworkConfig
from asc_pipeline.schemas.recipe import (
    MAX_PAIRWISE_CLASS_COUNT,
    MAX_PAIRWISE_ROW_COUNT,
    Recipe,
    RobustnessConfig,
    SvmConfig,
)
from asc_pipeline.storage.tables import ClipLocation


@dataclass(frozen=True)
class FoldPlan:
    """The folds of a labelled run, and what all their steps share.

    Attributes:
        dataset: The clips with their groups and test folds, and the notes on the split.
        folds: The requested folds, by name.
        grouping: A description of how the folds were made.
        svm: The recipe's SVM, with a scheme that suits every fold and the final model.
        acoustic_fingerprints: Each file's fingerprint, by content hash.
        duplicates: The result of `FindDuplicatesStep`.
        exported: The steps that load exported models' networks, by branch name.
        training_overlap: The audio that those networks were trained on.
        robustness: The recipe's augmentation, or None if there is no SVM to train on it.
        stress_test_keys: The keys of the test clips that are also scored in the stress test.
        training_folds: For each clip, the names of all folds that train on it, requested or not.
    """

    dataset: Dataset
    folds: Mapping[str, Fold]
    grouping: str
    svm: SvmConfig | None
    acoustic_fingerprints: Mapping[str, str]
    duplicates: StepResult
    exported: Mapping[str, LoadExportedStep]
    training_overlap: TrainingOverlapIndex
    robustness: RobustnessConfig | None
    stress_test_keys: frozenset[str]
    training_folds: Sequence[tuple[str, ...]]

    @cached_property
    def training_sets(self) -> dict[str, TrainingSet]:
        """The training clips and their targets, by fold name."""
        problem_type = get_problem_type(self.dataset.task)
        return {name: problem_type.build_targets(fold.train) for name, fold in self.folds.items()}

    @cached_property
    def augmented_sets(self) -> dict[str, TrainingSet]:
        """The training clips that have augmented samples, by fold name."""
        max_clip_count = self.robustness.most_clips if self.robustness else 0
        return {
            fold_name: training_set.sample_clips(max_clip_count)
            for fold_name, training_set in self.training_sets.items()
        }


def get_patch_tables(recipe: Recipe) -> dict[str, PatchTable]:
    """Return the patch table of each spectrogram that a branch uses, by the spectrogram's name."""
    return {
        name: PatchTable(recipe.audio, spectrogram)
        for name, spectrogram in recipe.get_used_spectrograms().items()
    }


def get_first_pass_tables(inputs: RunInputs) -> list[TableDefinition]:
    """Return the tables that the first pass over the audio fills.

    They are the patches and, for a labelled run, the measurements that the folds depend on.
    """
    tables: list[TableDefinition] = [*get_patch_tables(inputs.recipe).values()]
    if inputs.labelled:
        tables.append(SignalStatisticsEmbedder.from_audio_config(inputs.recipe.audio))
    if background_embedder := get_background_embedder(inputs):
        tables.append(background_embedder)
    return tables


def open_exported_networks(recipe: Recipe) -> dict[str, LoadExportedStep]:
    """Return the step that loads each branch that uses an exported model, by branch name."""
    return {
        name: LoadExportedStep.from_recipe(recipe, name, branch.network)
        for name, branch in recipe.branches.items()
        if isinstance(branch.network, ExportedNetworkConfig)
    }


def create_fold_plan(session: Session, inputs: RunInputs, resolved: ResolvedDataset) -> FoldPlan:
    """Group the hashed clips of `resolved`, and split them into folds.

    Raises:
        InputError: If the audio does not suit the recipe or its annotations, or if a requested
            fold does not exist.
    """
    recipe, dataset = inputs.recipe, resolved.dataset
    statistics_key = SignalStatisticsEmbedder.from_audio_config(recipe.audio).key
    clip_locations = session.store.get_table(statistics_key).locations
    check_bandwidth(dataset.clips, resolved.audio_metadata, recipe.audio)
    for clip in dataset.clips:
        if clip.events and clip.key in clip_locations:
            check_event_times(clip, (clip.start or 0) + clip_locations[clip.key].segments[-1].end)

    fingerprints = _collect_fingerprints(resolved)
    duplicates = _find_duplicates(session, fingerprints)
    if duplicate_of := duplicates.artifact.metadata["copy_of"]:
        dataset = dataset.with_clips(
            clip._replace(duplicate_of=duplicate_of.get(clip.content_hash, ""))
            for clip in dataset.clips
        )
    if inputs.infers_groups:
        evidence = load_group_evidence(session.store, inputs, dataset.clips)
        dataset = infer_groups(dataset, evidence, recipe.folds)

    exported_networks = open_exported_networks(recipe)
    training_overlap = TrainingOverlapIndex(
        [step.training_audio for step in exported_networks.values()], fingerprints
    )
    repetition = inputs.repetition
    split = repetition.create_split(dataset) if repetition else create_folds(dataset, recipe.folds)
    _check_fold_names(inputs.fold_names, split)
    split = training_overlap.exclude_from_testing(split)

    svm, svm_notes = _choose_svm_scheme(recipe, split, clip_locations)
    training_folds = list_training_folds(dataset.clips, split.folds)
    dataset = record_test_folds(dataset, split.folds).with_notes(*split.notes, *svm_notes)
    if not get_problem_type(dataset.task).is_multi_label:
        dataset = dataset.with_notes(*diagnose_sample_rates(dataset.clips, resolved.audio_metadata))
    test_keys = (clip.key for fold in split.folds for clip in fold.test)
    fold_plan = FoldPlan(
        dataset=dataset,
        folds={
            fold.name: fold
            for fold in split.folds
            if not inputs.fold_names or fold.name in inputs.fold_names
        },
        grouping=split.description,
        svm=svm,
        acoustic_fingerprints=fingerprints,
        duplicates=duplicates,
        exported=exported_networks,
        training_overlap=training_overlap,
        robustness=recipe.robustness if svm else None,
        stress_test_keys=frozenset(sample_by_digest(test_keys, recipe.stress_test)),
        training_folds=training_folds,
    )
    if note := _diagnose_missing_validation(recipe, fold_plan):
        return replace(fold_plan, dataset=dataset.with_notes(note))
    return fold_plan


def _check_fold_names(requested_names: tuple[str, ...], split: Split) -> None:
    test_fold_names = [fold.name for fold in split.folds if fold.name != FINAL_FOLD]
    if unknown_names := [name for name in requested_names if name not in test_fold_names]:
        raise InputError(
            f"There is no fold {format_names(unknown_names)}. "
            f"Folds: {format_names(test_fold_names, 20)}."
        )


def _collect_fingerprints(resolved: ResolvedDataset) -> dict[str, str]:
    """Return the acoustic fingerprints that are known for the clips, by content hash."""
    fingerprints = {}
    for clip in resolved.dataset.clips:
        metadata = resolved.audio_metadata.get(clip.content_hash)
        if metadata and metadata.acoustic_fingerprint is not None:
            fingerprints[clip.content_hash] = metadata.acoustic_fingerprint
    return fingerprints


def _find_duplicates(session: Session, fingerprints: Mapping[str, str]) -> StepResult:
    """Run `FindDuplicatesStep` in this process, even in a plan, since the folds depend on it."""
    step = FindDuplicatesStep(fingerprints)
    step_result = session.as_planning_session().run_step(step, "")
    if not step_result.computed:
        return step_result
    metadata = step.compute_metadata()
    if session.planning:
        artifact = step_result.artifact.model_copy(update={"metadata": metadata})
    else:
        artifact = session.store.artifacts.commit(step.stage, step.key, {}, metadata)
        session.store.artifacts.add_to_listing(artifact)
    return step_result._replace(artifact=artifact)


def _choose_svm_scheme(
    recipe: Recipe, split: Split, clip_locations: Mapping[str, ClipLocation]
) -> tuple[SvmConfig | None, list[Diagnostic]]:
    """Return the recipe's SVM, changed to one-vs-rest if one-vs-one would be too large.

    The largest training set decides, so that the final model has the scheme that was scored.
    """
    if not recipe.svm or recipe.svm.scheme == "rest" or get_problem_type(recipe.task).head != "svm":
        return recipe.svm, []
    training_clips = split.folds[-1].train
    segment_count = sum(
        len(clip_locations[clip.key].segments) if clip.key in clip_locations else 1
        for clip in training_clips
    )
    row_count = segment_count * recipe.pooling.orders
    class_count = len({clip.label for clip in training_clips})
    if row_count <= MAX_PAIRWISE_ROW_COUNT and class_count <= MAX_PAIRWISE_CLASS_COUNT:
        return recipe.svm, []
    note = Diagnostic(
        "svm-scheme-changed",
        f"svm.scheme={recipe.svm.scheme} supports up to {MAX_PAIRWISE_ROW_COUNT:,} rows and "
        f"{MAX_PAIRWISE_CLASS_COUNT:,} classes. With {row_count:,} rows and {class_count:,} "
        "classes, every fold and the final model use svm.scheme=rest.",
        row_count=row_count,
        class_count=class_count,
    )
    return recipe.svm.model_copy(update={"scheme": "rest"}), [note]


def _diagnose_missing_validation(recipe: Recipe, fold_plan: FoldPlan) -> Diagnostic | None:
    """Name the folds in which a trained branch can hold out no validation clips."""
    validation_fraction = recipe.training.validation
    if not validation_fraction or all(branch.frozen for branch in recipe.branches.values()):
        return None
    fold_names = [
        fold_name
        for fold_name, training_set in fold_plan.training_sets.items()
        if not training_set.select_validation_units(validation_fraction, recipe.seed)
    ]
    if not fold_names:
        return None
    return Diagnostic(
        "no-validation-groups",
        f"In fold {format_names(fold_names)}, each class trains on a single group, so none can be "
        "held out for training.validation. Early stopping, label expansion and calibration are "
        "disabled there. Add groups.",
        folds=fold_names,
    )
