"""Each law of `muntin.testing` catches a stage that violates it."""

import random
from dataclasses import replace

import numpy as np
import pytest
import torch

from muntin.data import Augment, Labels, Sample, Sheet, build_affine_matrix, transform_objects
from muntin.model import Canvas, ConvolutionalHead, Features, Loss, Matches, Select, box_centres, box_sizes
from muntin.testing import LawError, laws
from muntin_plugins.anchors.grid import Grid
from muntin_plugins.assigners.task_aligned import TaskAligned
from muntin_plugins.datasets.coco import CocoReader
from muntin_plugins.windows.whole import Whole
from support.law_pipelines import MINIMAL_BACKBONE

VECTOR_FIELDS = {"arrow": "vector"}


class VectorHead(ConvolutionalHead):
    """A correct head, in which each subclass introduces one fault."""

    def __init__(self, levels, anchors):
        super().__init__(levels, anchors, {"x": 0.0, "y": 0.0}, depth=0)
        self.fields = {"arrow": "vector"}

    def decode(self, rows, anchors):
        return {"arrow": rows * box_sizes(anchors)}

    def get_target_vectors(self, targets):
        return targets.fields["arrow"]

    def loss(self, rows, anchors, targets, matches):
        predicted = VectorHead.decode(self, rows, anchors)["arrow"]
        residuals = predicted[matches.positive] - matches.take(self.get_target_vectors(targets))
        return {"arrow": Loss(residuals.abs().sum() / 8, matches.positive.sum())}


class WrongShapeHead(VectorHead):
    def decode(self, rows, anchors):
        return {"arrow": rows[..., [0, 1, 1]]}


class TranslatingHead(VectorHead):
    def decode(self, rows, anchors):
        return {"arrow": rows * box_sizes(anchors) + box_centres(anchors)}


class FixedScaleHead(VectorHead):
    def decode(self, rows, anchors):
        return {"arrow": 32 * rows}


class UnsignedTargetHead(VectorHead):
    def get_target_vectors(self, targets):
        return targets.fields["arrow"].abs()


class MeanLossHead(VectorHead):
    def loss(self, rows, anchors, targets, matches):
        return {"arrow": Loss(rows[matches.positive].square().mean(), torch.tensor(1))}


class SwappedAxesHead(VectorHead):
    def decode(self, rows, anchors):
        return {"arrow": rows.flip(-1) * box_sizes(anchors)}


class DetachedHead(VectorHead):
    def forward(self, maps):
        return [feature_map.detach() for feature_map in super().forward(maps)]


class BranchingHead(VectorHead):
    def decode(self, rows, anchors):
        return super().decode(rows if rows.sum() > 0 else -rows, anchors)


class UndeclaredStrideFeatures(Features):
    def __init__(self, levels):
        super().__init__()
        self.levels = levels

    def forward(self, maps):
        return [feature_map[..., ::2, ::2] for feature_map in maps]


class ConstantFeatures(UndeclaredStrideFeatures):
    def forward(self, maps):
        return [0 * feature_map for feature_map in maps]


class MiscountedAnchors(Grid):
    def shapes(self, index, view):
        return super().shapes(index, view).repeat(2, 1)


class ColumnMajorAnchors(Grid):
    def forward(self, grids, view):
        return super().forward(grids, view).unflatten(0, grids[0]).transpose(0, 1).flatten(0, 1)


class PaddingAssigner(TaskAligned):
    def __call__(self, anchors, boxes, scores, targets):
        return super().__call__(anchors, boxes, scores, replace(targets, real=torch.ones_like(targets.real)))


class CornerAssigner(TaskAligned):
    def __call__(self, anchors, boxes, scores, targets):
        nearest = torch.cdist(targets.boxes[:, 0, :2], anchors[:, :2]).argmin(1, keepdim=True)
        weights = torch.zeros(scores.shape[:2]).scatter(1, nearest, 1)
        return Matches(weights.long() - 1, weights)


class UnpaddedWindow(Whole):
    def forward(self, size):
        return [Canvas.single_view(size, size)]


class FixedSizeWindow(Whole):
    def forward(self, size):
        # This runs in eager mode too, so that the trace cache does not give it the same key as `Whole`.
        fixed_size = torch.tensor([50, 40]) + 0 * size
        return super().forward(fixed_size if torch.compiler.is_exporting() else size)


class UnlimitedSelect(Select):
    def forward(self, boxes, scores, labels):
        return scores.argsort(descending=True)


class PixelOnlyFlip(Augment):
    def __call__(self, sample, rng, draw):
        return Sample(sample.pixels[:, ::-1], sample.objects)


class UnswappedPointsFlip(Augment):
    def __init__(self, task):
        self.task = task.model_copy(update={"mirrored_points": None})

    def __call__(self, sample, rng, draw):
        return Sample(
            sample.pixels[:, ::-1],
            transform_objects(sample.objects, build_affine_matrix((-1, 1), (sample.size[0], 0)), self.task),
        )


class FloatAugment(Augment):
    def __call__(self, sample, rng, draw):
        return Sample(sample.pixels * 0.5, sample.objects)


class UnseededAugment(Augment):
    def __call__(self, sample, rng, draw):
        return Sample(sample.pixels // random.randint(1, 5), sample.objects)


class InPlaceAugment(Augment):
    def __call__(self, sample, rng, draw):
        sample.pixels[0] = 0
        return sample


class GreedyReader(CocoReader):
    rank = 0


class XywhReader(CocoReader):
    def read(self, path):
        labels = Labels(path)
        labels.add(Sheet(path, ["1.png"])).add("disc", (60, 50, 20, 20))
        return labels.dataset()


class UndeclaredFieldReader(CocoReader):
    def read(self, path):
        dataset = super().read(path)
        dataset.images[0].objects.fields["weight"] = np.zeros(0)
        return dataset


class CachingReader(CocoReader):
    def read(self, path):
        path.with_suffix(".cache").touch()
        return super().read(path)


def find_law(stage, prefix, **options):
    """Return the only law of `stage` whose name starts with `prefix`, in a pipeline with the minimal backbone."""
    (law,) = (law for law in laws(stage, set=MINIMAL_BACKBONE, **options) if law.__name__.startswith(prefix))
    return law


@pytest.mark.parametrize(
    ("stage", "law_prefix", "expected_advice"),
    [
        (WrongShapeHead, "shapes", r"end a vector in \[2\]"),
        (TranslatingHead, "decoding_commutes", "when the anchor shifts.*add nothing"),
        (FixedScaleHead, "decoding_commutes", "when the anchor doubles. Scale a vector by the anchor's size"),
        (UnsignedTargetHead, "targets_follow", "`arrow` on a mirrored image.*Keep the signs"),
        (MeanLossHead, "finite_loss", "`arrow` loss is nan when no image.*never a mean"),
        (SwappedAxesHead, "overfits", "`arrow` is still off.*`decode` undoes"),
        pytest.param(DetachedHead, "overfits", "`arrow` is still off.*detaches nothing", marks=pytest.mark.slow),
        pytest.param(BranchingHead, "onnx", "(?s)cannot be exported.*`if` on a tensor", marks=pytest.mark.slow),
        (UndeclaredStrideFeatures, "shapes", "Correct that level's channels or stride"),
        pytest.param(ConstantFeatures, "overfits", "maps depend on the image", marks=pytest.mark.slow),
        (MiscountedAnchors, "shapes", "`per_cell` makes it"),
        (ColumnMajorAnchors, "anchors_follow", "Order them by level, y, x, anchor"),
        (PaddingAssigner, "shapes", "`targets.real`"),
        (CornerAssigner, "targets_follow", "not corners"),
        (UnpaddedWindow, "shapes", "`network.padded_size`"),
        (FixedSizeWindow, "onnx", "(?s)disagree on a wide scene.*fixed in the trace"),
        (UnlimitedSelect, "shapes", "`limit` is 20"),
        (FloatAugment, "shapes", "must be uint8"),
        (PixelOnlyFlip, "targets_follow", "miss their objects. Move the labels"),
        (UnswappedPointsFlip, "targets_follow", "left and right do not swap"),
        (UnseededAugment, "is_repeatable", "from `rng`"),
        (InPlaceAugment, "leaves", "Work on a copy"),
        (GreedyReader, "recognises", "would hide their readers"),
        (UndeclaredFieldReader, "shapes", "'weight'.*must be the same"),
        (XywhReader, "labels_fit", "no area.*Give x1, y1, x2, y2"),
        (CachingReader, "leaves", "Write no cache"),
    ],
)
def test_broken_stage_fails_law_with_advice(stage, law_prefix, expected_advice, blobs):
    """The advice is what a law delivers, and it also identifies which of the law's conditions failed."""
    law = find_law(stage, law_prefix, fields=VECTOR_FIELDS, data=blobs)
    with pytest.raises(LawError, match=expected_advice) as caught:
        law()
    assert (caught.value.stage_name, caught.value.law_name) == (stage.__name__, law.__name__)
    assert str(caught.value).startswith(stage.__name__)


@pytest.mark.parametrize("law_prefix", ["shapes", "decoding", "targets", "finite", "overfits"])
def test_base_class_of_broken_heads_passes(law_prefix):
    find_law(VectorHead, law_prefix, fields=VECTOR_FIELDS)()


def test_undeclared_label_field_is_named():
    with pytest.raises(LawError, match=r"'arrow'.*`fields`"):
        find_law(VectorHead, "finite")()
