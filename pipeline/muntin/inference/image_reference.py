"""Weak references from `Detections` to their image, so that a list of results does not retain every image."""

import os
import threading
import weakref
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from muntin.io.images import ImageSource, Pixels, read_image
from muntin.io.pixel_mapping import PixelMapping

_thread_state = threading.local()


class ImageReference:
    """A reference to `image`, which a call decodes again with `mapping`.

    The reference to an image in memory is weak, except for each thread's most recent one. A temporary, as in
    `model(convert(frame)).draw()`, therefore lives until the model's next call.
    """

    def __init__(self, image: ImageSource, mapping: PixelMapping) -> None:
        self._mapping = mapping
        self._get_source: Callable[[], Any]
        retained_image: object = image
        if isinstance(image, str | os.PathLike):
            self._get_source = partial(Path, image)
        elif isinstance(image, bytes):
            retained_image = memoryview(image)  # Unlike bytes, it supports weak references.
            self._get_source = weakref.ref(retained_image)
        elif isinstance(image, np.ndarray):
            self._get_source = _create_array_reference(image)
        else:
            self._get_source = weakref.ref(image)
        # This strong reference is released with `self`, with the thread, or by the thread's next image.
        _thread_state.retained_images = weakref.WeakKeyDictionary({self: retained_image})

    def __call__(self) -> Pixels | None:
        """Return the image's uint8 [H, W, 3] pixels, or None if the image has been freed."""
        source = self._get_source()
        if source is None:
            return None
        return read_image(bytes(source) if isinstance(source, memoryview) else source, self._mapping)


def _create_array_reference(array: NDArray[Any]) -> Callable[[], NDArray[Any] | None]:
    """Return a weak reference to `array`. For a view such as `frame[..., ::-1]`, it lives as long as the base array."""
    base = array.base
    if not (isinstance(base, np.ndarray) and base.flags.c_contiguous):
        return weakref.ref(array)
    get_base = weakref.ref(base)
    offset = array.ctypes.data - base.ctypes.data
    shape, dtype, strides = array.shape, array.dtype, array.strides

    def rebuild_view() -> NDArray[Any] | None:
        buffer = get_base()
        return None if buffer is None else np.ndarray(shape, dtype, buffer, offset, strides)

    return rebuild_view
