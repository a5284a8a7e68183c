"""The commands that list the available stages, and that create a plugin package."""

import keyword
import re
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from muntin.commands.options import PluginSource
from muntin.utils.console import log_message
from muntin.utils.errors import (
    InvalidArgumentError,
    MissingExtraError,
    MuntinError,
    OutputExistsError,
    UnknownNameError,
)

if TYPE_CHECKING:
    from muntin.config.registry import Registry, StageEntry
    from muntin.structures import FieldType

_TEMPLATES_DIRECTORY = Path(__file__).with_name("templates")
_PACKAGE_NAME_PATTERN = r"[A-Za-z][A-Za-z0-9]*([-_][A-Za-z0-9]+)*"
_SAMPLE_IMAGE_COUNT = 4


def plugins(pipeline: PluginSource = None) -> list[dict[str, Any]]:
    """List every stage with its kind, its settings and its distribution."""
    return [_describe_stage(entry) for entry in _load_registry(pipeline)]


def schema(pipeline: PluginSource = None) -> dict[str, Any]:
    """Give the JSON Schema of pipeline files, for editors."""
    from muntin.config.schema import build_json_schema

    return build_json_schema(_load_registry(pipeline))


def load_field_types() -> list["FieldType"]:
    """Return an instance of each field type and geometry that the installed plugins offer."""
    from muntin.structures import get_field_types

    registry = _load_registry(None)
    names: dict[str, Any] = {entry.name: entry.name for entry in registry if entry.kind in ("geometry", "field_type")}
    return list(get_field_types(registry.resolve_field_types(names)).values())


def new_plugin(name: str, *, kind: str) -> Path:
    """Write a package with a working stage, a pipeline file and tests.

    Args:
        name: The name of the package and its stage, and of the new directory.
        kind: anchors, window, head or dataset.
    """
    from muntin.io.files import create_directory_atomically

    valid_kinds = [directory.name for directory in _TEMPLATES_DIRECTORY.glob("*/")]
    if kind not in valid_kinds:
        raise UnknownNameError("kind for a new plugin", kind, valid_kinds)
    module_name = name.lower().replace("-", "_")
    stage_name = re.sub(r"^muntin_(?=[a-z])", "", module_name)
    _check_package_name(name, module_name, kind, stage_name)
    with create_directory_atomically(Path(name)) as directory:
        _render_templates(directory, name, module_name, kind, stage_name)
        if kind == "dataset":
            _write_sample_labels(directory / "sample", stage_name)
    log_message(
        f"Wrote the {kind} stage '{stage_name}'. Next: pip install --editable './{name}[test]' && pytest {name}"
    )
    return Path(name)


def _load_registry(pipeline: PluginSource) -> "Registry":
    """Load the installed plugins, and the local ones that `pipeline` is or names."""
    from muntin.config.registry import Registry
    from muntin.config.resolver import list_local_plugins

    return Registry(list_local_plugins(pipeline))


def _describe_stage(entry: "StageEntry") -> dict[str, Any]:
    """Return the listing of `entry`, with its summary and settings, or else why it is unavailable."""
    from muntin.config.settings import build_settings_model

    description: dict[str, Any] = {"kind": entry.kind, "name": entry.name, "distribution": entry.distribution}
    try:
        settings_schema = build_settings_model(entry.load_class()).model_json_schema()
    except MissingExtraError as error:
        return description | {"unavailable": f"needs muntin[{error.extra}]"}
    except MuntinError as error:
        return description | {"unavailable": str(error)}
    return description | {"summary": settings_schema.get("description", ""), "settings": settings_schema["properties"]}


def _check_package_name(name: str, module_name: str, kind: str, stage_name: str) -> None:
    """Raise unless `name` is a valid package name whose directory, module and stage do not exist yet."""
    from importlib.metadata import distributions

    if not re.fullmatch(_PACKAGE_NAME_PATTERN, name) or keyword.iskeyword(module_name):
        raise InvalidArgumentError(
            f"'{name}' cannot name a package. Use letters, digits and hyphens, such as my-{kind}.", parameter="name"
        )
    if Path(name).exists():
        raise OutputExistsError(f"{name}: already exists. Choose another name.", path=Path(name))
    if module_name in sys.stdlib_module_names or find_spec(module_name) or any(distributions(name=module_name)):
        raise InvalidArgumentError(
            f"'{name}' is the name of an installed package, which it would replace. Choose another.", parameter="name"
        )
    if stage_name in _load_registry(None).entries[kind]:
        raise InvalidArgumentError(
            f"'{stage_name}' is already one of the {kind} stages. Choose another name.", parameter="name"
        )


def _render_templates(directory: Path, name: str, module_name: str, kind: str, stage_name: str) -> None:
    """Write the files of the package `name`, with the template stage of `kind`, into the empty `directory`."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([_TEMPLATES_DIRECTORY / kind, _TEMPLATES_DIRECTORY]),
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
    )
    # Without the suffix, a stage called `reader` or `tensor` would shadow an imported class.
    class_name = f"{stage_name}_stage".title().replace("_", "")
    variables = {"name": name, "module": module_name, "stage": stage_name, "kind": kind, "class": class_name}
    relative_paths = [
        "pyproject.toml",
        "README.md",
        "pipeline.yaml",
        f"src/{module_name}/__init__.py",
        f"src/{module_name}/stage.py",
        "tests/test_stage.py",
    ]
    for relative_path in relative_paths:
        path = directory / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(environment.get_template(f"{path.name}.jinja").render(variables), encoding="utf-8")


def _write_sample_labels(directory: Path, stage_name: str) -> None:
    """Create `directory` with four images of a square, labelled in the format of the template reader `stage_name`."""
    from PIL import Image, ImageDraw

    directory.mkdir()
    for index in range(_SAMPLE_IMAGE_COUNT):
        left = 8 + 16 * index
        image = Image.new("RGB", (96, 64), "navy")
        ImageDraw.Draw(image).rectangle((left, 20, left + 23, 43), "gold")
        image.save(directory / f"{index}.png")
        (directory / f"{index}.{stage_name}-labels").write_text(f"square {left} 20 {left + 24} 44\n")
