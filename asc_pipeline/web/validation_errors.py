"""The message for a request that fails FastAPI's validation."""

from fastapi.exceptions import RequestValidationError


def describe_validation_error(error: RequestValidationError) -> str:
    """Return a sentence for each invalid field of a request."""
    return " ".join(
        f"Invalid {'.'.join(map(str, detail['loc']))}: {detail['msg']}."
        for detail in error.errors()
    )
