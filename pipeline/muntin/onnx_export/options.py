"""The options of `muntin export`, and the pipeline overrides that they imply."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import torch

from muntin.config.pipeline import require_setting
from muntin.config.resolver import Override, parse_overrides
from muntin.model import Tiling
from muntin.model.run import Run
from muntin.onnx_export.bounds import AccuracyBounds
from muntin.onnx_export.draft import ExportDraft
from muntin.onnx_export.layouts import DETECTOR_LAYOUT, Layout
from muntin.onnx_export.steps import load_draft
from muntin.utils.console import log_message
from muntin.utils.errors import InvalidPipelineError
from muntin.utils.types import PathLike

type Optimisation = Literal["int8", "fastest"]

_TARGET_KEYS = ("precision", "recall")
_PHOTO_SIZE = (5472, 3648)  # A newly tiled model's default `max_detections` allows for the tiles of 20 megapixels.
_MAX_LIMIT_FACTOR = 20  # `max_detections` also bounds each tile's work at low thresholds.
_MAX_DEFAULT_LIMIT = 6000  # The time of suppression grows with the square of `max_detections`.


@dataclass(frozen=True)
class ExportOptions:
    """The ways in which an export differs from its run's own model. Creating them validates `overrides`."""

    overrides: list[Override]
    """Of keys in the `predict` section."""
    layout: Layout
    optimisation: Optimisation | None
    """The search that trades accuracy for speed, within `bounds`."""
    bounds: AccuracyBounds
    data: PathLike | None
    """The labels that replace the run's own split."""
    embed_record: bool

    def __post_init__(self) -> None:
        for override in self.overrides:
            if override.key[0] != "predict":
                raise _create_override_error(override, "only the `predict` section can change without training again.")
            sets_min_score = override.key[1:] == ("min_score",) and override.value is not None
            if sets_min_score and self.sets_key("thresholds", *_TARGET_KEYS):
                raise _create_override_error(
                    override,
                    "sets every class's threshold, so `predict.thresholds`, `predict.precision` and `predict.recall` "
                    "would have no effect. Give one or the other.",
                )

    def sets_key(self, *keys: str) -> bool:
        """Return whether an override sets one of these `keys` of the `predict` section."""
        for override in self.overrides:
            sets_section = len(override.key) == 1 and isinstance(override.value, Mapping)
            names = override.value if sets_section else override.key[1:2]
            if any(name in keys for name in names):
                return True
        return False

    @property
    def has_threshold_target(self) -> bool:
        """Whether an override sets the precision or the recall that the thresholds must reach."""
        return self.sets_key(*_TARGET_KEYS)

    @property
    def changes_model(self) -> bool:
        """Whether the file may give other outputs than the run's own model."""
        return bool(self.overrides or self.optimisation) or self.data is not None or self.layout is not DETECTOR_LAYOUT


def load_configured_draft(run: Run, options: ExportOptions) -> tuple[ExportDraft, list[Override]]:
    """Load `run` with the overrides of `options` and those that they imply. Return the draft and all its overrides."""
    cleared_keys: tuple[str, ...] = ()
    if options.has_threshold_target:
        cleared_keys = ("thresholds", "min_score", *_TARGET_KEYS)
    elif options.sets_key("thresholds"):
        cleared_keys = ("min_score",)
    overrides = parse_overrides({f"predict.{key}": None for key in cleared_keys}) + options.overrides
    draft = load_draft(run, overrides, options.layout)
    if options.sets_key("mirror") and draft.pipeline.predict.mirror and not draft.detector.uses_mirror:
        message = "`predict.mirror` has no effect, because the run did not train on flipped images."
        raise InvalidPipelineError(message, key="predict.mirror")
    is_newly_tiled = isinstance(draft.detector.window, Tiling) and not _is_tiled(run)
    if is_newly_tiled and not options.sets_key("max_detections"):
        overrides += parse_overrides({"predict.max_detections": _choose_tiled_detection_limit(draft)})
        draft = load_draft(run, overrides, options.layout)
    return draft, overrides


def _create_override_error(override: Override, reason: str) -> InvalidPipelineError:
    key = ".".join(map(str, override.key))
    return InvalidPipelineError(f"{override.location}: {reason}", key=key, location=override.location)


def _is_tiled(run: Run) -> bool:
    """Return whether the stored pipeline of `run` has a window with tiles."""
    resolver = run.load_resolver()
    window_config = require_setting(resolver.pipeline.predict.window, "predict.window")
    return issubclass(resolver.load_stage_class("window", window_config), Tiling)


def _choose_tiled_detection_limit(draft: ExportDraft) -> int:
    """Scale the `max_detections` of the tiled `draft`, which was chosen for one network input, to a whole image."""
    trained_limit = require_setting(draft.pipeline.predict.max_detections, "predict.max_detections")
    if trained_limit == 1:  # That asks for only the best detection.
        return trained_limit
    _, tile_origins = draft.detector.plan_tiles(torch.tensor(_PHOTO_SIZE))
    factor = min(len(tile_origins), _MAX_LIMIT_FACTOR)
    limit = max(trained_limit, min(factor * trained_limit, _MAX_DEFAULT_LIMIT))
    log_message(
        f"With tiles, `predict.max_detections` is {limit} for the whole image. The run's own is {trained_limit}."
    )
    return limit
