"""The command `asc api`."""

import sys
from typing import TYPE_CHECKING, Annotated

from typer import Option

from asc_pipeline.cli import options, printing

if TYPE_CHECKING:
    from asc_pipeline.schemas.endpoint import EndpointAddress


def serve_model(
    model: options.Model,
    port: Annotated[int, Option(min=0, max=65535, help="0 selects any free port.")] = 8000,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="0.0.0.0 accepts connections from other machines.")
    ] = "127.0.0.1",
    max_megabytes: Annotated[float, Option(help="Refuse a larger request body.")] = 100,
    max_seconds: Annotated[float, Option(help="Refuse audio of a longer duration.")] = 600,
    poll_seconds: Annotated[float, Option(help="The interval between checks of an alias.")] = 2,
    store: options.Store = None,
    workers: options.Workers = None,
    device: options.Device = None,
    trust_code: options.TrustCode = False,
    as_json: options.Json = False,
) -> None:
    """Serve predictions over HTTP. The bearer token is ASC_API_TOKEN, or is generated."""
    from asc_pipeline.api import endpoint

    def print_address(address: EndpointAddress) -> None:
        if as_json:
            printing.print_json(address)
        else:
            printing.print_message(f"Serving {address.run} at {address.url} until Ctrl-C.")
            token = address.token or "$ASC_API_TOKEN"
            if address.token:
                printing.print_message(f"Bearer token: {token}")
            printing.print_message(
                f'Predict: curl -H "Authorization: Bearer {token}" --data-binary @clip.wav '
                f"{address.url}/predict"
            )
            printing.print_message(f"Reference: {address.url}/docs")
        sys.stdout.flush()

    endpoint.serve_api(
        model,
        ready=print_address,
        host=host,
        port=port,
        max_megabytes=max_megabytes,
        max_seconds=max_seconds,
        poll_seconds=poll_seconds,
        store=store,
        workers=workers,
        device=device,
        trust_code=trust_code,
    )
