from typing import Literal

import torch
from pydantic import NonNegativeInt
from torch import Tensor
from torch.nn import functional

from muntin.data import Task
from muntin.model import IGNORED, RARE_LOGIT, Anchors, Level, Loss, Matches, Targets, get_candidate_indices
from muntin_plugins.heads.box_coders import BOX_CODERS
from muntin_plugins.heads.distributions import BIN_COLUMNS, compute_distribution_loss, compute_expected_sides
from muntin_plugins.heads.losses import compute_ciou_loss, encode_one_hot
from muntin_plugins.heads.pretrained import PretrainedHead


class ClassifyLocalize(PretrainedHead):
    """Objectness, box and class: [p_c, b_x, b_y, b_h, b_w, c_1 .. c_n].

    Args:
        presence: What says that an object is there: the objectness `p_c`, as in YOLO; a last `background` class, as
            in SSD; or `classes` that each have a sigmoid score, as in FCOS.
        box: The box encoding: `fractions` of the anchor (centre, height, width); `sides`, the log of the LTRB
            distances; `distributions` over those (DFL), which give tighter boxes; or `none`, which makes the anchor
            the box.
        loss: `squared` errors throughout; `mixed`, with cross-entropy for objectness and class; or `ciou`, which
            also trains the box by its complete IoU.
        depth: The number of 3x3 convolutions before the output layer.
        share_weights: Use the same filters on every level. By default they do where the levels are alike.
    """

    gives_score = True

    def __init__(
        self,
        levels: list[Level],
        anchors: Anchors,
        task: Task,
        *,
        presence: Literal["p_c", "background", "classes"] = "p_c",
        box: Literal["fractions", "sides", "distributions", "none"] = "fractions",
        loss: Literal["squared", "mixed", "ciou"] = "mixed",
        depth: NonNegativeInt = 0,
        share_weights: bool | None = None,
    ) -> None:
        uses_distributions = box == "distributions"
        coder = BOX_CODERS.get("sides" if uses_distributions else box)
        delta_columns = coder.identity_deltas if coder else {}
        box_columns = dict.fromkeys(BIN_COLUMNS, 0.0) if uses_distributions else delta_columns
        prior_bias = 0.0 if loss == "squared" else RARE_LOGIT
        objectness_columns = {"p_c": prior_bias} if presence == "p_c" else {}
        class_columns = {f"class {name}": 0.0 if presence == "p_c" else prior_bias for name in task.classes}
        background_columns = {"background": 0.0} if presence == "background" else {}
        columns = objectness_columns | box_columns | class_columns | background_columns
        super().__init__(levels, anchors, columns, depth, share_weights, task.classes)

        self.fields = {"boxes": "box"} if coder else {}
        self.derived_columns = list(delta_columns) if uses_distributions else []
        self._presence = presence
        self._loss_type = loss
        self._coder = coder
        self._uses_distributions = uses_distributions
        self._class_count = len(task.classes)
        self._box_start = len(objectness_columns)
        self._box_end = len(objectness_columns) + len(box_columns)

    def score(self, preds: Tensor) -> Tensor:
        """Compute [..., classes] scores from `preds`: the class probabilities, times the objectness if there is one."""
        objectness, _, class_scores = self._split_columns(preds)
        if self._loss_type == "squared":
            objectness = objectness.clamp(0, 1)
            class_scores = class_scores.clamp(0, 1)
        else:
            objectness = objectness.sigmoid()
            class_scores = class_scores.sigmoid() if self._presence == "classes" else class_scores.softmax(-1)
        if self._presence == "p_c":
            return objectness * class_scores
        return class_scores[..., : self._class_count]

    def decode(self, preds: Tensor, anchors: Tensor) -> dict[str, Tensor]:
        """Decode `boxes` from `preds` relative to `anchors`, unless `box` is `none`."""
        if self._coder is None:
            return {}
        return {"boxes": self._coder.decode(self.derive(preds), anchors)}

    def derive(self, preds: Tensor) -> Tensor:
        """Compute the [..., 4] box deltas of `preds`. With distributions, those are their expectations."""
        _, box_preds, _ = self._split_columns(preds)
        return self._compute_deltas(box_preds)

    def mirrored(self, preds: Tensor) -> Tensor:
        """Swap the columns of the left and the right side in `preds`. The `fractions` encoding is refused."""
        if self._coder is BOX_CODERS["fractions"]:
            return super().mirrored(preds)
        objectness_preds, box_preds, class_preds = self._split_columns(preds)
        left, top, right, bottom = box_preds.split([box_preds.shape[-1] // 4] * 4, -1)
        return torch.cat([objectness_preds, right, top, left, bottom, class_preds], -1)

    def loss(self, preds: Tensor, anchors: Tensor, targets: Targets, matches: Matches) -> dict[str, Loss]:
        """Compute the losses of [B, N, width] `preds` against the `targets` in `matches`, without ignored anchors."""
        target_vectors = self.encode_targets(anchors, targets, matches)
        is_counted = matches.objects != IGNORED
        return self.compute_losses(preds.flatten(0, 1), target_vectors.flatten(0, 1), is_counted.flatten())

    def encode_targets(self, anchors: Tensor, targets: Targets, matches: Matches) -> Tensor:
        """Encode the object of `targets` that `matches` gives each of the [N, 4] `anchors`, as [B, N, 5 + classes].

        A vector is p_c, the four box deltas and the one-hot class. Where p_c is 0, the other values are undefined.
        """
        image_indices, anchor_indices = matches.candidates
        vectors = anchors.new_zeros(*matches.weights.shape, 5 + self._class_count)
        vectors[..., 0] = matches.weights
        if self._coder:
            target_boxes = matches.take_candidates(targets.boxes)
            vectors[image_indices, anchor_indices, 1:5] = self._coder.encode(target_boxes, anchors[anchor_indices])
        target_labels = matches.take_candidates(targets.labels)
        vectors[image_indices, anchor_indices, 5:] = encode_one_hot(target_labels, self._class_count)
        return vectors

    def compute_losses(
        self, preds: Tensor, target_vectors: Tensor, is_counted: Tensor | bool = True
    ) -> dict[str, Loss]:
        """Compute those of the losses `presence`, `class`, `box` and `distribution` that the settings call for.

        Args:
            preds: [n, width] raw outputs.
            target_vectors: Their [n, 5 + classes] targets, from `encode_targets`. p_c weights each row's other losses.
            is_counted: An [n] mask of the rows whose scores are trained.
        """
        objectness_preds, box_preds, class_preds = self._split_columns(preds)
        weights = target_vectors[:, :1]
        is_positive = weights > 0
        target_deltas, target_classes = target_vectors[:, 1:].where(is_positive, 0).split([4, self._class_count], -1)
        (positives,) = get_candidate_indices(is_positive[:, 0])
        positive_weights = weights[positives, 0]
        is_squared = self._loss_type == "squared"
        compute_binary_loss = _compute_squared_error if is_squared else _compute_binary_cross_entropy
        compute_categorical_loss = _compute_squared_error if is_squared else _compute_cross_entropy

        row_losses = {}
        match self._presence:
            case "p_c":
                row_losses["presence"] = is_counted * compute_binary_loss(objectness_preds, weights)
                class_losses = compute_categorical_loss(class_preds[positives], target_classes[positives])
                row_losses["class"] = positive_weights * class_losses
            case "background":
                target_probabilities = torch.cat([weights * target_classes, 1 - weights], 1)
                row_losses["class"] = is_counted * compute_categorical_loss(class_preds, target_probabilities)
            case "classes":
                row_losses["class"] = is_counted * compute_binary_loss(class_preds, weights * target_classes)
        if self._coder:
            box_preds = box_preds[positives]
            target_deltas = target_deltas[positives]
            box_losses = self._compute_box_loss(self._compute_deltas(box_preds), target_deltas)
            row_losses["box"] = positive_weights * box_losses
        if self._uses_distributions:
            row_losses["distribution"] = positive_weights * compute_distribution_loss(box_preds, target_deltas)
        return {name: Loss(losses.sum(), weights.sum()) for name, losses in row_losses.items()}

    def _compute_box_loss(self, deltas: Tensor, target_deltas: Tensor) -> Tensor:
        """Compute the [n] CIoU loss or squared error of [n, 4] `deltas` against `target_deltas`."""
        if self._loss_type != "ciou" or self._coder is None:
            return _compute_squared_error(deltas, target_deltas)
        # [0, 0, 1, 1], created on the device, since a copy from the host would synchronise with it.
        unit_anchor = functional.pad(deltas.new_zeros(2), (0, 2), value=1)
        boxes = self._coder.decode(deltas, unit_anchor)
        target_boxes = self._coder.decode(target_deltas, unit_anchor)
        return compute_ciou_loss(boxes, target_boxes)

    def _compute_deltas(self, box_preds: Tensor) -> Tensor:
        """Reduce the box columns `box_preds` to the box coder's [..., 4] deltas."""
        return compute_expected_sides(box_preds) if self._uses_distributions else box_preds

    def _split_columns(self, preds: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Split `preds` into its objectness, box and class columns. The first two may be empty."""
        return preds[..., : self._box_start], preds[..., self._box_start : self._box_end], preds[..., self._box_end :]


def _compute_squared_error(values: Tensor, target_values: Tensor) -> Tensor:
    """Compute the squared error of `values` against `target_values`, summed over the last axis."""
    return (values - target_values).square().sum(-1)


def _compute_binary_cross_entropy(logits: Tensor, target_probabilities: Tensor) -> Tensor:
    """Compute the binary cross-entropy of each of `logits`, summed over the last axis."""
    return functional.binary_cross_entropy_with_logits(logits, target_probabilities, reduction="none").sum(-1)


def _compute_cross_entropy(logits: Tensor, target_probabilities: Tensor) -> Tensor:
    """Compute the cross-entropy of the softmax over the last axis of `logits`."""
    return -(target_probabilities * logits.log_softmax(-1)).sum(-1)
