"""Loading a pipeline file: overrides, defaults and validation."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple

from muntin.config.document import PipelineDocument, format_key, parse_key, parse_value
from muntin.config.pipeline import AUTO, LABEL_PATH_KEYS, STAGE_SLOTS, ConfigKey, Pipeline, StageConfig
from muntin.config.provenance import collect_derived_settings, unset_derived_settings
from muntin.config.registry import Registry, StageEntry
from muntin.config.validation import validate_stage, validate_values
from muntin.structures.task import FieldKind
from muntin.utils.errors import InvalidPipelineError, UnknownNameError
from muntin.utils.types import Overrides, PathLike, PipelineSource


class Override(NamedTuple):
    """A value that replaces the pipeline file's own at `key`."""

    key: ConfigKey
    value: Any
    location: str
    """What an error about the value names as its source, such as `--set train.lr=1`."""


def parse_overrides(overrides: Overrides) -> list[Override]:
    """Parse `overrides`: a mapping by dotted key, or one or more KEY=VALUE strings whose value is YAML."""
    if isinstance(overrides, Mapping):
        return [Override(parse_key(dotted_key), deepcopy(value), dotted_key) for dotted_key, value in overrides.items()]
    assignments = [overrides] if isinstance(overrides, str) else overrides
    return [_parse_assignment(assignment) for assignment in assignments]


def find_pipeline(preset_or_file: PipelineSource) -> Path | Mapping[str, Any]:
    """Return the file that `preset_or_file` names, or the mapping that it is.

    A string names a preset if it has no suffix and is not an existing file.
    """
    if isinstance(preset_or_file, Mapping):
        return preset_or_file
    path = Path(preset_or_file)
    if not isinstance(preset_or_file, str) or path.suffix or path.is_file():
        return path
    presets = Registry().presets
    if preset_or_file not in presets:
        raise UnknownNameError("preset", preset_or_file, presets)
    return presets[preset_or_file]


def list_local_plugins(preset_or_file: PathLike | None) -> list[Path]:
    """Return the plugin files that the pipeline `preset_or_file` lists, without validating its stages.

    A .py file is returned as the only plugin.
    """
    if preset_or_file is None:
        return []
    if Path(preset_or_file).suffix == ".py":
        return [Path(preset_or_file)]
    return _validate_sections(PipelineDocument(find_pipeline(preset_or_file))).plugins


class PipelineResolver:
    """Applies overrides and defaults to a pipeline file, and holds the validated `pipeline` and its `registry`.

    The constructor applies the defaults that need no labels. `model.defaults.resolve_defaults` adds the others.

    Args:
        source: A pipeline file, its contents, or a loaded document.
        overrides: Values that replace those of `source`.
        entries: Stages to register in addition to those of the plugins.
        is_resolved: Whether `source` is complete, as a run's file is. No plugin is then asked for defaults, and the
            derived settings keep their values.
    """

    def __init__(
        self,
        source: Path | Mapping[str, Any] | PipelineDocument,
        overrides: Iterable[Override] = (),
        entries: Iterable[StageEntry] = (),
        *,
        is_resolved: bool = False,
    ) -> None:
        self._document = source if isinstance(source, PipelineDocument) else PipelineDocument(source)
        if not is_resolved:
            unset_derived_settings(self._document)

        # Default stages depend on the model, and the other overrides may change the settings of those stages.
        deferred_overrides = []
        for override in overrides:
            resets_section_key = override.value == AUTO and len(override.key) == 2
            if override.key[0] in ("model", "plugins") or resets_section_key:
                self._document.set(*override)
            else:
                deferred_overrides.append(override)
        self.pipeline = _validate_sections(self._document)
        self.registry = Registry(self.pipeline.plugins, entries)

        self._default_slots: set[ConfigKey] = set()
        """Slots that hold unmodified default stages, which a later default may replace."""
        defaults = [] if is_resolved else self.registry.hooks.muntin_defaults(pipeline=self.pipeline, data=None)
        filled_keys = {parse_key(dotted_key) for dotted_key, _ in self._set_defaults(defaults)}
        for override in deferred_overrides:
            self._document.set(*override)
        overridden_slots = {override.key[:2] for override in deferred_overrides}
        self._default_slots = (filled_keys & set(STAGE_SLOTS.values())) - overridden_slots
        self._update_pipeline()

    @property
    def required_fields(self) -> dict[str, FieldKind]:
        """The fields, by name, that the pipeline's stages need from the labels."""
        fields: dict[str, FieldKind] = {}
        for kind, _, stage in self.pipeline.iterate_stages():
            fields.update(getattr(self.load_stage_class(kind, stage), "needs", {}))
        return fields

    def fill_defaults(self, suggestions: list[Mapping[str, Any]]) -> list[tuple[str, Any]]:
        """Set each unset key that `suggestions` have a value for, and return those dotted keys with their values.

        If several suggestions have a key, the first wins.
        """
        filled_settings = self._set_defaults(suggestions)
        self._update_pipeline()
        return filled_settings

    def apply_override(self, override: Override) -> None:
        """Apply `override`, and validate `pipeline` again."""
        self._document.set(*override)
        self._update_pipeline()

    def is_given(self, key: ConfigKey) -> bool:
        """Return whether the pipeline file or an override, and not a default, set `key`."""
        return self._document.is_given(key)

    def record_derived_settings(
        self, values: dict[str, Any], pinned_keys: Collection[ConfigKey] = ()
    ) -> dict[str, Any]:
        """Return the `derived` record for `values`, a dump of the pipeline. `pinned_keys` count as given."""
        return collect_derived_settings(values, self._document, pinned_keys)

    def load_stage_class(self, kind: str, stage: StageConfig) -> Any:
        """Import and return the class of `stage`, a stage of `kind`."""
        return self.registry.get_entry(kind, stage.use).load_class()

    def _set_defaults(self, suggestions: list[Mapping[str, Any]]) -> list[tuple[str, Any]]:
        """Write `suggestions` into the document without validating it, and return the settings that were set."""
        filled_settings = []
        unvisited_slots = set[ConfigKey](STAGE_SLOTS.values())
        for defaults in suggestions:
            for dotted_key, value in defaults.items():
                key = parse_key(dotted_key)
                if self._document.is_unset(key) or key in self._default_slots:
                    self._default_slots.discard(key)
                    self._document.set_default(key, value)
                    filled_settings.append((dotted_key, value))
                elif key in unvisited_slots:
                    stage_defaults = dict(self._iterate_unset_stage_settings(key, value))
                    filled_settings += self._set_defaults([stage_defaults])
                unvisited_slots.discard(key)
        return filled_settings

    def _iterate_unset_stage_settings(self, key: ConfigKey, default: object) -> Iterator[tuple[str, Any]]:
        """Yield the settings of `default`, the default stage or stages at `key`, that must be derived again.

        A default stage that the user modified stays in a run's file, and takes its other settings from `default`.
        """
        if isinstance(default, list | tuple):
            for index, stage in enumerate(default):
                yield from self._iterate_unset_stage_settings((*key, index), stage)
        elif isinstance(default, Mapping) and default.get("use") == self._document.get((*key, "use")):
            for name, value in default.items():
                if (*key, name) in self._document.unset_derived_keys:
                    yield format_key((*key, name)), value

    def _update_pipeline(self) -> None:
        """Validate the document, including each stage's settings, and store the result in `pipeline`."""
        document = self._document
        self.pipeline = _validate_sections(document)
        for kind, key, stage in self.pipeline.iterate_stages():
            settings = dict(validate_stage(kind, key, stage, document, self.registry))
            for name, value in settings.items():
                if isinstance(value, Path):
                    settings[name] = document.resolve_path((*key, name), value)
            stage.set_validated_settings(settings, document.get_location(key), key in self._default_slots)


def _parse_assignment(assignment: str) -> Override:
    """Parse `assignment`, the KEY=VALUE argument of one `--set`."""
    dotted_key, separator, value_text = assignment.partition("=")
    location = f"--set {assignment}"
    if not (separator and parse_key(dotted_key)):
        raise InvalidPipelineError(f"{location}: write KEY=VALUE, such as train.lr=1e-3.", location=location)
    return Override(parse_key(dotted_key.strip()), parse_value(value_text, location), location)


def _validate_sections(document: PipelineDocument) -> Pipeline:
    """Validate `document` except for the stages' settings, and make its plugin and label paths absolute."""
    pipeline = validate_values(Pipeline, document.values, document)
    plugins = [document.resolve_path(("plugins", index), path) for index, path in enumerate(pipeline.plugins)]
    label_paths: dict[str, Path | list[Path]] = {}
    for section, name in LABEL_PATH_KEYS:
        value = getattr(pipeline.data, name)
        if isinstance(value, list):
            label_paths[name] = [document.resolve_path((section, name), path) for path in value]
        elif value:
            label_paths[name] = document.resolve_path((section, name), value)
    data = pipeline.data.model_copy(update=label_paths)
    return pipeline.model_copy(update={"plugins": plugins, "data": data})
