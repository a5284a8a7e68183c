"""The base classes of the stages that make a detector, and the tensor operations that they build on."""

from muntin.model.boxes import box_centres, box_sizes, compute_complete_iou, compute_iou, create_centred_boxes
from muntin.model.cell_anchors import CellAnchors
from muntin.model.convolutional_head import RARE_LOGIT, ConvolutionalHead, conv_block
from muntin.model.network import Network
from muntin.model.ops import apply_nms, select_top_k
from muntin.model.optimiser import Optimiser
from muntin.model.stages import (
    IMAGE_LEVEL,
    Anchors,
    Assigner,
    Canvas,
    Features,
    Head,
    HeadBatch,
    ImageMap,
    ImageMapHead,
    Level,
    Select,
    Size,
    Tiling,
    Window,
)
from muntin.model.targets import BACKGROUND, IGNORED, Loss, Matches, Targets, get_candidate_indices

__all__ = [
    "BACKGROUND",
    "IGNORED",
    "IMAGE_LEVEL",
    "RARE_LOGIT",
    "Anchors",
    "Assigner",
    "Canvas",
    "CellAnchors",
    "ConvolutionalHead",
    "Features",
    "Head",
    "HeadBatch",
    "ImageMap",
    "ImageMapHead",
    "Level",
    "Loss",
    "Matches",
    "Network",
    "Optimiser",
    "Select",
    "Size",
    "Targets",
    "Tiling",
    "Window",
    "apply_nms",
    "box_centres",
    "box_sizes",
    "compute_complete_iou",
    "compute_iou",
    "conv_block",
    "create_centred_boxes",
    "get_candidate_indices",
    "select_top_k",
]
