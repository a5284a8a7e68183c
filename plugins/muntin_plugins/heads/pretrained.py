"""The base class of heads that start from the head of a pretrained detector (the source)."""

from collections.abc import Iterable, Iterator
from functools import cached_property

from muntin.model import Anchors, ConvolutionalHead, Head, HeadBatch, Level
from muntin_plugins.coco_classes import COCO_CLASSES
from muntin_plugins.heads.box_coders import BOX_CODERS
from muntin_plugins.heads.class_matching import SourcePredictions, find_added_classes, match_classes
from muntin_plugins.heads.distributions import BIN_COLUMNS, compute_expected_sides
from muntin_plugins.output_layers import OutputLayer, apply_output_layers, copy_outputs
from muntin_plugins.pretrained import ANCHOR_SPAN, HeadWeights, get_detector

_SOURCE_COLUMNS = ["p_c", *BIN_COLUMNS]
"""The source head's outputs before its classes."""


class PretrainedHead(ConvolutionalHead):
    """A head that, after a pretrained neck and with a `depth` of 1, starts from that detector's hidden layer.

    If it has the objectness logit `p_c` and the same anchors, it also starts from each source output that has the name
    of one of its `columns`, and each of `class_names` starts from its match among COCO's classes.
    """

    def __init__(
        self,
        levels: list[Level],
        anchors: Anchors,
        columns: dict[str, float],
        depth: int,
        share_weights: bool | None,
        class_names: Iterable[str] = (),
    ) -> None:
        super().__init__(levels, anchors, columns, depth, share_weights)
        self._detector = get_detector(levels, is_neck=True) if depth == 1 else None
        has_objectness_logit = columns.get("p_c", 0) < 0
        self._uses_source_outputs = self._detector is not None and anchors.span == ANCHOR_SPAN and has_objectness_logit
        self._class_names = tuple(class_names)

    def load_pretrained(self) -> None:
        """Copy the source's hidden layer and, if they apply, its objectness and box outputs."""
        if self._detector is None:
            return
        self._detector.load_state(self.hidden, self._source_weights.hidden_state)
        if self._uses_source_outputs:
            source_indices = {name: index for index, name in enumerate(_SOURCE_COLUMNS) if name in self.columns}
            self._copy_columns(self._source_weights.shared_layers, source_indices)

    def initialise(self, batches: Iterable[HeadBatch]) -> None:
        """Start each class from its match among COCO's on `batches`, and `p_c` from COCO's if every class has one."""
        if not self._uses_source_outputs or not self._class_names:
            return
        matched_count = self._initialise_classes(dict(enumerate(self._class_names)), batches)
        if matched_count == len(self._class_names):
            self._copy_columns(self._source_weights.coco_layers, {"p_c": 0})

    def initialise_added_classes(self, earlier: Head, batches: Iterable[HeadBatch]) -> None:
        """Start each class that `earlier` lacks from its match among COCO's on `batches`.

        The source's outputs fit only a hidden layer that started from the source too, so `earlier` must have done so.
        """
        if self._uses_source_outputs and isinstance(earlier, PretrainedHead) and earlier._uses_source_outputs:
            self._initialise_classes(find_added_classes(self._class_names, earlier), batches)

    @cached_property
    def _source_weights(self) -> HeadWeights:
        """The weights of the source's head, which are read once, when a training starts."""
        assert self._detector is not None
        return self._detector.read_head_weights()

    def _initialise_classes(self, name_by_label: dict[int, str], batches: Iterable[HeadBatch]) -> int:
        """Copy the output of each class in `name_by_label` from its match among COCO's. Return the number matched."""
        coco_index_by_label = match_classes(name_by_label, COCO_CLASSES, self._predict_with_source(batches))
        source_indices = {}
        for label, coco_index in coco_index_by_label.items():
            source_indices[f"class {name_by_label[label]}"] = len(_SOURCE_COLUMNS) + coco_index
        self._copy_columns(self._source_weights.coco_layers, source_indices)
        return len(source_indices)

    def _copy_columns(self, layers: list[OutputLayer], source_index_by_name: dict[str, int]) -> None:
        """Set each column named in `source_index_by_name` to the output of `layers` at that index."""
        source_indices = {self.columns.index(name): index for name, index in source_index_by_name.items()}
        copy_outputs(layers, self.last, source_indices)

    def _predict_with_source(self, batches: Iterable[HeadBatch]) -> Iterator[SourcePredictions]:
        """Yield the predictions of this head's hidden layer and COCO's output layers for each of `batches`."""
        for maps, anchors, targets in batches:
            hidden_maps = (layers(feature_map) for layers, feature_map in zip(self.hidden, maps, strict=True))
            preds = apply_output_layers(self._source_weights.coco_layers, hidden_maps)
            objectness_logits, bin_logits, class_logits = preds.split([1, len(BIN_COLUMNS), len(COCO_CLASSES)], -1)
            # The source has no outputs for the anchors of any coarser levels.
            boxes = BOX_CODERS["sides"].decode(compute_expected_sides(bin_logits), anchors[: preds.shape[1]])
            objectness = objectness_logits.sigmoid()
            yield SourcePredictions(boxes, objectness[..., 0], objectness * class_logits.softmax(-1), targets)
