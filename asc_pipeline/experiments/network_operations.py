"""The operations from audio to deep features. `head_operations` has those that follow.

Each is the body of the task of the same name, and does not depend on Prefect. Given a planning
session, an operation only looks its result up.
"""

import time

from asc_pipeline.errors import InputError
from asc_pipeline.experiments.context import ExperimentContext
from asc_pipeline.experiments.fold_plan import (
    create_fold_plan,
    get_first_pass_tables,
    get_patch_tables,
    open_exported_networks,
)
from asc_pipeline.experiments.references import (
    FeaturesRef,
    NetworkRef,
    PatchesRef,
    SuperclassesRef,
    format_title,
)
from asc_pipeline.experiments.run_inputs import RunInputs
from asc_pipeline.experiments.steps.training import FindSuperclassesStep, TrainNetworkStep
from asc_pipeline.experiments.steps.weights import LoadPretrainedStep
from asc_pipeline.extraction.audio_diagnostics import diagnose_audio
from asc_pipeline.extraction.embedders import NetworkEmbedder
from asc_pipeline.extraction.materialization import ResolvedDataset, resolve_dataset
from asc_pipeline.extraction.patch_tables import get_input_table
from asc_pipeline.extraction.session import Session, StepResult
from asc_pipeline.models.problem_types import get_problem_type
from asc_pipeline.schemas.networks import ExportedNetworkConfig
from asc_pipeline.schemas.recipe import EnsembleMember, Recipe


def resolve_clips(session: Session, inputs: RunInputs) -> ResolvedDataset:
    """Look up the content hash and the audio metadata of each listed clip."""
    return resolve_dataset(
        inputs.dataset,
        session.store,
        session.executor,
        needs_fingerprints=inputs.labelled,
        hash_all=session.planning,
    )


def materialize_patches(
    session: Session, inputs: RunInputs, resolved: ResolvedDataset | None = None
) -> PatchesRef:
    """Store the missing patches, and split the readable clips into folds.

    `resolved` is the result of `resolve_clips`, if the caller already has it.
    """
    start_time = time.monotonic()
    patch_tables = get_patch_tables(inputs.recipe)
    if not patch_tables and not inputs.labelled:
        raise InputError("The recipe has no spectrograms, so no patches. Try `asc embed`.")
    open_exported_networks(inputs.recipe)  # Reject a wrong model digest before the long pass.

    resolved, computed_keys_by_table = session.materialize_tables(
        resolved or resolve_clips(session, inputs), get_first_pass_tables(inputs), "Patches"
    )
    computed_keys = {
        key for table in patch_tables.values() for key in computed_keys_by_table[table.key]
    }
    resolved.dataset.check_readable()
    metadata_by_path = {
        clip.path: resolved.audio_metadata[clip.content_hash]
        for clip in resolved.dataset.clips
        if clip.content_hash in resolved.audio_metadata
    }
    notes = diagnose_audio(metadata_by_path, inputs.recipe.audio)
    resolved = resolved._replace(dataset=resolved.dataset.with_notes(*notes))

    fold_plan = create_fold_plan(session, inputs, resolved) if inputs.labelled else None
    context = ExperimentContext(inputs, resolved, patch_tables, fold_plan)
    return PatchesRef(context, computed_keys, time.monotonic() - start_time)


def train_network(
    session: Session, patches: PatchesRef, branch_name: str, fold: str | None, model: int = 1
) -> NetworkRef:
    """Train a branch's basic network on `fold`. For a frozen branch, load its weights instead.

    `model` numbers the networks of one branch, which differ in their seeds.
    """
    context, recipe = patches.context, patches.context.recipe
    if branch_name not in recipe.branches:
        raise InputError(
            f"There is no branch {branch_name!r}. Branches: {', '.join(recipe.branches)}."
        )
    branch, member = recipe.branches[branch_name], EnsembleMember(branch_name, model)
    title = format_network_title(recipe, member, fold)
    if isinstance(branch.network, ExportedNetworkConfig):
        step_result = session.run_step(context.fold_plan.exported[branch_name], title)
        return NetworkRef(title, patches, step_result, None, member)

    pretrained = None
    if branch.weights:
        step_result = session.run_step(LoadPretrainedStep.from_recipe(recipe, branch_name), title)
        weights_title = format_title("weights", None, branch_name)
        pretrained = NetworkRef(
            weights_title, patches, step_result, None, EnsembleMember(branch_name)
        )
        if branch.frozen:
            return pretrained

    fold = context.resolve_fold_name(fold)
    is_multi_label = get_problem_type(context.dataset.task).is_multi_label
    step = TrainNetworkStep(
        context.patch_tables[branch.spectrogram or ""],
        context.fold_plan.training_sets[fold],
        branch.network,
        branch.levels,
        recipe.training,
        recipe.seed,
        model,
        pretrained.artifact if pretrained else None,
        objective="multi-label" if is_multi_label else "single-label",
    )
    return NetworkRef(title, pretrained or patches, session.run_step(step, title), fold, member)


def find_superclasses(session: Session, network: NetworkRef) -> SuperclassesRef:
    """Cluster the classes by a basic network's confusions on its validation clips."""
    recipe = network.context.recipe
    if not recipe.label_expansion or network.stage != TrainNetworkStep.stage:
        raise InputError("Super-classes need a trained branch, and label_expansion in the recipe.")
    step = FindSuperclassesStep(network.artifact, recipe.label_expansion.superclasses, recipe.seed)
    title = format_title("superclasses", network.fold, network.member.name)
    return SuperclassesRef(title, network, session.run_step(step, title))


def expand_labels(session: Session, superclasses: SuperclassesRef) -> NetworkRef:
    """Continue training a basic network, to also predict its super-classes.

    If there are no super-classes, the result refers to the basic network's weights.
    """
    basic_network = superclasses.network
    basic_step = basic_network.step_result.step
    member = basic_network.member._replace(expanded=True)
    title = format_title("train", basic_network.fold, member.name)
    if superclasses.of_class and isinstance(basic_step, TrainNetworkStep):
        step = basic_step.with_label_expansion(
            basic_network.artifact,
            superclasses.context.recipe.label_expansion,
            superclasses.of_class,
        )
        step_result = session.run_step(step, title)
    else:
        step_result = StepResult(basic_step, basic_network.artifact, computed=False)
    return NetworkRef(title, superclasses, step_result, basic_network.fold, member)


def extract_features(session: Session, network: NetworkRef) -> FeaturesRef:
    """Store the network's deep features of every clip that lacks them."""
    start_time = time.monotonic()
    context, embedder = network.context, _create_embedder(network, session.store.url)
    title = format_title("embed", network.fold, network.member.name)
    if not embedder.weights.path:  # The weights are a plan's placeholder, so no table exists.
        clip_keys = {clip.key for clip in context.dataset.clips}
        return FeaturesRef(title, network, embedder, clip_keys, seconds=0)
    with session.get_lock(embedder.key):
        _, computed_keys = session.materialize_tables(context.resolved_dataset, [embedder], title)
    seconds = time.monotonic() - start_time
    return FeaturesRef(title, network, embedder, computed_keys[embedder.key], seconds)


def format_network_title(recipe: Recipe, member: EnsembleMember, fold: str | None) -> str:
    """Return the title of `train_network`: `train fold-2/cqt`, or `weights cqt` if it is frozen."""
    branch = recipe.branches.get(member.branch)
    if branch and branch.frozen:
        return format_title("weights", None, member.branch)
    return format_title("train", fold, member.name)


def _create_embedder(network: NetworkRef, store_url: str) -> NetworkEmbedder:
    """Return the definition of the table that holds the deep features of `network`."""
    context, recipe = network.context, network.context.recipe
    branch = recipe.branches[network.member.branch]
    if isinstance(branch.network, ExportedNetworkConfig):
        exported_config = context.fold_plan.exported[network.member.branch].member.network_config
        architecture, levels = exported_config.network, exported_config.levels
    else:
        architecture, levels = branch.network, branch.levels
    spectrogram = recipe.spectrograms.get(branch.spectrogram or "")
    return NetworkEmbedder(
        get_input_table(architecture, recipe.audio, spectrogram),
        architecture,
        levels,
        store_url,
        network.artifact.blob,
        tuple(network.artifact.metadata.get("classes", ())),
    )
