"""The limitations that are reported with a model's metrics."""

from dataclasses import dataclass, field
from typing import Any

from muntin.utils.formatting import format_name_list

MISSING_RECORD_ADVICE = "Evaluate it inside its run's directory, or export it with --embed-record."


@dataclass(frozen=True)
class Caveats:
    """The limitations of an evaluation. Each attribute is a key of `muntin eval --json`.

    Attributes:
        images_seen_in_training: The number of images that the model trained on, or None if it has no record of them.
        scored_on_training_images: Whether those images were scored. Otherwise they were excluded.
        model_labelled: Whether a model made the labels of any scored image.
        model_labelled_images: The number of images that were excluded because a model made their labels.
        unknown_classes: The classes of the labels that the model lacks.
        undeclared_classes: The classes of the model that the labels do not declare. They are not scored.
        unscored_outputs: The points and fields of the model that the labels lack.
    """

    images_seen_in_training: int | None = 0
    scored_on_training_images: bool = False
    model_labelled: bool = False
    model_labelled_images: int = 0
    unknown_classes: list[str] = field(default_factory=list)
    undeclared_classes: list[str] = field(default_factory=list)
    unscored_outputs: list[str] = field(default_factory=list)


def describe_caveats(metrics: dict[str, Any]) -> list[str]:
    """Return a sentence for each caveat that applies in `metrics`, which is `Evaluation.metrics`."""
    seen_count = metrics["images_seen_in_training"]
    sentences = []
    if seen_count is None:
        sentences.append(
            f"A model file has no record of its training images, so some may be scored. {MISSING_RECORD_ADVICE}"
        )
    elif metrics["scored_on_training_images"]:
        sentences.append(f"The model trained on {seen_count} of these images, so expect less on new ones.")
    elif seen_count:
        sentences.append(f"{seen_count} more images are left out, because the model trained on them.")
    if metrics["model_labelled"]:
        sentences.append("The labels are marked as model-labelled, so this measures agreement with a model.")
    if marked_count := metrics["model_labelled_images"]:
        sentences.append(f"{marked_count} more images are left out, because they are marked as model-labelled.")
    if names := metrics["unknown_classes"]:
        sentences.append(f"The model does not know these classes, which are not scored: {format_name_list(names)}.")
    if names := metrics["undeclared_classes"]:
        sentences.append(f"The labels do not declare these classes, which are not scored: {format_name_list(names)}.")
    if names := metrics["unscored_outputs"]:
        sentences.append(
            f"The labels lack these outputs of the model, which are not scored: {format_name_list(names)}."
        )
    if threshold_image_count := metrics["images_that_chose_thresholds"]:
        sentences.append(
            f"{threshold_image_count} of these images chose the thresholds. For precision, recall and F1, each of "
            "them is scored at thresholds that were chosen without it."
        )
    return sentences
