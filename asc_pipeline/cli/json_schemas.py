"""Write the published JSON Schemas: `python -m asc_pipeline.cli.json_schemas DIRECTORY`."""

import json
import sys
from pathlib import Path

from asc_pipeline.cli.configuration.schema import generate_config_schema
from asc_pipeline.schemas.base import Schema
from asc_pipeline.schemas.endpoint import EndpointAddress
from asc_pipeline.schemas.health import HealthReport
from asc_pipeline.schemas.lineage import RecordingLineage, RunLineage
from asc_pipeline.schemas.predictions import Predictions
from asc_pipeline.schemas.purges import PurgeResult
from asc_pipeline.schemas.recipe import Recipe
from asc_pipeline.schemas.results import Evaluation, Plan, Result
from asc_pipeline.schemas.reviews import Reviewed
from asc_pipeline.schemas.suggestions import Matches, Suggestions
from asc_pipeline.schemas.summaries import Summary

PUBLISHED_SCHEMAS: list[type[Schema]] = [
    Recipe,
    Result,
    Plan,
    Predictions,
    Evaluation,
    Matches,
    Summary,
    Suggestions,
    Reviewed,
    HealthReport,
    RunLineage,
    RecordingLineage,
    PurgeResult,
    EndpointAddress,
]


def generate_json_schemas() -> dict[str, str]:
    """Return the text of each published JSON Schema, by file name."""
    schemas = {
        schema.__name__.lower(): schema.model_json_schema(mode="serialization")
        for schema in PUBLISHED_SCHEMAS
    }
    schemas["config"] = generate_config_schema()
    return {f"{name}.json": json.dumps(schema, indent=2) + "\n" for name, schema in schemas.items()}


if __name__ == "__main__":
    for name, text in generate_json_schemas().items():
        (Path(sys.argv[1]) / name).write_text(text)
