"""Converting a decoded frame to an upright array, at its stored bit depth."""

from fractions import Fraction
from typing import Any, NamedTuple

import av
import numpy as np
from numpy.typing import NDArray


class UprightFrame(NamedTuple):
    """The fields of `VideoFrame` that follow from a frame's pixel format and display matrix."""

    pixels: NDArray[Any]
    bit_depth: int
    sample_aspect_ratio: Fraction


def convert_frame(frame: av.VideoFrame, sample_aspect_ratio: Fraction) -> UprightFrame:
    """Convert `frame` to an array, and apply its display matrix to that and to `sample_aspect_ratio`.

    Phones store frames in the sensor's orientation, with a matrix that maps (x, y) to (ax + cy, bx + dy).
    """
    pixels, bit_depth = _read_levels(frame)
    display_matrix = frame.side_data.get("DISPLAYMATRIX")
    if display_matrix is not None:
        a, b, _, c, d = np.frombuffer(bytes(display_matrix), np.int32)[:5].tolist()
        x_scale, y_scale = a, d
        if abs(b) > abs(a):
            pixels = pixels.swapaxes(0, 1)
            x_scale, y_scale = c, b
            sample_aspect_ratio = 1 / sample_aspect_ratio
        if x_scale < 0:
            pixels = pixels[:, ::-1]
        if y_scale < 0:
            pixels = pixels[::-1]
    return UprightFrame(np.ascontiguousarray(pixels), bit_depth, sample_aspect_ratio)


def _read_levels(frame: av.VideoFrame) -> tuple[NDArray[Any], int]:
    """Return the levels of `frame` and their bit depth: uint8 RGB, or uint16 grey or RGB below 2**bit_depth."""
    pixel_format = frame.format
    component_bits = [component.bits for component in pixel_format.components]
    stored_bits = sum(component_bits) if pixel_format.is_bayer else max(component_bits)
    if stored_bits <= 8:
        return frame.to_ndarray(format="rgb24"), 8
    if len(component_bits) == 1 and stored_bits <= 16:
        # The plane is read directly, because swscale would rescale its levels.
        plane = frame.planes[0]
        samples = np.frombuffer(memoryview(plane), ">u2" if pixel_format.is_big_endian else "<u2")
        return samples.reshape(frame.height, -1)[:, : frame.width].astype(np.uint16), stored_bits
    bit_depth = min(stored_bits, 16)
    return np.asarray(frame.to_ndarray(format="rgb48le"), np.uint16) >> (16 - bit_depth), bit_depth
