"""Open an archive: its clips, the feature space to embed them in, and a session on the store."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial

from asc_pipeline.analysis.feature_space import FeatureSpace
from asc_pipeline.datasets.loaders.period_selection import load_period
from asc_pipeline.datasets.loaders.sources import load_archive
from asc_pipeline.datasets.recording_metadata.periods import Period, TimeBound
from asc_pipeline.datasets.tabular.columns import ColumnMapping
from asc_pipeline.errors import InputError
from asc_pipeline.execution.options import ExecutionOptions
from asc_pipeline.execution.thread_limits import limit_blas_threads
from asc_pipeline.experiments.recipes.loading import DEFAULT_RECIPE, Overrides, load_recipe
from asc_pipeline.experiments.run_names import build_default_name
from asc_pipeline.extraction.session import Session, SessionMode, open_session
from asc_pipeline.inference.batch.validation import check_has_clips
from asc_pipeline.inference.model import Model, resolve_model
from asc_pipeline.models.problem_types import get_problem_type
from asc_pipeline.schemas.clips import Dataset
from asc_pipeline.schemas.recipe import Recipe
from asc_pipeline.storage.filesystem import urls
from asc_pipeline.storage.store import Store

AudioSources = urls.PathOrUrl | Sequence[urls.PathOrUrl]


@dataclass(frozen=True, kw_only=True)
class ArchiveOptions:
    """The options shared by the commands on an archive. `asc_pipeline.embed` documents them."""

    audio: AudioSources
    since: TimeBound = None
    until: TimeBound = None
    audio_root: urls.PathOrUrl | None = None
    columns: ColumnMapping | None = None
    recipe: urls.PathOrUrl | Recipe | None = None
    overrides: Overrides | None = None
    model: urls.PathOrUrl | Model | None = None
    trust_code: bool = False
    store: urls.PathOrUrl | Store | None = None
    execution: ExecutionOptions = field(default_factory=ExecutionOptions)

    @property
    def period(self) -> Period:
        """Return the period from `since` to `until`. Raise `InputError` if they are invalid."""
        return Period.from_bounds(self.since, self.until)

    def load_model(self) -> Model | None:
        """Return `model`, which is loaded if it is a reference, or None if there is none."""
        if not self.model:
            return None
        return resolve_model(
            self.model, store=self.store, trust_code=self.trust_code, device=self.execution.device
        )


@dataclass(frozen=True)
class ArchiveSession:
    """An open archive.

    Attributes:
        source: The URLs of its audio, without credentials and separated by spaces.
        audio_root: The base of a table's paths, without credentials.
        dataset: The clips as listed, before they are hashed or decoded.
        default_name: The name of its run, unless the user gives one.
        workers: The number of local cores to use, or None for all of them.
        period: The period that `dataset` is limited to.
    """

    source: str
    audio_root: str | None
    dataset: Dataset
    default_name: str
    feature_space: FeatureSpace
    session: Session
    workers: int | None = None
    period: Period = field(default_factory=Period)


@contextmanager
def open_archive_session(
    options: ArchiveOptions, mode: SessionMode = "auto"
) -> Iterator[ArchiveSession]:
    """List the archive's audio, load its networks and open the store.

    Args:
        mode: As for `open_session`. With the default, a read-only store can be queried as long as
            it has all of the archive's features.

    Raises:
        InputError: If both a model and a recipe are given, or there is no audio.
    """
    if options.model and (options.recipe or options.overrides):
        raise InputError(
            "Give --model or --recipe and --set, not both: a model has its own networks."
        )
    store, execution, period = options.store, options.execution, options.period
    recipe_source, overrides = options.recipe or DEFAULT_RECIPE, options.overrides or ()
    if model := options.load_model():
        store = store or model.store
        execution = replace(execution, device=execution.device or model.device)
        name_source: urls.PathOrUrl | Recipe = model.run.partition("@")[0]
    else:
        recipe, name_source = _load_adapted_recipe(recipe_source, overrides), recipe_source

    audio_urls = urls.to_url_list(options.audio)
    load_dataset = partial(load_archive, audio_urls, options.audio_root, options.columns or ())
    dataset = load_period(load_dataset, period)
    check_has_clips(len(dataset.clips), dataset.skipped, "embed")
    required_urls = [dataset.clips[0].file.url]
    cache = model.cache if model else None  # So that its networks are loaded once
    with (
        open_session(
            store, execution, mode=mode, required_urls=required_urls, cache=cache
        ) as session,
        # Ranking runs outside any job, so the executor's limit does not apply to it.
        limit_blas_threads(execution.workers) if execution.workers else nullcontext(),
    ):
        yield ArchiveSession(
            source=" ".join(map(_get_public_url, audio_urls)),
            audio_root=_get_public_url(options.audio_root) if options.audio_root else None,
            dataset=dataset,
            default_name=build_default_name([dataset.name, "embedded"], name_source, overrides),
            feature_space=(
                FeatureSpace.from_model(model)
                if model
                else FeatureSpace.from_recipe(recipe, session)
            ),
            session=session,
            workers=execution.workers,
            period=period,
        )


def _load_adapted_recipe(source: urls.PathOrUrl | Recipe, overrides: Overrides) -> Recipe:
    """Load a recipe, with the settings that a run would derive from its `task`."""
    recipe = load_recipe(source, overrides)
    return get_problem_type(recipe.task).adapt_recipe(recipe) if recipe.declared_task else recipe


def _get_public_url(location: urls.PathOrUrl) -> str:
    return urls.redact_url(urls.normalize_url(location))
