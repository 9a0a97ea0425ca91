"""The embedded Prefect server's own process. `server.py` starts it."""

import asyncio
import gc
import json
import os
import shutil
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock

EVENT_FLUSH_SECONDS = 0.3  # For the last events to arrive
SHUTDOWN_TIMEOUT_SECONDS = 20


def run_server(history_directory: Path, port: int, purpose: str) -> None:
    """Serve until stdin closes. Once ready, print the API's URL and password file as JSON."""
    temporary_directory = Path(tempfile.mkdtemp(prefix="asc-prefect-"))
    try:
        history_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        (history_directory / "lock").touch()
    except OSError:  # A run in a read-only home still works. Its history is discarded.
        history_directory = temporary_directory
    listener = socket.create_server(("127.0.0.1", port))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/api"
    announcement_stream, sys.stdout = sys.stdout, sys.stderr
    started_servers: list[Any] = []
    password_file = "" if purpose == "run" else _write_password_file(history_directory, listener)
    exit_process = partial(_exit_process, temporary_directory, password_file)
    threading.Thread(
        target=_stop_with_parent, args=(url, started_servers, exit_process), daemon=True
    ).start()
    os.environ.update(_build_settings(history_directory, temporary_directory, url, purpose))
    os.chdir(temporary_directory)  # So that no prefect.toml applies
    gc.set_threshold(100_000)  # Start-up allocates many objects, and little garbage.
    import uvicorn
    from prefect.server.api.server import create_app

    _migrate_database(history_directory)

    class AnnouncingServer(uvicorn.Server):
        """Prints the URL for the parent once it accepts requests."""

        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            await super().startup(sockets)
            if self.started:
                started_servers.append(self)
                print(json.dumps([url, password_file]), file=announcement_stream, flush=True)

    app = create_app(ephemeral=purpose == "run")
    config = uvicorn.Config(app, log_level="warning", lifespan="on", timeout_graceful_shutdown=1)
    AnnouncingServer(config).run([listener])
    exit_process()


def _write_password_file(directory: Path, listener: socket.socket) -> str:
    """Write the server's password to a new file with mode 0600, and return its path."""
    prefix = f"password-{listener.getsockname()[1]}-"
    descriptor, path = tempfile.mkstemp(prefix=prefix, dir=directory)
    with os.fdopen(descriptor, "w", encoding="utf-8") as file:
        print(os.environ["PREFECT_SERVER_API_AUTH_STRING"], file=file)
    return path


def _build_settings(
    history_directory: Path, temporary_directory: Path, url: str, purpose: str
) -> dict[str, str]:
    """Return the server's Prefect settings, as environment variables."""
    shows_ui = purpose != "run"
    database_path = history_directory / "prefect.db"
    settings = {
        "HOME": temporary_directory,
        "API_URL": url,
        "SERVER_ANALYTICS_ENABLED": False,
        "SERVER_DATABASE_CONNECTION_URL": f"sqlite+aiosqlite:///{database_path}",
        "SERVER_DATABASE_MIGRATE_ON_START": False,
        "SERVER_DATABASE_TIMEOUT": 60,  # Another run may be writing.
        "SERVER_REGISTER_BLOCKS_ON_START": False,
        "SERVER_UI_ENABLED": shows_ui,
        "SERVER_UI_STATIC_DIRECTORY": temporary_directory / "ui",
        "SERVER_UI_SHOW_PROMOTIONAL_CONTENT": False,
        "SERVER_CORS_ALLOWED_ORIGINS": url.removesuffix("/api"),  # Only its own pages
        "SERVER_SERVICES_SCHEDULER_ENABLED": purpose == "serve",
        "SERVER_SERVICES_TRIGGERS_ENABLED": purpose == "serve",
        # A transaction for each event would take much of a core from the run.
        "SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": 200,
        "SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": 1,
        "SERVER_SERVICES_EVENT_PERSISTER_BATCH_SIZE": 200,
    }
    return {f"PREFECT_{name}": str(value) for name, value in settings.items()}


def _migrate_database(history_directory: Path) -> None:
    """Migrate the history once for each release of Prefect, in one process at a time."""
    from prefect.server.database import provide_database_interface

    async def run_migrations() -> None:
        database = provide_database_interface()
        await database.create_db()
        await (await database.engine()).dispose()

    with FileLock(history_directory / "lock"):
        marker_path = history_directory / f"migrated-{version('prefect')}"
        if not marker_path.exists() or not (history_directory / "prefect.db").exists():
            asyncio.run(run_migrations())
            marker_path.touch()


def _stop_with_parent(
    url: str, started_servers: list[Any], exit_process: Callable[[], None]
) -> None:
    """Read flow run IDs from stdin until the parent closes it, then stop the server."""
    flow_run_ids = sys.stdin.read().split()
    if started_servers:
        for flow_run_id in flow_run_ids[-1:]:
            _mark_if_crashed(url, flow_run_id)
        time.sleep(EVENT_FLUSH_SECONDS)
        started_servers[0].should_exit = True
        time.sleep(SHUTDOWN_TIMEOUT_SECONDS)
    exit_process()


def _mark_if_crashed(url: str, flow_run_id: str) -> None:
    """Set the flow run to `Crashed` if it is still running."""
    import httpx

    user, _, password = os.environ.get("PREFECT_SERVER_API_AUTH_STRING", "").partition(":")
    with suppress(httpx.HTTPError), httpx.Client(auth=(user, password), trust_env=False) as client:
        if client.get(f"{url}/flow_runs/{flow_run_id}").json().get("state_type") == "RUNNING":
            state = {"type": "CRASHED", "message": "The program that ran it was killed."}
            client.post(
                f"{url}/flow_runs/{flow_run_id}/set_state", json={"state": state, "force": True}
            )


def _exit_process(temporary_directory: Path, password_file: str) -> None:
    """Delete the temporary files, and exit without waiting for other threads."""
    if password_file:
        with suppress(OSError):
            Path(password_file).unlink()
    shutil.rmtree(temporary_directory, ignore_errors=True)
    os._exit(0)


if __name__ == "__main__":
    run_server(Path(sys.argv[1]).absolute(), int(sys.argv[2]), sys.argv[3])
