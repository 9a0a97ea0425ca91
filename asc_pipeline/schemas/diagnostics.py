"""Diagnostics: conditions that do not stop a command, but that its user should know of."""

from typing import Any, Self

from pydantic import Field, GetCoreSchemaHandler, JsonValue, computed_field, model_validator
from pydantic_core import CoreSchema, core_schema, to_jsonable_python

from asc_pipeline.schemas.base import Schema

# The code of a note in a record of format 1 or 2, which stored only the message.
UNKNOWN_CODE = "unknown"


class Diagnostic(str):
    """A message for the user, with a stable code and the values that the message reports.

    It is a string because every result's `notes` is documented as a list of strings. Code that
    branches on a diagnostic compares `code`, and never the wording.

    Attributes:
        code: The condition, in lower case with dashes, such as `inferred-groups`.
        values: The counts, names and settings in the message, by name.
    """

    code: str
    values: dict[str, Any]

    def __new__(cls, code: str, message: str, /, **values: Any) -> Self:
        diagnostic = super().__new__(cls, message)
        diagnostic.code, diagnostic.values = code, values
        return diagnostic

    def __getnewargs__(self) -> tuple[str, str]:  # type: ignore[override]
        """Return the arguments with which a cluster's worker recreates this diagnostic."""
        return self.code, str(self)

    @classmethod
    def __get_pydantic_core_schema__(cls, _: object, __: GetCoreSchemaHandler) -> CoreSchema:
        """Validate strings as diagnostics, and serialise diagnostics as strings."""

        def validate_note(note: object, validate_string: Any) -> Diagnostic:
            return note if isinstance(note, cls) else cls(UNKNOWN_CODE, validate_string(note))

        return core_schema.no_info_wrap_validator_function(validate_note, core_schema.str_schema())


class DiagnosticRecord(Schema):
    """A diagnostic as JSON."""

    code: str
    message: str
    values: dict[str, JsonValue] = Field({}, description="What the message reports, by name")


class ResultWithDiagnostics(Schema):
    """A command's result, whose JSON gives each note also with its code and values."""

    notes: list[Diagnostic] = []

    @computed_field  # type: ignore[prop-decorator]
    @property
    def diagnostics(self) -> list[DiagnosticRecord]:
        """Return `notes` with their codes and values, in the same order."""
        return [
            DiagnosticRecord(code=note.code, message=note, values=to_jsonable_python(note.values))
            for note in self.notes
        ]

    @model_validator(mode="before")
    @classmethod
    def _restore_diagnostics(cls, fields: Any) -> Any:
        """Rebuild `notes` from the `diagnostics` of a serialised result."""
        if not isinstance(fields, dict) or "diagnostics" not in fields:
            return fields
        fields = dict(fields)
        records = [  # A newer release may have added fields.
            DiagnosticRecord.model_validate(entry, extra="ignore")
            for entry in fields.pop("diagnostics")
        ]
        notes = [Diagnostic(record.code, record.message, **record.values) for record in records]
        return fields | {"notes": notes}
