"""Load a recipe from a built-in name or a YAML file, apply overrides, and validate it."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from asc_pipeline import plugins
from asc_pipeline.errors import InputError
from asc_pipeline.experiments.recipes.weight_files import compute_sha256, resolve_weight_files
from asc_pipeline.experiments.recipes.yaml_parsing import parse_yaml
from asc_pipeline.schemas.recipe import Recipe
from asc_pipeline.storage.filesystem import urls
from asc_pipeline.storage.filesystem.text import read_text

RECIPE_DIRECTORY = Path(__file__).parent
DEFAULT_RECIPE = "fast"
MAX_EXTENDS_DEPTH = 16
MAX_MERGE_DEPTH = 5  # Mappings that are nested more deeply are replaced instead of merged.
MAX_REPORTED_ERROR_COUNT = 4

Overrides = Mapping[str, Any] | Sequence[str]
SettingsTree = dict[str, Any]  # A recipe, or a section of one, as nested dictionaries.


def list_built_in_recipes() -> list[str]:
    """Return the names of the built-in recipes, sorted."""
    return sorted(path.stem for path in RECIPE_DIRECTORY.glob("*.yaml"))


def read_recipe_descriptions() -> dict[str, str]:
    """Return each built-in recipe's description by name, without downloading any weights."""
    return {name: _read_settings(name)["description"] for name in list_built_in_recipes()}


def load_recipe(
    recipe: urls.PathOrUrl | Recipe = DEFAULT_RECIPE, overrides: Overrides = ()
) -> Recipe:
    """Call `read_recipe`, and pin the SHA-256 of each branch's weights, which may download them."""
    settings = read_recipe(recipe, overrides).model_dump()
    for branch in settings["branches"].values():
        weights = branch["weights"]
        if weights and not weights["sha256"]:
            weight_files = resolve_weight_files(
                branch["network"]["kind"], weights["source"], weights["revision"]
            )
            weights["sha256"] = compute_sha256(*weight_files)
    return Recipe.model_validate(settings)


def read_recipe(recipe: urls.PathOrUrl | Recipe, overrides: Overrides = ()) -> Recipe:
    """Read and validate a recipe, without opening its weights.

    Args:
        recipe: A built-in recipe's name, the path or URL of a YAML file, or a `Recipe`.
        overrides: `KEY=VALUE` strings or a mapping, with dotted keys such as `svm.c`.

    Raises:
        InputError: If the recipe does not exist, or is invalid after the overrides.
    """
    if isinstance(recipe, Recipe):
        subject, settings = "The recipe", recipe.model_dump(mode="json")
    else:
        subject = f"The recipe {urls.redact_url(str(recipe))}"
        settings = _read_settings(str(recipe))
    settings = _apply_overrides(settings, overrides)
    try:
        settings = Recipe.model_validate(settings).model_dump()
    except ValidationError as error:
        problems = "; ".join(
            _describe_validation_error(details, settings)
            for details in error.errors()[:MAX_REPORTED_ERROR_COUNT]
        )
        raise InputError(f"{subject} is not valid: {problems}.") from None
    _resolve_relative_paths(settings, urls.normalize_url("."))  # Those that overrides added.
    for section in _list_sections_with_paths(settings):
        if "target" in section:
            section["source"] = plugins.digest_plugin_source(section["target"])
    return Recipe.model_validate(settings)


def parse_overrides(overrides: Overrides) -> dict[str, Any]:
    """Return the overrides' values by dotted key. The value of `KEY=VALUE` is parsed as YAML."""
    if isinstance(overrides, Mapping):
        return dict(overrides)
    values_by_key = {}
    for assignment in overrides:
        key, separator, value = assignment.partition("=")
        if not separator or not key.strip() or not value.strip():
            raise InputError(f"Expected --set KEY=VALUE, such as svm.c=10, got {assignment!r}.")
        values_by_key[key.strip()] = parse_yaml(value, f"--set {key}")
    return values_by_key


def diff_recipes(first: Recipe, second: Recipe) -> dict[str, tuple[Any, Any]]:
    """Return both values of each setting that differs, by dotted key, ignoring `description`.

    A section that only one recipe has counts as one difference.
    """

    def iterate_differences(
        first_value: Any, second_value: Any, key_path: tuple[str, ...]
    ) -> Iterator[tuple[str, tuple[Any, Any]]]:
        if isinstance(first_value, dict) and isinstance(second_value, dict):
            for key in first_value | second_value:
                yield from iterate_differences(
                    first_value.get(key), second_value.get(key), (*key_path, key)
                )
        elif first_value != second_value:
            yield ".".join(key_path), (first_value, second_value)

    first_settings = first.model_dump(mode="json", exclude={"description"})
    second_settings = second.model_dump(mode="json", exclude={"description"})
    return dict(iterate_differences(first_settings, second_settings, ()))


def format_recipe_yaml(recipe: Recipe) -> str:
    """Return every setting of `recipe` as YAML that `read_recipe` accepts."""
    return yaml.safe_dump(recipe.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


def _read_settings(name: str, base_directory: str = ".", depth: int = 0) -> SettingsTree:
    """Read a built-in recipe or a file, merged over the recipe that it `extends`."""
    if depth == MAX_EXTENDS_DEPTH:
        raise InputError(f"The recipe {name} extends itself.")
    if name in list_built_in_recipes():
        url, text = name, (RECIPE_DIRECTORY / f"{name}.yaml").read_text("utf-8")
    elif urls.get_suffix(name) or "/" in name:
        url = urls.join_url(urls.normalize_url(base_directory), name)
        text = read_text(url, limit_mb=1)
    else:
        raise InputError(
            f"There is no recipe {name!r}. Name a file or {', '.join(list_built_in_recipes())}."
        )
    settings = parse_yaml(text, urls.redact_url(url))
    if not isinstance(settings, dict):
        raise InputError(f"{urls.redact_url(url)} is not a recipe: expected lines of `key: value`.")
    _resolve_relative_paths(settings, urls.get_parent(url))
    if base_name := settings.pop("extends", None):
        base_settings = _read_settings(str(base_name), urls.get_parent(url), depth + 1)
        return _merge_settings(base_settings, settings)
    return settings


def _apply_overrides(settings: SettingsTree, overrides: Overrides) -> SettingsTree:
    """Merge in `overrides`, then remove the spectrograms and branches that are set to null."""
    for dotted_key, value in parse_overrides(overrides).items():
        for key in reversed(dotted_key.split(".")):
            value = {key: value}
        settings = _merge_settings(settings, value)
    for section_name in ("spectrograms", "branches"):
        if isinstance(section := settings.get(section_name), dict):
            settings[section_name] = {
                name: entry for name, entry in section.items() if entry is not None
            }
    return settings


def _merge_settings(base: Any, update: Any, depth: int = 0) -> Any:
    """Merge mappings recursively. One with another `kind`, or other weights, replaces `base`."""
    if depth == MAX_MERGE_DEPTH or not (isinstance(base, dict) and isinstance(update, dict)):
        return update
    identity_key = "source" if "sha256" in base else "kind"
    if identity_key in update and update[identity_key] != base.get(identity_key):
        return update
    return base | {
        key: _merge_settings(base.get(key), value, depth + 1) for key, value in update.items()
    }


def _list_sections_with_paths(settings: SettingsTree) -> list[SettingsTree]:
    """Return the sections that can name a file: spectrograms, and the sections of each branch."""

    def list_subsections(section: Any) -> list[SettingsTree]:
        values = section.values() if isinstance(section, dict) else []
        return [value for value in values if isinstance(value, dict)]

    sections = list_subsections(settings.get("spectrograms"))
    for branch in list_subsections(settings.get("branches")):
        sections += list_subsections(branch)
    return sections


def _resolve_relative_paths(settings: SettingsTree, base_directory: str) -> None:
    """Make the paths in `settings` absolute, in place."""
    for section in _list_sections_with_paths(settings):
        if isinstance(section.get("target"), str) and ".py:" in section["target"]:
            section["target"] = urls.join_url(base_directory, section["target"])
        elif isinstance(section.get("model"), str):
            section["model"] = urls.join_url(base_directory, section["model"])
        elif isinstance(section.get("source"), str) and "target" not in section:
            weights_path = urls.join_url(base_directory, section["source"])
            if Path(weights_path).exists():  # Otherwise it names a Hugging Face repository.
                section["source"] = weights_path


def _describe_validation_error(details: Mapping[str, Any], settings: SettingsTree) -> str:
    """Describe one of pydantic's errors by its dotted key, suggesting a key for a misspelt one."""
    key_path = []
    section: Any = settings
    for key in details["loc"]:
        # Pydantic adds the `kind` of a spectrogram or network to the location.
        is_kind = isinstance(section, dict) and key not in section and key == section.get("kind")
        if not is_kind:
            key_path.append(str(key))
            section = section.get(key) if isinstance(section, dict) else None
    dotted_key = ".".join(key_path)

    if details["type"] == "extra_forbidden":
        recipe_schema = Recipe.model_json_schema()
        section_schemas = [recipe_schema, *recipe_schema["$defs"].values()]
        valid_keys = {key for schema in section_schemas for key in schema["properties"]}
        matches = difflib.get_close_matches(key_path[-1].lower(), valid_keys - {key_path[-1]}, 1)
        suggestion = f" (did you mean {matches[0]}?)" if matches else ""
        return f"{dotted_key} is not a setting{suggestion}"
    message = details["msg"].removeprefix("Value error, ")
    prefix = f"{dotted_key}: " if dotted_key else ""
    suffix = "" if isinstance(details["input"], dict | list) else f", got {details['input']!r}"
    return f"{prefix}{message[0].lower()}{message[1:]}{suffix}"
