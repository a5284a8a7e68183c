"""Reading an RTSP or HTTP URL: a recording once, and a live stream at its newest frame, with reconnection."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from threading import Condition, Event, Thread

import av
from av.container import InputContainer

from muntin.io.connections import connect_to_stream, diagnose_connection_error, is_recording
from muntin.io.video import VideoReader
from muntin.io.video_errors import RangeRequestError, StreamEndedError
from muntin.io.video_sources import VideoFrame, VideoSource
from muntin.utils.console import log_message
from muntin.utils.errors import MuntinError

_RETRY_INTERVAL_SECONDS = 0.5
_JOIN_TIMEOUT_SECONDS = 1
_MIN_FRAME_INTERVAL_SECONDS = 1e-4  # Frames that arrive together get distinct timestamps, even from a coarse clock.


class LiveStreamReader:
    """An iterable over the newest frames of a live stream. A thread decodes every frame, and drops the stale ones.

    A frame's `number` counts the dropped frames too, and its `timestamp` is its time of arrival.

    Args:
        container: The first connection to `source`.
        source: The stream, to which the thread reconnects after a disconnection.
        reconnect_seconds: For how long to retry after the last frame.
        stop: Iteration ends once this is set.
    """

    header_frame_count = 0
    estimated_frame_count = 0

    def __init__(self, container: InputContainer, source: VideoSource, reconnect_seconds: float, stop: Event) -> None:
        self._source = source
        self._reconnect_seconds = reconnect_seconds
        self._stop = stop
        self.fps = VideoReader(container, source, is_live=True).fps
        self._newest_frame: VideoFrame | None = None
        self._frame_available = Condition()
        self._closed = Event()
        self._is_single_image = False
        self._received_count = 0
        self._dropped_count = 0
        self._start_time = 0.0
        self._timestamp = 0.0
        self._thread = Thread(target=self._receive_frames, args=[container], daemon=True)
        self._thread.start()

    def __iter__(self) -> Iterator[VideoFrame]:
        """Yield the newest frame on each request. Raise `StreamEndedError` once reconnection has timed out."""
        while not self._stop.is_set():
            with self._frame_available:
                self._frame_available.wait_for(lambda: self._newest_frame, _RETRY_INTERVAL_SECONDS)
                frame = self._newest_frame
                self._newest_frame = None
            if frame:
                yield frame
            elif not (self._thread.is_alive() or self._newest_frame):
                if self._is_single_image:
                    return
                message = f"ended, and no reconnection succeeded within {self._reconnect_seconds:g} seconds."
                raise StreamEndedError(message, path=self._source.path)

    def close(self) -> None:
        """Stop the decoding thread, and log how many frames were dropped."""
        self._closed.set()
        self._thread.join(_JOIN_TIMEOUT_SECONDS)
        if self._dropped_count:
            log_message(
                f"{self._source.path}: {self._dropped_count} of {self._received_count} frames were dropped, "
                "because they arrived faster than they were processed."
            )

    def _receive_frames(self, container: InputContainer | None) -> None:
        """Publish the frames of `container`, and then those of new connections, until closed or timed out."""
        last_active_time = time.monotonic()
        while True:
            previous_count = self._received_count
            with suppress(av.FFmpegError, MuntinError), container or connect_to_stream(self._source) as connection:
                for frame in VideoReader(connection, self._source, is_live=True):
                    if self._closed.is_set():
                        return
                    self._publish_frame(frame)
                # A JPEG without a Content-Length is known to be one image only once its response has ended.
                self._is_single_image = self._received_count == 1 and connection.format.name in ("jpeg_pipe", "mjpeg")
            if self._is_single_image:
                return
            if self._received_count > previous_count:
                last_active_time = time.monotonic()
                suffix = " Reconnecting." if self._reconnect_seconds else ""
                log_message(f"{self._source.path}: the connection has ended.{suffix}")
            is_closed = self._closed.wait(_RETRY_INTERVAL_SECONDS)
            if is_closed or time.monotonic() - last_active_time > self._reconnect_seconds:
                return
            container = None

    def _publish_frame(self, frame: VideoFrame) -> None:
        """Make `frame` the newest, with its time of arrival as the timestamp."""
        if self._received_count:
            self._timestamp = max(time.monotonic() - self._start_time, self._timestamp + _MIN_FRAME_INTERVAL_SECONDS)
        else:
            self._start_time = time.monotonic()
        with self._frame_available:
            if self._newest_frame is not None:
                self._dropped_count += 1
            self._newest_frame = frame._replace(number=self._received_count, timestamp=round(self._timestamp, 6))
            self._received_count += 1
            self._frame_available.notify()


class _RecordingReader(VideoReader):
    """A reader of a finite file at a URL, which diagnoses an MP4 that needs range requests."""

    def __iter__(self) -> Iterator[VideoFrame]:
        has_frames = False
        try:
            for frame in super().__iter__():
                has_frames = True
                yield frame
        except av.FFmpegError, MuntinError:
            if has_frames or not self._container.format.name.startswith("mov"):
                raise
            raise RangeRequestError(
                "is an MP4 whose frames cannot be read. Its index is probably at the end, and the server does not "
                "support range requests. Download the file, or move the index to the start with "
                "`ffmpeg -i IN.mp4 -c copy -movflags +faststart OUT.mp4`.",
                path=self._path,
            ) from None


@contextmanager
def open_stream(source: VideoSource, reconnect_seconds: float, stop: Event) -> Iterator[LiveStreamReader | VideoReader]:
    """Connect to `source`, and yield a reader of every frame of a recording or of the newest of a live stream.

    `reconnect_seconds` and `stop` apply only to a live stream. See `LiveStreamReader`.
    """
    try:
        container = connect_to_stream(source)
        if is_recording(container) or not container.streams.video:
            with container:
                yield _RecordingReader(container, source, is_live=False)
            return
    except av.FFmpegError as error:
        raise diagnose_connection_error(source, error) from None  # FFmpeg's message holds the URL's credentials.
    with closing(LiveStreamReader(container, source, reconnect_seconds, stop)) as reader:
        yield reader
