"""The list of conformance checks for each kind of stage."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from muntin.config.resolver import PipelineResolver, find_pipeline
from muntin.data import Augment, BaseWriter, Reader
from muntin.structures import FieldKind, FieldType, Geometry
from muntin.testing import augment_checks, field_type_checks, format_checks
from muntin.testing.case import Law, StageCase
from muntin.testing.scenes import create_scene_task
from muntin.utils.errors import InvalidArgumentError, report_missing_extra
from muntin.utils.types import PathLike

_Checks = dict[str, Callable[[StageCase], None]]
_ChecksByBaseClass = dict[type, tuple[str, _Checks]]
"""The kind of stage, and its checks by name, for each base class. A subclass comes before its base."""

_FIELD_TYPE_CHECKS: _Checks = {
    "transforms_compose": field_type_checks.check_transforms_compose,
    "scores_and_serialises": field_type_checks.check_scoring_and_serialisation,
}
_NUMPY_CHECKS: _ChecksByBaseClass = {
    Reader: (
        "dataset",
        {
            "recognises_only_its_own": format_checks.check_reader_recognition,
            "shapes": format_checks.check_reader_shapes,
            "labels_fit_the_images": format_checks.check_labels_fit_images,
            "leaves_its_input_alone": format_checks.check_reader_writes_nothing,
        },
    ),
    Geometry: (
        "geometry",
        {
            "overlaps_are_ious": field_type_checks.check_overlaps_are_ious,
            "moves_with_the_image": field_type_checks.check_geometry_equivariance,
        },
    ),
    FieldType: ("field_type", _FIELD_TYPE_CHECKS),
    BaseWriter: ("writer", {"writes_every_object": format_checks.check_writer_writes_objects}),
    Augment: (
        "augment",
        {
            "shapes": augment_checks.check_augment_shapes,
            "targets_follow_a_flip": augment_checks.check_labels_follow_pixels,
            "is_repeatable": augment_checks.check_augment_determinism,
            "leaves_its_input_alone": augment_checks.check_input_unmodified,
        },
    ),
}


def laws(
    stage: type,
    settings: Mapping[str, Any] | None = None,
    *,
    fields: Mapping[str, FieldKind] | None = None,
    classes: int = 2,
    set: Mapping[str, Any] | None = None,
    data: PathLike | None = None,
) -> list[Law]:
    """Return the conformance checks for the kind of `stage`. Calling one raises `LawError` if the stage fails it.

    Args:
        stage: The class. It fills its slot in the `tiny` preset, after the other stages if that is a list.
        settings: Its settings.
        fields: The fields that it needs in the labels beside boxes, classes and two landmarks. They are generated.
        classes: The number of classes in the labels.
        set: Keys of the preset to change first, such as `{"model.features": []}` for a backbone.
        data: For a reader, a valid sample of its format.
    """
    kind, checks = _find_checks(stage)
    if kind == "dataset" and data is None:
        raise InvalidArgumentError("A reader's checks need a sample of its format: pass `data`.", parameter="data")
    task = create_scene_task(classes, {**getattr(stage, "needs", {}), **(fields or {})})
    case = StageCase(stage, kind, dict(settings or {}), dict(set or {}), task, Path(data or ""))
    return [Law(name, check, case) for name, check in checks.items()]


def check_pipeline(preset_or_file: PathLike) -> None:
    """Raise `MuntinError` unless the stages of `preset_or_file` are installed and its settings are valid."""
    PipelineResolver(find_pipeline(preset_or_file))


def _find_checks(stage: type) -> tuple[str, _Checks]:
    """Return the kind of `stage` and its checks by name, according to its base class."""
    for base_class, kind_and_checks in _NUMPY_CHECKS.items():
        if issubclass(stage, base_class):
            return kind_and_checks
    with report_missing_extra(f"Testing {stage.__name__}"):
        torch_checks = _load_torch_checks()
    for base_class, kind_and_checks in torch_checks.items():
        if issubclass(stage, base_class):
            return kind_and_checks
    raise InvalidArgumentError(
        f"`stage` must derive from a base class in muntin.model, muntin.data or muntin.structures, "
        f"got {stage.__name__}.",
        parameter="stage",
    )


def _load_torch_checks() -> _ChecksByBaseClass:
    """Import the checks of the stages that work on tensors. The tests of any other stage need no torch."""
    from muntin import model
    from muntin.testing import equivariance_checks, export_checks, shape_checks, training_checks

    learning_checks: _Checks = {
        "finite_loss_on_empty_images": training_checks.check_finite_loss,
        "overfits_one_batch": training_checks.check_overfitting,
    }
    parity_checks: _Checks = {"onnx_parity_at_untraced_sizes": export_checks.check_onnx_parity}
    features_checks: _Checks = {"shapes": shape_checks.check_feature_shapes}
    anchors_checks: _Checks = {
        "shapes": shape_checks.check_anchor_shapes,
        "anchors_follow_the_cells": equivariance_checks.check_anchor_order,
    }
    head_checks: _Checks = {
        "shapes": shape_checks.check_head_shapes,
        "decoding_commutes_with_moving_the_anchor": equivariance_checks.check_decoding_equivariance,
        "targets_follow_a_flip": equivariance_checks.check_targets_follow_flip,
    }
    assigner_checks: _Checks = {
        "shapes": shape_checks.check_assigner_shapes,
        "targets_follow_a_flip": equivariance_checks.check_matches_follow_flip,
    }
    return {
        model.Features: ("features", features_checks | learning_checks | parity_checks),
        model.Anchors: ("anchors", anchors_checks | learning_checks | parity_checks),
        model.Head: ("head", head_checks | learning_checks | parity_checks),
        model.Assigner: ("assigner", assigner_checks | learning_checks),
        model.Optimiser: ("optimiser", {"updates_every_parameter": training_checks.check_parameter_updates}),
        model.Window: ("window", {"shapes": shape_checks.check_window_shapes} | parity_checks),
        model.Select: ("select", {"shapes": shape_checks.check_select_shapes} | parity_checks),
    }
