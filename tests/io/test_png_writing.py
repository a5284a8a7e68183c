"""Writing PNG files of more than 8 bits."""

import av
import numpy as np

from muntin.io.png import write_png


def test_write_png_keeps_16_bit_colour(tmp_path):
    levels = np.random.default_rng(0).integers(65536, size=(5, 7, 3), dtype=np.uint16)
    write_png(levels, tmp_path / "a.png")
    with av.open(tmp_path / "a.png") as container:
        assert np.array_equal(next(container.decode(video=0)).to_ndarray(format="rgb48le"), levels)
