"""Serve the nightly flow on a cron schedule, and show the history of runs."""

import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from asc_pipeline.datasets.recording_metadata.origins import Origins
from asc_pipeline.errors import InputError
from asc_pipeline.execution.orchestration.connection import (
    bypass_proxies_for_loopback,
    check_connection,
)
from asc_pipeline.execution.orchestration.server import EmbeddedServer, get_configured_url
from asc_pipeline.execution.progress import Progress
from asc_pipeline.experiments.recipes.loading import list_built_in_recipes
from asc_pipeline.experiments.request import RunRequest
from asc_pipeline.experiments.run_inputs import load_run_inputs
from asc_pipeline.schemas.keys import compute_digest
from asc_pipeline.storage.filesystem import urls


def serve(parameters: dict[str, Any], *, cron: str, timezone: str, port: int) -> None:
    """Serve the nightly flow until the process is interrupted.

    A run that is due while the previous one is still running is cancelled.

    Args:
        parameters: All the parameters of `flows.nightly.nightly`.
        cron: When to run, such as `0 2 * * *`.
        timezone: The time zone of `cron`.
        port: The embedded server's port, or 0 for any free one.
    """
    from prefect.client.schemas.schedules import CronSchedule
    from prefect.settings import temporary_settings
    from prefect.types.entrypoint import EntrypointType

    from asc_pipeline.flows.nightly import check_paired_options, nightly

    # Validate everything now, and not when the first run is due.
    inputs = load_run_inputs(RunRequest.from_parameters(parameters))
    check_paired_options(*(parameters[key] for key in ("promote", "if_no_worse", "predict", "out")))
    check_prediction_options(parameters)
    parameters = _make_urls_absolute(parameters) | {"store": inputs.store_url}
    try:
        schedule = CronSchedule(cron=cron, timezone=timezone)
    except ValueError:
        raise InputError(
            f"Expected a cron expression such as '0 2 * * *' and a time zone such as Europe/Paris, "
            f"got {cron!r} and {timezone!r}."
        ) from None
    bypass_proxies_for_loopback()
    with ExitStack() as stack:
        url, deployment_name = get_configured_url(), inputs.name
        if not url or not inputs.request.name:  # Another store or site may give the same name.
            deployment_name += "-" + compute_digest([inputs.store_url, inputs.data_url])[:7]
        if not url:
            server = EmbeddedServer("serve", port=port)
            stack.callback(server.stop)
            url, client_settings = server.wait_for_url(), server.get_client_settings()
            stack.enter_context(temporary_settings(client_settings))  # Runs inherit them.
            _print_password(server)
        check_connection(embedded=False)
        Progress().print_message(
            f"Serving {inputs.name} at '{cron}' ({timezone}). Follow it at {_get_page_url(url)}. "
            "Ctrl-C stops it."
        )
        nightly.serve(
            name=deployment_name,
            schedules=[schedule],
            parameters=parameters,
            # The flow's own lease prevents overlaps. Prefect never frees a concurrency slot that
            # was held during a reboot, so None also deletes an earlier release's limit.
            global_limit=None,
            entrypoint_type=EntrypointType.MODULE_PATH,
            print_starting_message=False,
        )


def ui(*, port: int = 0, ready: Callable[[str], None] = print) -> None:
    """Serve Prefect's interface on the history of this user's runs, until it is interrupted.

    `ready` is given the page's address, and stderr names the file that holds its password. If the
    user has a server of their own, `ready` is given that one's address, and nothing is started.
    """
    serve_history(port, lambda url, password_file: ready(url))


def serve_history(port: int, on_ready: Callable[[str, str | None], None]) -> None:
    """Run `ui`, and pass `on_ready` the page's URL and its password file, if there is one."""
    if url := get_configured_url():
        return on_ready(_get_page_url(url), None)
    server = EmbeddedServer("ui", port=port)
    try:
        url = server.wait_for_url()
        _print_password(server)
        on_ready(_get_page_url(url), server.password_file)
        threading.Event().wait()
    finally:
        server.stop()


def _print_password(server: EmbeddedServer) -> None:
    """Print the password file's path on stderr, and the password only if that is a terminal."""
    password_clause = f" is {server.password} and" if sys.stderr.isatty() else ""
    message = f"The page's password{password_clause} is stored in {server.password_file}"
    Progress().print_message(message, log=False)


def check_prediction_options(parameters: dict[str, Any]) -> None:
    """Raise `InputError` for an invalid time or site option in the nightly flow's `parameters`."""
    Origins(
        parameters["time_pattern"],
        parameters["site_pattern"],
        parameters["clock_zone"],
        tuple(parameters["clock_corrections"] or ()),
    )


def _get_page_url(api_url: str) -> str:
    return urls.redact_url(api_url).rstrip("/").removesuffix("/api")


def _make_urls_absolute(parameters: dict[str, Any]) -> dict[str, Any]:
    """Return `parameters` with absolute URLs, since a scheduled run starts in another directory.

    Raises:
        InputError: If a URL has credentials, because Prefect stores a deployment's parameters.
    """
    url_keys = ["data", "if_no_worse", "predict", "out", "audio_root"]
    if parameters["recipe"] not in list_built_in_recipes():
        url_keys.append("recipe")
    absolute_urls = {
        key: urls.normalize_url(parameters[key]) for key in url_keys if parameters[key]
    }
    label_urls = [urls.normalize_url(url) for url in parameters["labels"] or ()]
    for url in [*absolute_urls.values(), *label_urls]:
        if urls.has_credentials(url):
            raise InputError(
                f"Prefect would store the password in {urls.redact_url(url)}. Remove it from the "
                "URL, and set the storage's credentials in the environment."
            )
    return parameters | absolute_urls | {"labels": label_urls}
