"""Start the embedded Prefect server, on loopback, where the user has configured none.

It runs `server_process.py` as a child process, which exits when its standard input closes. It
therefore stops with its parent, even after SIGKILL.
"""

import atexit
import json
import os
import platform
import re
import secrets
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from asc_pipeline.errors import AscError
from asc_pipeline.schemas.settings import load_settings

# "run" records one program's runs. "ui" only shows the history. "serve" shows it too, and runs
# schedules. Each requires a password, since any local user can connect to a loopback port.
ServerPurpose = Literal["run", "ui", "serve"]


def get_configured_url() -> str | None:
    """Return the API URL of the user's own Prefect server, or None.

    Importing Prefect is slow, so it is imported only if a configuration file may name a server.
    """
    if url := os.environ.get("PREFECT_API_URL"):
        return url
    prefect_home = Path(os.environ.get("PREFECT_HOME", "~/.prefect")).expanduser()
    profiles_path = Path(os.environ.get("PREFECT_PROFILES_PATH", prefect_home / "profiles.toml"))
    markers_by_path = {
        profiles_path: b"PREFECT_API_URL",
        Path(".env"): b"PREFECT_API_URL",
        Path("prefect.toml"): b"url",
        Path("pyproject.toml"): b"tool.prefect",
    }
    if "prefect" in sys.modules or any(
        path.is_file() and marker in path.read_bytes() for path, marker in markers_by_path.items()
    ):
        from prefect.settings import get_current_settings

        return get_current_settings().api.url
    return None


def get_history_directory() -> Path:
    """Return this machine's history directory. Machines cannot share SQLite on a network drive."""
    return load_settings().history / re.sub(r"[^\w.-]", "-", platform.node())


class EmbeddedServer:
    """A Prefect server that starts in the background. Any number can share one history.

    Attributes:
        directory: The directory of the history's database.
        password: The credential that clients must send, as `user:password`.
        password_file: The path of a file that holds it. `wait_for_url` sets it, unless the
            purpose is "run".
    """

    def __init__(
        self, purpose: ServerPurpose, *, directory: Path | None = None, port: int = 0
    ) -> None:
        self.directory = directory or get_history_directory()
        self.password = (
            os.environ.get("PREFECT_SERVER_API_AUTH_STRING") or f"asc:{secrets.token_hex(16)}"
        )
        self.password_file = ""
        self._url, self._stderr_file = "", tempfile.TemporaryFile()  # noqa: SIM115
        environment = {
            name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")
        }
        self._process = subprocess.Popen(
            [
                sys.executable,
                "-P",
                "-m",
                f"{__name__}_process",
                str(self.directory),
                str(port),
                purpose,
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._stderr_file,
            env=environment | {"PREFECT_SERVER_API_AUTH_STRING": self.password},
            text=True,
            start_new_session=True,  # It must survive Ctrl-C, to record the run's final state.
        )

    @property
    def is_running(self) -> bool:
        """Whether the server's process has not exited."""
        return self._process.poll() is None

    def wait_for_url(self) -> str:
        """Block until the server is ready, and return its API URL. Raise `AscError` if it exits."""
        assert self._process.stdout
        if not self._url and (announcement := self._process.stdout.readline()):
            self._url, self.password_file = json.loads(announcement)
        if not self._url:
            self._stderr_file.seek(0)
            error_output = self._stderr_file.read().decode(errors="replace")
            last_error_line = error_output.strip().rpartition("\n")[2]
            raise AscError(f"Prefect's server did not start on {self.directory}: {last_error_line}")
        return self._url

    def get_client_settings(self) -> dict[Any, Any]:
        """Return the Prefect settings, also valid as environment variables, to connect with."""
        return {"PREFECT_API_URL": self.wait_for_url(), "PREFECT_API_AUTH_STRING": self.password}

    def watch_flow_run(self, flow_run_id: str) -> None:
        """Have the flow run marked as crashed if this process exits before it ends."""
        with suppress(OSError):
            print(flow_run_id, file=self._process.stdin, flush=True)

    def stop(self, *, wait: bool = True) -> None:
        """Tell the server to save its pending events and exit. With `wait`, block until it has."""
        self._stderr_file.close()
        for pipe in filter(None, (self._process.stdin, self._process.stdout)):
            with suppress(OSError):
                pipe.close()
        if wait:
            self._process.wait()


_servers_by_directory: dict[Path, EmbeddedServer] = {}
_servers_lock = threading.Lock()


def get_embedded_server() -> EmbeddedServer:
    """Return the server that this process's runs share, and start it if it is not running."""
    with _servers_lock:
        server = _servers_by_directory.get(directory := get_history_directory())
        if not server or not server.is_running:
            server = _servers_by_directory[directory] = EmbeddedServer("run")
            atexit.register(server.stop, wait=False)
        return server
