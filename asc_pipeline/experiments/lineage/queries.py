"""Describe what a run was made from, and what was made from a recording."""

from collections import defaultdict
from collections.abc import Sequence, Set

from asc_pipeline.datasets.tabular.sheets import is_table
from asc_pipeline.errors import StorageError
from asc_pipeline.experiments.lineage.recorded_clips import (
    diagnose_purged_clips,
    read_recorded_clips,
)
from asc_pipeline.experiments.retraining import FROM_OPTION
from asc_pipeline.experiments.usage import batch_usage
from asc_pipeline.experiments.usage.recording_lookup import find_recordings
from asc_pipeline.experiments.usage.run_usage import RunUsage, find_run_usage
from asc_pipeline.formatting import format_count
from asc_pipeline.schemas.clips import FINAL_FOLD, Clip
from asc_pipeline.schemas.diagnostics import Diagnostic
from asc_pipeline.schemas.lineage import (
    BatchUse,
    LineageClip,
    PretrainedWeights,
    RecordingLineage,
    Role,
    RunLineage,
    RunUse,
)
from asc_pipeline.schemas.networks import ExportedNetworkConfig
from asc_pipeline.schemas.recipe import Recipe
from asc_pipeline.schemas.records import RunRecord
from asc_pipeline.storage import layout
from asc_pipeline.storage.filesystem import urls
from asc_pipeline.storage.runs import LABELLED_SCOPES
from asc_pipeline.storage.store import Store


def build_run_lineage(store: Store, run: RunRecord) -> RunLineage:
    """Return the recorded inputs of `run`. No audio or label table is read."""
    clips = read_recorded_clips(store, run)
    is_labelled, notes = run.scope in LABELLED_SCOPES, diagnose_purged_clips(run, clips)
    if is_labelled and not run.options:
        message = (
            f"{run.reference} did not record its --labels tables, as no run of release 0.2.0 did. "
            "The labels of its clips include their corrections."
        )
        notes.append(Diagnostic("label-tables-unrecorded", message))

    def describe_clip(clip: Clip) -> LineageClip:
        return LineageClip(
            path=clip.path,
            label=clip.label,
            start=clip.start,
            end=clip.end,
            group=clip.group,
            tested_in=list(clip.tested_in),
            trained_in=_list_fitted_folds(run, clip),
            events=None if clip.events is None else list(clip.events),
            model_labelled=clip.model_labelled,
            source=clip.file.url,
            content=clip.content_hash,
        )

    return RunLineage(
        run=run.reference,
        created=run.created,
        task=run.result.task,
        aliases=_read_aliases_by_run(store)[run.reference],
        repeated_from=dict(run.options).get(FROM_OPTION),
        data=run.data,
        grouping=run.result.grouping,
        label_tables=[
            *([run.data] if is_labelled and is_table(run.data) else []),
            *(value for option, value in run.options if option == "--labels"),
        ],
        weights=[] if run.scope == "features" else _list_weights(run.recipe),
        recipe=run.recipe,
        versions=run.versions,
        clips=list(map(describe_clip, clips)),
        notes=notes,
    )


def build_recording_lineage(store: Store, location: str) -> RecordingLineage:
    """Return the runs, aliases and batch directories that used the audio at `location`.

    `location` is a file or a directory. If it is gone, the audio that was recorded for it is used.

    Raises:
        InputError: If there is no audio at `location`, and the store has never listed any.
    """
    batch_records = list(batch_usage.read_batch_records(store).values())
    readable_directories = sorted(filter(_is_readable_batch, {r.directory for r in batch_records}))
    recordings = find_recordings([location], store, readable_directories, earlier_versions=False)
    content_hashes, aliases_by_run = recordings.content_hashes, _read_aliases_by_run(store)
    uses = [
        _describe_use(store, usage, content_hashes, aliases_by_run[usage.run.reference])
        for usage in find_run_usage(store, content_hashes)
    ]
    batches = [
        BatchUse(directory=record.directory, rows=None)
        for record in batch_records
        if record.directory not in readable_directories
        and content_hashes & set(record.content_hashes)
    ]
    for directory in readable_directories:
        listed_recordings = batch_usage.iterate_batch_recordings(directory)
        if rows := sum(r.row_count for r in listed_recordings if r.content_hash in content_hashes):
            batches.append(BatchUse(directory=directory, rows=rows))
    notes = []
    if file_count := recordings.uncompared_count:
        message = (
            f"Converted duplicates among {format_count(file_count, 'file')} without an acoustic "
            "fingerprint were not searched for."
        )
        notes.append(Diagnostic("uncompared-files", message, file_count=file_count))
    return RecordingLineage(
        path=urls.redact_url(location),
        sources=sorted(recordings.urls),
        runs=[use.run for use in uses],
        uses=uses,
        aliases=sorted(alias for use in uses for alias in use.aliases),
        batches=batches,
        notes=notes,
    )


def _describe_use(
    store: Store, usage: RunUsage, content_hashes: Set[str], aliases: Sequence[str]
) -> RunUse:
    run = usage.run
    all_clips = read_recorded_clips(store, run) if layout.MANIFEST_FILE in run.files else []
    clips = [clip for clip in all_clips if clip.content_hash in content_hashes]
    tested_in = {name for clip in clips for name in clip.tested_in if name in run.result.folds}
    roles: list[Role] = []
    if usage.is_trained_on or any(_list_fitted_folds(run, clip) for clip in clips):
        roles.append("trained")
    if tested_in:
        roles.append("tested")
    return RunUse(
        run=run.reference,
        roles=roles or ["embedded"],
        in_final_model=usage.is_trained_on,
        labels=sorted({label for clip in clips for label in clip.classes}),
        tested_in=sorted(tested_in),
        aliases=list(aliases),
    )


def _list_fitted_folds(run: RunRecord, clip: Clip) -> list[str]:
    """Return the folds that trained on `clip`, among those that `run` evaluated."""
    fold_names = [*run.result.folds, *([FINAL_FOLD] if run.scope == "all" else [])]
    return [name for name in fold_names if name in (clip.trained_in or ())]


def _list_weights(recipe: Recipe) -> list[PretrainedWeights]:
    entries = []
    for name, branch in recipe.branches.items():
        if weights := branch.weights:
            entries.append(
                PretrainedWeights(
                    branch=name,
                    source=weights.source,
                    revision=weights.revision,
                    digest=weights.sha256,
                )
            )
        elif isinstance(network := branch.network, ExportedNetworkConfig):
            entries.append(
                PretrainedWeights(branch=name, source=network.model, digest=network.digest)
            )
    return entries


def _read_aliases_by_run(store: Store) -> dict[str, list[str]]:
    """Return the aliases that point at each run now. Any other run gives an empty list."""
    aliases_by_run = defaultdict(list)
    for alias in store.runs.list_aliases():
        if promotion := store.runs.get_current_promotion(alias):
            aliases_by_run[promotion.run].append(alias)
    return aliases_by_run


def _is_readable_batch(directory: str) -> bool:
    """Return False if the batch `directory` is deleted, on another host or not accessible."""
    try:
        return batch_usage.is_batch_directory(directory)
    except StorageError:
        return False
