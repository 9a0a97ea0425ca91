"""The problem types, which hold all behaviour that depends on a recipe's `task`.

To add one, subclass `ProblemType` and register it in `PROBLEM_TYPES`. `docs/architecture.md` lists
the registries of the layers below.
"""

from asc_pipeline.errors import InputError
from asc_pipeline.models.problem_types.base import DetectionProblemType, ProblemType
from asc_pipeline.models.problem_types.classification import Classification
from asc_pipeline.models.problem_types.event_detection import EventDetection
from asc_pipeline.models.problem_types.tagging import Tagging

__all__ = ["PROBLEM_TYPES", "DetectionProblemType", "ProblemType", "get_problem_type"]

PROBLEM_TYPES: dict[str, ProblemType] = {
    problem_type.task: problem_type
    for problem_type in (Classification(), Tagging(), EventDetection())
}


def get_problem_type(task: str | None) -> ProblemType:
    """Return the problem type of `task`. None, as in records that predate tasks, is `classes`.

    Raises:
        InputError: If no problem type has that name.
    """
    try:
        return PROBLEM_TYPES[task or Classification.task]
    except KeyError:
        raise InputError(
            f"Expected task to be one of {', '.join(PROBLEM_TYPES)}, got {task!r}."
        ) from None
