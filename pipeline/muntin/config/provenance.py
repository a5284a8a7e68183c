"""The `derived` record of a run's pipeline file: the settings that the user did not give, with their values.

When another training starts from the file, these settings are derived again. A setting whose value no longer equals
the recorded one was edited, and so counts as given.
"""

from collections.abc import Collection, Iterator
from typing import Any

from muntin.config.document import PipelineDocument, format_key, has_prefix, parse_key
from muntin.config.pipeline import AUTO, LABEL_PATH_KEYS, STAGE_SLOTS, ConfigKey

_SECTION_NAMES = ("model", "data", "train", "predict")


def collect_derived_settings(
    values: dict[str, Any], document: PipelineDocument, pinned_keys: Collection[ConfigKey]
) -> dict[str, Any]:
    """Return the `derived` record for `values`, the resolved form of `document`. `pinned_keys` count as given."""
    record = {}
    for key, value in iterate_settings(values):
        is_model_stage_name = key[0] == "model" and key[-1] == "use"
        if not (document.is_given(key) or key in pinned_keys or key in LABEL_PATH_KEYS or is_model_stage_name):
            record[format_key(key)] = value
    return record


def unset_derived_settings(document: PipelineDocument) -> None:
    """Remove the `derived` record from `document`, and every setting that still has its recorded value."""
    record = document.values.get("derived")
    if not isinstance(record, dict):
        return
    del document.values["derived"]
    derived = {parse_key(str(dotted_key)): value for dotted_key, value in record.items()}
    settings = dict(iterate_settings(document.values))
    for slot in STAGE_SLOTS.values():
        # An unmodified default stage is removed whole, so that new data can select another: `tiled` for `whole`.
        slot_settings = _select_slot_settings(settings, slot)
        if slot_settings and slot_settings == _select_slot_settings(derived, slot):
            document.unset_derived(slot)
    for key, value in list(iterate_settings(document.values)):
        if key in derived and derived[key] == value and key[-1] != "use":
            document.unset_derived(key)


def iterate_settings(values: dict[str, Any]) -> Iterator[tuple[ConfigKey, Any]]:
    """Yield the key and value of each section key in `values` that is set, and of each stage setting and `use`."""
    for section in _SECTION_NAMES:
        entries = values.get(section)
        if not isinstance(entries, dict):
            continue
        for name, value in entries.items():
            if (section, name) in STAGE_SLOTS.values():
                yield from _iterate_stage_settings((section, name), value)
            elif value not in (None, AUTO):
                yield (section, name), value


def _iterate_stage_settings(key: ConfigKey, slot: object) -> Iterator[tuple[ConfigKey, Any]]:
    """Yield the key and value of each setting in `slot`, the stage or list of stages at `key`."""
    if isinstance(slot, dict):
        for name, value in slot.items():
            yield (*key, name), value
    elif isinstance(slot, list):
        for index, stage in enumerate(slot):
            yield from _iterate_stage_settings((*key, index), stage)


def _select_slot_settings(settings: dict[ConfigKey, Any], slot: ConfigKey) -> dict[ConfigKey, Any]:
    """Return the entries of `settings` whose key is under `slot`."""
    return {key: value for key, value in settings.items() if has_prefix(key, slot)}
