"""Converting the options of `muntin train` and `muntin inspect` to pipeline overrides."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from muntin.config.resolver import Override, parse_overrides
from muntin.io.pixel_mapping import check_bands
from muntin.utils.errors import InvalidArgumentError
from muntin.utils.types import Overrides, PathLike


def build_training_overrides(
    data: PathLike | Iterable[Any] | None,
    more: Iterable[PathLike] = (),
    val: PathLike | None = None,
    format: str | None = None,
    set: Overrides = (),
    minutes: float | None = None,
    steps: int | None = None,
    *,
    patience: int | None = None,
    seed: int | None = None,
    bands: Sequence[int] | None = None,
) -> tuple[list[Override], Iterable[Any] | None]:
    """Convert the parameters of `muntin.train` that have these names to overrides.

    Returns:
        The overrides, and `data` if it is labelled images in memory, or else None.
    """
    overrides = [Override(("data", "format", "use"), format, f"--format {format}")] if format else []
    overrides += parse_overrides(set)

    label_paths, labelled_images = _classify_data(data)
    label_paths += map(Path, more)
    if label_paths:
        overrides.append(Override(("data", "train"), label_paths if len(label_paths) > 1 else label_paths[0], "train"))
    if val:
        overrides.append(Override(("data", "val"), Path(val), "val"))

    if minutes is not None and steps is not None:
        raise InvalidArgumentError(
            f"Give --minutes or --steps, not both: got {minutes:g} minutes and {steps} steps.", parameter="minutes"
        )
    if minutes is not None or steps is not None:  # Either replaces the file's budget, whichever kind that is.
        overrides.append(Override(("train", "minutes"), minutes, "--minutes"))
        overrides.append(Override(("train", "steps"), steps, "--steps"))
    if labelled_images is not None and label_paths:
        raise InvalidArgumentError(
            f"Give either label files, or labelled images in memory: got such images and {label_paths[0]}.",
            parameter="more",
        )

    if patience is not None:
        overrides.append(Override(("train", "patience"), patience, "--patience"))
    if seed is not None:
        overrides.append(Override(("train", "seed"), seed, "--seed"))
    if bands is not None:
        overrides.append(Override(("data", "bands"), list(check_bands(bands)), "--bands"))
    return overrides, labelled_images


def _classify_data(data: PathLike | Iterable[Any] | None) -> tuple[list[Path], Iterable[Any] | None]:
    """Return the label paths that `data` names and None, or else no paths and `data` as labelled images."""
    if data is None:
        return [], None
    if isinstance(data, str | os.PathLike):
        return [Path(data)], None
    if isinstance(data, list | tuple) and data and all(isinstance(item, str | os.PathLike) for item in data):
        return [Path(item) for item in data], None
    return [], data
