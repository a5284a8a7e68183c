"""The registry of the stages and presets that installed and local plugins provide."""

import hashlib
import importlib.util
import pkgutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

import pluggy

from muntin.config.hooks import Hooks, hookimpl
from muntin.config.pipeline import STAGE_KINDS, Pipeline, StageConfig
from muntin.config.settings import construct_stage
from muntin.structures import FieldKind, FieldType, Geometry
from muntin.utils.console import log_message
from muntin.utils.errors import (
    MissingPluginError,
    MuntinError,
    PluginError,
    UnknownNameError,
    format_unknown_name,
    report_missing_extra,
)


@dataclass(frozen=True)
class StageEntry:
    """A registered stage, whose class may not be imported yet."""

    kind: str
    name: str
    target: type | str
    """The class, or its import path as "module:Class"."""
    distribution: str
    """The package or the local file that provides the stage."""

    def load_class(self) -> type:
        """Import and return the stage's class."""
        if isinstance(self.target, type):
            return self.target
        description = f"the {self.kind} stage '{self.name}' of {self.distribution}"
        try:
            with report_missing_extra(description):
                stage_class: type = pkgutil.resolve_name(self.target)
        except MuntinError:
            raise
        except Exception as error:
            raise PluginError(f"{description} cannot be imported: {error!r}", name=self.name) from error
        return stage_class


class Registry:
    """The stages, presets and hooks of all installed plugins. An installed plugin that fails to load is skipped.

    Args:
        files: Local .py plugins to load as well. One that fails to load is an error.
        entries: Stages to register that no plugin provides.
    """

    def __init__(self, files: Iterable[Path] = (), entries: Iterable[StageEntry] = ()) -> None:
        self.entries: dict[str, dict[str, StageEntry]] = {kind: {} for kind in STAGE_KINDS}
        """The stages by kind, and then by name."""
        self.presets: dict[str, Path] = {}
        self._manager = pluggy.PluginManager("muntin")
        self._manager.add_hookspecs(Hooks)
        # pluggy calls the first registered plugin last, so other plugins' defaults win over those of the stages.
        self._manager.register(self)
        self.hooks = self._manager.hook
        self._load_installed_plugins()
        for path in files:
            self._load_local_plugin(path)
        self._add_entries(entries)

    def __iter__(self) -> Iterator[StageEntry]:
        for entries_by_name in self.entries.values():
            yield from entries_by_name.values()

    def get_entry(self, kind: str, name: str) -> StageEntry:
        """Return the stage of `kind` that is called `name`, or raise `UnknownNameError`."""
        if name not in self.entries[kind]:
            raise UnknownNameError(f"{kind} stage", name, self.entries[kind])
        return self.entries[kind][name]

    def build_stage[Stage](
        self, kind: str, stage: StageConfig, protocol: Callable[..., Stage], **wiring: object
    ) -> Stage:
        """Construct a stage of a pipeline. Any error is prefixed with the file and line of `stage`.

        Args:
            kind: The kind of stage, such as "head".
            stage: Its name and settings.
            protocol: The base class that it must derive from.
            wiring: Values that its constructor may take by parameter name.
        """
        with stage.locate_errors():
            stage_class = self.get_entry(kind, stage.use).load_class()
            instance: Stage = construct_stage(stage_class, stage.settings, wiring)
            if isinstance(protocol, type) and not isinstance(instance, protocol):
                raise PluginError(f"its class must derive from {protocol.__name__}.", name=stage.use)
        return instance

    def resolve_field_types(self, fields: Mapping[str, FieldKind]) -> dict[str, FieldKind]:
        """Return `fields`, with each stored type name that a plugin provides replaced by an instance of that type."""
        resolved = dict(fields)
        for name, field_kind in fields.items():
            stage = StageConfig(use=str(field_kind))
            if stage.use in self.entries["geometry"]:
                resolved[name] = self.build_stage("geometry", stage, Geometry)
            elif stage.use in self.entries["field_type"]:
                resolved[name] = self.build_stage("field_type", stage, FieldType)
        return resolved

    def get_default_preset(self, purpose: str, data: object = None) -> str:
        """Return the name of the preset that the plugins choose for `purpose`, and for the labels `data` if given."""
        name = self.hooks.muntin_default_preset(purpose=purpose, data=data)
        if name is None:
            raise MissingPluginError(f"No plugin gives a default pipeline for {purpose}. Name one with -p.")
        return str(name)

    @hookimpl
    def muntin_defaults(self, pipeline: Pipeline, data: object) -> dict[str, Any]:
        """Return the `defaults` that the stage classes of `pipeline` declare. They apply only before `data` is read."""
        defaults: dict[str, Any] = {}
        if data is not None:
            return defaults
        for kind, _, stage in pipeline.iterate_stages():
            with suppress(MuntinError):  # Validation reports the error later, with its line.
                defaults |= getattr(self.get_entry(kind, stage.use).load_class(), "defaults", {})
        return defaults

    def _load_installed_plugins(self) -> None:
        for entry_point in find_plugin_entry_points():
            distribution = entry_point.dist.name if entry_point.dist else entry_point.name
            try:
                entries, presets = self._register_plugin(entry_point.load, distribution)
            except Exception as error:
                log_message(f"Skipping the broken plugin '{entry_point.name}' of {distribution}: {error!r}")
                continue
            self._add_entries(entries)
            self._add_presets(presets)

    def _load_local_plugin(self, path: Path) -> None:
        try:
            entries, presets = self._register_plugin(partial(_import_file, path), path.name)
        except Exception as error:
            raise PluginError(f"{path}: the plugin cannot be loaded: {error!r}", name=path.name) from error
        self._add_entries(entries)
        self._add_presets(presets)

    def _register_plugin(
        self, load_plugin: Callable[[], object], distribution: str
    ) -> tuple[list[StageEntry], dict[str, Path]]:
        """Register the hooks of the plugin that `load_plugin` returns, and return its own stages and presets.

        `distribution` names the plugin in errors. A plugin that raises is unregistered again.
        """
        plugin = load_plugin()
        earlier_plugins = self._manager.get_plugins()
        entries = []
        presets: dict[str, Path] = {}
        try:
            self._manager.register(plugin)
            self._manager.check_pending()
            for stages_by_kind in self._manager.subset_hook_caller("muntin_stages", earlier_plugins)():
                entries += _create_entries(stages_by_kind, distribution)
            for paths_by_name in self._manager.subset_hook_caller("muntin_presets", earlier_plugins)():
                presets |= {name: Path(path) for name, path in paths_by_name.items()}
        except Exception:
            self._manager.unregister(plugin)
            raise
        return entries, presets

    def _add_entries(self, entries: Iterable[StageEntry]) -> None:
        """Add `entries`, or raise `PluginError` if a stage of the same kind and name is registered."""
        for entry in entries:
            registered = self.entries[entry.kind].setdefault(entry.name, entry)
            if registered is not entry:
                raise PluginError(
                    f"Both {registered.distribution} and {entry.distribution} offer the {entry.kind} stage "
                    f"'{entry.name}'. Rename or remove one.",
                    name=entry.name,
                )

    def _add_presets(self, presets: dict[str, Path]) -> None:
        """Add `presets`, or raise `PluginError` if another file is registered under the same name."""
        for name, path in presets.items():
            registered_path = self.presets.setdefault(name, path)
            if registered_path != path:
                raise PluginError(
                    f"Both {registered_path} and {path} are the preset '{name}'. Rename or remove one.", name=name
                )


def find_plugin_entry_points() -> list[EntryPoint]:
    """Return the sorted `muntin` entry points. The scan is repeated only if a directory in `sys.path` has changed."""
    modification_times = []
    for path in sys.path:
        with suppress(OSError):
            modification_times.append((path, Path(path).stat().st_mtime_ns))
    return _scan_entry_points(tuple(modification_times))


@lru_cache(maxsize=1)
def _scan_entry_points(_cache_key: object) -> list[EntryPoint]:
    """Read the metadata of every installed distribution, which takes most of the time of creating a `Registry`."""
    return sorted(entry_points(group="muntin"))


def _create_entries(stages_by_kind: Mapping[str, Mapping[str, type | str]], distribution: str) -> list[StageEntry]:
    """Flatten `stages_by_kind`, the result of the `muntin_stages` hook of `distribution`."""
    entries = []
    for kind, targets_by_name in stages_by_kind.items():
        if targets_by_name and kind not in STAGE_KINDS:
            raise ValueError(format_unknown_name("kind of stage", kind, STAGE_KINDS))
        entries += [StageEntry(kind, name, target, distribution) for name, target in targets_by_name.items()]
    return entries


def _import_file(path: Path) -> ModuleType:
    """Import the .py file at `path`, under a module name that is unique to that path."""
    # With the file's own name, a `random.py` or the `head.py` of two runs would shadow another module.
    path_digest = hashlib.sha256(bytes(path.resolve())).hexdigest()
    module_name = f"muntin_local_{path_digest[:12]}"
    spec = importlib.util.spec_from_file_location(module_name, path)
    if spec is None or spec.loader is None:
        raise ImportError("a local plugin must be a .py file")
    module = importlib.util.module_from_spec(spec)
    sys.modules[module_name] = module
    spec.loader.exec_module(module)
    return module
