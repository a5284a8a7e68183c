"""A virtual environment for each third-party tool, with the library versions that the tool itself requires."""

import json
import os
import subprocess
import sysconfig
import venv
from importlib.metadata import distributions
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name


class Tool(NamedTuple):
    requirement: str
    libraries: str
    """The dependencies that the tested code imports, beside `SHARED_LIBRARIES`. The rest would need gigabytes."""


SHARED_LIBRARIES = "numpy pandas pillow pydantic pyyaml opencv-python-headless"
TOOLS = {
    "datumaro": Tool(
        "datumaro==1.13.12", "attrs cachetools defusedxml imagesize json-stream lxml orjson pycocotools shapely"
    ),
    "deeplabcut": Tool("deeplabcut==3.0.2", "tables"),
    "label_studio": Tool("label-studio-sdk==2.1.6", "appdirs ijson jsonschema lxml pyjwt requests ujson xmljson"),
    "labelme": Tool("labelme==6.3.1", "loguru tifffile"),
    "movement": Tool("movement==0.15.0", "h5py loguru ndx-pose sleap-io tables xarray"),
    "ultralytics": Tool("ultralytics==8.4.190", "matplotlib psutil requests torch torchvision"),
}


class ToolRunner:
    """A client of tool_worker.py. Each tool has one environment under `directory`, and one process until `close`."""

    def __init__(self, directory):
        self._directory = directory
        self._workers = {}

    def __call__(self, function_name, *arguments):
        """Call the worker's function `ACTION_with_TOOL` with the JSON `arguments`, and return its result."""
        tool_name = function_name.partition("_with_")[2]
        if tool_name not in self._workers:
            self._workers[tool_name] = self._start_worker(tool_name)
        worker = self._workers[tool_name]
        print(json.dumps([function_name, arguments], default=str), file=worker.stdin, flush=True)
        response = json.loads(worker.stdout.readline())
        assert "traceback" not in response, response["traceback"]
        return response["result"]

    def close(self):
        for worker in self._workers.values():
            worker.communicate()

    def _start_worker(self, tool_name):
        python = create_tool_environment(TOOLS[tool_name], self._directory / "environments" / tool_name)
        variables = {"HOME": self._directory, "YOLO_CONFIG_DIR": self._directory}
        variables |= {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0"}
        return subprocess.Popen(
            [python, "-P", Path(__file__).with_name("tool_worker.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | variables,
            cwd=self._directory,
        )


def create_tool_environment(tool, directory):
    """Install `tool` in a new virtual environment in `directory`, and return its interpreter.

    The current environment's packages come last on its path, so pip installs only the missing or incompatible ones.
    """
    venv.create(directory, symlinks=True)
    python = directory / "bin/python"
    site_packages = next(directory.glob("lib/*/site-packages"))
    (site_packages / "parent.pth").write_text(sysconfig.get_path("purelib"))
    install_command = [python, "-m", "pip", "install", "--quiet", "--no-compile", "--no-warn-conflicts"]
    subprocess.run([*install_command, "--no-deps", tool.requirement], check=True)

    (distribution,) = distributions(path=[str(site_packages)])
    library_names = {*SHARED_LIBRARIES.split(), *tool.libraries.split()}
    pins = []
    for requirement in map(Requirement, distribution.requires):
        is_applicable = requirement.marker is None or requirement.marker.evaluate({"extra": ""})
        if is_applicable and canonicalize_name(requirement.name) in library_names:
            pins.append(f"{requirement.name}{requirement.specifier}")
    subprocess.run([*install_command, *pins, *tool.libraries.split()], check=True)
    return python
