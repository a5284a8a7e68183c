"""How `Detections` show in a console and in a notebook."""

import pickle
from io import BytesIO

import numpy as np
from PIL import Image

import muntin
from support.blobs import draw_blob_image

DISC_PIXEL = (120, 130)


def test_detections_display_image_without_keeping_it_alive(trained, tmp_path):
    image = draw_blob_image([(0, 30, 40, 15), (1, 90, 50, 15)])
    image.save(tmp_path / "a.png")
    pixels = np.array(image)
    model = muntin.load(trained.model)
    from_path = model(tmp_path / "a.png")
    from_array = model(pixels)
    assert repr(from_path[from_path.labels == 0]).startswith("Detections: 1 disc, with landmarks\n  disc 0.")
    assert from_path._repr_png_() == from_array._repr_png_()
    assert Image.open(BytesIO(from_path._repr_png_())).getpixel(DISC_PIXEL) == (230, 60, 40)
    model(tmp_path / "a.png")  # A thread keeps its most recent in-memory image until its next call.
    del pixels
    for without_image in (from_array, pickle.loads(pickle.dumps(from_path))):
        assert without_image.draw().getpixel(DISC_PIXEL) == (128, 128, 128)
