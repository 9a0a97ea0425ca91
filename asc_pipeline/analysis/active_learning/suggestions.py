"""Suggest the segments of an archive whose labels would improve a model the most."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from asc_pipeline.analysis.active_learning.acquisition import (
    compute_percentile_ranks,
    select_covering_points,
    select_rare_class_segments,
)
from asc_pipeline.analysis.active_learning.candidates import (
    MAX_SCORED_SEGMENT_COUNT,
    Candidate,
    sample_candidates,
)
from asc_pipeline.analysis.archive_session import ArchiveSession
from asc_pipeline.analysis.review.item_filter import ItemFilter
from asc_pipeline.analysis.similarity.ranking import Indices, Matrix
from asc_pipeline.analysis.similarity.search_index import SearchIndex
from asc_pipeline.datasets.corrections.event_corrections import select_events
from asc_pipeline.datasets.splits.training_sets import sample_by_digest
from asc_pipeline.formatting import format_duration
from asc_pipeline.inference.model import Model
from asc_pipeline.models.heads.rejection import UNFAMILIAR
from asc_pipeline.models.postprocessing.events import find_true_runs
from asc_pipeline.models.postprocessing.timeline import Timeline
from asc_pipeline.schemas.clips import Clip, Event
from asc_pipeline.schemas.diagnostics import Diagnostic
from asc_pipeline.schemas.suggestions import Suggestion, Suggestions
from asc_pipeline.storage.filesystem import urls
from asc_pipeline.storage.reader import FeatureReader

MAX_COVERAGE_SEGMENT_COUNT = 3_000  # Selection holds a square matrix of this size.
MAX_LABELLED_SEGMENT_COUNT = 2_000
MAX_SUGGESTION_COUNT = 1_000

Selection = tuple[Candidate, str]  # A candidate, and the reason to label it


def suggest_segments(
    archive: ArchiveSession, model: Model, suggestion_count: int, item_filter: ItemFilter
) -> Suggestions:
    """Return the best segments to label, excluding silent, decided, training and test audio."""
    index = SearchIndex.from_archive(archive, sketches_only=False)
    candidates = sample_candidates(archive, model, index, item_filter)
    labelled_points = _read_training_points(archive, index, item_filter.training_audio.keys)
    selector = SegmentSelector(model, index, labelled_points)
    suggestions = []
    for candidate, reason in selector.select_allowed(candidates, suggestion_count, item_filter):
        clip = index.locate_segment(candidate.segment_index).clip
        suggestion = _build_suggestion(model, clip, candidate.timeline, reason)
        suggestions.append(item_filter.describe_item(suggestion, clip))

    notes = list(index.dataset.notes)
    if index.segment_count > MAX_SCORED_SEGMENT_COUNT:
        sample_seconds = MAX_SCORED_SEGMENT_COUNT * model.card.audio.segment_seconds
        message = (
            f"Selected from a random sample of {format_duration(sample_seconds)}. "
            "Each retrained model draws another sample."
        )
        notes.append(Diagnostic("sampled-archive", message, sample_seconds=sample_seconds))
    if not suggestions:
        message = "All of this audio is silent, reviewed, already trained on or in the test set."
        notes.append(Diagnostic("no-candidates", message))
    return Suggestions(
        run=model.run,
        suggestions=suggestions,
        skipped=index.dataset.skipped,
        notes=notes,
        columns=index.dataset.columns,
    )


@dataclass(frozen=True)
class SegmentSelector:
    """Selects a mixture of uncertain, unfamiliar and rare-class segments.

    Attributes:
        labelled_points: Whitened sketches of training audio, which selections should differ from.
    """

    model: Model
    index: SearchIndex
    labelled_points: Matrix

    def select_allowed(
        self, candidates: Sequence[Candidate], max_count: int, item_filter: ItemFilter
    ) -> list[Selection]:
        """Select as `select_segments` does, but no decided, training or test audio.

        That check decodes audio, so it is applied only to selected candidates. Each round
        replaces the rejected ones.
        """
        rejected_indices: set[int] = set()

        def is_allowed(selection: Selection) -> bool:
            segment_index = selection[0].segment_index
            clip, start, end = self.index.locate_segment(segment_index)
            if (
                item_filter.is_decided(clip.file.url, item_filter.identify_clip(clip), start, end)
                or item_filter.is_training_audio(clip, start, end)
                or item_filter.is_test_audio(clip, start, end)
            ):
                rejected_indices.add(segment_index)
            return segment_index not in rejected_indices

        selection_count = max_count
        while candidates:
            selections = self.select_segments(candidates, selection_count)
            allowed_selections = list(islice(filter(is_allowed, selections), max_count))
            is_exhausted = selection_count >= min(len(candidates), MAX_COVERAGE_SEGMENT_COUNT)
            if len(allowed_selections) == max_count or is_exhausted:
                return allowed_selections
            selection_count = min(2 * selection_count, MAX_COVERAGE_SEGMENT_COUNT)
            candidates = [
                candidate
                for candidate in candidates
                if candidate.segment_index not in rejected_indices
            ]
        return []

    def select_segments(self, candidates: Sequence[Candidate], max_count: int) -> list[Selection]:
        """Return about `max_count` of `candidates`, best first."""
        segment_indices = np.array([candidate.segment_index for candidate in candidates], np.int64)
        timelines = [candidate.timeline for candidate in candidates]
        probabilities = np.array(
            [timeline.probabilities.max(0) for timeline in timelines], np.float32
        )
        is_unfamiliar = np.array([timeline.flag_codes[0] == UNFAMILIAR for timeline in timelines])
        if not self.model.problem_type.is_multi_label:
            second_best, best = np.log(np.sort(probabilities, 1)[:, -2:].T + 1e-30)
            margins = best - second_best
            is_predicted = probabilities == probabilities.max(1, keepdims=True)
        else:
            thresholds = self.model.create_decision_rule()[0].thresholds
            margins = abs(probabilities - thresholds).min(1)
            is_predicted = probabilities >= thresholds
        uncertainties = np.where(is_unfamiliar, 1, compute_percentile_ranks(-margins)).astype(
            np.float32
        )
        reasons: dict[int, str] = {}  # By index into `candidates`

        def select_covering(eligible_indices: Indices, count: int) -> list[int]:
            eligible_indices = np.setdiff1d(eligible_indices, list(reasons))
            # A sample without replacement, weighted by uncertainty (Efraimidis and Spirakis, 2006)
            random_values = np.random.default_rng(0).random(len(eligible_indices))
            sampling_keys = random_values ** (1 / uncertainties[eligible_indices])
            shortlist = eligible_indices[np.argsort(-sampling_keys)[:MAX_COVERAGE_SEGMENT_COUNT]]
            selected_points = self.index.read_points(segment_indices[list(reasons)])
            covering_indices = select_covering_points(
                self.index.read_points(segment_indices[shortlist]),
                uncertainties[shortlist],
                np.vstack([self.labelled_points, selected_points]),
                count,
            )
            return shortlist[covering_indices].tolist()

        unfamiliar_indices = select_covering(np.flatnonzero(is_unfamiliar), (max_count + 8) // 10)
        reasons |= dict.fromkeys(unfamiliar_indices, "unfamiliar")

        rare_classes = select_rare_class_segments(probabilities, is_predicted, max_count)
        rare_indices = [index for index in rare_classes if index not in reasons]
        for index in rare_indices:
            reasons[index] = f"likely {self.model.classes[rare_classes[index]]}"

        uncertain_indices = select_covering(np.arange(len(candidates)), max_count - len(reasons))
        for index in uncertain_indices:
            reasons[index] = "unfamiliar" if is_unfamiliar[index] else "uncertain"

        ordered_indices = _interleave_lists(uncertain_indices, unfamiliar_indices, rare_indices)
        return [(candidates[index], reasons[index]) for index in ordered_indices]


def _interleave_lists(*index_lists: list[int]) -> list[int]:
    """Merge lists so that every prefix of the result has them in about the same proportions."""
    sort_keys = [
        (position / len(indices), list_index, index)
        for list_index, indices in enumerate(index_lists)
        for position, index in enumerate(indices)
    ]
    return [index for *_, index in sorted(sort_keys)]


def _read_training_points(
    archive: ArchiveSession, index: SearchIndex, clip_keys: list[str]
) -> Matrix:
    """Return the whitened first sketch of a sample of the training clips that the store has."""
    sketch, store = archive.feature_space.sketch, archive.session.store
    table_locations = [store.get_table(table_key).locations for table_key in sketch.tables]
    stored_keys = (
        key for key in clip_keys if all(key in locations for locations in table_locations)
    )
    if not (sampled_keys := sample_by_digest(stored_keys, MAX_LABELLED_SEGMENT_COUNT)):
        return index.read_points(np.arange(0))
    branch_features = []
    for locations in table_locations:
        reader = FeatureReader([locations[key].select_segment(0) for key in sampled_keys])
        branch_features.append(list(reader.iterate_segment_values()))
    return index.whitener(sketch(branch_features))


def _build_suggestion(model: Model, clip: Clip, timeline: Timeline, reason: str) -> Suggestion:
    """Describe one segment. For events, the range is narrowed to the most probable event."""
    problem_type = model.problem_type
    decision_rule = model.create_decision_rule()[0]
    thresholds = decision_rule.thresholds
    windows, events = slice(None), list[Event]()
    if problem_type.is_timed:
        windows = _find_peak_windows(timeline.probabilities, thresholds)
        entries = decision_rule.decode_predictions(clip, timeline, timeline=False)
        events = [
            Event(entry.start or 0, entry.end or 0, entry.label) for entry in entries if entry.label
        ]
    window_times = timeline.times[windows]
    start, end = float(window_times[0, 0]), float(window_times[-1, 1])
    probabilities = timeline.probabilities[windows].max(0)
    if not problem_type.is_multi_label:
        class_indices = [int(probabilities.argmax())]
    else:
        class_indices = np.flatnonzero(probabilities >= thresholds).tolist()
    return Suggestion(
        path=clip.path,
        start=start,
        end=end,
        events=select_events(events, start, end),
        label=None,
        predicted=";".join(model.classes[class_index] for class_index in class_indices) or None,
        confidence=probabilities.max(),
        reason=reason,
        source=urls.redact_url(clip.file.url),
    )


def _find_peak_windows(probabilities: np.ndarray, thresholds: np.ndarray) -> slice:
    """Return the consecutive windows around the highest probability relative to its threshold."""
    flat_index = (probabilities / thresholds).argmax()
    peak_index, class_index = np.unravel_index(flat_index, probabilities.shape)
    class_probabilities = probabilities[:, class_index]
    min_probability = min(thresholds[class_index], class_probabilities[peak_index] / 2)
    window_ranges = find_true_runs(class_probabilities >= min_probability)
    return next(slice(start, stop) for start, stop in window_ranges if start <= peak_index < stop)
