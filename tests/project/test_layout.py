"""The rules of the package layout: import direction, public names, a core without stages, and vocabulary."""

import ast
import inspect
import re
import subprocess
import sys
from collections import Counter
from graphlib import TopologicalSorter

import pytest

import muntin
from muntin.cli.main import app
from muntin.config.pipeline import STAGE_KINDS
from muntin.config.registry import Registry
from muntin.inference.metadata import IMAGE_INPUT, Resizing
from muntin.structures import LANDMARKS
from support.paths import REPOSITORY_ROOT

CORE_DIRECTORY = REPOSITORY_ROOT / "pipeline/muntin"
LAYERS = [
    "utils",
    "io",
    "structures",
    "config",
    "data",
    "runs",
    "inference",
    "serving",
    "evaluation",
    "report",
    "model",
    "onnx_export",
    "training",
    "testing",
    "commands",
    "cli",
]
PUBLIC_MODULES = {"muntin", "muntin.config", "muntin.data", "muntin.model", "muntin.structures", "muntin.testing"}
# Terms of the core that a stage or preset also has as its name. The last two are COCO's object size, and the output of
# `predict`, which needs no plugin.
CORE_TERMS = {*STAGE_KINDS, *Resizing.model_fields, IMAGE_INPUT, LANDMARKS, "large", "jsonl"}
VAGUE_VARIABLE_NAMES = {"it", "own", "found", "ours", "theirs", "said", "folder"}


def parse_files(directory):
    return {path: ast.parse(path.read_text()) for path in sorted(directory.rglob("*.py"))}


def list_imports(tree):
    """List the modules that `tree` imports at run time, also inside functions."""
    statements = [
        node for node in tree.body if not isinstance(node, ast.If) or ast.unparse(node.test) != "TYPE_CHECKING"
    ]
    modules = []
    for node in ast.walk(ast.Module(statements, [])):
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            modules.append(node.module)
    return modules


def list_directory_imports(directory):
    return [module for tree in parse_files(directory).values() for module in list_imports(tree)]


def list_stage_references(tree, names):
    """List those of the stage or preset `names` that `tree` holds as a string, or quotes in a message."""
    docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    references = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings:
            references += sorted(names & {node.value, *re.findall(r"`(\w+)`", node.value)})
    return references


def test_every_package_is_a_layer_and_hides_no_public_name():
    assert {path.parent.name for path in CORE_DIRECTORY.glob("*/__init__.py")} == set(LAYERS)
    assert not set(LAYERS) & set(dir(muntin))


@pytest.mark.parametrize("layer", LAYERS)
def test_layer_imports_only_earlier_layers(layer):
    layer_index = LAYERS.index(layer)
    forbidden_prefixes = [f"muntin.{later_layer}" for later_layer in LAYERS[layer_index + 1 :]] + ["muntin_plugins"]
    if layer_index < LAYERS.index("model"):
        forbidden_prefixes.append("torch")
    imports = list_directory_imports(CORE_DIRECTORY / layer)
    assert [module for module in imports if module.startswith(tuple(forbidden_prefixes))] == []


def test_modules_have_no_import_cycle():
    imports_by_module = {}
    for path, tree in parse_files(CORE_DIRECTORY).items():
        parts = path.relative_to(CORE_DIRECTORY.parent).with_suffix("").parts
        module = ".".join(parts).removesuffix(".__init__")
        # `from package import module` within a package does not depend on the package's own names.
        imported_modules = [name for name in list_imports(tree) if not module.startswith(f"{name}.")]
        imports_by_module[module] = {name for name in imported_modules if name.startswith("muntin.")}
    sorted_modules = set(TopologicalSorter(imports_by_module).static_order())  # A cycle raises CycleError.
    assert sorted_modules == imports_by_module.keys()


def test_each_command_is_one_module():
    assert [path.name for path in CORE_DIRECTORY.glob("commands/_*.py")] == ["__init__.py"]


def test_plugins_import_only_public_modules():
    imports = list_directory_imports(REPOSITORY_ROOT / "plugins")
    assert {module for module in imports if module.split(".")[0] == "muntin"} <= PUBLIC_MODULES
    outside_plugin_imports = list_directory_imports(REPOSITORY_ROOT / "plugins/tubes")
    assert [module for module in outside_plugin_imports if module.startswith("muntin_plugins")] == []


def test_core_names_no_stage_or_preset():
    registry = Registry()
    names = ({entry.name for entry in registry} | set(registry.presets)) - CORE_TERMS
    assert list_stage_references(ast.parse('if use == "grid": fail("Use `timm`.")'), names) == ["grid", "timm"]
    references = {
        str(path.relative_to(CORE_DIRECTORY)): list_stage_references(tree, names)
        for path, tree in parse_files(CORE_DIRECTORY).items()
    }
    assert {file_name: names for file_name, names in references.items() if names} == {}


@pytest.mark.parametrize("directory", ["pipeline", "plugins", "tests", "benchmarks", "docs"])
def test_variables_have_no_vague_names(directory):
    locations = []
    for path, tree in parse_files(REPOSITORY_ROOT / directory).items():
        if "released" in path.parts:  # The plugins of stored runs are frozen.
            continue
        for node in ast.walk(tree):
            name = node.id if isinstance(node, ast.Name) else node.arg if isinstance(node, ast.arg) else None
            if name in VAGUE_VARIABLE_NAMES:
                locations.append(f"{path}:{node.lineno}: {name}")
    assert locations == []


def test_public_classes_have_distinct_names():
    class_names = []
    for directory in (CORE_DIRECTORY, REPOSITORY_ROOT / "plugins/muntin_plugins"):
        for tree in parse_files(directory).values():
            class_names += [node.name for node in tree.body if isinstance(node, ast.ClassDef)]
    assert [name for name, count in Counter(class_names).items() if count > 1 and not name.startswith("_")] == []


def test_help_imports_no_heavy_library():
    code = (
        "import sys; from muntin.cli.main import app; app(['train', '--help'], result_action='return_value')\n"
        "assert not {'numpy', 'pydantic', 'torch', 'onnxruntime'} & set(sys.modules)"
    )
    assert "--minutes" in subprocess.check_output([sys.executable, "-c", code], text=True)


def test_cli_options_match_function_parameters_and_have_help():
    for name in set(app) - {"--help", "-h", "--version"}:
        arguments = app[name].assemble_argument_collection(parse_docstring=True)
        options = [argument for argument in arguments if argument.name != "--json"]
        parameter_names = list(inspect.signature(getattr(muntin, name)).parameters)
        assert [option.field_info.name for option in options] == parameter_names
        assert [option.name for option in options if not option.parameter.help] == []
