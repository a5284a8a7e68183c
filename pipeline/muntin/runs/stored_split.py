"""The split that a run stores, with digests by which its images are found again and changes are detected."""

from collections import defaultdict, deque
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path
from typing import Self

import numpy as np

from muntin.data.image_record import compute_file_digest
from muntin.data.samples import Dataset, LabelledImage
from muntin.structures import Task
from muntin.utils.console import log_message
from muntin.utils.formatting import format_name_list

ImageDigests = dict[str, tuple[str, str]]
"""For each image's path, a digest of its file and one of its labels."""


@dataclass(frozen=True)
class StoredSplit:
    """The paths of a run's training and validation images."""

    train: list[str]
    val: list[str]
    digests: ImageDigests
    """The digests of these images, and of those that were left out as copies."""
    is_recovered: bool = False
    """Whether it is of the first release, which read the labels of some formats up to a pixel differently."""

    @classmethod
    def from_datasets(cls, usable: Dataset, training: Dataset, validation: Dataset) -> Self:
        """Record the paths of `training` and `validation`, and the digests of all `usable` images."""
        train_paths = [str(image.path) for image in training.images]
        val_paths = [str(image.path) for image in validation.images]
        return cls(train_paths, val_paths, compute_image_digests(usable))

    def get_file_digests(self, paths: list[str]) -> list[str]:
        return [self.digests[path][0] for path in paths]

    def find_images(self, data: Dataset) -> tuple[Dataset, Dataset]:
        """Return the training and the validation images among `data`, matched by file digest. Log the missing ones."""
        images_by_digest = defaultdict(list)
        for image in data.images:
            images_by_digest[_try_compute_file_digest(image.path)].append(image)

        def select_images(paths: list[str], split_name: str) -> Dataset:
            images = []
            missing_paths = []
            for path, file_digest in zip(paths, self.get_file_digests(paths), strict=True):
                copies = images_by_digest.get(file_digest)
                if copies:
                    images.append(next((image for image in copies if str(image.path) == path), copies[0]))
                else:
                    missing_paths.append(path)
            if missing_paths:
                log_message(
                    f"{len(missing_paths)} of the {split_name} images are gone or changed, and are left out: "
                    f"{format_name_list(missing_paths)}."
                )
            return replace(data, images=images)

        # Labels may list one image twice, and it is selected once.
        train_paths = list(dict.fromkeys(self.train))
        val_paths = list(dict.fromkeys(self.val))
        return select_images(train_paths, "training"), select_images(val_paths, "validation")

    def relocate(self, usable: Dataset) -> Self:
        """Replace each path that `usable` lacks by a new path in it whose file has the same digest."""
        new_paths_by_digest = defaultdict[str, deque[str]](deque)
        for image in usable.images:
            if str(image.path) not in self.digests:
                new_paths_by_digest[image.identity.file_digest].append(str(image.path))
        current_paths = {str(image.path) for image in usable.images}
        new_paths = {}
        for path, (file_digest, _) in self.digests.items():
            if path not in current_paths and new_paths_by_digest[file_digest]:
                new_paths[path] = new_paths_by_digest[file_digest].popleft()
        return replace(
            self,
            train=[new_paths.get(path, path) for path in self.train],
            val=[new_paths.get(path, path) for path in self.val],
            digests={new_paths.get(path, path): digests for path, digests in self.digests.items()},
        )

    def describe_changes(self, usable: Dataset) -> str:
        """Describe the images that were added, removed or changed in `usable`, or return "" if there is none.

        A removed validation image is no change, because no training step depends on it.
        """
        current_digests = compute_image_digests(usable)
        common_paths = [path for path in self.digests if path in current_digests]
        paths_by_change = {
            "added": [path for path in current_digests if path not in self.digests],
            "removed": [path for path in self.train if path not in current_digests],
            "with other pixels": [path for path in common_paths if self.digests[path][0] != current_digests[path][0]],
        }
        relabelled_paths = [path for path in common_paths if self.digests[path][1] != current_digests[path][1]]
        if not self.is_recovered:
            paths_by_change["with other labels"] = relabelled_paths
        elif relabelled_paths:
            log_message(
                f"The labels of {len(relabelled_paths)} images differ from what the first release read. "
                "The new ones are used."
            )
        return "; ".join(
            f"{len(paths)} {change} ({format_name_list(paths)})" for change, paths in paths_by_change.items() if paths
        )


def compute_image_digests(data: Dataset) -> ImageDigests:
    """Return the digests of the file and of the labels of each image in `data`, by its path."""
    return {
        str(image.path): (image.identity.file_digest, _compute_labels_digest(image, data.task)) for image in data.images
    }


def _try_compute_file_digest(path: Path) -> str | None:
    """Return the digest of the file at `path`, or None if it cannot be read."""
    try:
        return compute_file_digest(path)
    except OSError:
        return None


def _compute_labels_digest(image: LabelledImage, task: Task) -> str:
    """Hash the objects of `image`, with their class and point names. Runs store it, so it must not change."""
    objects = image.objects
    class_names = [task.classes[label] for label in objects.labels]
    digest = sha256(repr((class_names, task.points)).encode())
    for array in (objects.boxes, objects.labels, objects.ignored, *objects.fields.values()):
        digest.update(np.asarray(array).tobytes())
    return digest.hexdigest()[:16]
