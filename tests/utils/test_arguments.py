"""Validation of the public functions' arguments."""

import numpy as np
import pytest

from muntin import InvalidArgumentError, UnusedOptionError
from muntin.utils.arguments import reject_unused_options, validate_argument_types
from muntin.utils.types import CropRegion


@validate_argument_types
def return_arguments(steps: int = 0, crop: CropRegion | None = None, overwrite: bool = False):
    return steps, crop, overwrite


def test_numpy_integers_and_lists_pass_unconverted():
    steps, crop, _ = return_arguments(np.int64(3), [0, 0, 5, 5])
    assert (type(steps), crop) == (np.int64, [0, 0, 5, 5])


@pytest.mark.parametrize(("parameter", "value"), [("steps", "3"), ("steps", 1.5), ("crop", 4), ("overwrite", "no")])
def test_wrong_type_names_parameter(parameter, value):
    with pytest.raises(InvalidArgumentError, match=type(value).__name__) as caught:
        return_arguments(**{parameter: value})
    assert caught.value.parameter == parameter


def test_only_given_options_are_rejected():
    with pytest.raises(UnusedOptionError, match="--min-score and --draw") as caught:
        reject_unused_options("here", out=None, smooth=False, set=[], min_score=0, draw="found")
    assert caught.value.parameters == ("min_score", "draw")
