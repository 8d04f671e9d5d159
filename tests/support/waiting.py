"""Waiting on conditions."""

import asyncio
import inspect
import time


async def eventually(check, *, within=30.0, every=0.05):
    """Calls `check` (plain or async) until it returns something true, and returns that.

    A failed assert inside it counts as "not yet", and is raised if time runs out.
    """
    deadline = time.monotonic() + within
    while True:
        try:
            result = check()
            if inspect.isawaitable(result):
                result = await result
            assert result, f"{getattr(check, '__name__', check)} still gives {result!r}"
            return result
        except AssertionError:
            if time.monotonic() > deadline:
                raise
        await asyncio.sleep(every)
