"""The benchmarks' own servers, each a process, so that none shares a loop with the client."""

import asyncio
import contextlib
import sys

import uvloop

from gpuhpa_sandbox.processes import Process

_READY = "ready to serve"


@contextlib.asynccontextmanager
async def running(module, directory, *arguments):
    """Runs a module that calls `serve_forever`."""
    name = module.__name__
    log = directory / f"{name}.log"
    log.unlink(missing_ok=True)
    process = Process(name, [sys.executable, "-m", name, *arguments], log, {})

    async def is_ready():
        return _READY in log.read_text()

    process.start()
    try:
        await process.wait_until(is_ready, "start")
        yield process
        process.raise_if_exited()
    finally:
        process.kill()


def serve_forever(start):
    """`start` takes the command's arguments, and returns once it listens."""

    async def run():
        _servers = await start(*sys.argv[1:])
        print(_READY, flush=True)
        await asyncio.Future()

    uvloop.run(run())
