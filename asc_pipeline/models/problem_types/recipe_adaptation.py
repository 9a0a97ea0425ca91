"""The checks and rewrites of a recipe from which the problem types build `adapt_recipe`."""

from typing import Any

from asc_pipeline.errors import InputError
from asc_pipeline.schemas.base import Task
from asc_pipeline.schemas.networks import (
    ExportedNetworkConfig,
    MultiLayerFeatureConfig,
    WaveformEncoderConfig,
)
from asc_pipeline.schemas.recipe import Recipe

# For events, limits on a network that outputs one vector for each patch.
MAX_PATCH_SECONDS = 2.5
MAX_PATCH_SHIFT_SECONDS = 0.5
# Scales `flags.unfamiliar`. A detector needs the flag less, since it can also predict no label.
UNFAMILIAR_FRACTION_SCALE = 0.2
DETECTOR_PCA_VARIANCE = 0.999


def check_task(recipe: Recipe, task: Task) -> None:
    """Raise `InputError` if `recipe` declares a task other than `task`."""
    if recipe.declared_task not in (None, task):
        raise InputError(f"The recipe is for {recipe.task}, and the data is for {task}.")


def check_no_time_steps(recipe: Recipe, task: Task) -> None:
    """Raise `InputError` if a setting splits deep features into time steps."""
    time_step_settings = {"pooling.step": recipe.pooling.step} | {
        f"branches.{branch_name}.network.steps": branch.network.steps
        for branch_name, branch in recipe.branches.items()
        if isinstance(branch.network, MultiLayerFeatureConfig)
    }
    for key, value in time_step_settings.items():
        if value:
            raise InputError(f"{key}={value} is only for events, but task={task}. Remove it.")


def adapt_to_detector(recipe: Recipe, task: Task, *, use_time_steps: bool) -> Recipe:
    """Return `recipe` with the settings that a detector needs. The function is idempotent.

    Args:
        recipe: A recipe as written, or as read from a run record or an exported model.
        task: The task of the returned recipe.
        use_time_steps: Compute a feature vector every `detection.step` seconds.

    Raises:
        InputError: If the recipe cannot train a detector.
    """
    if not recipe.svm:
        raise InputError(f"For {task}, a recipe needs an SVM. Add one with --set svm.c=1.")
    if recipe.label_expansion:
        raise InputError(
            f"Label expansion needs one label for each clip. For {task}, add "
            "--set label_expansion=null."
        )
    if _is_adapted(recipe) and _has_exported_network(recipe):
        recipe = _restore_detection_config(recipe)
    settings: dict[str, Any] = recipe.model_dump() | {"task": task, "stress_test": 0}
    settings["pca"] = {"variance": DETECTOR_PCA_VARIANCE, "components": recipe.detection.components}
    settings["pooling"]["standardise"] = True
    if recipe.robustness:
        # Augment entire segments: an excerpt could omit a tag or shift an event.
        settings["robustness"]["seconds"] = 1.5 * recipe.audio.segment_seconds
    if recipe.flags and not _is_adapted(recipe):
        settings["flags"]["unfamiliar"] *= UNFAMILIAR_FRACTION_SCALE
    if use_time_steps:
        _add_time_steps(recipe, settings)
    return Recipe.model_validate(settings)


def _is_adapted(recipe: Recipe) -> bool:
    """Return whether `adapt_to_detector` produced `recipe`, as for a run record or an export."""
    has_detector_pca = recipe.pca is not None and recipe.pca.variance == DETECTOR_PCA_VARIANCE
    return bool(recipe.declared_task) and has_detector_pca and not recipe.stress_test


def _has_exported_network(recipe: Recipe) -> bool:
    return any(
        isinstance(branch.network, ExportedNetworkConfig) for branch in recipe.branches.values()
    )


def _restore_detection_config(recipe: Recipe) -> Recipe:
    """Restore `detection`, which an export's recipe lacks, from the settings derived from it."""
    derived = {"step": recipe.pooling.step, "components": recipe.pca and recipe.pca.components}
    explicit_values = recipe.detection.model_dump(exclude_defaults=True)
    values = {name: value for name, value in derived.items() if value} | explicit_values
    return recipe.model_copy(update={"detection": recipe.detection.model_copy(update=values)})


def _add_time_steps(recipe: Recipe, settings: dict[str, Any]) -> None:
    """Update `settings` so that patches cover each segment and features keep their time axis."""
    step_seconds = recipe.detection.step
    for branch_name, branch in recipe.branches.items():
        is_exported = isinstance(branch.network, ExportedNetworkConfig)
        if is_exported and _is_adapted(recipe) and recipe.pooling.step:
            continue  # The network of an exported event model already has time steps.
        if is_exported or isinstance(branch.network, WaveformEncoderConfig):
            raise InputError(f"branches.{branch_name} gives no times, so it cannot find events.")

        spectrogram = recipe.spectrograms[branch.spectrogram or ""]
        patch_seconds = spectrogram.compute_patch_seconds(recipe.audio)
        shift_frames = min(spectrogram.shift, spectrogram.width)
        if branch.frozen and isinstance(branch.network, MultiLayerFeatureConfig):
            step_count = max(1, round(patch_seconds / step_seconds))
            settings["branches"][branch_name]["network"]["steps"] = step_count
        elif patch_seconds <= MAX_PATCH_SECONDS:
            max_shift_frames = int(spectrogram.width * MAX_PATCH_SHIFT_SECONDS / patch_seconds)
            shift_frames = min(shift_frames, max(1, max_shift_frames))
        else:
            raise InputError(
                f"branches.{branch_name} gives one vector for {patch_seconds:.1f} s, which is too "
                f"coarse for events. Make its patches {MAX_PATCH_SECONDS} s or shorter, or freeze "
                "it."
            )

        # Branches that share a spectrogram use the smallest shift that any of them needs.
        spectrogram_settings = settings["spectrograms"][branch.spectrogram]
        shift_frames = min(shift_frames, spectrogram_settings["shift"])
        shift_seconds = patch_seconds * shift_frames / spectrogram.width
        spectrogram_settings["shift"] = shift_frames
        spectrogram_settings["tail"] = min(spectrogram.tail, step_seconds / 2 / shift_seconds)
    settings["pooling"] = {
        "method": "mean",
        "root": recipe.pooling.root,
        "standardise": True,
        "step": step_seconds,
    }
