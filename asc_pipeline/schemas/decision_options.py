"""The options that control how probabilities become labels."""

from collections.abc import Mapping, Sequence
from typing import Self

from pydantic import Field

from asc_pipeline.errors import InputError
from asc_pipeline.schemas.base import Schema

# One value for all classes, a value for each named class, or strings such as `0.6` and `owl=0.8`.
Thresholds = float | Mapping[str, float] | Sequence[str] | None


class DecisionOptions(Schema):
    """The options that turn probabilities into labels. None means that one was not given."""

    min_confidence: float | None = None
    thresholds: list[str] | None = Field(None, description="Such as `0.6` and `owl=0.8`")
    precision: float | None = None

    @classmethod
    def from_arguments(
        cls,
        min_confidence: float | None = None,
        thresholds: Thresholds = None,
        precision: float | None = None,
    ) -> Self:
        """Create options from the arguments of a public function, such as `Model.predict`.

        Raises:
            InputError: If `min_confidence` or `precision` is outside [0, 1].
        """
        check_probability("minimum confidence", min_confidence)
        check_probability("precision", precision)
        return cls(
            min_confidence=min_confidence,
            thresholds=_format_thresholds(thresholds),
            precision=precision,
        )


def check_probability(name: str, value: float | None) -> None:
    """Raise `InputError` unless the option `name` is None or in [0, 1]."""
    if value is not None and not 0 <= value <= 1:
        raise InputError(f"Expected a {name} from 0 to 1, got {value}.")


def _format_thresholds(thresholds: Thresholds) -> list[str] | None:
    """Return `thresholds` as strings such as `0.6` and `owl=0.8`, or None if there are none."""
    if isinstance(thresholds, int | float | str):
        return [str(thresholds)]
    if isinstance(thresholds, Mapping):
        thresholds = [f"{class_name}={value}" for class_name, value in thresholds.items()]
    return list(thresholds or ()) or None
