"""The parameters of `run`, `features` and `plan`, as one value."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from asc_pipeline.datasets.loaders.sources import DatasetSource
from asc_pipeline.datasets.tabular.columns import parse_column_mapping
from asc_pipeline.execution.options import ExecutionOptions
from asc_pipeline.experiments.recipes.loading import DEFAULT_RECIPE, Overrides, parse_overrides
from asc_pipeline.schemas.recipe import Recipe
from asc_pipeline.storage.filesystem import urls
from asc_pipeline.storage.store import Store

LabelTables = urls.PathOrUrl | Sequence[urls.PathOrUrl] | None
CUSTOM_RECIPE_NAME = "custom"  # The name of a recipe that is passed as a `Recipe` object


@dataclass(frozen=True)
class RunRequest:
    """What the user asked for. Creating a request reads nothing; see `load_run_inputs`.

    Attributes:
        source: The data set, and how to read it.
        recipe: A built-in recipe's name, a YAML file or a `Recipe`. None means the default.
        overrides: Recipe fields to change.
        store: The feature store. By default `ASC_STORE`, or `./asc-store`.
        name: The run's name. By default, it is derived from the data set and the recipe.
        folds: Evaluate only these folds, and fit no final model.
        by: Columns to break the score down by.
        labelled: False to store only the patches, for which clips need no labels.
        execution: Where the work runs.
        from_run: A run to repeat. `source.url` is then empty, and `recipe` is None.
    """

    source: DatasetSource
    recipe: urls.PathOrUrl | Recipe | None = None
    overrides: Overrides = ()
    store: urls.PathOrUrl | Store | None = None
    name: str | None = None
    folds: Sequence[str | int] = ()
    by: Sequence[str] = ()
    labelled: bool = True
    execution: ExecutionOptions = field(default_factory=ExecutionOptions)
    from_run: str | None = None

    @property
    def selected_recipe(self) -> urls.PathOrUrl | Recipe:
        """`recipe`, or the default recipe's name if there is none."""
        return DEFAULT_RECIPE if self.recipe is None else self.recipe

    @classmethod
    def from_parameters(cls, parameters: Mapping[str, Any]) -> Self:
        """Create a request from the keywords of `asc_pipeline.run`, and `labelled`.

        Either `data` or `from_run` is required, and other keys are ignored.
        """
        return cls(
            source=DatasetSource(
                parameters.get("data") or "",
                audio_root=parameters.get("audio_root"),
                group_by=parameters.get("group_by"),
                group_pattern=parameters.get("group_pattern"),
                columns=parameters.get("columns") or (),
                task=parameters.get("task"),
                labels=urls.to_url_list(parameters.get("labels") or ()),
            ),
            recipe=parameters.get("recipe"),
            overrides=parameters.get("overrides") or (),
            store=parameters.get("store"),
            name=parameters.get("name"),
            folds=parameters.get("folds") or (),
            by=parameters.get("by") or (),
            from_run=parameters.get("from_run"),
            labelled=parameters.get("labelled", True),
            execution=ExecutionOptions.from_arguments(
                cluster=parameters.get("cluster"),
                workers=parameters.get("workers"),
                device=parameters.get("device"),
                progress=parameters.get("progress", True),
            ),
        )

    def to_parameters(self) -> dict[str, Any]:
        """Return the parameters of the `asc-run` or `asc-features` flow, as JSON values.

        This inverts `from_parameters`, except that URLs lose their credentials and that a
        `Recipe` object is only named.
        """
        source, execution = self.source, self.execution
        store = self.store.url if isinstance(self.store, Store) else self.store
        recipe = self.selected_recipe
        recipe_name = CUSTOM_RECIPE_NAME if isinstance(recipe, Recipe) else str(recipe)
        parameters = {
            "data": None if self.from_run else format_public_url(source.url),
            "recipe": None if self.from_run else urls.redact_url(recipe_name),
            "overrides": parse_overrides(self.overrides),
            "store": format_public_url(store) if store else None,
            "name": self.name,
            "audio_root": format_public_url(source.audio_root) if source.audio_root else None,
            "group_by": source.group_by,
            "group_pattern": source.group_pattern,
            "columns": parse_column_mapping(source.columns),
            "cluster": urls.redact_url(execution.cluster) if execution.cluster else None,
            "workers": execution.workers,
            "device": execution.device,
            "progress": execution.progress,
        }
        if self.from_run:
            parameters["from_run"] = self.from_run
        if not self.labelled:
            return parameters
        return parameters | {
            "folds": list(self.folds),
            "by": list(self.by),
            "task": source.task,
            "labels": [format_public_url(url) for url in source.labels],
        }


def format_public_url(location: urls.PathOrUrl) -> str:
    """Return `location` as an absolute URL without credentials, which is safe to record."""
    return urls.redact_url(urls.normalize_url(location))
