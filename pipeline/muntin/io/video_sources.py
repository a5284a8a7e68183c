"""Recognising video files, cameras and network streams by name, without importing the decoder."""

import re
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from muntin.io.directories import get_suffix
from muntin.utils.errors import InvalidArgumentError
from muntin.utils.types import PathLike
from muntin.utils.urls import StreamUrl, redact_credentials

VIDEO_SUFFIXES = {".3gp", ".asf", ".avi", ".flv", ".h264", ".m2ts", ".m4v", ".mjpeg", ".mkv", ".mov", ".mp4"}
VIDEO_SUFFIXES |= {".mpeg", ".mpg", ".mts", ".ogv", ".ts", ".webm", ".wmv"}
DEFAULT_FPS = Fraction(30)
CAMERA_DRIVERS = {
    "darwin": ("avfoundation", "{}"),
    "linux": ("v4l2", "/dev/video{}"),
    "win32": ("dshow", "video={}"),
}
"""For each platform, FFmpeg's input device and the template of a camera's address. Other platforms use Linux's."""


class VideoFrame(NamedTuple):
    """One upright frame of a video, or one page of a stack."""

    number: int
    timestamp: float | None
    """Seconds since the first frame."""
    pixels: NDArray[Any]
    """uint8 [H, W, 3], or with a `bit_depth` over 8 the stored levels as uint16 [H, W] or [H, W, 3]."""
    fps: Fraction = DEFAULT_FPS
    """The video's average frame rate."""
    sample_aspect_ratio: Fraction = Fraction(1)
    """The displayed width of a pixel over its height."""
    bit_depth: int = 8


@dataclass(frozen=True)
class VideoSource:
    """A video file, a camera or a network stream."""

    path: Path = field(compare=False)
    """The name in results and messages. It holds no credentials."""
    address: str
    """What FFmpeg opens. It may hold credentials."""
    driver: str | None = None
    """FFmpeg's input device, for a camera."""
    name_suffix: str = field(default="", compare=False)
    """Distinguishes the `name` of several streams."""

    @property
    def is_network_stream(self) -> bool:
        return isinstance(self.path, StreamUrl)

    @property
    def may_be_live(self) -> bool:
        """Whether this is a camera or a network stream. Only the server's response shows whether a stream is live."""
        return bool(self.driver) or self.is_network_stream

    @property
    def name(self) -> str:
        """The stem of this source's output files."""
        if self.driver:
            return "camera" + self.name_suffix
        return ("stream" if self.is_network_stream else self.path.stem) + self.name_suffix

    def __repr__(self) -> str:
        return f"VideoSource({self.path})"  # The generated one would show the credentials in `address`.


def parse_stream_source(name: PathLike) -> VideoSource | None:
    """Return the network stream that `name` denotes, or None if it is no URL. An unsupported scheme is an error."""
    if not isinstance(name, str):
        return None
    match = re.match(r"(\w\w+)://", name)
    if not match:
        return None
    scheme = match[1]
    if scheme.lower() not in ("rtsp", "rtsps", "http", "https"):
        message = f"A stream's URL must start with rtsp, rtsps, http or https, got {scheme}."
        raise InvalidArgumentError(message, parameter="inputs")
    escaped_url = "%20".join(name.split())  # Redaction would stop at whitespace.
    return VideoSource(StreamUrl(redact_credentials(escaped_url)), name)


def parse_camera_source(name: PathLike) -> VideoSource | None:
    """Return the camera that `name` denotes, as in camera:0, /dev/video0 or 0, unless a file has that name."""
    path = Path(name)
    match = re.fullmatch(r"camera:(.+)|/dev/video(\d+)|(\d+)", str(name))
    if not match or path.is_file() or path.is_dir():
        return None
    camera_id = match[1] or match[2] or match[3]
    driver, address_template = CAMERA_DRIVERS.get(sys.platform, CAMERA_DRIVERS["linux"])
    return VideoSource(path, address_template.format(camera_id), driver)


def parse_video_file(path: str) -> VideoSource | None:
    """Return the video file at `path`, or None unless its suffix is one of `VIDEO_SUFFIXES`."""
    return VideoSource(Path(path), f"file:{path}") if get_suffix(path) in VIDEO_SUFFIXES else None


def number_streams[Other](sources: Sequence[Other | VideoSource]) -> list[Other | VideoSource]:
    """Return `sources` with a distinct `name` for each network stream, if there are several.

    Streams whose URLs differ only in their redacted parts also get a distinct `path`.
    """
    streams = dict.fromkeys(
        source for source in sources if isinstance(source, VideoSource) and source.is_network_stream
    )
    if len(streams) < 2:
        return list(sources)
    path_counts = Counter(stream.path for stream in streams)
    numbered_streams: dict[VideoSource, VideoSource] = {}
    for number, stream in enumerate(streams, 1):
        path = StreamUrl(f"{stream.path} ({number})") if path_counts[stream.path] > 1 else stream.path
        numbered_streams[stream] = replace(stream, path=path, name_suffix=f"-{number}")
    return [numbered_streams.get(source, source) if isinstance(source, VideoSource) else source for source in sources]
