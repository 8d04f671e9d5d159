"""The loops that keep the simulation going."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any

from gpuhpa_common.kube.client import KubeError
from gpuhpa_common.process import ProblemLog

log = logging.getLogger(__name__)

_RETRY_SECONDS = 0.5


class Background:
    """Unlike a TaskGroup, it can be closed by another task than the one that opened it."""

    def __init__(self) -> None:
        self._tasks: list[asyncio.Task[None]] = []

    def spawn(self, loop: Coroutine[Any, Any, None]) -> None:
        self._tasks.append(asyncio.create_task(loop))

    def raise_if_failed(self) -> None:
        for task in self._tasks:
            if task.done():
                task.result()

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)


async def reconcile_forever(
    subject: str, changed: asyncio.Event, plan: Callable[[], Iterable[Awaitable[object]]]
) -> None:
    """After each change, makes all the API calls that `plan` gives; plans again if one fails."""
    problems = ProblemLog(log, subject)
    while True:
        await changed.wait()
        changed.clear()
        errors = [error for error in await asyncio.gather(*map(_attempt, plan())) if error]
        if lasting := [error for error in errors if not _is_race(error)]:
            problems.report(lasting[0].message)
        else:
            problems.clear()
        if errors:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), _RETRY_SECONDS)
            changed.set()


async def _attempt(call: Awaitable[object]) -> KubeError | None:
    try:
        await call
    except KubeError as error:
        return error
    return None


def _is_race(error: KubeError) -> bool:
    """True for what comes of acting on a cache that is a moment behind."""
    return error.code in (404, 409) or "is being terminated" in error.message
