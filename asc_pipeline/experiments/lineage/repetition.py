"""Rebuild the recipe, clips and folds of a recorded run, for `asc run --from`."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from asc_pipeline.datasets.loaders.listing import list_files
from asc_pipeline.datasets.loaders.public import load_public_dataset
from asc_pipeline.datasets.splits.folds import Split, create_folds
from asc_pipeline.errors import AscError, InputError
from asc_pipeline.execution.executors import open_executor
from asc_pipeline.execution.options import ExecutionOptions
from asc_pipeline.experiments.lineage.file_search import FileSearch
from asc_pipeline.experiments.lineage.recorded_clips import (
    diagnose_purged_clips,
    get_audio_root,
    read_recorded_clips,
)
from asc_pipeline.experiments.recipes.loading import diff_recipes, load_recipe, parse_overrides
from asc_pipeline.experiments.recipes.unused_settings import adapt_recipe
from asc_pipeline.experiments.request import RunRequest
from asc_pipeline.formatting import format_count, format_names
from asc_pipeline.schemas.clips import (
    FINAL_FOLD,
    MAX_UNREADABLE_FRACTION,
    Clip,
    Dataset,
    FileInfo,
    Fold,
    Skipped,
)
from asc_pipeline.schemas.diagnostics import Diagnostic
from asc_pipeline.schemas.recipe import Recipe
from asc_pipeline.schemas.records import RunRecord
from asc_pipeline.storage.filesystem import urls
from asc_pipeline.storage.runs import LABELLED_SCOPES
from asc_pipeline.storage.store import Store

FIXED_RECIPE_SECTIONS = ("folds", "task")  # The recorded clips determine these.
MAX_NAMED_CLIP_COUNT = 50  # In one error message
SCORE_TOLERANCE = 5e-4  # Scores are printed to a tenth of a percent.


@dataclass(frozen=True)
class Repetition:
    """A recorded run, with its inputs as they can be read now.

    Attributes:
        run: The run to repeat.
        recipe: Its recipe, with the request's overrides.
        dataset: Its clips whose files were found. The others are `skipped`.
    """

    run: RunRecord
    recipe: Recipe
    dataset: Dataset

    def create_split(self, dataset: Dataset) -> Split:
        """Return the recorded folds of `dataset`, which is `self.dataset` after it was read.

        Raises:
            InputError: If a file changed after it was found, or a fold has too little to train on.
        """
        recorded_hashes = {clip.file: clip.content_hash for clip in self.dataset.clips}
        changed_paths = [c.path for c in dataset.clips if c.content_hash != recorded_hashes[c.file]]
        if changed_paths:
            raise InputError(
                f"These files changed during the run: {format_names(changed_paths)}. Run it again."
            )
        split = create_folds(dataset, self.recipe.folds)
        final_clips = [clip for clip in dataset.clips if FINAL_FOLD in (clip.trained_in or ())]
        folds = [*split.folds[:-1], Fold(FINAL_FOLD, final_clips, [])]
        return Split(folds, self.run.result.grouping, split.notes)

    def diagnose_scores(self, fold_scores: Mapping[str, float]) -> list[Diagnostic]:
        """Return a note if the same inputs gave other `fold_scores` than they did in the run."""
        run = self.run
        has_same_inputs = self.recipe == run.recipe and len(self.dataset.clips) == run.result.clips
        changes = [
            f"fold {name} from {run.result.folds[name]:.1%} to {score:.1%}"
            for name, score in fold_scores.items()
            if abs(score - run.result.folds.get(name, score)) > SCORE_TOLERANCE
        ]
        if not has_same_inputs or not changes:
            return []
        message = (
            f"Scores differ from those of {run.reference} ({format_names(changes)}), since results "
            f"were computed again. `asc lineage {run.reference}` gives its library versions."
        )
        return [Diagnostic("repeated-scores-differ", message, run=run.reference)]


def load_repetition(request: RunRequest, store: Store) -> Repetition:
    """Load the run that `request.from_run` names, and find its clips' files.

    Raises:
        InputError: If an option contradicts the run, or too many of its clips cannot be found.
    """
    _check_options(request)
    run = store.require_existing().runs.resolve_run(
        request.from_run or "", "labels and folds", lambda run: run.scope in LABELLED_SCOPES
    )
    clips = read_recorded_clips(store, run)
    recipe, notes = _load_recipe(run, request)
    _check_recorded_labels(run, clips)
    audio_root = request.source.audio_root and urls.normalize_url(request.source.audio_root)
    if not run.options and not run.result.columns:
        clips = _restore_official_training_folds(
            clips, audio_root or get_audio_root(run.data, None)
        )
    with open_executor(ExecutionOptions(progress=request.execution.progress)) as executor:
        search = FileSearch(store, run, executor, audio_root or None)
        files = search.find_files(clips)
    dataset = _build_dataset(run, clips, files, search)
    return Repetition(run, recipe, dataset.with_notes(*notes, *diagnose_purged_clips(run, clips)))


def _check_options(request: RunRequest) -> None:
    """Raise `InputError` if `request` also chooses what the recorded run determines."""
    source = request.source
    values_by_option = {
        "DATA": source.url,
        "--recipe": request.recipe,
        "--labels": source.labels,
        "--group-by": source.group_by,
        "--group-pattern": source.group_pattern,
        "--column": source.columns,
        "--task": source.task,
    }
    options = [option for option, value in values_by_option.items() if value]
    options += [
        f"--set {key}"
        for key in parse_overrides(request.overrides)
        if key.partition(".")[0] in FIXED_RECIPE_SECTIONS
    ]
    if options:
        raise InputError(
            f"--from {request.from_run} uses that run's recipe, clips, labels, groups and folds, "
            f"so it cannot be combined with {', '.join(options)}. Use --set for other settings, "
            "or --audio-root if the audio has moved."
        )


def _load_recipe(run: RunRecord, request: RunRequest) -> tuple[Recipe, list[Diagnostic]]:
    """Return the run's recipe with the overrides, and notes on those that have no effect."""
    recipe = load_recipe(run.recipe, request.overrides)
    # Loading a recipe replaces each plugin's digest with that of its current source.
    override_keys = tuple(parse_overrides(request.overrides))
    for key in diff_recipes(run.recipe, recipe):
        section, _, field_name = key.rpartition(".")
        is_plugin_digest = field_name == "source" and not section.endswith(".weights")
        if is_plugin_digest and not f"{section}.target".startswith(override_keys):
            raise InputError(
                f"The code of {section} has changed since {run.reference}. Restore it, or accept "
                f"the current code with --set {section}.target=TARGET."
            )
    if not override_keys:
        return run.recipe, []
    recipe, notes = adapt_recipe(recipe, run.result.task, request.overrides)
    # The other unused settings were derived for the run, and have now been derived again.
    return recipe, [
        note for note in notes if any(key.startswith(override_keys) for key in note.values["keys"])
    ]


def _check_recorded_labels(run: RunRecord, clips: Sequence[Clip]) -> None:
    """Raise `InputError` unless the manifest gives the run's classes, and some test fold."""
    # In release 0.2.0, an unused column named `label` replaced the labels in the manifest.
    unknown_labels = {label for clip in clips for label in clip.classes} - {*run.result.classes}
    if unknown_labels:
        raise InputError(
            f"{run.reference} cannot be repeated: its manifest has labels that are not among its "
            f"classes ({format_names(sorted(unknown_labels))})."
        )
    if not any(clip.tested_in for clip in clips):
        raise InputError(f"{run.reference} cannot be repeated: the record of its folds is lost.")


def _restore_official_training_folds(clips: list[Clip], directory: str) -> list[Clip]:
    """Apply the training lists of a public data set, which release 0.2.0 did not record.

    A DCASE fold may leave a clip out of both its training list and its test list.
    """
    official_folds = {}
    with suppress(AscError):
        if dataset := load_public_dataset(list_files(directory)):
            official_folds = {
                (clip.path, clip.tested_in): {FINAL_FOLD, *clip.trained_in}
                for clip in dataset.clips
                if clip.trained_in is not None
            }
    return [
        clip._replace(trained_in=tuple(sorted(fold_names.intersection(clip.trained_in or ()))))
        if (fold_names := official_folds.get((clip.path, clip.tested_in)))
        else clip
        for clip in clips
    ]


def _build_dataset(
    run: RunRecord, clips: Sequence[Clip], files: Sequence[FileInfo | None], search: FileSearch
) -> Dataset:
    """Return the clips that have a file, and report those that moved, changed or are gone."""
    found_clips, skipped, moves = [], [], {}
    for clip, file in zip(clips, files, strict=True):
        if file is None:
            change = "its file has changed" if search.has_file_at(clip) else "its file is gone"
            skipped.append(Skipped.from_clip(clip, f"{change} since {run.reference}"))
            continue
        found_clips.append(clip._replace(file=file))
        if file.url != clip.file.url:
            moves[clip.path] = urls.redact_url(file.url)
    if len(skipped) > MAX_UNREADABLE_FRACTION * len(clips):
        locations = format_names([entry.location for entry in skipped], MAX_NAMED_CLIP_COUNT)
        raise InputError(
            f"{len(skipped):,} of the {len(clips):,} clips of {run.reference} have changed or are "
            f"gone, more than the {MAX_UNREADABLE_FRACTION:.0%} that is allowed: {locations}. "
            "If the audio has moved, pass --audio-root."
        )
    notes = []
    if skipped:
        message = (
            f"This run lacks {len(skipped):,} of the {len(clips):,} clips of {run.reference}, so "
            "its scores may differ. The other clips keep their folds."
        )
        notes.append(Diagnostic("repeated-without-clips", message, clip_count=len(skipped)))
    if moves:
        examples = format_names([f"{path} at {url}" for path, url in moves.items()], 3)
        message = f"Found {format_count(len(moves), 'file')} at another location: {examples}."
        notes.append(Diagnostic("moved-files", message, file_count=len(moves)))
    return Dataset(
        run.name, found_clips, skipped=tuple(skipped), notes=tuple(notes), task=run.result.task
    )
