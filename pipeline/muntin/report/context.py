"""The inputs of a report."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from muntin.config.pipeline import Pipeline
from muntin.data import Dataset
from muntin.evaluation.evaluation import Evaluation
from muntin.inference.model import Model
from muntin.report.label_issues import LabelIssue, find_label_issues
from muntin.structures import Array


@dataclass(frozen=True, eq=False)
class TrainingSummary:
    """The inputs of a report that are available only at the end of a training.

    Attributes:
        data: The training images.
        evaluation: On a sample of them.
        history: The records of the training log.
        parity: The result of verifying the exported file, as text.
        coverage: The IoU of each sampled object with the anchor shape that fits it best.
        coverage_matters: Whether the assigner matches by that IoU.
        can_fit_anchors: Whether `muntin anchors --fit` supports the pipeline's anchors.
        better_preset: The name of a preset that is likely to be more accurate, and the reason.
        faster_preset: The name of a faster preset and what it trades, if the validation shows that the task is easy.
    """

    data: Dataset
    evaluation: Evaluation
    history: list[dict[str, float]]
    parity: str
    coverage: Array
    coverage_matters: bool
    can_fit_anchors: bool
    pipeline: Pipeline
    better_preset: tuple[str, str] | None = None
    faster_preset: tuple[str, str] | None = None


@dataclass(frozen=True, eq=False)
class ReportContext:
    """A `model` and its `evaluation`.

    Attributes:
        file: The model's path. During a training, the path that it will have once the run is complete.
        file_bytes: The size of that file.
        split: The adjective for the scored images, such as "validation".
    """

    model: Model
    file: Path
    file_bytes: int
    evaluation: Evaluation
    split: str
    training: TrainingSummary | None = None

    @cached_property
    def object_sides(self) -> Array:
        """The square root of each object's area, in pixels of the network input. The training objects, if known."""
        resizing = self.model.metadata.resizing
        data = self.training.data if self.training else self.evaluation.results.data
        sides = []
        for image in data.images:
            scale = resizing.scale or resizing.long_side / max(image.size or [1])
            areas = image.objects.sizes[~image.objects.ignored].prod(1)
            sides.append(scale * np.sqrt(areas))
        return np.concatenate(sides)

    @cached_property
    def label_issues(self) -> list[LabelIssue]:
        """The likely label mistakes in the scored images, and in the sample of the training images."""
        evaluations = [self.evaluation]
        if self.training and self.training.evaluation is not self.evaluation:
            evaluations.append(self.training.evaluation)
        return find_label_issues(evaluations)
