"""Store an archive's deep features, and record them as a run."""

import time
from typing import Any, NamedTuple

from asc_pipeline.analysis.archive_session import (
    ArchiveOptions,
    ArchiveSession,
    open_archive_session,
)
from asc_pipeline.datasets.loaders.period_selection import PERIOD_DIAGNOSTIC_CODES
from asc_pipeline.errors import InputError
from asc_pipeline.experiments.run_names import disambiguate_name
from asc_pipeline.experiments.run_records import RunContents, RunDraft, record_run
from asc_pipeline.extraction.audio_diagnostics import diagnose_audio
from asc_pipeline.extraction.materialization import (
    ComputedKeys,
    ResolvedDataset,
    find_pending_clips,
    resolve_dataset,
)
from asc_pipeline.inference.batch.validation import check_has_clips
from asc_pipeline.schemas.clips import FINAL_FOLD, Dataset
from asc_pipeline.schemas.keys import compute_digest
from asc_pipeline.schemas.results import STAGES, Result, WorkCounts
from asc_pipeline.storage.checksummed_io import write_blob
from asc_pipeline.storage.filesystem import urls
from asc_pipeline.storage.manifests import build_manifest_columns, encode_parquet
from asc_pipeline.storage.runs import check_name


class EmbeddedArchive(NamedTuple):
    """The run that records an archive's features, and the archive's readable clips."""

    result: Result
    dataset: Dataset


def run_embedding(
    options: ArchiveOptions, *, name: str | None = None, out: urls.PathOrUrl | None = None
) -> Result:
    """Embed an archive as the run `name`, and export it to the Zarr URL `out` if there is one."""
    with open_archive_session(options, mode="write") as archive:
        if not out:
            return embed_archive(archive, name).result
        from asc_pipeline.extraction.zarr_export import check_export_target, export_zarr

        embedders, session = archive.feature_space.embedders, archive.session
        output_url = urls.normalize_url(out)
        check_export_target(output_url, list(embedders))
        result = embed_archive(archive, name).result
        zarr_groups = {
            branch_name: (session.store.embeddings(result.run, branch_name), embedder.describe())
            for branch_name, embedder in embedders.items()
        }
        export_zarr(session.executor, result.run, zarr_groups, output_url)
        return result.model_copy(update={"out": urls.redact_url(output_url)})


def ensure_embedded(archive: ArchiveSession, *, sketches_only: bool = False) -> Dataset:
    """Return the archive's readable clips, after embedding any that the store lacks.

    If nothing is missing, no run is recorded, so a read-only session is sufficient.

    Args:
        sketches_only: Whether a clip needs only a sketch, and not its deep features.
    """
    feature_space, session = archive.feature_space, archive.session
    resolved = resolve_dataset(archive.dataset, session.store, session.executor)
    tables: list[Any] = [feature_space.sketch]
    if not sketches_only:
        tables += feature_space.audio_tables
    if resolved.dataset.clips and not find_pending_clips(resolved, tables, session.store):
        return resolved.dataset
    return embed_archive(archive).dataset


def embed_archive(archive: ArchiveSession, name: str | None = None) -> EmbeddedArchive:
    """Compute the features that the store lacks, and record a run.

    If the newest run of the same name is identical, it is returned and no run is added.

    Raises:
        InputError: If `name` is an alias, or no clip is readable.
        PermanentStorageError: If the session is read-only.
    """
    archive.session.require_writable("the features of some of this audio")
    store, feature_space = archive.session.store, archive.feature_space
    start_time = time.monotonic()
    if name and store.runs.get_last_promotion_number(check_name(name)):
        raise InputError(f"--name={name} is an alias in this store. Choose another name.")

    resolved, computed_keys = archive.session.retry_after_repair(
        lambda: _materialize_features(archive)
    )
    dataset, clips = resolved.dataset, resolved.dataset.clips
    check_has_clips(len(clips), dataset.skipped, "embed")
    metadata_by_path = {clip.path: resolved.audio_metadata[clip.content_hash] for clip in clips}
    dataset = dataset.with_notes(*diagnose_audio(metadata_by_path, feature_space.recipe.audio))

    is_computed = [
        clip.key in computed_keys[embedder.key]
        for embedder in feature_space.embedders.values()
        for clip in clips
    ]
    work_counts = WorkCounts(computed=is_computed.count(True), reused=is_computed.count(False))
    statistics_table = store.get_table(feature_space.statistics_embedder.key)
    clip_locations = statistics_table.locate_clips(clip.key for clip in clips)
    run_name = name or disambiguate_name(
        archive.default_name, archive.source, archive.audio_root, clips, store
    )
    result = Result(
        name=run_name,
        run="",
        clips=len(clips),
        skipped=dataset.skipped,
        notes=dataset.notes,
        columns=dataset.columns,
        work={stage: work_counts if stage == "embed" else WorkCounts() for stage in STAGES},
        seconds={"embed": time.monotonic() - start_time} if work_counts.computed else {},
        hours=sum(location.segments[-1].end for location in clip_locations) / 3600,
    )
    return EmbeddedArchive(_record_archive_run(archive, dataset, result), dataset)


def _materialize_features(archive: ArchiveSession) -> tuple[ResolvedDataset, ComputedKeys]:
    """Store each readable clip's deep features, signal statistics and sketches."""
    feature_space, session = archive.feature_space, archive.session
    resolved = resolve_dataset(archive.dataset, session.store, session.executor)
    resolved, computed_keys = session.materialize_tables(
        resolved, feature_space.audio_tables, "Deep features"
    )
    feature_space.sketch.materialize(resolved.dataset.clips, session.store, session.executor)
    return resolved, computed_keys


def _record_archive_run(archive: ArchiveSession, dataset: Dataset, result: Result) -> Result:
    """Record the run, so that `gc` keeps its tables, and return `result` with its reference."""
    store, feature_space = archive.session.store, archive.feature_space
    manifest = build_manifest_columns(dataset.clips)
    table_keys = {
        f"embed/{FINAL_FOLD}/{branch_name}": embedder.key
        for branch_name, embedder in feature_space.embedders.items()
    }
    table_keys["gauge"] = feature_space.statistics_embedder.key
    table_keys["sketch"] = feature_space.sketch.key
    recipe = feature_space.recipe
    period_options = archive.period.format_options()  # `gc` retains the newest run of each period.
    # These describe audio outside the run, whose paths its record must not keep.
    notes = [
        note for note in dataset.notes if getattr(note, "code", "") not in PERIOD_DIAGNOSTIC_CODES
    ]
    signature = compute_digest(
        [manifest, table_keys, dataset.skipped, notes, recipe.pooling, *period_options]
    )

    def write_contents(name: str, reference: str, directory: str) -> RunContents:
        blob = write_blob(store.url, f"{directory}/manifest.parquet", encode_parquet(manifest))
        stored_result = result.model_copy(update={"run": reference, "notes": notes})
        return RunContents(stored_result, {"manifest": blob})

    draft = RunDraft(
        "archive",
        archive.source,
        recipe,
        signature,
        table_keys,
        list(feature_space.artifacts),
        period_options,
    )
    record, _ = record_run(store, draft, lambda: result.name, write_contents)
    return result.model_copy(update={"run": record.reference})
