"""Print the stage reference, from the built-in stages' signatures and docstrings."""

import json
from itertools import groupby
from operator import itemgetter
from typing import Any

import muntin
from muntin.config.pipeline import STAGE_SLOTS

INTRODUCTION = """# Stage reference

<!-- `make generated` writes this page. Change the stages' docstrings instead. -->

To set up a stage in a [pipeline file](pipelines.md), write its name and settings, as in `{use: nms, iou: 0.5}`.
These are the built-in stages. A preset or [the data](pipelines.md#defaults-that-follow-from-the-data) may choose other
values than these defaults. `muntin plugins` prints the same for every installed stage."""
KEYS_BY_KIND = {kind: ".".join(key) for kind, key in STAGE_SLOTS.items()} | {"writer": "--format"}
BOUND_SIGNS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


def format_allowed_values(schema: dict[str, Any]) -> str:
    """Describe the values that a setting's JSON `schema` accepts."""
    if "anyOf" in schema:
        return " or ".join(map(format_allowed_values, schema["anyOf"]))
    if "enum" in schema:
        return ", ".join(f"`{value}`" for value in schema["enum"])
    if schema["type"] == "array":
        item_schema = schema.get("items") or schema["prefixItems"][0]
        return f"list of {format_allowed_values(item_schema)}"
    bounds = ", ".join(f"{sign} {schema[key]:g}" for key, sign in BOUND_SIGNS.items() if key in schema)
    return f"{schema.get('format', schema['type'])} {bounds}".strip()


def format_settings_table(settings: dict[str, Any]) -> str:
    """Format `settings`, which maps each name to its JSON schema, as a Markdown table."""
    rows = ["| setting | default | takes | |", "|---|---|---|---|"]
    for name, schema in settings.items():
        default = json.dumps(schema["default"])
        rows.append(f"| `{name}` | `{default}` | {format_allowed_values(schema)} | {schema['description']} |")
    return "\n".join(rows)


def build_page() -> str:
    """Return the Markdown of docs/stages.md."""
    paragraphs = [INTRODUCTION]
    built_in_stages = [stage for stage in muntin.plugins() if stage["distribution"] == "muntin"]
    for kind, stages in groupby(built_in_stages, itemgetter("kind")):
        key_suffix = f": `{KEYS_BY_KIND[kind]}`" if kind in KEYS_BY_KIND else ""
        paragraphs.append(f"## {kind.capitalize()}{key_suffix}")
        for stage in stages:
            paragraphs += [f"### `{stage['name']}`", stage["summary"]]
            if stage["settings"]:
                paragraphs.append(format_settings_table(stage["settings"]))
    return "\n\n".join(paragraphs) + "\n"


if __name__ == "__main__":
    print(build_page(), end="")
