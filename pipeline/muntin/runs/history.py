"""The stored record of the images that a run and its ancestors trained on, held out or saw in a test split."""

import json
import zlib
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Self

import numpy as np

from muntin.data.image_index import BoolArray, ImageIndex, is_near_duplicate, mask_queries
from muntin.data.image_record import ImageIdentity, scan_image
from muntin.data.samples import LabelledImage, get_identities
from muntin.data.splitting.history import SplitHistory
from muntin.runs.legacy_records import LegacyFilter, LegacySource, compute_legacy_digest, is_legacy_digest
from muntin.runs.stored_split import StoredSplit
from muntin.utils.errors import InvalidRunError, MuntinError
from muntin.utils.parallel import DECODE_THREAD_COUNT, map_in_threads

_VERSION_PREFIX = "2:"  # Version 1 is plain base64, which has no colon.
_MAX_COMPRESSION_RATIO = 200


class DamagedHistoryError(InvalidRunError):
    """A stored record of images that cannot be parsed."""

    def __init__(self) -> None:
        super().__init__(
            "The record of the model's training images is damaged. Restore it from a copy, or export the run again."
        )


@dataclass(frozen=True, eq=False)
class ImageHistory(SplitHistory):
    """A `SplitHistory` as a run stores it: `str` serialises it, and `parse` reads both format versions."""

    legacy_filter: LegacyFilter | None = None
    """The training images of runs of format version 1."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Deserialise `text`, which is the result of `str` or a Bloom filter of format version 1.

        Raises:
            DamagedHistoryError: If `text` is malformed.
        """
        try:
            if not text.startswith(_VERSION_PREFIX):
                return cls(legacy_filter=LegacyFilter(text))
            compressed = b64decode(text.removeprefix(_VERSION_PREFIX))
            content = zlib.decompressobj().decompress(compressed, _MAX_COMPRESSION_RATIO * len(compressed))
            values = json.loads(content)
            return cls(
                trained=ImageIndex(map(ImageIdentity.from_key, values["trained"])),
                held_out=ImageIndex(map(ImageIdentity.from_key, values["held_out"])),
                test=ImageIndex(map(ImageIdentity.from_key, values["test"])),
                legacy_filter=LegacyFilter(values["legacy_filter"]) if values["legacy_filter"] else None,
            )
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError, zlib.error) as error:
            raise DamagedHistoryError from error

    def __str__(self) -> str:
        return self._serialised_text

    def find_trained(self, images: Sequence[LabelledImage]) -> BoolArray:
        """Return, for each of `images`, whether it is a copy of a training image of either format version."""
        return self._match_trained(get_identities(images), [image.path for image in images])

    def contains_image(self, identity: ImageIdentity, source: LegacySource) -> bool:
        """Test whether `identity` is a copy of a training, held-out or test image. Only version 1 reads `source`."""
        if self.held_out.find_copies([identity])[0] or self.test.find_copies([identity])[0]:
            return True
        return bool(self._match_trained([identity], [source])[0])

    @cached_property
    def _serialised_text(self) -> str:
        values = {
            "trained": [identity.to_key() for identity in self.trained.identities],
            "held_out": [identity.to_key() for identity in self.held_out.identities],
            "test": [identity.to_key() for identity in self.test.identities],
            "legacy_filter": self.legacy_filter.text if self.legacy_filter else None,
        }
        compressed = zlib.compress(json.dumps(values).encode(), level=1)
        return _VERSION_PREFIX + b64encode(compressed).decode()

    def _match_trained(self, identities: Sequence[ImageIdentity], sources: Sequence[LegacySource]) -> BoolArray:
        """Look up `identities` in the training index, and the `sources` of the unmatched ones in the legacy filter."""
        matches = self.trained.find_matches(identities)
        is_trained = mask_queries(matches[matches["is_copy"]], len(identities))
        legacy_filter = self.legacy_filter
        if legacy_filter is None:
            return is_trained
        # The filter's perceptual hash also matches other frames of an indexed image's camera.
        has_near_duplicate = mask_queries(matches[is_near_duplicate(matches)], len(identities))

        def is_in_filter(index: int) -> bool:
            file_digest = identities[index].file_digest
            return legacy_filter.contains_image(sources[index], file_digest, exact_only=bool(has_near_duplicate[index]))

        unmatched_indices = (~is_trained).nonzero()[0].tolist()
        is_trained[unmatched_indices] = list(map_in_threads(is_in_filter, unmatched_indices, DECODE_THREAD_COUNT))
        return is_trained


class ImageKeySet:
    """A searchable set of images, from `keys` that are results of `get_image_keys` or digests of format version 1."""

    def __init__(self, keys: Sequence[str]) -> None:
        self._legacy_digests = set(filter(is_legacy_digest, keys))
        try:
            self._index = ImageIndex(ImageIdentity.from_key(key) for key in keys if key not in self._legacy_digests)
        except ValueError as error:
            raise DamagedHistoryError from error

    def find_copies(self, identities: Sequence[ImageIdentity], sources: Sequence[LegacySource]) -> BoolArray:
        """Return whether each of `identities` is a copy of an image in the set. Only version 1 reads `sources`."""
        is_copy = self._index.find_copies(identities)
        if self._legacy_digests:
            digests = map_in_threads(compute_legacy_digest, sources, DECODE_THREAD_COUNT)
            is_copy |= np.array([digest in self._legacy_digests for digest in digests], bool)
        return is_copy


def get_image_keys(images: Iterable[LabelledImage]) -> list[str]:
    """Return a string without whitespace for each of `images`, by which `find_listed_images` recognises it."""
    return [image.identity.to_key() for image in images]


def find_listed_images(keys: Sequence[str], images: Sequence[LabelledImage]) -> BoolArray:
    """Return, for each of `images`, whether it is a copy of an image that gave one of `keys`."""
    return ImageKeySet(keys).find_copies(get_identities(images), [image.path for image in images])


def load_run_history(text: str | None, read_split: Callable[[], StoredSplit]) -> ImageHistory:
    """Parse the image history in a run's checkpoint.

    Args:
        text: The serialised history, or None if the checkpoint has none.
        read_split: Returns the run's split. It completes a history that is absent or of format version 1.
    """
    history = ImageHistory() if text is None else ImageHistory.parse(text)
    if text is not None and text.startswith(_VERSION_PREFIX):
        return history
    try:
        split = read_split()
    except MuntinError:
        if text is None:
            raise
        return history
    identify_file = partial(_identify_stored_file, split)
    return history.add_images(
        trained=map_in_threads(identify_file, split.train, DECODE_THREAD_COUNT),
        held_out=map_in_threads(identify_file, split.val, DECODE_THREAD_COUNT),
    )


def _identify_stored_file(split: StoredSplit, path: str) -> ImageIdentity:
    """Return the identity of the image at `path`. That of a missing or changed file is only its digest in `split`."""
    file_digest, _ = split.digests[path]
    with suppress(MuntinError):
        identity = scan_image(Path(path)).identity
        if identity.file_digest == file_digest:
            return identity
    return ImageIdentity(file_digest)
