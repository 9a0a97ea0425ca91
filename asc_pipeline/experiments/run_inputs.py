"""Load and validate the recipe and the data set that a request names, before any work starts."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

from asc_pipeline.datasets.labels import resolve_score_columns
from asc_pipeline.datasets.loaders.events import split_into_blocks
from asc_pipeline.datasets.loaders.sources import load_dataset
from asc_pipeline.datasets.splits.folds import check_groups
from asc_pipeline.datasets.tabular.columns import parse_column_mapping
from asc_pipeline.errors import InputError
from asc_pipeline.experiments.lineage.repetition import Repetition, load_repetition
from asc_pipeline.experiments.recipes.loading import load_recipe
from asc_pipeline.experiments.recipes.unused_settings import adapt_recipe
from asc_pipeline.experiments.request import RunRequest, format_public_url
from asc_pipeline.experiments.retraining import list_repetition_options, list_run_options
from asc_pipeline.experiments.run_names import build_default_name, build_repetition_name
from asc_pipeline.experiments.store_history import StoreHistory
from asc_pipeline.extraction.session import Session, open_session
from asc_pipeline.schemas.clips import Dataset
from asc_pipeline.schemas.recipe import Recipe
from asc_pipeline.storage.runs import check_name
from asc_pipeline.storage.store import Store


@dataclass(frozen=True)
class RunInputs:
    """A request with its recipe loaded, its clips listed and its options validated.

    Attributes:
        request: What the user asked for.
        recipe: The recipe, with the overrides applied and adapted to the data set's task.
        dataset: The listed clips, which are not yet hashed or decoded.
        store_url: The store's absolute URL.
        name: The requested name, or else the default one. See `resolve_run_name`.
        data_url: The data set's absolute URL, without credentials.
        audio_root_url: Likewise for `audio_root`, if it was given.
        fold_names: The only folds to evaluate. If it is empty, all folds and the final model.
        score_columns: The columns to break the score down by.
        infers_groups: Whether some clips have no group, and no option chose the grouping.
        command_options: The (option, value) pairs of the `asc run` command that repeats the run.
        repetition: The recorded run that is repeated, if the request names one.
    """

    request: RunRequest
    recipe: Recipe
    dataset: Dataset
    store_url: str
    name: str
    data_url: str
    audio_root_url: str | None
    fold_names: tuple[str, ...]
    score_columns: tuple[str, ...]
    infers_groups: bool
    command_options: tuple[tuple[str, str], ...]
    repetition: Repetition | None = None

    @property
    def labelled(self) -> bool:
        """Whether the run trains and scores, as opposed to only storing patches."""
        return self.request.labelled

    def open_session(self, *, planning: bool = False) -> AbstractContextManager[Session]:
        """Open the store and the executor. With `planning`, nothing is computed or written."""
        clips = self.dataset.clips
        return open_session(
            self.store_url,
            self.request.execution,
            mode="plan" if planning else "write",
            required_urls=[clips[0].file.url, clips[-1].file.url],
        )


def load_run_inputs(request: RunRequest) -> RunInputs:
    """Load the request's recipe and list its clips, without reading any audio.

    Raises:
        InputError: If the recipe, the data set, the name or a `by` column is invalid.
    """
    source, store = request.source, Store(request.store)
    if request.from_run is not None:
        return _load_repetition_inputs(request, store)
    if not source.url:
        raise InputError("Expected DATA, or --from with a run to repeat.")
    recipe, dataset = _load_recipe_and_dataset(request, store)
    has_grouping_option = bool(source.group_by or source.group_pattern)
    has_ungrouped_clips = any(not clip.group and not clip.is_block for clip in dataset.clips)
    return RunInputs(
        request=request,
        recipe=recipe,
        dataset=dataset,
        store_url=store.url,
        name=_choose_run_name(request, dataset, store),
        data_url=format_public_url(source.url),
        audio_root_url=format_public_url(source.audio_root) if source.audio_root else None,
        fold_names=_parse_fold_names(request),
        score_columns=tuple(resolve_score_columns(dataset, request.by)),
        infers_groups=request.labelled and has_ungrouped_clips and not has_grouping_option,
        command_options=list_run_options(request),
    )


def _load_repetition_inputs(request: RunRequest, store: Store) -> RunInputs:
    """Take the inputs from the run `request.from_run`. This hashes the files that are new."""
    repetition = load_repetition(request, store)
    run, dataset = repetition.run, repetition.dataset
    options = list_repetition_options(request, run)
    recorded_folds = tuple(run.result.folds) if run.scope == "folds" else ()
    recorded_columns = run.result.scores.by if run.result.scores else ()
    name = request.name or build_repetition_name(run.name, request.overrides)
    return RunInputs(
        request=request,
        recipe=repetition.recipe,
        dataset=dataset,
        store_url=store.url,
        name=_check_run_name(name, store),
        data_url=run.data,
        audio_root_url=dict(options).get("--audio-root"),
        fold_names=_parse_fold_names(request) or recorded_folds,
        score_columns=tuple(
            dict.fromkeys([*recorded_columns, *resolve_score_columns(dataset, request.by)])
        ),
        infers_groups=False,
        command_options=options,
        repetition=repetition,
    )


def _parse_fold_names(request: RunRequest) -> tuple[str, ...]:
    return tuple(str(fold).strip().casefold() for fold in request.folds)


def _load_recipe_and_dataset(request: RunRequest, store: Store) -> tuple[Recipe, Dataset]:
    """Load both for one task: that of `--task`, or else the recipe's, or else the data set's."""
    recipe = load_recipe(request.selected_recipe, request.overrides)
    task = request.source.task or recipe.declared_task
    source = replace(request.source, task=task, history=StoreHistory(store))
    dataset = load_dataset(source, labelled=request.labelled)
    if request.labelled or recipe.declared_task:
        recipe, notes = adapt_recipe(recipe, task or dataset.task, request.overrides)
        dataset = dataset.with_notes(*notes)
    if request.labelled:
        dataset = split_into_blocks(dataset, recipe.folds.count, recipe.audio.segment_seconds)
        check_groups(dataset)
    return recipe, dataset


def _choose_run_name(request: RunRequest, dataset: Dataset, store: Store) -> str:
    """Return the requested name, or else one made of the data set, label column and recipe."""
    name_parts = [dataset.name]
    if label_column := parse_column_mapping(request.source.columns).get("label"):
        name_parts.append(label_column)
    default_name = build_default_name(name_parts, request.selected_recipe, request.overrides)
    return _check_run_name(request.name or default_name, store)


def _check_run_name(name: str, store: Store) -> str:
    """Return `name`, or raise `InputError` if it is invalid or an alias."""
    check_name(name)
    if store.exists and store.runs.get_last_promotion_number(name):
        raise InputError(f"{name!r} is an alias in this store. Choose another --name.")
    return name
