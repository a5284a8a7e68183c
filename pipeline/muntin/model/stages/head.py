"""The base class of prediction heads."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence

from torch import Tensor

from muntin.model.errors import UnsupportedMirrorError
from muntin.model.stages.trainable import Trainable
from muntin.model.targets import Loss, Matches, Targets
from muntin.structures import FieldKind

HeadBatch = tuple[list[Tensor], Tensor, Targets]
"""The feature maps, the [N, 4] anchors and the labels of a batch of training images."""


class Head(Trainable):
    """A predictor at each anchor. Wiring: `levels`, `anchors`, `task`, and `first`, which is true for the first head.

    In each method, `preds` holds only this head's raw outputs, as [..., width].
    """

    width: int
    """The number of its raw outputs at each anchor."""
    columns: Sequence[str] = ()
    """The names of those outputs, if it names them."""
    derived_columns: Sequence[str] = ()
    """The names of the columns that `derive` returns."""
    fields: dict[str, FieldKind]
    """The kind of each field that `decode` returns. Unless a head gives `boxes`, the anchor is the box."""
    gives_score: bool = False
    """Whether it implements `score`. Exactly one head of a network does."""

    @abstractmethod
    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        """Compute [B, anchors per cell * width, H, W] raw outputs from each of the [B, C, H, W] feature `maps`."""

    def score(self, preds: Tensor) -> Tensor:
        """Compute [..., classes] scores from 0 to 1 from `preds`, if `gives_score` is set."""
        raise NotImplementedError

    @abstractmethod
    def decode(self, preds: Tensor, anchors: Tensor) -> dict[str, Tensor]:
        """Decode `preds` relative to their [..., 4] `anchors`, and return each field by name.

        Decoding must commute with shifting and scaling `anchors`.
        """

    def refine(self, kept: Tensor, preds: Tensor, anchors: Tensor) -> dict[str, Tensor]:
        """Compute the [n, ...] fields of the final detections, which may depend on all predictions.

        Args:
            kept: The [n] indices of the final detections in `preds`.
            preds: The [R, width] raw outputs of the whole image, or of one tile.
            anchors: Their [R, 4] anchors, in pixels of the image.
        """
        return self.decode(preds[kept], anchors[kept])

    def rescore(self, fields: dict[str, Tensor], anchors: Tensor) -> dict[str, Tensor]:
        """Return replacements for this head's final fields, given all heads' [n, ...] `fields` and [n, 4] `anchors`."""
        return {}

    @abstractmethod
    def loss(self, preds: Tensor, anchors: Tensor, targets: Targets, matches: Matches) -> dict[str, Loss]:
        """Compute this head's losses, by name.

        Args:
            preds: [B, N, width] raw outputs.
            anchors: [N, 4] anchors, in pixels of the network input.
            targets: The labelled objects. A batch may have none.
            matches: The object that the assigner matched to each anchor.
        """

    def derive(self, preds: Tensor) -> Tensor:
        """Compute the `derived_columns` of `preds`, which spare the user of a network-only file some decoding."""
        return preds[..., :0]

    def mirrored(self, preds: Tensor) -> Tensor:
        """Convert `preds` to the raw outputs for the horizontally flipped image and anchor, for `predict.mirror`."""
        raise UnsupportedMirrorError(
            f"`predict.mirror` needs heads whose outputs can be mirrored, and those of {type(self).__name__} cannot."
        )

    def initialise(self, batches: Iterable[HeadBatch]) -> None:
        """Set starting weights from `batches` of training images, before a new training."""

    def transfer_weights(self, earlier: Head) -> None:
        """Copy the weights of `earlier`, the head of the run to fine-tune. Match any class outputs by name."""
        self.load_state_dict(earlier.state_dict())

    def initialise_added_classes(self, earlier: Head, batches: Iterable[HeadBatch]) -> None:
        """Set starting weights from `batches` for the classes that `earlier` lacks, after `transfer_weights`."""
