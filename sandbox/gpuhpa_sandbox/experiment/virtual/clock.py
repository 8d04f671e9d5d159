"""Virtual time."""

import heapq
import itertools
from collections.abc import Callable

Action = Callable[[], object]


class Clock:
    def __init__(self) -> None:
        self.now = 0.0
        self._queue: list[tuple[float, int, Action]] = []
        self._serials = itertools.count()

    def after(self, delay: float, action: Action) -> None:
        heapq.heappush(self._queue, (self.now + delay, next(self._serials), action))

    def repeat(self, period: float, action: Callable[[], bool], first_after: float = 0.0) -> None:
        """For as long as `action` returns true."""

        def step() -> None:
            if action():
                self.after(period, step)

        self.after(first_after, step)

    def run_until(self, is_done: Callable[[], bool]) -> None:
        while self._queue and not is_done():
            self.now, _, action = heapq.heappop(self._queue)
            action()
