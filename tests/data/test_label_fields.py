"""The validation of the fields that a reader gives to `Labels`."""

import numpy as np
import pytest

from muntin import MuntinError
from muntin.data import Labels, Sheet


@pytest.mark.parametrize(
    ("kinds", "second_fields", "pattern"),
    [
        ({"arrow": "vector"}, None, r"a\.txt.*object 2.*`arrow`"),
        ({"arrow": "vector"}, {"arrow": (1, 2, 3)}, r"object 2.*\[2\]"),
        ({"arrow": "vector"}, {"arrow": (1, np.nan)}, "object 2.*finite"),
        ({}, {"arrow": (1, 2)}, "`arrow`.*`Labels.fields`"),
    ],
    ids=["missing", "wrong_shape", "not_finite", "undeclared"],
)
def test_invalid_field_is_rejected(tmp_path, kinds, second_fields, pattern):
    labels = Labels(tmp_path)
    labels.fields = kinds
    sheet = labels.add(Sheet(tmp_path / "a.txt", ["a.png"], path=tmp_path / "a.png"))
    sheet.add("thing", (0, 0, 5, 5), fields={"arrow": (1, 2)})
    sheet.add("thing", (0, 0, 5, 5), fields=second_fields)
    with pytest.raises(MuntinError, match=pattern):
        labels.dataset()
