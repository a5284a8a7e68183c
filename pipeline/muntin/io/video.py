"""Reading upright frames from a video file or a camera."""

import errno
import time
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from typing import Any

from muntin.io.timeline import Timeline
from muntin.io.video_errors import CameraTimeoutError, DamagedVideoError, TruncatedVideoError, UnreadableVideoError
from muntin.io.video_sources import DEFAULT_FPS, VideoFrame, VideoSource
from muntin.utils.console import log_message
from muntin.utils.errors import report_missing_extra

with report_missing_extra("Video"):
    import av
    from av.container import InputContainer

    from muntin.io.video_frames import convert_frame

# FFmpeg supports many more, including playlists, which would make it open other files and URLs.
ALLOWED_CONTAINERS = "asf,avi,flv,h264,jpeg_pipe,matroska,mjpeg,mov,mpeg,mpegts,mpegvideo,ogg"
_CAMERA_OPTIONS = {"avfoundation": {"framerate": "30"}}  # Few cameras support this driver's default rate.
_FORMATS_WITH_EXACT_DURATION = ("matroska", "mov")  # For other formats FFmpeg may only estimate it.
_DURATION_TOLERANCE_SECONDS = 1.0
_FORMATS_WITHOUT_PTS = ("avi", "asf")  # FFmpeg generates their pts in decoding order, which B-frames permute.
_POLL_INTERVAL_SECONDS = 0.002
_CAMERA_TIMEOUT_SECONDS = 15
_PARSER_DELAY_PACKETS = 2  # The flag of a broken MPEG-TS continuity counter comes up to this many packets early.


class VideoReader:
    """An iterable over the frames of the best video stream in an open container.

    Args:
        container: The opened `source`.
        source: Names the video in messages.
        is_live: Minimise latency instead of maximising throughput, and do not log timestamp discontinuities.
        timeout_seconds: How long to wait for a camera's next frame.
    """

    def __init__(
        self,
        container: InputContainer,
        source: VideoSource,
        *,
        is_live: bool,
        timeout_seconds: float = _CAMERA_TIMEOUT_SECONDS,
    ) -> None:
        stream = container.streams.best("video")
        if not isinstance(stream, av.VideoStream):
            raise UnreadableVideoError("holds no video.", path=source.path)
        self._container = container
        self._stream = stream
        self._path = source.path
        self._is_live = is_live
        self._timeout_seconds = timeout_seconds
        self._ends_by_disconnect = source.is_network_stream and container.format.name != "rtsp" and not container.size
        self._duration_seconds = (container.duration or 0) / av.time_base
        if not is_live:  # Frame threading would delay the newest frame.
            stream.codec_context.thread_type = "AUTO"
        self.fps = _to_fraction(stream.average_rate or stream.guessed_rate or DEFAULT_FPS)
        self.header_frame_count = stream.frames
        """The count that the header states, or 0."""
        self.estimated_frame_count = self.header_frame_count or round(self._duration_seconds * self.fps)
        """That count, or one that follows from the duration, or 0."""

    def __iter__(self) -> Iterator[VideoFrame]:
        """Yield each frame that decodes, with strictly increasing timestamps. Damage is raised after the last."""
        allows_discontinuities = bool(self._container.format.flags & av.format.Flags.ts_discont.value)
        timeline = Timeline(self.fps, allows_discontinuities)
        uses_dts = self._container.format.name in _FORMATS_WITHOUT_PTS
        time_base = self._stream.time_base
        aspect_ratio = _to_fraction(self._stream.sample_aspect_ratio or 1)
        number = None
        for number, frame in enumerate(self._decode_frames()):
            ticks = frame.dts if uses_dts else frame.pts
            stored_seconds = None if ticks is None or not time_base else ticks * _to_fraction(time_base)
            had_discontinuity = timeline.discontinuity_count > 0
            timestamp = timeline.advance(stored_seconds)
            if timeline.discontinuity_count and not (had_discontinuity or self._is_live):
                log_message(
                    f"{self._path}: has a timestamp discontinuity at frame {number}. It continues at {timestamp:g} s."
                )
            pixels, bit_depth, upright_aspect_ratio = convert_frame(frame, aspect_ratio)
            yield VideoFrame(number, timestamp, pixels, self.fps, upright_aspect_ratio, bit_depth)
        if number is None:
            raise UnreadableVideoError("holds no frame that can be decoded.", path=self._path)

    def _decode_frames(self) -> Iterator[av.VideoFrame]:
        """Yield the frames of all intact packets, and then raise an error if the video is damaged or truncated."""
        is_damaged = False
        end_seconds = 0.0
        # Concatenated MPEG-TS clips break the continuity counter as lost packets do, but a keyframe follows at once.
        keyframe_deadline: int | None = None
        packet_count = 0
        splice_count = 0
        for packet in self._read_packets():
            if packet.pts is not None and packet.time_base:
                end_seconds = max(end_seconds, float((packet.pts + (packet.duration or 0)) * packet.time_base))
            if packet.stream is not self._stream:
                continue
            packet_count += 1
            if keyframe_deadline is not None and packet.is_keyframe and packet_count <= keyframe_deadline:
                keyframe_deadline = None
                splice_count += 1
            if packet.is_corrupt:
                if self._container.format.name != "mpegts":
                    is_damaged = True
                    continue
                keyframe_deadline = keyframe_deadline or packet_count + _PARSER_DELAY_PACKETS
            try:
                yield from self._stream.decode(packet)
            except av.InvalidDataError:
                is_damaged = True
        if is_damaged or keyframe_deadline is not None:
            message = "is damaged or truncated. The frames that could be decoded were read."
            raise DamagedVideoError(message, path=self._path)
        if splice_count:
            log_message(f"{self._path}: clips were joined, or packets lost, before {splice_count} of its keyframes.")
        self._check_duration(end_seconds)

    def _check_duration(self, end_seconds: float) -> None:
        """Raise `TruncatedVideoError` if `end_seconds`, the end of the last packet, is long before the stated end."""
        has_exact_duration = self._container.format.name.startswith(_FORMATS_WITH_EXACT_DURATION)
        if has_exact_duration and 0 < end_seconds < self._duration_seconds - _DURATION_TOLERANCE_SECONDS:
            message = f"is truncated: it ends at {end_seconds:.1f} of {self._duration_seconds:.1f} seconds."
            raise TruncatedVideoError(message, path=self._path)

    def _read_packets(self) -> Iterator[av.Packet[Any]]:
        """Yield each packet, and an empty one at the end. Retry on EAGAIN, which macOS cameras raise between frames."""
        last_packet_time = time.monotonic()
        while True:
            try:
                for packet in self._container.demux():
                    yield packet
                    last_packet_time = time.monotonic()
                return
            except BlockingIOError as error:
                if time.monotonic() - last_packet_time > self._timeout_seconds:
                    message = f"delivered no frame for {self._timeout_seconds} seconds."
                    raise CameraTimeoutError(message, path=self._path) from error
                time.sleep(_POLL_INTERVAL_SECONDS)
            except av.FFmpegError as error:
                flush_packet: av.Packet[Any] = av.Packet()  # It releases the frames that the decoder still holds.
                flush_packet.stream = self._stream
                yield flush_packet
                # FFmpeg reports the regular end of an HTTP response without a length as an I/O error.
                if error.errno == errno.EIO and self._ends_by_disconnect:
                    return
                raise


@contextmanager
def open_video(source: VideoSource) -> Iterator[VideoReader]:
    """Open the video file or camera `source`. FFmpeg's errors, also while decoding, become `UnreadableVideoError`."""
    options = _CAMERA_OPTIONS.get(source.driver, {}) if source.driver else {"format_whitelist": ALLOWED_CONTAINERS}
    try:
        with av.open(source.address, format=source.driver, container_options=options) as container:
            yield VideoReader(container, source, is_live=source.may_be_live)
    except av.FFmpegError as error:
        source_type = "camera" if source.driver else "video"
        raise UnreadableVideoError(f"cannot be read as a {source_type}: {error.strerror}.", path=source.path) from error


def _to_fraction(rational: Any) -> Fraction:
    """Convert PyAV's `rational`, or anything else with a numerator and a denominator, to a `Fraction`."""
    return Fraction(rational.numerator, rational.denominator)
