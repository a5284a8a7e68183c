"""The base class of each kind of stage that makes a detector.

A prediction is a vector of raw outputs relative to an anchor box. Cropping and resizing move only the anchors, so a
head decodes a prediction in the same way under every window.

In shapes, B is the batch size, N the number of anchors of a network input, and D the number of outputs of an anchor.
A constructor that cannot work with its wiring raises `IncompatibleStageError` with the reason.
"""

from muntin.model.stages.anchors import Anchors
from muntin.model.stages.assigner import Assigner
from muntin.model.stages.features import Features
from muntin.model.stages.head import Head, HeadBatch
from muntin.model.stages.image_map import ImageMap, ImageMapHead
from muntin.model.stages.levels import IMAGE_LEVEL, Level, Size
from muntin.model.stages.select import Select
from muntin.model.stages.trainable import Trainable
from muntin.model.stages.window import Canvas, Tiling, Window

__all__ = [
    "IMAGE_LEVEL",
    "Anchors",
    "Assigner",
    "Canvas",
    "Features",
    "Head",
    "HeadBatch",
    "ImageMap",
    "ImageMapHead",
    "Level",
    "Select",
    "Size",
    "Tiling",
    "Trainable",
    "Window",
]
