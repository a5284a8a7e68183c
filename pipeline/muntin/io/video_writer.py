"""Writing frames as an H.264 video that preserves their timestamps."""

from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.container import OutputContainer
from PIL import Image

from muntin.io.errors import FileWriteError
from muntin.io.files import open_new_file

_TIME_BASE = Fraction(1, 90_000)
_BT_601 = 6  # The colour space of the conversion from RGB. Without this tag, players guess it from the frame size.


class VideoWriter:
    """An H.264 encoder that writes to an open container. The video has the size of its first frame."""

    def __init__(self, container: OutputContainer, fps: Fraction, sample_aspect_ratio: Fraction) -> None:
        self._container = container
        self._last_pts = -1
        # Slower presets halve the file, but then encoding takes longer than inference.
        self._stream = container.add_stream("h264", fps, {"preset": "ultrafast", "crf": "23"})
        self._stream.codec_context.time_base = _TIME_BASE
        self._stream.codec_context.colorspace = _BT_601
        self._stream.codec_context.sample_aspect_ratio = sample_aspect_ratio

    def write_frame(self, image: Image.Image, timestamp: float) -> None:
        """Encode the RGB `image` at `timestamp` seconds, padded to an even size as chroma subsampling requires."""
        width, height = (side + side % 2 for side in image.size)
        if self._last_pts < 0:
            self._stream.codec_context.width = width
            self._stream.codec_context.height = height
        if image.size != (width, height):
            image = image.crop((0, 0, width, height))
        self._last_pts = max(self._last_pts + 1, round(timestamp / _TIME_BASE))
        frame = av.VideoFrame.from_numpy_buffer(np.asarray(image), "rgb24")
        frame.pts = self._last_pts
        frame.time_base = _TIME_BASE
        self._container.mux(self._stream.encode(frame))

    def flush(self) -> None:
        """Write the frames that the encoder still buffers."""
        self._container.mux(self._stream.encode(None))


@contextmanager
def open_video_writer(path: Path, fps: Fraction, sample_aspect_ratio: Fraction) -> Iterator[VideoWriter]:
    """Open a new MP4 file for writing. It appears at `path` only if the block ends without an exception."""
    try:
        with open_new_file(path) as file, av.open(file, "w", "mp4") as container:
            writer = VideoWriter(container, fps, sample_aspect_ratio)
            yield writer
            writer.flush()  # Not in a `finally`: muxing after a failed write crashes FFmpeg.
    except av.FFmpegError as error:
        raise FileWriteError(f"{path}: cannot be written: {error.strerror}.", path=path) from error
