"""The conformance checks of a head that has an image map."""

import pytest

from muntin.testing import LawError, laws
from support.occupancy_head import Occupancy


class WrongStride(Occupancy):
    def compute_image_map(self, maps):
        return super().compute_image_map(maps)[..., ::2, ::2]


class IgnoresRegion(Occupancy):
    def decode_image_map(self, image_map, preds, anchors, fields):
        return super().decode_image_map(self.locate_image_map(image_map.values), preds, anchors, fields)


def find_law(stage, name):
    return next(law for law in laws(stage) if law.__name__.startswith(name))


@pytest.mark.parametrize("name", ["shapes", "decoding", "targets", "finite", "overfits"])
def test_image_map_head_conforms(name):
    find_law(Occupancy, name)()


@pytest.mark.parametrize(
    ("stage", "name", "pattern"),
    [(WrongStride, "shapes", "`image_map_stride`"), (IgnoresRegion, "decoding", "`occupancy` from `decode_image_map`")],
)
def test_faulty_image_map_head_fails(stage, name, pattern):
    with pytest.raises(LawError, match=pattern):
        find_law(stage, name)()
