"""Labelled images: the names that readers, writers and augmentations build on. No torch."""

from muntin.data.coco import CocoBuilder, encode_coco_boxes, encode_coco_keypoints
from muntin.data.errors import LabelFileError
from muntin.data.image_index import ImageIndex
from muntin.data.model_labels import CHECKSUM_SUFFIX, compute_label_checksum
from muntin.data.reading.image_paths import list_names_before_upload, normalise_uploaded_name
from muntin.data.reading.label_files import (
    FORMULA_PREFIXES,
    TEXT_SUFFIXES,
    attribute_errors_to,
    files_in,
    format_csv_row,
    format_error_suffix,
    head,
    read_bytes,
    read_text,
)
from muntin.data.reading.labels import Labels
from muntin.data.reading.sheets import BoxCoordinates, Point, Sheet
from muntin.data.reading.split_names import find_mentioned_split, infer_splits, split_of
from muntin.data.samples import Dataset, LabelledImage, Objects, Sample, Split
from muntin.data.stages import Augment, Reader
from muntin.data.survey import Survey
from muntin.data.transforms import build_affine_matrix, crop_objects, resize_sample, transform_objects
from muntin.data.writer import BaseWriter, FolderWriter, Writer
from muntin.io.images import IMAGE_SUFFIXES, PADDING, open_image, read_deep_levels, read_image, read_upright_size
from muntin.structures import ABSENT, LANDMARKS, UNLABELLED, VISIBLE, FieldKind, FieldType, Geometry, ShapeError, Task
from muntin.structures.task import MIN_POINT_SCORE, Remedy
from muntin.utils.console import log_message
from muntin.utils.errors import report_missing_extra

__all__ = [
    "ABSENT",
    "CHECKSUM_SUFFIX",
    "FORMULA_PREFIXES",
    "IMAGE_SUFFIXES",
    "LANDMARKS",
    "MIN_POINT_SCORE",
    "PADDING",
    "TEXT_SUFFIXES",
    "UNLABELLED",
    "VISIBLE",
    "Augment",
    "BaseWriter",
    "BoxCoordinates",
    "CocoBuilder",
    "Dataset",
    "FieldKind",
    "FieldType",
    "FolderWriter",
    "Geometry",
    "ImageIndex",
    "LabelFileError",
    "LabelledImage",
    "Labels",
    "Objects",
    "Point",
    "Reader",
    "Remedy",
    "Sample",
    "ShapeError",
    "Sheet",
    "Split",
    "Survey",
    "Task",
    "Writer",
    "attribute_errors_to",
    "build_affine_matrix",
    "compute_label_checksum",
    "crop_objects",
    "encode_coco_boxes",
    "encode_coco_keypoints",
    "files_in",
    "find_mentioned_split",
    "format_csv_row",
    "format_error_suffix",
    "head",
    "infer_splits",
    "list_names_before_upload",
    "log_message",
    "normalise_uploaded_name",
    "open_image",
    "read_bytes",
    "read_deep_levels",
    "read_image",
    "read_text",
    "read_upright_size",
    "report_missing_extra",
    "resize_sample",
    "split_of",
    "transform_objects",
]
