"""Likely label mistakes: detections that score like a typical true positive, and that the labels contradict."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, zip_longest
from typing import NamedTuple

import numpy as np

from muntin.data import LabelledImage, format_csv_row
from muntin.evaluation.average_precision import IOU_75_INDEX
from muntin.evaluation.evaluation import Evaluation
from muntin.evaluation.matching import Matching, MatchType
from muntin.report.image_names import ImageNames
from muntin.structures import Array, Detections, Task

_MEDIAN_SCORE_FRACTION = 0.85
_MIN_TIGHT_FRACTION = 0.7


class LabelIssue(NamedTuple):
    """A confident detection that the labels of `image` contradict.

    Attributes:
        detection: Has length 1.
        object_index: The contradicted label, among the unignored objects of `image`. None if there is no label.
        question: The suspected mistake, such as "An unlabelled car?".
    """

    image: LabelledImage
    task: Task
    detection: Detections
    object_index: int | None
    question: str


def find_label_issues(evaluations: Iterable[Evaluation]) -> list[LabelIssue]:
    """Return the issues in `evaluations`: the highest-scoring one of each question, then the second, and so on."""
    issues = chain.from_iterable(map(_iterate_issues, evaluations))
    issues_by_question = defaultdict(list)
    for issue in sorted(issues, key=lambda issue: -issue.detection.scores[0]):
        issues_by_question[issue.question].append(issue)
    interleaved = chain.from_iterable(zip_longest(*issues_by_question.values()))
    return [issue for issue in interleaved if issue is not None]


def format_label_issues_csv(issues: list[LabelIssue], names: ImageNames) -> str:
    """Return a CSV table with the image, question, score and box of each of `issues`."""
    rows: list[list[object]] = [["image", "question", "score", "xmin", "ymin", "xmax", "ymax"]]
    for issue in issues:
        (detection,) = issue.detection.to_json()
        rows.append([names[issue.image.path], issue.question, detection["score"], *np.round(detection["box"], 1)])
    return "".join(map(format_csv_row, rows))


def _iterate_issues(evaluation: Evaluation) -> Iterator[LabelIssue]:
    results = evaluation.results
    classes = evaluation.metadata.classes
    matching = results.matching
    for row in _find_contradicted_detections(matching, evaluation.thresholds):
        image_index = matching.image_indices[row]
        predicted_name = classes[matching.labels[row]]
        question = f"An unlabelled {predicted_name}?"
        index_in_image = None
        object_index = matching.object_indices[row]
        if object_index >= 0:
            labelled_name = classes[matching.object_labels[object_index]]
            if labelled_name == predicted_name:
                question = f"A misplaced {predicted_name} box?"
            else:
                question = f"{predicted_name}, labelled as {labelled_name}?"
            index_in_image = int(object_index - np.searchsorted(matching.object_image_indices, image_index))
        row_in_image = int(row - np.searchsorted(matching.image_indices, image_index))
        detection = results.detections[image_index][row_in_image]
        yield LabelIssue(results.data.images[image_index], results.data.task, detection, index_in_image, question)


def _find_contradicted_detections(matching: Matching, thresholds: Array) -> Array:
    """Return the indices of the confident false positives on background or on a missed object."""
    min_scores = np.maximum(_compute_typical_scores(matching), thresholds)
    is_confident = matching.scores >= min_scores[matching.labels]
    # Only a model whose boxes are mostly tight can show that a label is misplaced.
    true_positive_counts = matching.outcomes.is_true_positive.sum(0)
    error_types = [MatchType.WRONG_CLASS]
    if true_positive_counts[IOU_75_INDEX] > _MIN_TIGHT_FRACTION * true_positive_counts[0]:
        error_types.append(MatchType.BADLY_PLACED)
    is_object_missed = np.append(matching.is_missed(thresholds), False)[matching.object_indices]
    contradicts_label = np.isin(matching.match_types, error_types) & is_object_missed
    is_background = matching.match_types == MatchType.BACKGROUND
    return np.flatnonzero(is_confident & (is_background | contradicts_label))


def _compute_typical_scores(matching: Matching) -> Array:
    """Return for each class 85% of the median score of its true positives, or infinity if it has none."""
    labels = matching.labels[matching.is_true_positive]
    scores = matching.scores[matching.is_true_positive]
    typical_scores = np.full(matching.class_count, np.inf)
    for label in np.unique(labels):
        typical_scores[label] = _MEDIAN_SCORE_FRACTION * np.median(scores[labels == label])
    return typical_scores
