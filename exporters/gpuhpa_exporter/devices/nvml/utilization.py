"""A card's utilization without gaps: from the driver's sample buffer, or else by polling."""

import math
from collections.abc import Callable, Sequence

from gpuhpa_common.catalogue import UTILIZATION
from gpuhpa_exporter.devices.backend import Sample

BUFFER_INTERVAL = 1.0
POLL_INTERVAL = 0.2
# The driver takes a sample every 1/6 to 1 s, by product.
_SHORTEST_PERIOD = 1 / 6
_LONGEST_PERIOD = 1.2
# A buffer that gives nothing for this long is not relied on until it gives something again.
_SILENCE = 1.5
_CLOCK_STEP = 0.25
# The buffer holds about 100 samples. Those stamped before a step would be misplaced.
_BUFFER_LIFETIME = 120.0


class Utilization:
    def __init__(
        self,
        read_buffer: Callable[[int], Sequence[tuple[int, int]]],
        read_current: Callable[[], int],
    ) -> None:
        """`read_buffer` gives the (timestamp, percent) pairs after a timestamp, in epoch µs."""
        self._read_buffer = read_buffer
        self._read_current = read_current
        self._cursor = 0
        self._clock_offset: float | None = None
        self._next_buffer_read = -math.inf
        self._buffer_heard_at = self._polled_at = -math.inf
        self.interval = POLL_INTERVAL

    def sample(self, now: float, wall_time: float) -> list[Sample]:
        self._watch_clock(now, wall_time)
        samples = []
        if self.interval == BUFFER_INTERVAL or now >= self._next_buffer_read:
            self._next_buffer_read = now + BUFFER_INTERVAL
            samples = self._drain(now, wall_time)
        if samples:
            self._buffer_heard_at = now
        if now - self._buffer_heard_at <= _SILENCE:
            self.interval = BUFFER_INTERVAL
            return [sample for sample in samples if sample.time > self._polled_at]
        self.interval, self._polled_at = POLL_INTERVAL, now
        return [Sample(UTILIZATION, self._read_current(), now, POLL_INTERVAL)]

    def _watch_clock(self, now: float, wall_time: float) -> None:
        offset = wall_time - now
        if self._clock_offset is None:
            self._cursor = _microseconds(wall_time - _LONGEST_PERIOD)
        elif abs(offset - self._clock_offset) > _CLOCK_STEP:
            self._next_buffer_read = now + _BUFFER_LIFETIME
            self._cursor = _microseconds(wall_time + _BUFFER_LIFETIME)
            self._buffer_heard_at = -math.inf
            self.interval = POLL_INTERVAL
        self._clock_offset = offset

    def _drain(self, now: float, wall_time: float) -> list[Sample]:
        samples = []
        for timestamp, percent in sorted(self._read_buffer(self._cursor)):
            # One from the future is garbage, or was taken during this call and comes again.
            if self._cursor < timestamp <= _microseconds(wall_time):
                elapsed = (timestamp - self._cursor) / 1e6
                period = elapsed if elapsed <= _LONGEST_PERIOD else _SHORTEST_PERIOD
                time = now - (wall_time - timestamp / 1e6)
                samples.append(Sample(UTILIZATION, percent, time, period))
                self._cursor = timestamp
        return samples


def _microseconds(seconds: float) -> int:
    return int(seconds * 1e6)
