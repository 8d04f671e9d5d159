"""How a synchronous training job gets on. The replay and the cross-check share this model."""

import math
from collections import deque

from gpuhpa_sandbox.experiment.scenario import JobSpec

# More than any metric window can span.
_BUSY_SPANS_KEPT = 64


class Progress:
    """Work is in GPU-seconds at perfect scaling."""

    def __init__(self, spec: JobSpec, goal: float, quorum: int) -> None:
        self.work = 0.0
        self.started_at: float | None = None
        self.finished_at: float | None = None
        self._spec = spec
        self._goal = goal
        self._quorum = quorum
        self._workers = 0
        self._now = 0.0
        self._idle_until = 0.0
        self._until_checkpoint = spec.checkpoint_every
        self._saved = 0.0
        self._saving_until = math.inf
        self._busy: deque[tuple[float, float]] = deque(maxlen=_BUSY_SPANS_KEPT)

    def regroup(self, now: float, workers: int, *, preempted: bool) -> None:
        """The set of running workers changed. Only a preemption loses what is in memory."""
        self.advance(now)
        if self.finished_at is not None:
            return
        self._workers = workers
        if preempted:
            self.work, self._saving_until = self._saved, math.inf
            self._idle_until, self._until_checkpoint = now, self._spec.checkpoint_every
        self._idle_until = max(self._idle_until, now + self._spec.stall)
        if self.started_at is None and workers >= self._quorum:
            self.started_at = now

    def advance(self, now: float) -> None:
        while True:
            if self._saving_until <= now:
                self._saved, self._saving_until = self.work, math.inf
            start = max(self._now, self._idle_until)
            if start >= now or not self._can_train:
                self._now = max(self._now, now)
                return
            self._train(start, now)

    @property
    def is_busy(self) -> bool:
        return self._can_train and self._now >= self._idle_until

    def busy_share(self, start: float, end: float) -> float:
        busy = 0.0
        for since, until in reversed(self._busy):
            if until <= start:
                break
            busy += min(until, end) - max(since, start)
        return busy / (end - start)

    def first_busy_after(self, time: float) -> float | None:
        return next((max(since, time) for since, until in self._busy if until > time), None)

    @property
    def _can_train(self) -> bool:
        return self._workers >= self._quorum and self.finished_at is None

    def _train(self, start: float, now: float) -> None:
        spec, workers = self._spec, self._workers
        rate = workers * spec.gpus_per_worker / (1 + spec.serial_fraction * (workers - 1))
        to_finish = (self._goal - self.work) / rate
        span = min(now - start, self._until_checkpoint, to_finish)
        self._now = end = now if span == now - start else start + span
        self.work += rate * span
        self._until_checkpoint -= span
        continued = self._busy and self._busy[-1][1] == start
        self._busy.append((self._busy.pop()[0] if continued else start, end))
        if span == to_finish:
            self.finished_at = end
        elif self._until_checkpoint <= 0:
            self._idle_until = self._saving_until = end + spec.checkpoint_takes
            self._until_checkpoint = spec.checkpoint_every
