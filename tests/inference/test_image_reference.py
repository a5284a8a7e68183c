"""`Detections.draw` finds the input image again, and results do not retain it."""

import weakref

import numpy as np
import pytest
from PIL import Image

from support.files import encode_image
from support.predictions import STACK_PAGES, load_shared_model

ARRAYS = [np.asarray(page) for page in STACK_PAGES]


@pytest.fixture
def model(trained):
    return load_shared_model(trained.model)


def test_draw_uses_the_base_of_a_view_while_it_exists(model):
    expected = [model(array).draw(array) for array in ARRAYS]
    bgr_frames = [array[..., ::-1].copy() for array in ARRAYS]
    results = [model(frame[..., ::-1]) for frame in bgr_frames]
    assert [detections.draw() for detections in results] == expected
    batch = np.stack(ARRAYS)
    assert [detections.draw() for detections in model(batch)] == expected


@pytest.mark.parametrize("convert", [np.copy, Image.fromarray, lambda array: encode_image(Image.fromarray(array))])
def test_draw_uses_a_temporary_image(model, convert):
    expected = model(ARRAYS[0]).draw(ARRAYS[0])
    assert model(convert(ARRAYS[0])).draw() == expected


def test_results_retain_at_most_the_latest_image(model, capsys):
    frames = [array.copy() for array in ARRAYS]
    references = [weakref.ref(frame) for frame in frames]
    results = [model(frame[..., ::-1]) for frame in frames]
    del frames
    assert [reference() is not None for reference in references] == [False, False, True]
    results[0].draw()
    assert "`draw`" in capsys.readouterr().err
    del results
    assert references[-1]() is None
