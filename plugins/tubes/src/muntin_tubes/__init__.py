"""A reader for the glue-tubes set, a head for each tube's direction, and a preset that joins them."""

from pathlib import Path

import muntin


@muntin.hookimpl
def muntin_stages() -> dict[str, dict[str, str]]:
    return {
        "dataset": {"glue_tubes": "muntin_tubes.reader:GlueTubes"},
        "head": {"direction": "muntin_tubes.head:Direction"},
    }


@muntin.hookimpl
def muntin_presets() -> dict[str, Path]:
    return {"tubes": Path(__file__).with_name("tubes.yaml")}
