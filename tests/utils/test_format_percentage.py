"""Formatting fractions as percentages."""

import pytest

from muntin.utils.formatting import format_percentage


@pytest.mark.parametrize(
    ("fraction", "expected"), [(361 / 362, "99.7%"), (0.99999, "99.9%"), (1, "100%"), (0.5, "50%")]
)
def test_format_percentage_never_rounds_up_to_100(fraction, expected):
    assert format_percentage(fraction) == expected
