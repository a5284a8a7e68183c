"""Deriving strictly increasing timestamps from a video's stored ones, which may be missing, repeated or restarted."""

from fractions import Fraction

_MAX_GAP_SECONDS = 3600  # In a format that allows discontinuities, a longer gap is another clock or a wraparound.


class Timeline:
    """The clock of one video. After a discontinuity, it continues one frame interval later, at the stored intervals.

    Args:
        fps: The frame rate, which gives the interval wherever a stored timestamp is missing or unusable.
        allows_discontinuities: Whether the container format permits its clock to jump, as MPEG-TS does.
    """

    def __init__(self, fps: Fraction, allows_discontinuities: bool) -> None:
        self._frame_interval = 1 / fps
        self._max_gap = _MAX_GAP_SECONDS if allows_discontinuities else float("inf")
        self._timestamp: Fraction | None = None
        self._offset: Fraction | None = None
        self._previous_offset: Fraction | None = None
        self.discontinuity_count = 0

    def advance(self, stored_seconds: Fraction | None) -> float:
        """Return the next frame's seconds since the first frame. `stored_seconds` is its time in the file, if any."""
        timestamp = Fraction(0) if self._timestamp is None else self._timestamp + self._frame_interval
        if stored_seconds is not None:
            timestamp = self._convert_stored_time(stored_seconds, timestamp)
        self._timestamp = timestamp
        return round(float(timestamp), 6)

    def _convert_stored_time(self, stored_seconds: Fraction, fallback: Fraction) -> Fraction:
        """Return `stored_seconds` plus the clock's offset. At a discontinuity, reset the offset to give `fallback`."""
        # The offset before a discontinuity is tried once more, so that one wrong value does not shift all later ones.
        offsets = [offset for offset in (self._previous_offset, self._offset) if offset is not None]
        self._previous_offset = None
        for offset in offsets:
            timestamp = stored_seconds + offset
            if 0 < timestamp - (self._timestamp or 0) <= self._max_gap:
                self._offset = offset
                return timestamp
        if offsets:
            self.discontinuity_count += 1
        self._previous_offset = self._offset
        self._offset = fallback - stored_seconds
        return fallback
