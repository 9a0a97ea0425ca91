"""Create the step that fits the head that a problem type declares."""

from collections.abc import Callable
from functools import partial
from typing import Any

from asc_pipeline.experiments.steps.detector import FitDetectorStep
from asc_pipeline.experiments.steps.fusion import FitSvmStep
from asc_pipeline.extraction.cached_step import CachedStep
from asc_pipeline.models.problem_types import get_problem_type
from asc_pipeline.models.problem_types.base import HeadKind
from asc_pipeline.schemas.recipe import Recipe


def create_head_step(recipe: Recipe, *fields: Any, **named_fields: Any) -> CachedStep:
    """Create the step that fits the head of `recipe.task`, from the fields of `FitSvmStep`."""
    step_factories: dict[HeadKind, Callable[..., CachedStep]] = {
        "svm": FitSvmStep,
        "detector": partial(FitDetectorStep, penalty=recipe.detection.penalty),
    }
    return step_factories[get_problem_type(recipe.task).head](*fields, **named_fields)
