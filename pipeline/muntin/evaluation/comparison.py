"""Which of two models is better, from the change of every measure and from the errors in each image."""

from typing import Literal, NamedTuple

from muntin.evaluation.bootstrap import MIN_INTERVAL_IMAGES
from muntin.evaluation.changes import Change, compare_evaluations
from muntin.evaluation.evaluation import Evaluation
from muntin.evaluation.readiness import MODEL_LABELS, list_disqualifications

ComparisonOutcome = Literal["better", "worse", "mixed", "equal", "unclear", "withheld"]


class Comparison(NamedTuple):
    """The verdict on model B relative to A, and the numbers of images on which it has fewer and more errors."""

    outcome: ComparisonOutcome
    title: str
    explanation: str
    changes: list[Change]
    better_image_count: int
    worse_image_count: int


def judge_comparison(evaluation_a: Evaluation, evaluation_b: Evaluation) -> Comparison:
    """Decide whether model B is better than model A. Both evaluations must be on the same images."""
    changes = compare_evaluations(evaluation_a, evaluation_b)
    error_differences = evaluation_b.error_counts_by_image - evaluation_a.error_counts_by_image
    better_count = int((error_differences < 0).sum())
    worse_count = int((error_differences > 0).sum())
    outcome: ComparisonOutcome
    if MODEL_LABELS in list_disqualifications(evaluation_a.caveats):
        outcome = "withheld"
        title = "A model's labels cannot tell which is better"
        sentences = ["Compare them on labels that a person made or corrected."]
    elif changes[0].interval is None:
        outcome = "unclear"
        title = "There are too few images to tell which is better"
        sentences = [f"A verdict needs {MIN_INTERVAL_IMAGES} images with an object."]
    else:
        outcome, title = _decide_outcome(changes, better_count - worse_count)
        sentences = _describe_clear_changes(changes)
    sentences.append(
        f"At each model's thresholds, B makes fewer errors than A in {better_count} of the images, "
        f"and more in {worse_count}."
    )
    return Comparison(outcome, title, " ".join(sentences), changes, better_count, worse_count)


def _decide_outcome(changes: list[Change], image_balance: int) -> tuple[ComparisonOutcome, str]:
    """Return the outcome of `changes` and its title.

    B is better only if a measure is clearly better, none is clearly worse, and `image_balance` is not negative.

    Args:
        image_balance: The number of images in which B makes fewer errors, minus that in which it makes more.
    """
    clear_changes = [change for change in changes if change.is_decisive and change.outcome in ("better", "worse")]
    outcomes = {change.outcome for change in clear_changes}
    if not outcomes:
        if all(change.outcome == "equal" for change in changes):
            return "equal", "A and B are as good as each other"
        return "unclear", "Neither is clearly better"
    is_slight = all(abs(change.difference or 0) < change.negligible_difference for change in clear_changes)
    degree = "slightly " if is_slight else ""
    if outcomes == {"better"} and image_balance >= 0:
        return "better", f"B is {degree}better than A"
    if outcomes == {"worse"} and image_balance <= 0:
        return "worse", f"B is {degree}worse than A"
    return "mixed", "Each is better in some respect"


def _describe_clear_changes(changes: list[Change]) -> list[str]:
    """Return a sentence that lists the clearly better `changes`, and one that lists the clearly worse, if any."""
    sentences = []
    for outcome in ("better", "worse"):
        descriptions = [
            f"{change.label} ({change.after:.3f} against {change.before:.3f})"
            for change in changes
            if change.outcome == outcome
        ]
        if descriptions:
            sentences.append(f"B has the {outcome} {', '.join(descriptions)}.")
    return sentences
