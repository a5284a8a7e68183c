"""Cross-fitting the score thresholds, so that no image is scored at thresholds that it helped to choose."""

import numpy as np

from muntin.data.samples import LabelledImage
from muntin.data.splitting.grouping import group_images
from muntin.evaluation.matching import Matching
from muntin.evaluation.results import Results
from muntin.evaluation.thresholds import THRESHOLD_GRID, choose_thresholds
from muntin.inference.metadata import Metadata
from muntin.structures import Array

_FOLD_COUNT = 10


def choose_model_thresholds(matching: Matching, metadata: Metadata, image_mask: Array) -> Array:
    """Choose the [classes] thresholds by the rule in `metadata`, on the images in the [images] `image_mask`.

    A threshold that the user set is kept.
    """
    predict = metadata.predict
    thresholds, _ = choose_thresholds(matching, predict.get("precision"), predict.get("recall"), image_mask)
    is_fixed = np.isin(metadata.classes, metadata.fixed_threshold_classes) | (predict.get("min_score") is not None)
    return np.where(is_fixed, metadata.thresholds, thresholds)


def cross_fit_thresholds(results: Results, metadata: Metadata, is_threshold_image: Array) -> Array:
    """Return the stored thresholds as [images, classes], without the influence of each image's own fold.

    The images in `is_threshold_image` are divided into folds. The thresholds are chosen on all of them, and again
    without each fold, whose stored thresholds then move by the difference. For the file that the thresholds were
    chosen on, this is plain cross-fitting. For a file that inherited them, such as one with another input size, their
    mismatch with its scores stays in the result.
    """
    stored_thresholds = np.array(metadata.thresholds)
    image_thresholds = np.tile(stored_thresholds, (len(results.detections), 1))
    if not is_threshold_image.any():
        return image_thresholds.astype(np.float32)
    full_thresholds = choose_model_thresholds(results.matching, metadata, is_threshold_image)
    for fold in _divide_into_folds(results.data.images, is_threshold_image.nonzero()[0]):
        is_in_other_fold = is_threshold_image.copy()
        is_in_other_fold[fold] = False
        shifts = choose_model_thresholds(results.matching, metadata, is_in_other_fold) - full_thresholds
        shifted_thresholds = (stored_thresholds + shifts).clip(THRESHOLD_GRID[0], THRESHOLD_GRID[-1])
        image_thresholds[fold] = np.where(shifts == 0, stored_thresholds, shifted_thresholds)
    return image_thresholds.astype(np.float32)


def _divide_into_folds(images: list[LabelledImage], image_indices: Array) -> list[Array]:
    """Partition `image_indices` into up to 10 folds.

    Copies and neighbouring frames share a fold, and the order of `images` has no effect.
    """
    image_indices = np.array(sorted(image_indices, key=lambda index: images[index].path))
    _, group_indices = np.unique(group_images([images[index] for index in image_indices]), return_inverse=True)
    fold_indices = group_indices % _FOLD_COUNT
    return [image_indices[fold_indices == fold_index] for fold_index in np.unique(fold_indices)]
