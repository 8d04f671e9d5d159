"""Time-weighted means of one series, over windows that end at its newest sample."""

import math
from array import array
from bisect import bisect_right

from gpuhpa_common.catalogue import LONGEST_WINDOW, WINDOWS
from gpuhpa_common.frame import Mean, Series

# A sample that comes this many periods after the last is merely late. Any later, there is a gap.
_LATENESS = 2.0
# Old samples are dropped in batches, once they reach this many seconds past the longest window.
_TRIM_SLACK = 30.0


class Track:
    """Samples as disjoint intervals, with running totals so that any mean costs one search."""

    def __init__(self, shortest_window: float = 0.0) -> None:
        """Samples that are far apart cannot fill a short window, so it is stretched to this."""
        self._shortest_window = shortest_window
        self._starts = array("d")
        self._ends = array("d")
        self._values = array("d")
        # Totals up to and including each interval: of value × seconds, and of seconds.
        self._areas = array("d")
        self._seconds = array("d")
        self._accounted_until = -math.inf

    def __len__(self) -> int:
        return len(self._ends)

    @property
    def newest(self) -> float:
        return self._ends[-1] if self._ends else -math.inf

    def add(self, value: float, time: float, period: float) -> float:
        """Returns the seconds that the sample newly accounts for: 0 for a repeat."""
        elapsed = time - self._accounted_until
        if elapsed <= 0 or period <= 0:
            return 0.0
        start = self._accounted_until if elapsed <= _LATENESS * period else time - period
        self._accounted_until = time
        self._append(start, time, value)
        if time - self._ends[0] > LONGEST_WINDOW + _TRIM_SLACK:
            self._forget_before(time - LONGEST_WINDOW)
        return time - start

    def skip(self, time: float) -> None:
        """Leaves the time up to a discarded sample uncovered, whatever comes next."""
        self._accounted_until = max(self._accounted_until, time)

    def mean(self, window: int, since: float = -math.inf) -> Mean | None:
        """None if no sample ends after `since`."""
        newest = self.newest
        if newest <= since:
            return None
        opening = max(newest - max(window, self._shortest_window), since)
        first = bisect_right(self._ends, opening)
        start = max(self._starts[first], opening)
        head = self._ends[first] - start
        covered = head + (self._seconds[-1] - self._seconds[first])
        area = head * self._values[first] + (self._areas[-1] - self._areas[first])
        # Without rounding, a steady 100 can come out a hair above the plausible range.
        return Mean(window, round(area / covered, 4), round(covered, 4), round(newest - start, 4))

    def series(self, now: float, since: float = -math.inf) -> Series | None:
        """Every window's mean. None if there is no sample after `since` or in the last window."""
        if self.newest <= max(since, now - LONGEST_WINDOW):
            return None
        means = [mean for window in WINDOWS.values() if (mean := self.mean(window, since))]
        return Series(max(0.0, now - self.newest), means)

    def first_above_zero(self, since: float) -> float | None:
        """When the first such sample began, counting only those that end after `since`."""
        for position in range(bisect_right(self._ends, since), len(self)):
            if self._values[position] > 0:
                return max(self._starts[position], since)
        return None

    def _append(self, start: float, end: float, value: float) -> None:
        area, seconds = (self._areas[-1], self._seconds[-1]) if self._ends else (0.0, 0.0)
        self._starts.append(start)
        self._ends.append(end)
        self._values.append(value)
        self._areas.append(area + value * (end - start))
        self._seconds.append(seconds + (end - start))

    def _forget_before(self, time: float) -> None:
        count = bisect_right(self._ends, time)
        # Totals restart from zero, or they would lose precision over months.
        for totals in (self._areas, self._seconds):
            base = totals[count - 1]
            totals[:] = array("d", (total - base for total in totals[count:]))
        for column in (self._starts, self._ends, self._values):
            del column[:count]
