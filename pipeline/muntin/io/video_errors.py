"""The errors of reading a video file, a camera or a network stream.

Their messages omit the source, which the caller adds as a prefix. `path` holds it, without any credentials.
"""

from muntin.utils.errors import UnreadableImageError


class UnreadableVideoError(UnreadableImageError):
    """A video source cannot be opened, or holds no decodable frame."""


class DamagedVideoError(UnreadableVideoError):
    """Some packets of a video are corrupt. This is raised after the other frames have been read."""


class TruncatedVideoError(UnreadableVideoError):
    """A video ends long before the duration in its header."""


class CameraTimeoutError(UnreadableVideoError):
    """A camera delivered no frame within the timeout."""


class StreamEndedError(UnreadableVideoError):
    """A live stream disconnected, and no reconnection succeeded within the timeout."""


class RangeRequestError(UnreadableVideoError):
    """An MP4 file has its index at the end, and its server does not support range requests."""


class TlsHandshakeError(UnreadableVideoError):
    """The TLS handshake with a stream's server failed."""


class TlsCertificateError(UnreadableVideoError):
    """The certificate of a stream's server failed verification."""
