"""The thresholds of a batch directory. An option that a call omits keeps its stored value."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asc_pipeline.datasets.labels import normalize_spelling
from asc_pipeline.inference.batch.entries import CURRENT_VERSION, Entry
from asc_pipeline.inference.model import Model
from asc_pipeline.models.heads.detector import CANDIDATE_THRESHOLDS
from asc_pipeline.models.problem_types.decision_rule import DecisionRule
from asc_pipeline.schemas.decision_options import DecisionOptions
from asc_pipeline.schemas.diagnostics import Diagnostic
from asc_pipeline.schemas.keys import digest_bytes


class Decision(NamedTuple):
    """How one call turns a model's probabilities into labels."""

    run: str
    model_identity: str
    rule: DecisionRule
    min_confidence: float
    applies_to_old_rows: bool = True  # False if their thresholds are unknown, and none were given

    @property
    def model_id(self) -> str:
        """Return a row's `model`. For tags and events, it ends in a digest of the thresholds."""
        if not self.rule.problem_type.is_multi_label:
            return self.model_identity
        return f"{self.model_identity}/{_hash_thresholds(self.rule.thresholds)}"

    def is_same_model(self, entry: Entry) -> bool:
        """Return whether this model predicted `entry`, at any thresholds."""
        return (entry.model or "").partition("/")[0] == self.model_identity


def resolve_decision(
    model: Model,
    requested: DecisionOptions,
    stored: DecisionOptions | None,
    entries: Sequence[Entry],
) -> tuple[Decision, DecisionOptions | None, list[Diagnostic]]:
    """Combine the `requested` options with the directory's.

    Without `stored` options, they are recovered from `entries`, the most relevant first.

    Returns:
        The decision, the options to store (None while they are unknown), and diagnostics.
    """
    stored = stored or _recover_options(model, entries)
    is_known = bool(stored or requested.thresholds or requested.precision is not None)
    stored = stored or DecisionOptions(min_confidence=entries[0].min_confidence)
    if requested.precision is not None:  # Stored thresholds would override it.
        stored = stored.model_copy(update={"thresholds": None})
    options = stored.model_copy(update=requested.model_dump(exclude_none=True))
    # A retrained model may lack a class, or be for another task.
    class_names = {"", *map(normalize_spelling, model.classes)}
    thresholds = [
        threshold_text
        for threshold_text in options.thresholds or ()
        if normalize_spelling(threshold_text.rpartition("=")[0]) in class_names
    ]
    min_confidence = options.min_confidence or 0
    applicable_options = DecisionOptions(min_confidence=min_confidence)
    if model.problem_type.is_multi_label:
        applicable_options = options.model_copy(update={"thresholds": thresholds or None})
    rule, diagnostics = model.create_decision_rule(applicable_options)
    if not is_known:
        diagnostics.append(
            Diagnostic(
                "unknown-thresholds",
                "The directory's rows have thresholds that an earlier release did not record. They "
                "are unchanged, and new rows use the model's. Pass --threshold or --precision "
                "once.",
            )
        )
    decision = Decision(model.run, model.identity, rule, min_confidence, is_known)
    return decision, options if is_known else None, diagnostics


def _recover_options(model: Model, entries: Sequence[Entry]) -> DecisionOptions | None:
    """Return options that reproduce the rows' digest of thresholds, or None if none are found."""
    options = DecisionOptions(min_confidence=entries[0].min_confidence if entries else None)
    model_id_prefix = f"{model.identity}/"
    oldest_first = sorted(entries, key=lambda entry: entry.version == CURRENT_VERSION)
    entry = next(
        (entry for entry in oldest_first if (entry.model or "").startswith(model_id_prefix)), None
    )
    if not entry:
        return options
    default_rule = model.create_decision_rule()[0]
    for thresholds in _list_likely_thresholds(model, default_rule.thresholds):
        rule = replace(default_rule, thresholds=np.maximum(thresholds, entry.min_confidence))
        if entry.model == model_id_prefix + _hash_thresholds(rule.thresholds):
            class_thresholds = zip(model.classes, thresholds, default_rule.thresholds, strict=True)
            changed_thresholds = {
                name: min(value, 1) for name, value, default in class_thresholds if value != default
            }
            return DecisionOptions.from_arguments(entry.min_confidence, changed_thresholds)
    return None


def _list_likely_thresholds(
    model: Model, default_thresholds: NDArray[np.floating]
) -> Iterator[NDArray[np.floating]]:
    """Yield the defaults, then each (class,) array that one option in steps of 0.01 gives."""
    yield default_thresholds
    detector = model.classifier.detector
    assert detector is not None
    for value in np.arange(101) / 100:
        yield np.full(len(default_thresholds), value)
        is_precise = detector.precisions >= float(value)
        yield np.where(is_precise.any(1), CANDIDATE_THRESHOLDS[is_precise.argmax(1)], np.inf)
        for index in range(len(default_thresholds)):
            yield np.where(np.arange(len(default_thresholds)) == index, value, default_thresholds)


def _hash_thresholds(thresholds: NDArray[np.floating]) -> str:
    return digest_bytes(thresholds.tobytes())[:8]
