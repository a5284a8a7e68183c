import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from muntin.model import Canvas
from muntin.model.letterbox import letterbox_image
from support.networks import create_noise_image


def resize_image(pixels, width, height):
    size = torch.tensor([width, height])
    return letterbox_image(pixels, Canvas.single_view(size, size))[0].permute(1, 2, 0)


@given(source_size=st.tuples(*[st.integers(1, 300)] * 2), target_size=st.tuples(*[st.integers(1, 90)] * 2))
def test_letterbox_is_within_rounding_of_pillow_which_training_uses(source_size, target_size):
    pixels = create_noise_image(*source_size)
    expected = Image.fromarray(pixels.numpy()).resize(target_size, Image.Resampling.BILINEAR)
    errors = resize_image(pixels, *target_size).numpy() - np.asarray(expected)
    assert np.abs(errors).mean() < (1 if max(source_size) < 10 * min(target_size) else 6)
    assert abs(errors.mean()) < 0.2 or errors.size < 3000


def test_letterbox_antialiases_one_pixel_stripes():
    stripes = torch.tensor([0, 255], dtype=torch.uint8).repeat(165)[:, None, None].expand(330, 9, 3)
    assert (resize_image(stripes, 3, 100)[1:-1] - 127.5).abs().max() < 12
