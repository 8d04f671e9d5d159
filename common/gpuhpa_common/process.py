"""What every long-running command needs: logs, the event loop and a clean stop."""

import asyncio
import logging
import signal
import sys
from collections.abc import Awaitable, Callable

import uvloop

log = logging.getLogger(__name__)


class StartupError(Exception):
    """A mistake that the user must fix. It is reported in one line, with no traceback."""


def run_until_stopped(main: Callable[[asyncio.Event], Awaitable[None]]) -> None:
    """Runs `main`, which should return once the event that it is given is set by a signal."""
    logging.basicConfig(
        level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s", stream=sys.stderr
    )

    async def run() -> None:
        stop = asyncio.Event()
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(signal_number, stop.set)
        await main(stop)

    try:
        uvloop.run(run())
    except* StartupError as errors:
        first: BaseException = errors
        while isinstance(first, BaseExceptionGroup):
            first = first.exceptions[0]
        log.error("%s", first)
        raise SystemExit(2) from None


def describe_error(error: BaseException) -> str:
    """One line for a log or a message. Timeouts have no text of their own."""
    if isinstance(error, TimeoutError):
        return "timed out"
    return " ".join(str(error).split()) or type(error).__name__


class ProblemLog:
    """Logs a lasting problem once, and its end once, however often it is retried."""

    def __init__(self, logger: logging.Logger, subject: str) -> None:
        self._logger = logger
        self._subject = subject
        self.current: str | None = None

    def report(self, problem: str) -> None:
        if problem != self.current:
            self._logger.warning("%s: %s", self._subject, problem)
        self.current = problem

    def clear(self) -> None:
        if self.current is not None:
            self._logger.info("%s: recovered", self._subject)
        self.current = None
