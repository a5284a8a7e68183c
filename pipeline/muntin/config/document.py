"""The unvalidated values of a pipeline file, with the source location of each key."""

import re
from collections.abc import Iterator, Mapping
from io import StringIO
from itertools import count
from pathlib import Path
from typing import Any, Literal

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.error import YAMLError
from ruamel.yaml.scalarbool import ScalarBoolean

from muntin.config.pipeline import AUTO, LABEL_PATH_KEYS, PIPELINE_FORMAT, STAGE_SLOTS, ConfigKey
from muntin.utils.errors import InvalidPipelineError

MAX_VALUE_COUNT = 100_000
"""The limit on the values of one file. Nested YAML aliases can expand a few lines into billions of values."""


def parse_key(dotted_key: str) -> ConfigKey:
    """Convert `dotted_key`, such as `model.heads.0.loss` or `model.heads[0].loss`, to a tuple of names and indices."""
    parts = re.findall(r"[^.\[\]]+", dotted_key)
    return tuple(int(part) if part.isdecimal() else part for part in parts)


def format_key(key: ConfigKey) -> str:
    """Join the parts of `key` with dots."""
    return ".".join(map(str, key))


def has_prefix(key: ConfigKey, prefix: ConfigKey) -> bool:
    """Return whether `key` equals `prefix` or is nested under it."""
    return key[: len(prefix)] == prefix


def format_settings(settings: Mapping[str, Any]) -> str:
    """Format `settings`, by dotted key, as a comma-separated list of KEY=VALUE."""
    return ", ".join(f"{dotted_key}={value}" for dotted_key, value in settings.items())


def parse_value(text: str, location: str) -> Any:
    """Parse `text` as YAML. A syntax error is reported at `location`."""
    return _parse_yaml(text, "safe", location)


def format_yaml(values: dict[str, Any]) -> str:
    """Serialise `values` as YAML, in insertion order."""
    writer = YAML(typ="safe", pure=True)
    writer.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    writer.width = 120
    writer.indent(mapping=2, sequence=4, offset=2)
    text = StringIO()
    writer.dump(values, text)
    return text.getvalue()


class PipelineDocument:
    """The mutable values of a pipeline file. For each key it tracks whether the file, an override or a default set it.

    Args:
        source: A YAML file, or its contents as a mapping.
    """

    def __init__(self, source: Path | Mapping[str, Any]) -> None:
        self.file = source if isinstance(source, Path) else Path("pipeline")
        self._locations: dict[ConfigKey, str] = {(): str(self.file)}
        self._keys_set_after_loading: set[ConfigKey] = set()
        self._default_keys: set[ConfigKey] = set()
        self.unset_derived_keys: set[ConfigKey] = set()
        """Settings that an earlier run derived, and that were removed so that they are derived again."""
        self.replaced_stage_keys: set[ConfigKey] = set()
        """Settings of a stage whose `use` was overridden. The new stage keeps only those that it accepts."""
        self.values = self._load_values(source)
        self._normalise_values()
        self.earlier_format: int | None = None
        """The format of the file, if it is an earlier one. Its keys are all valid in the current format."""
        if self.values.get("format") in range(1, PIPELINE_FORMAT):
            self.earlier_format = self.values["format"]
            self.values["format"] = PIPELINE_FORMAT

    def get_location(self, key: ConfigKey) -> str:
        """Return the file and line, or the override, that set `key` or else its nearest parent."""
        return self._locations[self._find_nearest_located_key(key)]

    def resolve_path(self, key: ConfigKey, path: Path) -> Path:
        """Make `path`, the value of `key`, absolute.

        It is relative to the file's directory, or to the working directory if an override set it.
        """
        is_override = self._find_nearest_located_key(key) in self._keys_set_after_loading
        base_directory = Path() if is_override else self.file.parent
        return (base_directory / path.expanduser()).resolve()

    def get(self, key: ConfigKey) -> Any:
        """Return the value at `key`, or None if there is none."""
        node: Any = self.values
        for part in key:
            if isinstance(node, str):
                return None
            try:
                node = node[part]
            except LookupError, TypeError:
                return None
        return node

    def is_unset(self, key: ConfigKey) -> bool:
        """Return whether a default may fill `key`. An explicit null in a stage's setting means none, and is set."""
        parent = self.get(key[:-1])
        value = self.get(key)
        is_explicit_stage_setting = len(key) > 2 and isinstance(parent, dict) and key[-1] in parent
        return value == AUTO or (value is None and not is_explicit_stage_setting)

    def is_given(self, key: ConfigKey) -> bool:
        """Return whether the file or an override, and not a default, set `key`."""
        return not self.is_unset(key) and self._find_nearest_located_key(key) not in self._default_keys

    def unset_derived(self, key: ConfigKey) -> None:
        """Remove `key`, which an earlier run derived, so that a default fills it again."""
        del self.get(key[:-1])[key[-1]]
        self.unset_derived_keys.add(key)

    def set_default(self, key: ConfigKey, value: Any) -> None:
        """Set `key` to a copy of `value`, and mark it as not given."""
        self.set(key, _copy_containers(value), f"the default for `{format_key(key)}`")
        self._default_keys.add(key)

    def set(self, key: ConfigKey, value: Any, location: str) -> None:
        """Set `key` to `value`, replacing everything under it. Errors about it are reported at `location`.

        Missing parents are created, and an index equal to the length of a list appends to it.
        """
        parent = self._create_parents(key, location)
        if key[-1] == "use" and parent.get("use") != value:
            stage_keys = {(*key[:-1], name) for name in parent}
            self.replaced_stage_keys |= stage_keys - self._keys_set_after_loading
            self._locations[key[:-1]] = location
        parent[key[-1]] = value

        for located_key in list(self._locations):
            if has_prefix(located_key, key):
                del self._locations[located_key]
        for tracked_keys in (self.replaced_stage_keys, self._default_keys):
            tracked_keys -= {tracked_key for tracked_key in tracked_keys if has_prefix(tracked_key, key)}
        self._locations[key] = location
        self._keys_set_after_loading.add(key)
        self._normalise_values()

    def _load_values(self, source: Path | Mapping[str, Any]) -> dict[str, Any]:
        """Read `source` into plain containers, and record the line of each key."""
        location = str(self.file)
        try:
            if isinstance(source, Path):
                tree = _parse_yaml(source.read_bytes(), "rt", location)
            else:
                tree = _copy_containers(source)
            values = self._convert_node(tree, (), count())
        except OSError as error:
            raise InvalidPipelineError(f"{location}: cannot be read: {error.strerror}.", location=location) from error
        except RecursionError as error:
            raise InvalidPipelineError(f"{location}: is nested too deeply.", location=location) from error
        if not isinstance(values, dict):
            raise InvalidPipelineError(
                f"{location}: a pipeline file must be a mapping with the sections model, data, train and predict.",
                location=location,
            )
        return values

    def _convert_node(self, node: Any, key: ConfigKey, value_counter: Iterator[int]) -> Any:
        """Convert the ruamel `node` at `key` to plain containers. `value_counter` counts the converted values."""
        if next(value_counter) > MAX_VALUE_COUNT:
            raise InvalidPipelineError(
                f"{self.file}: expands to over {MAX_VALUE_COUNT:,} values. Remove the nested aliases.",
                location=str(self.file),
            )
        if not isinstance(node, CommentedMap | CommentedSeq):
            return bool(node) if isinstance(node, ScalarBoolean) else node
        for part, (line_index, *_) in (node.lc.data or {}).items():
            self._locations[(*key, part)] = f"{self.file}:{line_index + 1}"
        if isinstance(node, CommentedSeq):
            return [self._convert_node(child, (*key, index), value_counter) for index, child in enumerate(node)]
        entries = {name: self._convert_node(child, (*key, name), value_counter) for name, child in node.items()}
        if key:
            return entries
        # A section whose lines are all commented out parses as null, and counts as omitted.
        return {name: section for name, section in entries.items() if section is not None}

    def _create_parents(self, key: ConfigKey, location: str) -> Any:
        """Return the dict or list that holds `key`. Missing parents become dicts that are attributed to `location`."""
        siblings = self.get(key[:-1])
        if isinstance(siblings, list) and key[-1] == len(siblings):
            siblings.append(None)
        node: Any = self.values
        for depth, part in enumerate(key):
            _check_child_is_addressable(node, key[: depth + 1], location)
            if depth == len(key) - 1:
                break
            if self.get(key[: depth + 1]) is None:
                node[part] = {}
                self._locations[key[: depth + 1]] = location
            node = node[part]
        return node

    def _find_nearest_located_key(self, key: ConfigKey) -> ConfigKey:
        """Return the longest prefix of `key` that has a recorded location. The root always has one."""
        while key not in self._locations:
            key = key[:-1]
        return key

    def _normalise_values(self) -> None:
        """Drop each section key whose value is `auto`, and expand each bare stage name to `{use: name}`."""
        for section, entries in self.values.items():
            if isinstance(entries, dict):
                self.values[section] = {
                    name: value
                    for name, value in entries.items()
                    if value != AUTO or (section, name) in LABEL_PATH_KEYS
                }
        for section, name in STAGE_SLOTS.values():
            slot = self.get((section, name))
            if isinstance(slot, str):
                self.values[section][name] = {"use": slot}
            elif isinstance(slot, list):
                slot[:] = [{"use": stage} if isinstance(stage, str) else stage for stage in slot]


def _check_child_is_addressable(node: object, key: ConfigKey, location: str) -> None:
    """Raise `InvalidPipelineError` at `location` unless the last part of `key` can address a child of `node`."""
    part = key[-1]
    if isinstance(node, dict):
        return
    if not isinstance(node, list):
        problem = f"`{key[-2]}` is a single value, so it has no `{part}`."
    elif not isinstance(part, int) or part >= len(node):
        problem = f"`{key[-2]}` is a list: use an index below {len(node)}, got `{part}`."
    else:
        return
    raise InvalidPipelineError(f"{location}: {problem}", key=format_key(key), location=location)


def _copy_containers(value: Any) -> Any:
    """Copy the mappings and sequences in `value` recursively, as dicts and lists. Other objects are shared."""
    if isinstance(value, Mapping):
        return {name: _copy_containers(child) for name, child in value.items()}
    if isinstance(value, list | tuple):
        return [_copy_containers(child) for child in value]
    return value


def _parse_yaml(source: str | bytes, loader: Literal["safe", "rt"], location: str) -> Any:
    """Parse `source` with ruamel's `loader`. An error names `location`, and the line if `source` is a file's bytes."""
    try:
        return YAML(typ=loader, pure=True).load(source)
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        if mark and isinstance(source, bytes):
            location = f"{location}:{mark.line + 1}"
        problem = getattr(error, "problem", None) or " ".join(str(error).split())
        raise InvalidPipelineError(f"{location}: not valid YAML: {problem}.", location=location) from error
