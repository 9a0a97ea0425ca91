"""Count what a run computed and reused, and how long each stage took."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from asc_pipeline.experiments.references import (
    AugmentedFeaturesRef,
    FeaturesRef,
    NetworkRef,
    PatchesRef,
    Reference,
)
from asc_pipeline.extraction.embedders import SignalStatisticsEmbedder
from asc_pipeline.schemas.results import STAGES, WorkCounts
from asc_pipeline.schemas.spectrograms import STRESS_VARIANTS


def count_work(patches: PatchesRef, references: Sequence[Reference]) -> dict[str, WorkCounts]:
    """Return the computed and reused units of work, by stage.

    The unit of `patches` is a clip. That of `embed` is a pair of a clip and a network, as is that
    of `augment`, for a clip's augmented or stress-test samples. The other stages count steps.
    """
    stress_statistics_key = SignalStatisticsEmbedder.from_audio_config(
        patches.context.recipe.audio, STRESS_VARIANTS
    ).key
    # Folds can share a result, which counts once, and as computed if any of them computed it.
    embedded_keys_by_table: dict[str, set[str]] = defaultdict(set)
    is_augmentation_computed: dict[tuple[str, str], bool] = defaultdict(bool)
    is_step_computed: dict[tuple[str, str], bool] = defaultdict(bool)
    for reference in references:
        if isinstance(reference, FeaturesRef):
            embedded_keys_by_table[reference.embedder.key] |= reference.computed_keys
        elif isinstance(reference, AugmentedFeaturesRef):
            for table_key, table_clip_keys in reference.clip_keys_by_table.items():
                if table_key == stress_statistics_key:  # It is not a network's table.
                    continue
                for clip_key in table_clip_keys:
                    is_computed = clip_key in reference.computed_keys_by_table[table_key]
                    is_augmentation_computed[table_key, clip_key] |= is_computed
        elif step_result := reference.step_result:
            is_step_computed[step_result.step.stage, step_result.step.key] |= step_result.computed

    clip_keys = [clip.key for clip in patches.dataset.clips]
    # By (stage, whether it was computed).
    unit_counts = Counter(("patches", key in patches.computed_keys) for key in clip_keys)
    for embedded_keys in embedded_keys_by_table.values():
        unit_counts.update(("embed", key in embedded_keys) for key in clip_keys)
    unit_counts.update(("augment", computed) for computed in is_augmentation_computed.values())
    unit_counts.update((stage, computed) for (stage, _), computed in is_step_computed.items())
    return {
        stage: WorkCounts(computed=unit_counts[stage, True], reused=unit_counts[stage, False])
        for stage in STAGES
    }


def count_seconds(references: Sequence[Reference]) -> dict[str, float]:
    """Return the duration of each stage, summed over its tasks that were not reused."""
    seconds_by_stage: dict[str, float] = defaultdict(float)
    for reference in references:
        if not reference.reused:
            is_expanded = isinstance(reference, NetworkRef) and reference.member.expanded
            seconds_by_stage["train-le" if is_expanded else reference.stage] += reference.seconds
    return dict(seconds_by_stage)
