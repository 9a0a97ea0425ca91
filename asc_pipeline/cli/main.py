"""Register the commands, and convert errors and signals to exit statuses."""

import gc
import io
import os
import signal
import sys
from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated

import typer

from asc_pipeline.cli import (
    archive,
    data,
    endpoint,
    erasure,
    health,
    help_format,
    labelling,
    lineage,
    models,
    runs,
    schedule,
    training,
)
from asc_pipeline.errors import AscError
from asc_pipeline.formatting import escape_control_characters

app = typer.Typer(
    help="Train on labelled clips, then label, summarise and search an archive of audio.",
    cls=help_format.Group,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
# The commands by name, under the headings of `asc --help`
COMMANDS_BY_PANEL: dict[str, dict[str, Callable[..., None]]] = {
    "1. Train on labelled clips": {
        "demo": training.run_demo,
        "run": training.run_experiment,
        "report": runs.open_report,
        "plan": training.show_plan,
        "features": training.compute_features,
        "recipes": data.show_recipes,
        "download": data.download_data,
    },
    "2. Analyse an archive": {
        "predict": models.predict_labels,
        "summary": archive.summarize_predictions,
        "health": health.check_sites,
        "search": archive.search_audio,
        "embed": archive.embed_audio,
    },
    "3. Review, correct and retrain": {
        "suggest": labelling.suggest_items,
        "review": labelling.review_items,
        "precision": labelling.estimate_precision,
    },
    "4. Deploy a model": {
        "evaluate": models.evaluate_model,
        "promote": models.promote_run,
        "export": models.export_directory,
        "api": endpoint.serve_model,
        "serve": schedule.serve_schedule,
    },
    "Maintain a store": {
        "runs": runs.show_runs,
        "compare": runs.show_comparison,
        "lineage": lineage.show_lineage,
        "ui": schedule.show_history,
        "verify": runs.verify_objects,
        "gc": runs.remove_garbage,
        "purge": erasure.purge_recordings,
    },
}
for panel_title, commands in COMMANDS_BY_PANEL.items():
    for command_name, function in commands.items():
        app.command(command_name, cls=help_format.Command, rich_help_panel=panel_title)(function)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(version("asc-pipeline"))
        raise typer.Exit


@app.callback()
def _declare_global_options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None: ...


def main() -> None:
    """Run `asc`. An `AscError` is printed as one line, and sets the exit status."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    gc.set_threshold(100_000)  # Imports and large data sets make many objects, and little garbage.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # Discovery reads every package.
    if isinstance(sys.stdout, io.TextIOWrapper):  # A locale may not encode every label.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except AscError as error:
        print(f"Error: {escape_control_characters(str(error))}", file=sys.stderr)
        sys.exit(error.exit_status)
    finally:
        if "triton" not in sys.modules:  # A training loads it, and it would warn of leaks.
            gc.freeze()  # Skips the garbage collection of every object at exit.
