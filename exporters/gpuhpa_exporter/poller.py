"""Repeats a blocking call on a thread of its own, so that a call that hangs stops nothing else."""

import asyncio
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from gpuhpa_common.process import describe_error
from gpuhpa_exporter.devices.backend import DeviceError

T = TypeVar("T")


def until_next_beat(interval: float, offset: float = 0.0) -> float:
    """Loops that wait for this keep in step, so a frame can follow right after the readings."""
    return interval - (time.monotonic() - offset) % interval


class Poller(Generic[T]):
    """Starts at once. `deliver` runs on the event loop, and never after `stop`."""

    def __init__(
        self,
        call: Callable[[], T],
        interval: Callable[[], float],
        deliver: Callable[[T | DeviceError], None],
    ) -> None:
        self._call = call
        self._interval = interval
        self._deliver = deliver
        self._loop = asyncio.get_running_loop()
        self._stopped = threading.Event()
        self._called_at: float | None = None
        # A daemon, because a thread that is stuck in the driver must not hold up the exit.
        threading.Thread(target=self._run, daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def blocked_for(self, now: float) -> float:
        called_at = self._called_at
        return 0.0 if called_at is None else now - called_at

    def _run(self) -> None:
        while not self._stopped.is_set():
            self._called_at = time.monotonic()
            outcome = self._attempt()
            self._called_at = None
            try:
                self._loop.call_soon_threadsafe(self._hand_over, outcome)
            except RuntimeError:  # The loop has closed.
                return
            self._stopped.wait(until_next_beat(self._interval()))

    def _attempt(self) -> T | DeviceError:
        try:
            return self._call()
        except DeviceError as error:
            return error
        except Exception as error:  # A dead thread would go unnoticed.
            message = f"unexpected {type(error).__name__}: {describe_error(error)}"
            return DeviceError(message, needs_restart=True)

    def _hand_over(self, outcome: T | DeviceError) -> None:
        if not self._stopped.is_set():
            self._deliver(outcome)
