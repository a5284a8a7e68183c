"""The base class of every stage, and the kinds of stage that read and augment labelled images."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from muntin.data.samples import Dataset, Sample
from muntin.data.survey import Survey
from muntin.structures import FieldKind
from muntin.structures.task import Remedy


class BaseStage:
    """What a stage of any kind may declare: defaults, required fields and advice."""

    defaults: ClassVar[Mapping[str, Any]] = {}
    """Values, by dotted key, for other parts of a pipeline that uses this stage, such as the assigner that suits it."""
    needs: ClassVar[Mapping[str, FieldKind]] = {}
    """The fields that the stage requires. Labels that lack a geometry get it from their boxes.

    An assigner or a `select` stage is also passed the predicted values, as keyword arguments.
    """

    @classmethod
    def suggest(cls, survey: Survey) -> Mapping[str, Any]:
        """Return values for this stage's settings, derived from `survey`. The user's settings take precedence."""
        return {}

    def remedies(self) -> Mapping[str, Remedy]:
        """Return the report's advice for each problem that a change of this stage can help with.

        The problems are missed, background, wrong_class, badly_placed, duplicate and small_objects.
        """
        return {}


class Reader(BaseStage, ABC):
    """A `dataset` stage, which parses label files. The core checks the images and the geometry afterwards."""

    rank: ClassVar[int] = 0
    """Where several readers recognise a path, the lowest rank is tried first. The built-in ones start at 1."""

    def __init__(self, wanted: Collection[str] = ()) -> None:
        self.wanted = wanted
        """The names of the fields that the command requires. Any other may be omitted if it is costly to compute."""

    @classmethod
    @abstractmethod
    def recognises(cls, path: Path) -> bool:
        """Test whether the file or directory at `path` has the structure of this reader's format."""

    @abstractmethod
    def read(self, path: Path) -> Dataset:
        """Parse the labels in the file or directory at `path`, usually with a `Labels` builder."""


class Augment(BaseStage, ABC):
    """An `augment` stage. Wiring: `task`, and `window`, the side of a window classifier's receptive field."""

    random_crops: ClassVar[bool] = False
    """Whether it cuts crops of `survey.crop_size`. The default batch size then allows for the smaller samples."""
    mirrors: bool = False
    """Whether it produces mirror images, which `predict.mirror` depends on."""

    @abstractmethod
    def __call__(self, sample: Sample, rng: np.random.Generator, draw: Callable[[], Sample]) -> Sample:
        """Return an augmented `sample`. Take all randomness from `rng`, and any further samples from `draw`."""
