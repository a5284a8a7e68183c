"""The page of `muntin compare`."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from muntin.evaluation.evaluation import Evaluation
from muntin.report.gallery import build_picture
from muntin.report.image_names import ImageNames, build_image_names
from muntin.report.page import write_page
from muntin.report.pictures import Picture, embed_pixels

_SHOWN_IMAGE_COUNT = 6


class _ImageGroup(NamedTuple):
    """The images on which B makes fewer errors than A, or those on which it makes more."""

    direction: str
    image_count: int
    error_difference: int
    pairs: list[tuple[Picture, Picture]]


def write_comparison(result: dict[str, Any], evaluations: list[Evaluation], file: Path) -> None:
    """Write to `file` the page of a `result` of `muntin compare`, with pictures from the two `evaluations`."""
    evaluation_a, evaluation_b = evaluations
    names = build_image_names(evaluation_a.results.data.images)
    error_increases = evaluation_b.error_counts_by_image - evaluation_a.error_counts_by_image
    groups = []
    for direction, differences in [("fewer", -error_increases), ("more", error_increases)]:
        image_count = int((differences > 0).sum())
        indices = np.argsort(-differences, kind="stable")[:image_count]
        pairs = [
            _build_picture_pair(evaluations, image_index, names)
            for image_index in indices[:_SHOWN_IMAGE_COUNT].tolist()
        ]
        groups.append(_ImageGroup(direction, image_count, int(differences[indices].sum()), pairs))
    pictures = [picture for group in groups for pair in group.pairs for picture in pair]
    embed_pixels(pictures, evaluation_a.metadata.pixel_mapping)
    error_counts = [int(evaluation.error_counts_by_image.sum()) for evaluation in evaluations]
    write_page("comparison.html", {"result": result, "groups": groups, "error_counts": error_counts}, file)


def _build_picture_pair(evaluations: list[Evaluation], image_index: int, names: ImageNames) -> tuple[Picture, Picture]:
    """Draw both models on the same region of the image at `image_index`. The one with more errors chooses it."""
    worse_evaluation = max(evaluations, key=lambda evaluation: evaluation.error_counts_by_image[image_index])
    region = build_picture(worse_evaluation, image_index, worse_evaluation.image_thresholds[image_index], names).region
    picture_a, picture_b = (
        build_picture(evaluation, image_index, evaluation.image_thresholds[image_index], names, region=region)
        for evaluation in evaluations
    )
    return picture_a, picture_b
