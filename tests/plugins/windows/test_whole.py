import pytest
import torch

from support.networks import assemble_detector
from support.structures import make_task


@pytest.mark.parametrize(
    ("size", "scaled_size", "padded_size"),
    [([640, 480], [64, 48], [64, 48]), ([33, 97], [22, 64], [22, 64]), ([9000, 2], [64, 1], [64, 14])],
)
def test_whole_scales_the_long_side_and_pads(size, scaled_size, padded_size):
    window = assemble_detector("window", make_task(), {"predict.window": "whole"}).window
    (canvas,) = window(torch.tensor(size))
    assert canvas.scaled_size.tolist() == scaled_size
    assert canvas.padded_size.tolist() == padded_size
