"""Train an object or landmark detector in minutes and deploy one verified ONNX file."""

import os
from importlib import import_module
from types import FunctionType
from typing import TYPE_CHECKING, Any

# These libraries send usage data unless it is disabled, and read these variables on import.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")

if TYPE_CHECKING:
    from muntin.commands.anchors import anchors as anchors
    from muntin.commands.batch import batch as batch
    from muntin.commands.bench import bench as bench
    from muntin.commands.check import check as check
    from muntin.commands.compare import compare as compare
    from muntin.commands.convert import convert as convert
    from muntin.commands.demo import demo as demo
    from muntin.commands.eval import eval as eval
    from muntin.commands.export import export as export
    from muntin.commands.inspect import inspect as inspect
    from muntin.commands.pick import pick as pick
    from muntin.commands.plugins import load_field_types as load_field_types
    from muntin.commands.plugins import new_plugin as new_plugin
    from muntin.commands.plugins import plugins as plugins
    from muntin.commands.plugins import schema as schema
    from muntin.commands.predict import label as label
    from muntin.commands.predict import predict as predict
    from muntin.commands.serve import serve as serve
    from muntin.commands.train import train as train
    from muntin.commands.verify import verify as verify
    from muntin.config.hooks import hookimpl as hookimpl
    from muntin.inference.model import Model as Model
    from muntin.inference.model import load as load
    from muntin.inference.tracking import Tracker as Tracker
    from muntin.model.run import Run as Run
    from muntin.onnx_export.errors import ParityError as ParityError
    from muntin.onnx_export.parity import Parity as Parity
    from muntin.structures.detections import Detections as Detections
    from muntin.utils.errors import CheckFailedError as CheckFailedError
    from muntin.utils.errors import FileError as FileError
    from muntin.utils.errors import IncompatibleStageError as IncompatibleStageError
    from muntin.utils.errors import InvalidArgumentError as InvalidArgumentError
    from muntin.utils.errors import InvalidLabelsError as InvalidLabelsError
    from muntin.utils.errors import InvalidModelError as InvalidModelError
    from muntin.utils.errors import InvalidPipelineError as InvalidPipelineError
    from muntin.utils.errors import InvalidRunError as InvalidRunError
    from muntin.utils.errors import MissingExtraError as MissingExtraError
    from muntin.utils.errors import MissingFileError as MissingFileError
    from muntin.utils.errors import MissingPluginError as MissingPluginError
    from muntin.utils.errors import MuntinError as MuntinError
    from muntin.utils.errors import OutputExistsError as OutputExistsError
    from muntin.utils.errors import PluginError as PluginError
    from muntin.utils.errors import UnknownNameError as UnknownNameError
    from muntin.utils.errors import UnreadableImageError as UnreadableImageError
    from muntin.utils.errors import UnusedOptionError as UnusedOptionError
    from muntin_plugins.rotated import RotatedBox as RotatedBox

_COMMAND_NAMES = [
    "anchors",
    "batch",
    "bench",
    "check",
    "compare",
    "convert",
    "demo",
    "eval",
    "export",
    "inspect",
    "pick",
    "plugins",
    "predict",
    "serve",
    "train",
    "verify",
]
_ERROR_NAMES = [
    "CheckFailedError",
    "FileError",
    "IncompatibleStageError",
    "InvalidArgumentError",
    "InvalidLabelsError",
    "InvalidModelError",
    "InvalidPipelineError",
    "InvalidRunError",
    "MissingExtraError",
    "MissingFileError",
    "MissingPluginError",
    "MuntinError",
    "OutputExistsError",
    "PluginError",
    "UnknownNameError",
    "UnreadableImageError",
    "UnusedOptionError",
]
MODULES = {
    **{name: f"commands.{name}" for name in _COMMAND_NAMES},
    **dict.fromkeys(_ERROR_NAMES, "utils.errors"),
    "Detections": "structures.detections",
    "Model": "inference.model",
    "Parity": "onnx_export.parity",
    "ParityError": "onnx_export.errors",
    "Run": "model.run",
    "Tracker": "inference.tracking",
    "hookimpl": "config.hooks",
    "label": "commands.predict",
    "load": "inference.model",
    "load_field_types": "commands.plugins",
    "new_plugin": "commands.plugins",
    "schema": "commands.plugins",
}
"""The module of each public name, relative to this package."""
_PLUGIN_MODULES = {"RotatedBox": "muntin_plugins.rotated"}
"""The public names that a built-in plugin defines, because the detections of its presets hold them."""
_NAMES_REQUIRING_TORCH = {"Parity", "Run", "anchors", "demo", "export", "train", "verify"}


def __getattr__(name: str) -> Any:
    """Import the public `name` on first use, so that running a model never loads torch."""
    if name not in __dir__():
        raise AttributeError(f"module 'muntin' has no attribute {name!r}")
    from muntin.utils.arguments import validate_argument_types
    from muntin.utils.errors import report_missing_extra

    with report_missing_extra(f"muntin {name}"):
        if name in _NAMES_REQUIRING_TORCH:
            import_module("muntin.utils.openmp").load_torch()
        module = import_module(_PLUGIN_MODULES.get(name) or f"muntin.{MODULES[name]}")
    attribute = getattr(module, name)
    if isinstance(attribute, FunctionType):
        attribute = validate_argument_types(attribute)
    globals()[name] = attribute
    return attribute


def __dir__() -> list[str]:
    return sorted(MODULES | _PLUGIN_MODULES)
