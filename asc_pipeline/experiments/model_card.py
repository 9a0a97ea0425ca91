"""Write the card of a run's final model, and the list of the audio that it was trained on."""

from collections.abc import Sequence
from pathlib import Path

from asc_pipeline import plugins
from asc_pipeline.experiments.context import ExperimentContext
from asc_pipeline.experiments.fold_plan import FoldPlan
from asc_pipeline.schemas.clips import FINAL_FOLD, Clip
from asc_pipeline.schemas.recipe import System
from asc_pipeline.schemas.records import Blob, ModelCard, ModelParts, TrainingAudio
from asc_pipeline.schemas.results import Result
from asc_pipeline.storage.checksummed_io import encode_record, write_blob
from asc_pipeline.storage.model_directory import MODEL_CARD_FILENAME, read_model_card

TRAINING_AUDIO_FILENAME = "seen.json"


def write_model_card(
    context: ExperimentContext, directory: str, result: Result, system: System, parts: ModelParts
) -> dict[str, Blob]:
    """Write the model's files, and return their entries for `RunRecord.files`.

    Args:
        context: The experiment.
        directory: The run's directory, two levels below the store's root and relative to it.
        result: The run's name and scores.
        system: The system that the model implements.
        parts: Its stored weights, with paths relative to the store's root.
    """
    recipe, store_url = context.recipe, context.inputs.store_url
    training_audio_blob = write_blob(
        store_url,
        f"{directory}/{TRAINING_AUDIO_FILENAME}",
        _describe_training_audio(context.fold_plan).model_dump_json().encode(),
    )
    card = ModelCard(
        run=result.run,
        scores=result.scores.get_metrics() if result.scores else {},
        weights=_list_weight_sources(context, system),
        audio=recipe.audio,
        spectrograms={
            member.spectrogram: recipe.spectrograms[member.spectrogram]
            for member in parts.members.values()
            if member.spectrogram
        },
        parts=parts.with_blob_paths(lambda blob: f"../../{blob.path}"),
        training_audio=training_audio_blob.model_copy(update={"path": TRAINING_AUDIO_FILENAME}),
        pca=recipe.pca,
        svm=recipe.svm,
        robustness=recipe.robustness,
    )
    plugin_code = {
        plugin.source: plugins.SOURCES[plugin.source].text for plugin in card.list_plugins()
    }
    card_bytes = encode_record(card.model_copy(update={"code": plugin_code}))
    card_blob = write_blob(store_url, f"{directory}/{MODEL_CARD_FILENAME}", card_bytes)
    return {"seen": training_audio_blob, "model": card_blob}


def _describe_training_audio(fold_plan: FoldPlan) -> TrainingAudio:
    """Identify the audio that the final model and its exported networks were trained on."""

    def describe_clips(clips: Sequence[Clip]) -> TrainingAudio:
        return TrainingAudio(
            keys=sorted({clip.key for clip in clips}),
            groups=sorted({clip.group for clip in clips if clip.group}),
            acoustic_fingerprints={
                clip.content_hash: fold_plan.acoustic_fingerprints[clip.content_hash]
                for clip in clips
            },
        )

    training_sets = [step.training_audio for step in fold_plan.exported.values()]
    training_sets.append(describe_clips(fold_plan.folds[FINAL_FOLD].train))
    return TrainingAudio(
        keys=sorted({key for audio in training_sets for key in audio.keys}),
        groups=sorted({group for audio in training_sets for group in audio.groups}),
        acoustic_fingerprints={
            content_hash: fingerprint
            for audio in training_sets
            for content_hash, fingerprint in (audio.acoustic_fingerprints or {}).items()
        },
        held_out=describe_clips([clip for clip in fold_plan.dataset.clips if clip.test_only]),
    )


def _list_weight_sources(context: ExperimentContext, system: System) -> list[str]:
    """Return the sources of the pretrained weights that `system` derives from."""
    sources = set()
    for member in system.members:
        if weights := context.recipe.branches[member.branch].weights:
            # The directory of a user's own weights is private, so only the file is named.
            path = Path(weights.source)
            sources.add(path.name if path.is_absolute() else weights.source)
    for step in context.fold_plan.exported.values():
        sources.update(read_model_card(step.model_directory).weights or ())
    return sorted(sources)
