"""Settings that come from the environment."""

import os
from pathlib import Path

from platformdirs import user_cache_path, user_state_path
from pydantic import BaseModel, Field, ValidationError

from asc_pipeline.errors import InputError


class Settings(BaseModel):
    """Each field is set by `ASC_` and its name."""

    store: str = "asc-store"
    cache: Path = Field(default_factory=lambda: user_cache_path("asc-pipeline"))
    cache_gb: float = Field(20, ge=0)
    anonymous_buckets: str = ""
    history: Path = Field(default_factory=lambda: user_state_path("asc-pipeline") / "history")
    weights: Path | None = None


def load_settings() -> Settings:
    """Read the settings from the environment. Raise `InputError` for an invalid value."""
    variables = {name.lower(): value for name, value in os.environ.items() if value}
    overrides = {name[4:]: value for name, value in variables.items() if name.startswith("asc_")}
    try:
        return Settings.model_validate(overrides)
    except ValidationError as error:
        first_error = error.errors()[0]
        raise InputError(
            f"ASC_{str(first_error['loc'][0]).upper()}: {first_error['msg']}."
        ) from None
