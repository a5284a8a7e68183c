"""Whether a model is good enough: by the report's own minimums, or by those of `--fail-under`."""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from muntin.evaluation.caveats import MISSING_RECORD_ADVICE, Caveats
from muntin.evaluation.evaluation import Evaluation
from muntin.evaluation.measures import MIN_SUBSET_OBJECTS
from muntin.utils.formatting import format_name_list

MIN_RELIABLE_OBJECTS = 30
GOOD_SCORE = 0.9
_EASY_TASK_MINIMUMS = {"objects": MIN_RELIABLE_OBJECTS, "AP50": 0.95, "AP": 0.7}
FAIR_SCORE = 0.7


class Readiness(NamedTuple):
    """A model's `grade`, and the verdict in words."""

    grade: Literal["good", "fair", "poor"]
    title: str


class Minimum(NamedTuple):
    """The lowest accepted `value` of `metric`, or if that is None, of every score that decides a verdict."""

    metric: str | None
    value: float


class Disqualification(NamedTuple):
    """A reason why the scored images support no verdict: the report's `title`, and the error of `--fail-under`."""

    title: str
    explanation: str


MODEL_LABELS = Disqualification(
    "Tested only against a model's labels",
    "needs labels that a person made or corrected, and these are marked as model-labelled.",
)
_TRAINING_IMAGES = Disqualification(
    "Not tested on new images",
    "needs images that the model did not train on, and these labels have none.",
)
_MISSING_RECORD = Disqualification(
    "Perhaps tested on its own training images",
    f"needs a test split, or the model's record of its training images. {MISSING_RECORD_ADVICE}",
)


def list_disqualifications(caveats: Caveats) -> list[Disqualification]:
    """Return the disqualifications that follow from `caveats`, the most serious first."""
    conditions = {
        _TRAINING_IMAGES: caveats.scored_on_training_images,
        MODEL_LABELS: caveats.model_labelled,
        _MISSING_RECORD: caveats.images_seen_in_training is None,
    }
    return [disqualification for disqualification, applies in conditions.items() if applies]


def assess_readiness(evaluation: Evaluation) -> Readiness:
    """Grade `evaluation` by the lowest of its rates: F1, PCK, and the accuracy of its shapes and fields."""
    metrics = evaluation.metrics
    if disqualifications := list_disqualifications(evaluation.caveats):
        return Readiness("fair", disqualifications[0].title)
    rates = [measure for measure in evaluation.measures.values() if measure.kind == "rate" and measure.is_decisive]
    lowest_rate = min(measure.value or 0 for measure in rates)
    if lowest_rate < FAIR_SCORE:
        return Readiness("poor", "Not ready to ship")
    object_counts = find_undetected_classes(metrics)
    undetected_classes = [name for name, count in object_counts.items() if count >= MIN_SUBSET_OBJECTS]
    if undetected_classes:
        return Readiness("poor", f"Not ready to ship: it never finds {format_name_list(undetected_classes)}")
    if lowest_rate < GOOD_SCORE or find_weak_classes(metrics) or find_weak_points(metrics):
        return Readiness("fair", "Useful with a person checking")
    if metrics["objects"] < MIN_RELIABLE_OBJECTS or metrics["AP_interval"] is None:
        return Readiness("fair", "Promising, on too few examples to be sure")
    if metrics["unknown_classes"]:
        return Readiness("fair", "Good only on the classes that it knows")
    if list_untested_outputs(metrics):
        return Readiness("fair", "Good as far as these labels can tell")
    return Readiness("good", "Ready for a trial on your own images")


def find_undetected_classes(metrics: dict[str, Any]) -> dict[str, int]:
    """Return the object count of each class in `metrics` that has objects and no true positive."""
    return {name: values["objects"] for name, values in metrics["classes"].items() if values["recall"] == 0}


def find_weak_classes(metrics: dict[str, Any]) -> list[str]:
    """Return the classes in `metrics` that have objects and an F1 below `FAIR_SCORE`."""
    return [name for name, values in metrics["classes"].items() if values["objects"] and values["F1"] < FAIR_SCORE]


def find_weak_points(metrics: dict[str, Any], min_pck: float = FAIR_SCORE) -> list[str]:
    """Return the labelled points in `metrics` whose PCK is below `min_pck`, lowest first."""
    pcks = {name: values["PCK"] for name, values in metrics.get("point_details", {}).items() if values["labels"]}
    return sorted((name for name, pck in pcks.items() if pck < min_pck), key=pcks.__getitem__)


def list_untested_outputs(metrics: dict[str, Any]) -> list[str]:
    """Return the model's classes, points and fields of which the scored images have no label."""
    classes = [name for name, values in metrics["classes"].items() if not values["objects"]]
    return [*classes, *metrics["undeclared_classes"], *metrics["unscored_outputs"]]


def list_failures(evaluation: Evaluation, minimums: Iterable[Minimum], split: str, allow_training: bool) -> list[str]:
    """Return a sentence for each reason why `evaluation` fails the `minimums` of `--fail-under`.

    Args:
        split: The scored split. No run trains on a test split, so that needs no record of the training images.
        allow_training: Whether the user requested the training images.
    """
    waived = []
    if allow_training:
        waived = [_TRAINING_IMAGES, _MISSING_RECORD]
    elif split == "test":
        waived = [_MISSING_RECORD]
    for disqualification in list_disqualifications(evaluation.caveats):
        if disqualification not in waived:
            return [f"--fail-under {disqualification.explanation}"]
    metrics = evaluation.metrics
    score_names = [
        name for name, measure in evaluation.measures.items() if measure.kind != "error" and measure.is_decisive
    ]
    failures = []
    for metric, minimum in minimums:
        for name in score_names if metric is None else [metric]:
            # Without crowded images, an uncapped AP is not computed separately.
            value = metrics.get(name, metrics.get(name.removesuffix("_uncapped")))
            if value is None:
                failures.append(f"{name} cannot be measured with this model and these labels.")
            elif value < minimum:
                failures.append(f"{name} is {value:.4f}, which is under {minimum}.")
    return list(dict.fromkeys(failures))


def is_easy_task(metrics: dict[str, Any]) -> bool:
    """Return whether the validation `metrics` show, on enough objects, that nearly all get a tight box."""
    return all(metrics[name] >= minimum for name, minimum in _EASY_TASK_MINIMUMS.items())
