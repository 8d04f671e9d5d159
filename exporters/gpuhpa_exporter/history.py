"""What is remembered about one device."""

import math
from collections import Counter, defaultdict

from gpuhpa_common.catalogue import UTILIZATION, is_plausible
from gpuhpa_common.windows import Track
from gpuhpa_exporter.devices.backend import Gpu, Reading

# One failed call does not withdraw a series that was read this recently.
_BLIP_SECONDS = 3.0


class DeviceHistory:
    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self.problem: str | None = None
        self.last_read = -math.inf
        self.tracks: defaultdict[str, Track] = defaultdict(Track)
        self.busy_seconds = 0.0
        self.sampled_seconds = 0.0
        self.xids: Counter[int] = Counter()
        self.throttle_mask: int | None = None
        self._unmeasured: dict[str, str] = {}
        self._implausible: dict[str, str] = {}

    def record(self, reading: Reading, now: float) -> list[str]:
        """Returns the series of each sample that had to be discarded."""
        self.gpu, self.problem, self.last_read = reading.gpu, reading.problem, now
        self._unmeasured = dict(reading.absent)
        self.xids.update(reading.xids)
        if reading.throttle_mask is not None:
            self.throttle_mask = reading.throttle_mask
        discarded = []
        for series, value, time, period in reading.samples:
            track = self.tracks[series]
            if not is_plausible(series, value):
                track.skip(time)
                discarded.append(series)
                self._implausible[series] = _describe_implausible(value)
                continue
            self._implausible.pop(series, None)
            seconds = track.add(value, time, period)
            if series == UTILIZATION:
                self.sampled_seconds += seconds
                self.busy_seconds += seconds * value / 100
        return discarded

    def absent(self, now: float) -> dict[str, str]:
        """Series name to the reason why it is not being measured."""
        return {
            series: reason
            for series, reason in (self._implausible | self._unmeasured).items()
            if series not in self.tracks or now - self.tracks[series].newest > _BLIP_SECONDS
        }

    def live_tracks(self, now: float) -> dict[str, Track]:
        if self.problem:
            return {}
        absent = self.absent(now)
        return {series: track for series, track in self.tracks.items() if series not in absent}


def _describe_implausible(value: float) -> str:
    if math.isnan(value):
        return "its source gives a placeholder instead of a number"
    return f"the GPU reports {value:.12g}, which is out of range"
