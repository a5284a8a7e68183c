"""Upgrading checkpoints and model metadata to the current formats as they are loaded.

Plugins upgrade a run's pipeline file, through the hook `muntin_migrate_run_pipeline`.

Releases 8d36917 and 4f4ddf5 both wrote version 1, and the first lacks some keys of the second. The values and rules
here are frozen copies of theirs: they must not follow the current defaults.
"""

import math
from typing import Any

CHECKPOINT_FORMAT = 2
MODEL_FORMAT = 2

UNATTRIBUTED_KEYS = ("model.size", "train.batch")
"""Settings that a version 1 run keeps in fine-tuning, because a given value is indistinguishable from a derived one."""

_ADDED_TRAINING_STATE = {"early_cooldown_from": 1.0, "early_stopping": [-math.inf, -math.inf, 0.0, 0.0]}


def migrate_checkpoint(metadata: dict[str, str], state_keys: set[str]) -> dict[str, Any]:
    """Upgrade a checkpoint's `metadata` in place, and return the training state that `state_keys` lack.

    A finished run has no `state_keys`, and gets no state.
    """
    if int(metadata["format"]) != 1:
        return {}
    metadata["format"] = str(CHECKPOINT_FORMAT)
    if not state_keys:
        return {}
    return {key: value for key, value in _ADDED_TRAINING_STATE.items() if key not in state_keys}


def migrate_model_metadata(metadata: dict[str, Any]) -> dict[str, Any]:
    """Return `metadata`, the parsed `muntin` entry of an ONNX file, in the current format."""
    if metadata.get("format") != 1:
        return metadata
    resizing = metadata.get("resizing") or _infer_resizing(metadata)
    return metadata | {"format": MODEL_FORMAT, "resizing": resizing}


def _infer_resizing(metadata: dict[str, Any]) -> dict[str, Any]:
    """Compute the `resizing` entry, which version 1 `metadata` may lack, from its window settings."""
    model = metadata["model"]
    window = metadata["predict"].get("window") or {}
    if window.get("use") == "tiled":
        return {"scale": window.get("scale") or model.get("scale") or 1, "tiled": True}
    if window.get("scales"):
        return {"scale": max(window["scales"])}
    return {"long_side": window.get("size") or model.get("size") or 0}
