"""Checking that the heads of a network fit each other, and the stages that use their fields."""

from collections.abc import Collection

import torch

from muntin.config.pipeline import StageConfig
from muntin.model.errors import MissingFieldError
from muntin.model.stages import Head, ImageMapHead
from muntin.structures import BOXES
from muntin.utils.errors import IncompatibleStageError

_RESERVED_NAMES = {"score", "scores", "label", "labels", "box", "image", "thresholds", "track_id"}
"""Names that the exported file or the JSON output already uses."""


def check_head_outputs(configs: list[StageConfig], heads: list[Head]) -> None:
    """Raise `IncompatibleStageError` unless exactly one of `heads` gives the score, and at most one gives each field.

    The error is located at the head's entry in `configs`.
    """
    stage_name_by_output: dict[str, str] = {}
    for config, head in zip(configs, heads, strict=True):
        with config.locate_errors():
            reserved_names = head.fields.keys() & _RESERVED_NAMES
            if reserved_names:
                raise IncompatibleStageError(f"the field name '{min(reserved_names)}' is reserved.")
            if BOXES in head.fields:
                _check_decodes_at_each_anchor(head, BOXES)
            outputs = ["score", *head.fields] if head.gives_score else list(head.fields)
            for output in outputs:
                if output in stage_name_by_output:
                    raise IncompatibleStageError(
                        f"'{stage_name_by_output[output]}' already gives the {output}, and only one head may."
                    )
                stage_name_by_output[output] = config.use
    if "score" not in stage_name_by_output:
        with configs[0].locate_errors():
            raise IncompatibleStageError("exactly one head must give the score, and none does.")


def check_decodes_fields(heads: list[Head], names: Collection[str]) -> None:
    """Raise `MissingFieldError` unless `heads` decode each field in `names` at each anchor."""
    for name in names:
        head = next((head for head in heads if name in head.fields), None)
        if head is not None:
            _check_decodes_at_each_anchor(head, name)
        elif name != BOXES:  # The anchors are the boxes by default.
            raise MissingFieldError(f"it needs a head that gives `{name}`.", name)


@torch.no_grad()
def _check_decodes_at_each_anchor(head: Head, name: str) -> None:
    """Raise `MissingFieldError` if `head` gives the field `name` only from its image map."""
    if not isinstance(head, ImageMapHead):
        return
    fields = head.decode(torch.zeros(1, head.width), torch.tensor([[0.0, 0, 1, 1]]))
    if name not in fields:
        raise MissingFieldError(
            f"`{name}` is needed at each anchor, but {type(head).__name__} gives it only for the final detections, "
            "from its image map. Return it from `decode` too.",
            name,
        )
