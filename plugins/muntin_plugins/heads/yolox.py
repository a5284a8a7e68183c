from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from muntin import IncompatibleStageError
from muntin.data import Survey, Task
from muntin.model import (
    IGNORED,
    Anchors,
    ConvolutionalHead,
    Head,
    HeadBatch,
    Level,
    Loss,
    Matches,
    Targets,
    box_centres,
    box_sizes,
    create_centred_boxes,
)
from muntin_plugins.coco_classes import COCO_CLASSES
from muntin_plugins.heads.class_matching import MIN_MATCH_SCORE, SourcePredictions, find_added_classes, match_classes
from muntin_plugins.heads.losses import compute_ciou_loss, encode_one_hot
from muntin_plugins.output_layers import OutputLayer, apply_output_layers, copy_outputs

_OBJECTNESS_INDEX = 4
_FIRST_CLASS_INDEX = 5
_MAX_LOG_SIZE = 8.0


class Yolox(ConvolutionalHead):
    """YOLOX's pretrained output layers: box, objectness and the classes that it knows (Ge et al., 2021)."""

    gives_score = True
    knows_every_class: Tensor
    """Whether every class of the first training started from one of the pretrained detector's (the source's)."""

    def __init__(self, levels: list[Level], anchors: Anchors, task: Task) -> None:
        source_layers = [_join_output_layers(level) for level in levels]
        if anchors.span is None:
            raise IncompatibleStageError("it needs one anchor on each cell. Use `grid` anchors.")
        columns = ["b_x", "b_y", "log b_w", "log b_h", "p_c", *(f"class {name}" for name in task.classes)]
        super().__init__(levels, anchors, dict.fromkeys(columns, 0.0), depth=0, share_weights=False)
        self.fields = {"boxes": "box"}
        self._anchor_span = anchors.span
        self._class_names = task.classes
        self._source_layers = source_layers
        source_class_count = len(source_layers[0].bias) - _FIRST_CLASS_INDEX
        if source_class_count == len(COCO_CLASSES):
            self._source_names = COCO_CLASSES
        else:
            self._source_names = [str(index) for index in range(source_class_count)]
        self.register_buffer("knows_every_class", torch.tensor(False))
        copy_outputs(source_layers, self.last, {index: index for index in range(_FIRST_CLASS_INDEX)})

    @classmethod
    def suggest(cls, survey: Survey) -> dict[str, Any]:
        """Add a `landmark` head if the labels have points and this is the only head."""
        if survey.labels.task.points and len(survey.pipeline.model.heads) == 1:
            return {"model.heads.1": {"use": "landmark", "depth": 1}}
        return {}

    def pretrained_parameters(self) -> list[Tensor]:
        """Return all parameters, or none if a class started from random weights and so needs the full rate."""
        return list(self.parameters()) if self.knows_every_class else []

    def initialise(self, batches: Iterable[HeadBatch]) -> None:
        """Start each class from its match among the source's classes on `batches`."""
        matched_count = self._initialise_classes(dict(enumerate(self._class_names)), batches, MIN_MATCH_SCORE)
        self.knows_every_class.fill_(matched_count == len(self._class_names))

    def initialise_added_classes(self, earlier: Head, batches: Iterable[HeadBatch]) -> None:
        """Start each class that `earlier` lacks from its match among the source's classes on `batches`."""
        # At the low learning rate that protects the earlier classes, even a poor match is a better start than none.
        min_score = 0 if self.knows_every_class else MIN_MATCH_SCORE
        self._initialise_classes(find_added_classes(self._class_names, earlier), batches, min_score)

    def score(self, preds: Tensor) -> Tensor:
        """Compute [..., classes] scores from `preds`: the sigmoid of the objectness times that of each class."""
        objectness = preds[..., _OBJECTNESS_INDEX:_FIRST_CLASS_INDEX].sigmoid()
        return objectness * preds[..., _FIRST_CLASS_INDEX:].sigmoid()

    def decode(self, preds: Tensor, anchors: Tensor) -> dict[str, Tensor]:
        """Decode `boxes` from `preds`: the centre in cells from the cell's corner, and the log size in cells."""
        cell_sizes = box_sizes(anchors) / self._anchor_span
        centres = box_centres(anchors) + (preds[..., :2] - 0.5) * cell_sizes
        sizes = preds[..., 2:4].clamp(max=_MAX_LOG_SIZE).exp() * cell_sizes
        return {"boxes": create_centred_boxes(centres, sizes)}

    def loss(self, preds: Tensor, anchors: Tensor, targets: Targets, matches: Matches) -> dict[str, Loss]:
        """Compute the binary cross-entropy of the scores (`class`), and the CIoU loss of the positives (`box`)."""
        image_indices, anchor_indices = matches.candidates
        weights = matches.weights[matches.candidates]
        target_scores = torch.zeros_like(preds[..., _FIRST_CLASS_INDEX:])
        target_classes = encode_one_hot(matches.take_candidates(targets.labels), len(self._class_names))
        target_scores[image_indices, anchor_indices] = weights[:, None] * target_classes

        objectness_logits = preds[..., _OBJECTNESS_INDEX:_FIRST_CLASS_INDEX]
        class_logits = preds[..., _FIRST_CLASS_INDEX:]
        # The logit of the product of the two sigmoids.
        score_logits = -torch.logaddexp(functional.softplus(-objectness_logits) - class_logits, -objectness_logits)
        class_losses = functional.binary_cross_entropy_with_logits(score_logits, target_scores, reduction="none").sum(
            -1
        )

        boxes = self.decode(preds[image_indices, anchor_indices], anchors[anchor_indices])["boxes"]
        box_losses = weights * compute_ciou_loss(boxes, matches.take_candidates(targets.boxes))
        return {
            "class": Loss((class_losses * (matches.objects != IGNORED)).sum(), weights.sum()),
            "box": Loss(box_losses.sum(), weights.sum()),
        }

    def _initialise_classes(self, name_by_label: dict[int, str], batches: Iterable[HeadBatch], min_score: float) -> int:
        """Copy the output of each class in `name_by_label` from its match among the source's. Return their number."""
        matches = match_classes(name_by_label, self._source_names, self._predict_with_source(batches), min_score)
        source_indices = {_FIRST_CLASS_INDEX + label: _FIRST_CLASS_INDEX + index for label, index in matches.items()}
        copy_outputs(self._source_layers, self.last, source_indices)
        return len(matches)

    def _predict_with_source(self, batches: Iterable[HeadBatch]) -> Iterator[SourcePredictions]:
        """Yield the predictions of the source's own output layers for each of `batches`."""
        for maps, anchors, targets in batches:
            preds = apply_output_layers(self._source_layers, maps)
            boxes = self.decode(preds, anchors)["boxes"]
            yield SourcePredictions(boxes, preds[..., _OBJECTNESS_INDEX].sigmoid(), self.score(preds), targets)


def _join_output_layers(level: Level) -> OutputLayer:
    """Concatenate YOLOX's box, objectness and class layers on `level` into one layer."""
    layers = getattr(level, "output_layers", ())
    output_counts = [len(bias) for _, bias in layers]
    if len(layers) != 3 or output_counts[:2] != [4, 1]:
        raise IncompatibleStageError(
            "it needs `onnx` features from a YOLOX file just before it. Use `classify_localize`."
        )
    weights, biases = zip(*layers, strict=True)
    return OutputLayer(torch.cat(weights), torch.cat(biases))
