"""Embed, search and summarise an archive: `embed`, `search` and `summary`."""

from collections.abc import Sequence
from typing import Any

from asc_pipeline.analysis.archive_embedding import run_embedding
from asc_pipeline.analysis.archive_session import ArchiveOptions, AudioSources, open_archive_session
from asc_pipeline.analysis.similarity.queries import load_query
from asc_pipeline.analysis.similarity.search_index import MAX_MATCH_COUNT, search_archive
from asc_pipeline.datasets.recording_metadata.periods import Period, TimeBound, format_time_bound
from asc_pipeline.datasets.tabular.columns import ColumnMapping, parse_column_mapping
from asc_pipeline.errors import InputError
from asc_pipeline.execution.cluster import Cluster
from asc_pipeline.execution.options import ExecutionOptions
from asc_pipeline.execution.orchestration import connection
from asc_pipeline.experiments.recipes.loading import Overrides, parse_overrides
from asc_pipeline.inference.model import Model
from asc_pipeline.schemas.recipe import Recipe
from asc_pipeline.schemas.results import Result
from asc_pipeline.schemas.suggestions import Matches
from asc_pipeline.schemas.summaries import Summary
from asc_pipeline.storage.filesystem import urls
from asc_pipeline.storage.store import Store


def embed(
    audio: AudioSources,
    *,
    recipe: urls.PathOrUrl | Recipe | None = None,
    overrides: Overrides | None = None,
    model: urls.PathOrUrl | Model | None = None,
    store: urls.PathOrUrl | Store | None = None,
    name: str | None = None,
    out: urls.PathOrUrl | None = None,
    since: TimeBound = None,
    until: TimeBound = None,
    audio_root: urls.PathOrUrl | None = None,
    columns: ColumnMapping | None = None,
    cluster: Cluster = None,
    workers: int | None = None,
    device: str | None = None,
    trust_code: bool = False,
    progress: bool = True,
) -> Result:
    """Store the deep features of unlabelled audio, and record them as a run.

    Only audio that the store has no features for is decoded. `Store.vectors(result.name)` then
    returns the features.

    Args:
        audio: Files, directories, globs or tables, as paths or URLs.
        recipe: Use this recipe's frozen branches. By default, those of `fast`.
        model: Or use this model's networks: a name, an alias, an export or a `Model`.
        name: The run's name. By default, it is derived from the audio and the recipe.
        out: A path or URL ending in `.zarr`, to also write the features as one labelled data set.
        since, until: Use only the recordings that start in this period: dates, times or their
            ISO 8601 text. A date includes that entire day; an `until` with a time is excluded.
        trust_code: Allow the model to run its custom code.
        overrides, store, audio_root, columns, cluster, workers, device, progress: As for `run`.
    """
    options = ArchiveOptions(
        audio=audio,
        since=since,
        until=until,
        audio_root=audio_root,
        columns=columns,
        recipe=recipe,
        overrides=overrides,
        model=model,
        trust_code=trust_code,
        store=store,
        execution=ExecutionOptions.from_arguments(
            cluster=cluster, workers=workers, device=device, progress=progress
        ),
    )
    if connection.has_external_server():
        flow_parameters = _build_flow_parameters(options)
        flow_parameters.update(name=name, out=out)
        # Prefect stores a flow's parameters, so a URL with credentials must not be one.
        if not _has_credentials(flow_parameters):
            with connection.connect_to_server(None):
                from asc_pipeline.flows import archive as archive_flow

                return archive_flow.embed(**flow_parameters)
    return run_embedding(options, name=name, out=out)


def _build_flow_parameters(options: ArchiveOptions) -> dict[str, Any]:
    """Return `options` as parameters of the `asc-embed` flow, which must be serialisable."""
    model, store, trust_code = options.model, options.store, options.trust_code
    device = options.execution.device
    if isinstance(model, Model):  # The flow loads it again, from its directory.
        store, device = store or model.store, device or model.device
        trust_code = trust_code or model.trust_code
        model = model.directory
    return {
        "audio": urls.to_url_list(options.audio),
        "since": format_time_bound(options.since),
        "until": format_time_bound(options.until),
        "audio_root": options.audio_root,
        "columns": parse_column_mapping(options.columns or ()),
        "recipe": options.recipe,
        "overrides": parse_overrides(options.overrides or ()),
        "model": model,
        "trust_code": trust_code,
        "store": Store(store).url if store else None,
        "cluster": options.execution.cluster,
        "workers": options.execution.workers,
        "device": device,
        "progress": options.execution.progress,
    }


def _has_credentials(flow_parameters: dict[str, Any]) -> bool:
    locations = [flow_parameters[name] for name in ("recipe", "model", "out", "audio_root")]
    locations += flow_parameters["audio"]
    return any(urls.has_credentials(url) for url in locations if isinstance(url, str))


def search(
    audio: AudioSources,
    *,
    like: AudioSources,
    unlike: AudioSources = (),
    top: int = 20,
    recipe: urls.PathOrUrl | Recipe | None = None,
    overrides: Overrides | None = None,
    model: urls.PathOrUrl | Model | None = None,
    store: urls.PathOrUrl | Store | None = None,
    since: TimeBound = None,
    until: TimeBound = None,
    audio_root: urls.PathOrUrl | None = None,
    columns: ColumnMapping | None = None,
    cluster: Cluster = None,
    workers: int | None = None,
    device: str | None = None,
    trust_code: bool = False,
    progress: bool = True,
) -> Matches:
    """Find the time ranges of `audio` that are most similar to the examples, best first.

    Audio that the store has no features for is embedded first. If there is none, the store may be
    read-only.

    Args:
        like: Files or directories of examples. `FILE@12.5-15` is a time range, in seconds.
        unlike: Counter-examples, in the same form.
        top: The number of matches. Neighbouring segments of one match count once.
        audio, recipe, model and the other keywords: As for `embed`.
    """
    if not 1 <= top <= MAX_MATCH_COUNT:
        raise InputError(f"Expected --top from 1 to {MAX_MATCH_COUNT:,}, got {top}.")
    query = load_query(like, unlike)
    if not query.positives:
        raise InputError("Give at least one example, with --like FILE.")
    options = ArchiveOptions(
        audio=audio,
        since=since,
        until=until,
        audio_root=audio_root,
        columns=columns,
        recipe=recipe,
        overrides=overrides,
        model=model,
        trust_code=trust_code,
        store=store,
        execution=ExecutionOptions.from_arguments(
            cluster=cluster, workers=workers, device=device, progress=progress
        ),
    )
    with open_archive_session(options) as archive:
        return search_archive(archive, query, top)


def summary(
    predictions: urls.PathOrUrl,
    *,
    by: str | Sequence[str] = "site",
    timezone: str | None = None,
    clock_zone: str | None = None,
    since: TimeBound = None,
    until: TimeBound = None,
) -> Summary:
    """Sum the time recorded, and the time of each label, in a directory of batch predictions.

    Args:
        predictions: A directory that `predict_batch` wrote.
        by: The columns to group by: site, year, month, date, weekday, hour, path, run, thresholds
            or a column of the archive's table. A string may hold several, separated by commas.
        timezone: Report times in this zone, such as Europe/Paris. By default, in the zone of each
            recorder's clock.
        clock_zone: The zone of the recorders' clocks, for rows that have none.
        since, until: As for `embed`. Without a UTC offset, they are in `timezone` if it is given.
    """
    from asc_pipeline.analysis.summaries.aggregation import summarize_batch_directory

    joined_names = by if isinstance(by, str) else ",".join(by)
    group_columns = [name.strip() for name in joined_names.split(",") if name.strip()]
    return summarize_batch_directory(
        urls.normalize_url(predictions),
        group_columns,
        timezone,
        clock_zone,
        Period.from_bounds(since, until),
    )
