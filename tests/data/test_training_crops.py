"""The crops that training cuts out of large images once, and their cache."""

import numpy as np
import pytest
from PIL import Image

from muntin.data import Dataset, LabelledImage, Sample
from muntin.data.crops import extract_training_crops
from muntin.data.sample_sources import CachedCropSource
from support.structures import make_objects, make_task


@pytest.fixture(scope="module")
def sample():
    """A grey image with two small white objects, a large one, and a black spot that is not labelled."""
    pixels = np.full((1500, 2000, 3), 100, np.uint8)
    boxes = [[3, 3, 13, 13], [1000, 700, 1010, 710], [1400, 100, 1900, 500]]
    for x1, y1, x2, y2 in boxes:
        pixels[y1:y2, x1:x2] = 255
    pixels[1200:1210, 300:310] = 0
    return Sample(pixels, make_objects(boxes))


@pytest.mark.parametrize("scale", [1, 0.6])
def test_crops_show_every_object_and_the_hard_negatives(sample, scale):
    rng = np.random.default_rng(0)
    crops = extract_training_crops(sample, make_task(), rng, scale=scale, side=128, object_side=10)
    for crop, expected_side in zip(crops[:3], [10 * scale, 10 * scale, 0.6 * 128], strict=True):
        ys, xs = (crop.pixels[..., 0] > 177).nonzero()
        np.testing.assert_allclose(crop.objects.boxes, [[xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]], atol=0.6)
        assert crop.objects.sizes.max() == pytest.approx(expected_side, abs=0.2)
    assert any(crop.pixels.min() < 10 and not len(crop.objects) for crop in crops)
    assert {crop.size for crop in crops} == {(128, 128)}


def test_crops_beyond_the_cache_are_identical_and_half_show_objects(sample, tmp_path, monkeypatch):
    Image.fromarray(sample.pixels).save(tmp_path / "a.png", compress_level=1)
    dataset = Dataset([LabelledImage(tmp_path / "a.png", (2000, 1500), sample.objects)], make_task())
    in_memory = CachedCropSource(dataset, 1, 128, seed=0)
    monkeypatch.setattr("muntin.data.sample_sources.CACHE_BYTES", 60_000)
    on_disk = CachedCropSource(dataset, 1, 128, seed=0)
    indices = range(len(in_memory.sizes))
    for index in indices:
        np.testing.assert_array_equal(on_disk[index].pixels, in_memory[index].pixels)
    assert np.mean([not in_memory[index].objects.ignored.all() for index in indices]) >= 0.5
