"""The commands `recipes` and `download`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from asc_pipeline.cli import options, printing
from asc_pipeline.errors import InputError


def show_recipes(
    name: Annotated[str | None, Argument(help="A recipe to print as YAML.")] = None,
    overrides: options.Overrides = None,
    as_json: options.Json = False,
) -> None:
    """List the recipes, or print one to edit."""
    from asc_pipeline.experiments.recipes import loading

    if name is None:
        descriptions = loading.read_recipe_descriptions()
        if as_json:
            return printing.print_json({"recipes": descriptions})
        return printing.print_table(["Recipe", "Description"], descriptions.items(), left=(0, 1))
    recipe = loading.read_recipe(name, overrides or ())
    if as_json:
        printing.print_json(recipe)
    elif name in loading.list_built_in_recipes() and not overrides:  # The file has the comments.
        print((loading.RECIPE_DIRECTORY / f"{name}.yaml").read_text("utf-8"), end="")
    else:
        print(loading.format_recipe_yaml(recipe), end="")


def download_data(
    name: Annotated[str | None, Argument(help="Omit it to list the data sets.")] = None,
    directory: Annotated[Path, Argument(help="The directory to extract it into.")] = Path(),
    as_json: options.Json = False,
) -> None:
    """Download a public data set."""
    from asc_pipeline.datasets.loaders.downloads import download_dataset, load_catalog
    from asc_pipeline.execution.progress import Progress

    catalog = load_catalog()
    if name is None:
        if as_json:
            return printing.print_json(catalog)
        rows = [
            (entry_name, entry.title, f"{entry.gigabytes} GB" if entry.gigabytes else "")
            for entry_name, entry in catalog.items()
        ]
        return printing.print_table(["Name", "Data set", "Size"], rows, left=(0, 1))
    if name not in catalog:
        raise InputError(f"There is no data set {name!r}. Choose from {', '.join(catalog)}.")
    entry = catalog[name]
    for line in (entry.title, f"Terms: {entry.terms}", f"Cite: {entry.citation}"):
        printing.print_warning(line)
    fetched_count = download_dataset(entry, directory, Progress().open_bar)
    part_count = len(entry.parts)
    if as_json:
        return printing.print_json(
            {"folder": str(directory), "fetched": fetched_count, "parts": part_count}
        )
    printing.print_message(
        f"Fetched {fetched_count} of {part_count} parts; {directory} now has them all."
    )
