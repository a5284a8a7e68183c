"""Paths of the repository and the shared data sets, and the command that starts muntin."""

import subprocess
import sys
import venv
from pathlib import Path

import pytest

REPOSITORY_ROOT = Path(__file__).parents[2]
RELEASED_DIRECTORY = REPOSITORY_ROOT / "tests/released"
STORED_RUN_DIRECTORY = REPOSITORY_ROOT / "tests/support/stored_run"
"""The weights that the `trained` fixture starts from. `write_stored_run.py` makes them."""
SHARED_DIRECTORY = REPOSITORY_ROOT.parent / "shared"
requires_shared_data = pytest.mark.skipif(
    not SHARED_DIRECTORY.is_dir(), reason="the public data sets are not in ../shared"
)
MUNTIN_COMMAND = [sys.executable, "-m", "muntin"]


def create_virtual_environment(directory, *requirements):
    """Create a virtual environment in `directory`, install `requirements`, and return its `bin` directory."""
    venv.create(directory, with_pip=True)
    subprocess.run([directory / "bin/python", "-m", "pip", "install", "--quiet", *requirements], check=True)
    return directory / "bin"
