"""Upgrading the pipeline file of a run of format 1, which omits settings that the built-in stages now have.

Releases 8d36917 and 4f4ddf5 both wrote format 1, and the first lacks some keys of the second. The values and rules
here are frozen copies of theirs: they must not follow the current defaults.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

_FIRST_RELEASE_OPTIMISER = {"use": "muon", "layers": "bias_free", "warmup": 0.05, "cooldown": 0.6, "min_lr": 0.02}
_ADDED_SETTINGS_BY_STAGE: dict[str, dict[str, Any]] = {
    "pyramid": {"depth": 0},
    "classify_localize": {"share_weights": None},
    "landmark": {"margin": None, "share_weights": None},
    "affine": {"stretch": 0.0},
}

# By stage and setting: whether a rule of format 1 could have derived the value, given the stage's other settings.
_DERIVATION_PREDICATES: dict[tuple[str, str], Callable[[Any, dict[str, Any]], bool]] = {
    ("timm", "freeze"): lambda value, _: value in (4, 16),
    ("landmark", "margin"): lambda _value, _stage: True,
    ("task_aligned", "iou_power"): lambda value, _: value in (2, 6),
    ("rotated_task_aligned", "iou_power"): lambda value, _: value in (2, 6),
    ("mixup", "chance"): lambda value, _: value in (0, 0.25),
    ("affine", "patch"): lambda value, _: value == 0 or (value >= 160 and value % 32 == 0),
    ("affine", "scale"): lambda value, _: 0.1 <= value <= 0.5,
    ("affine", "stretch"): lambda value, stage: value in (0, round(0.6 * stage["scale"], 2)),
    ("affine", "degrees"): lambda value, _: value in (0, 5),
    ("affine", "quarter_turns"): lambda value, _: not value,
}


def migrate_run_pipeline(values: dict[str, Any], stored_format: int) -> None:
    """Add to `values`, a run's pipeline of `stored_format`, its implicit settings and the `derived` record."""
    if stored_format != 1:
        return
    try:
        is_first_release = "optimiser" not in values["train"]
        values["train"].setdefault("optimiser", dict(_FIRST_RELEASE_OPTIMISER))
        for _, stage in _iterate_stages(values):
            for name, value in _ADDED_SETTINGS_BY_STAGE.get(stage["use"], {}).items():
                stage.setdefault(name, value)
        values["derived"] = _infer_derived_settings(values, is_first_release)
    except LookupError, TypeError, AttributeError, ValueError:
        pass  # The file was edited. Validation reports any invalid line, and every setting counts as given.


def _infer_derived_settings(values: dict[str, Any], is_first_release: bool) -> dict[str, Any]:
    """Return the settings in `values`, by dotted key, whose value the rules of format 1 could have derived."""
    train = values["train"]
    is_pretrained_detector = values["model"]["features"][0]["use"] == "onnx"
    is_derived_by_key = {
        ("model", "scale"): values["predict"]["window"]["use"] != "tiled",
        ("train", "lr"): train["lr"] == round(8e-3 * math.sqrt(min(train["batch"], 32) / 8), 4),
        ("train", "pretrained_lr"): _is_derived_pretrained_lr(train, is_pretrained_detector),
        ("predict", "max_detections"): True,
        ("predict", "thresholds"): is_first_release,  # That release stored the validated thresholds under this key.
    }
    derived = {}
    for (section, name), is_derived in is_derived_by_key.items():
        if is_derived:
            derived[f"{section}.{name}"] = values[section][name]
    for stage_key, stage in _iterate_stages(values):
        for name, value in stage.items():
            predicate = _DERIVATION_PREDICATES.get((stage["use"], name))
            if predicate and predicate(value, stage):
                derived[f"{stage_key}.{name}"] = value
    return derived


def _is_derived_pretrained_lr(train: dict[str, Any], is_pretrained_detector: bool) -> bool:
    """Return whether format 1 could have derived `pretrained_lr` in the `train` section."""
    if is_pretrained_detector:
        return bool(0 < train["pretrained_lr"] <= 0.015)
    step_factor = min(1, 8000 / (train["steps"] or 1)) ** 0.5
    lr_for_step_count = float(f"{0.04 * step_factor:.2g}")
    return train["pretrained_lr"] in (0.04, lr_for_step_count)


def _iterate_stages(values: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the dotted key and the settings of each stage in `values` that the migration may change."""
    yield "train.assigner", values["train"]["assigner"]
    for section, name in [("model", "features"), ("model", "heads"), ("train", "augment")]:
        for index, stage in enumerate(values[section][name] or []):
            yield f"{section}.{name}.{index}", stage
