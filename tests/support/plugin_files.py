"""Plugins for tests: those that docs/plugins.md shows, and distributions that make a module an installed plugin."""

import re
import subprocess
import sys

from support.paths import REPOSITORY_ROOT


def write_manual_file(directory, name):
    """Write the code block of docs/plugins.md that starts with the comment `name` to that file in `directory`."""
    page = (REPOSITORY_ROOT / "docs/plugins.md").read_text()
    path = directory / name
    path.write_text(re.search(rf"```\w+\n(# {re.escape(name)}\n.*?)```", page, re.S)[1])
    return path


def write_distribution(directory, name, source):
    """Write the module `name` with a muntin entry point. It is installed while `directory` is on `sys.path`."""
    metadata_directory = directory / f"{name}-1.0.dist-info"
    metadata_directory.mkdir(parents=True)
    (metadata_directory / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n")
    (metadata_directory / "entry_points.txt").write_text(f"[muntin]\n{name} = {name}\n")
    (directory / f"{name}.py").write_text(source)


def install_packages(target_directory, *package_directories):
    """Build and install `package_directories` with pip into `target_directory`, outside this environment."""
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--target", target_directory, *package_directories]
    subprocess.run(command, check=True)
