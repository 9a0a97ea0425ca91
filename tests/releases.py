"""Check out a released version from git, and run Python code with it."""

import io
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

RELEASE_COMMITS = {"0.1.0": "1271fe0", "0.2.0": "d5b4014"}


def extract_release(version, output_directory):
    """Write the files of release `version` to `output_directory`, and return that directory."""
    commit = RELEASE_COMMITS[version]
    command = ["git", "-C", Path(__file__).parents[1], "archive", commit]
    process = subprocess.run(command, capture_output=True) if shutil.which("git") else None
    if process is None or process.returncode:
        pytest.skip(f"the checkout is not a git clone that contains commit {commit}")
    with tarfile.open(fileobj=io.BytesIO(process.stdout)) as archive:
        archive.extractall(output_directory, filter="data")
    return output_directory


def run_with_release(working_directory, code, *arguments):
    """Run `code` in `working_directory` with the release extracted to its `code` directory."""
    environment = os.environ | {
        "PYTHONPATH": str(working_directory / "code"),
        "ORT_DISABLE_TELEMETRY": "1",
    }
    return subprocess.run(
        [sys.executable, "-P", "-c", code, *map(str, arguments)],
        cwd=working_directory,
        env=environment,
        capture_output=True,
        text=True,
    )
