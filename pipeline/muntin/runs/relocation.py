"""Finding a run's labels after the run and its data have been moved together."""

from collections.abc import Iterable
from pathlib import Path


def find_moved_labels(labels_path: Path, run_directory: Path, image_paths: Iterable[Path]) -> Path | None:
    """Return the new location of the stored `labels_path`, or None if it is not found.

    A directory that held both the run and the labels is now a parent of `run_directory`. A candidate is accepted
    only if one of the stored `image_paths` has moved in the same way.
    """
    image_paths = list(image_paths)
    for old_root in reversed(labels_path.parents):
        for new_root in run_directory.resolve().parents:
            candidate = new_root / labels_path.relative_to(old_root)
            moved_images = (new_root / path.relative_to(old_root) for path in image_paths if old_root in path.parents)
            if candidate.exists() and any(path.exists() for path in moved_images):
                return candidate
    return None
