"""Formatting of counts, lists and durations for messages."""

import re
from collections.abc import Sequence


def format_names(names: Sequence[str], max_count: int = 5) -> str:
    """Join the first `max_count` names, and append the number of the others."""
    suffix = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + suffix


def format_count(count: int, noun: str) -> str:
    """Format `count` with `noun` in agreement, as in "1 clip" or "2,000 classes"."""
    plural_suffix = "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{'' if count == 1 else plural_suffix}"


def format_duration(seconds: float) -> str:
    """Format `seconds` in seconds, minutes or hours, depending on its magnitude."""
    if seconds < 100:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def escape_control_characters(text: str) -> str:
    """Escape the control characters in `text`, so that a terminal does not interpret them."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: repr(match[0])[1:-1], text)
