"""The splits of earlier training rounds, which a new split must respect."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Self

from muntin.data.image_index import BoolArray, ImageIndex
from muntin.data.image_record import ImageIdentity
from muntin.data.samples import Dataset, LabelledImage, get_identities


@dataclass(frozen=True, eq=False)
class SplitHistory:
    """The identities, without paths, of the images in each split of earlier rounds. An image may be in several."""

    trained: ImageIndex = field(default_factory=ImageIndex)
    held_out: ImageIndex = field(default_factory=ImageIndex)
    test: ImageIndex = field(default_factory=ImageIndex)

    def add_images(
        self,
        trained: Iterable[ImageIdentity] = (),
        held_out: Iterable[ImageIdentity] = (),
        test: Iterable[ImageIdentity] = (),
    ) -> Self:
        """Return a new history that also holds the `trained`, `held_out` and `test` images."""
        return replace(
            self,
            trained=ImageIndex(dict.fromkeys([*self.trained.identities, *trained])),
            held_out=ImageIndex(dict.fromkeys([*self.held_out.identities, *held_out])),
            test=ImageIndex(dict.fromkeys([*self.test.identities, *test])),
        )

    def add_round(self, labels: Dataset, training: Dataset, validation: Dataset) -> Self:
        """Return a new history that also holds `training`, `validation` and the test split of `labels`."""
        return self.add_images(
            trained=get_identities(training.images),
            held_out=get_identities(validation.images),
            test=get_identities(labels.select_split("test")),
        )

    def find_trained(self, images: Sequence[LabelledImage]) -> BoolArray:
        """Return, for each of `images`, whether it is a copy of a training image."""
        return self.trained.find_copies(get_identities(images))

    def find_test_copies(self, images: Sequence[LabelledImage], labels: Dataset) -> BoolArray:
        """Return, for each of `images`, whether it is a copy of a test image of any round, or of one in `labels`."""
        test_index = self.add_images(test=get_identities(labels.select_split("test"))).test
        return test_index.find_copies(get_identities(images))

    def partition_trained(self, data: Dataset) -> tuple[Dataset, Dataset]:
        """Return the images of `data` that were trained on, and the unseen ones."""
        is_trained = self.find_trained(data.images)
        trained_images = list(compress(data.images, is_trained))
        unseen_images = list(compress(data.images, ~is_trained))
        return replace(data, images=trained_images), replace(data, images=unseen_images)

    def select_tuning_images(self, data: Dataset) -> tuple[Dataset, Dataset]:
        """Return the images of `data` that were trained on, and the unseen ones on which thresholds may be tuned.

        Test images are in neither set, and no unseen image is model-labelled. The notes of the second set count
        what is excluded.
        """
        is_test = self.find_test_copies(data.images, data)
        non_test_images = list(compress(data.images, ~is_test))
        trained, unseen = self.partition_trained(replace(data, images=non_test_images))
        tuning_images = [image for image in unseen.images if not image.is_model_labelled]
        excluded_counts = {
            "are test images or copies of them": int(is_test.sum()),
            "are model-labelled": len(unseen.images) - len(tuning_images),
        }
        notes = [
            f"{count} images are not tuned on, because they {reason}."
            for reason, count in excluded_counts.items()
            if count
        ]
        return trained, replace(unseen, images=tuning_images, notes=notes)
