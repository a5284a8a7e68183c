"""Finding the problems of a dataset as a whole, which no single image shows."""

from collections import defaultdict
from itertools import combinations
from pathlib import Path

import numpy as np

from muntin.data.image_index import ImageIndex, find_connected_components, get_match_pairs, is_near_duplicate
from muntin.data.samples import Dataset, LabelledImage, get_identities

_MAX_REPORTED_SPELLINGS = 3


def audit_dataset(data: Dataset) -> list[str]:
    """Return a message for each problem with the classes, the splits or the duplicates of `data`."""
    return [
        *_report_case_collisions(data),
        *_report_absent_classes(data),
        *_report_unlabelled_and_unlisted(data.images),
        *_report_duplicates(data.images),
    ]


def _report_case_collisions(data: Dataset) -> list[str]:
    """Report the pairs of classes in `data` whose names differ only by case."""
    spellings_by_name = defaultdict(list)
    for name in data.task.classes:
        spellings_by_name[name.casefold()].append(name)
    example_paths = _find_class_examples(data.images + data.unusable_images)
    problems = []
    for spellings in spellings_by_name.values():
        for first, second in combinations(spellings[:_MAX_REPORTED_SPELLINGS], 2):
            path = example_paths.get(data.task.classes.index(second))
            problems.append(
                f"{path}: the class '{second}' differs from '{first}' only by case. "
                "They are learned apart: rename one if they are the same."
            )
    return problems


def _find_class_examples(images: list[LabelledImage]) -> dict[int, Path]:
    """Return, for each class index in `images`, the path of the first image that has the class."""
    example_paths = {}
    for image in reversed(images):
        for label in image.labelled_objects.labels.tolist():
            example_paths[label] = image.path
    return example_paths


def _report_absent_classes(data: Dataset) -> list[str]:
    """Report each class that a split of `data` lacks.

    `muntin check` counts the objects of unusable images too, so a class that has only those is not called absent.
    """
    example_paths = _find_class_examples(data.images + data.unusable_images)
    splits = dict.fromkeys(image.split_name for image in data.images if image.split != "unlisted")
    problems = []
    for split in splits:
        usable_examples = _find_class_examples(data.select_split(split))
        unusable_examples = _find_class_examples([image for image in data.unusable_images if image.split_name == split])
        for label, example_path in example_paths.items():
            if label in usable_examples:
                continue
            relation = "only in images that are left out of" if label in unusable_examples else "absent from"
            path = unusable_examples.get(label, example_path)
            problems.append(f"{path}: its class '{data.task.classes[label]}' is {relation} the {split} split.")
    return problems


def _report_unlabelled_and_unlisted(images: list[LabelledImage]) -> list[str]:
    """Count the `images` that have no label file, and those that no split lists."""
    images_by_description = {
        "with no label file count as background": [image for image in images if not image.has_label_file],
        "in no split list are not trained on": [image for image in images if image.split == "unlisted"],
    }
    return [
        f"{affected[0].path}: images {description}: {len(affected)} in all."
        for description, affected in images_by_description.items()
        if affected
    ]


def _report_duplicates(images: list[LabelledImage]) -> list[str]:
    """Report exact duplicates among `images`, and copies and near-duplicates across splits, which inflate metrics."""
    first_indices: dict[str, int] = {}
    relations = {}
    for index, image in enumerate(images):
        first_index = first_indices.setdefault(image.identity.content_digest, index)
        if first_index != index:
            relations[index, first_index] = "is a duplicate of"
    relations |= _find_cross_split_matches(images, duplicate_pairs=list(relations))

    problems = []
    for (index, earlier_index), relation in relations.items():
        image, earlier_image = images[index], images[earlier_index]
        split_clause = ""
        if image.split_name != earlier_image.split_name:
            split_clause = f", across the {image.split_name} and {earlier_image.split_name} splits"
        problems.append(f"{image.path}: {relation} {earlier_image.path}{split_clause}.")
    return problems


def _find_cross_split_matches(
    images: list[LabelledImage], duplicate_pairs: list[tuple[int, int]]
) -> dict[tuple[int, int], str]:
    """Match each of `images` with its closest earlier copy or near-duplicate in another split.

    Returns:
        Their relation as text, by the pair of indices. Images that `duplicate_pairs` connect are not matched.
    """
    splits = np.array([image.split_name for image in images])
    if len(set(splits)) < 2:
        return {}
    matches = ImageIndex(get_identities(images)).find_internal_matches()
    original_indices = find_connected_components(len(images), np.array(duplicate_pairs, np.intp).reshape(-1, 2))
    is_cross_split = splits[matches["query"]] != splits[matches["indexed"]]
    is_duplicate = original_indices[matches["query"]] == original_indices[matches["indexed"]]
    matches = matches[is_near_duplicate(matches) & is_cross_split & ~is_duplicate]
    matches = np.sort(matches, order=["is_copy", "correlation"])  # The closest match of each image comes last.
    closest_matches = {}
    for pair, is_copy in zip(get_match_pairs(matches).tolist(), matches["is_copy"], strict=True):
        closest_matches[max(pair)] = (min(pair), "is a copy of" if is_copy else "is a near-duplicate of")
    return {(index, earlier_index): relation for index, (earlier_index, relation) in sorted(closest_matches.items())}
