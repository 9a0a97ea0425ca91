"""The JSON schemas in the repository's `schemas` directory."""

from asc_pipeline.cli.json_schemas import generate_json_schemas


def test_generate_json_schemas_matches_published_files(pytestconfig):
    schema_paths = (pytestconfig.rootpath / "schemas").iterdir()
    published_schemas = {path.name: path.read_text() for path in schema_paths}
    assert published_schemas == generate_json_schemas(), "Run `make schemas`."
