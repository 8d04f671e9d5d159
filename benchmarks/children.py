"""The benchmarks' own servers, each a process, so that none shares a loop with the client."""

import asyncio
import contextlib
import gc
import resource
import ssl
import sys
import tempfile
from pathlib import Path

import uvloop
from aiohttp import web

from gpuhpa_sandbox.processes import Process

_READY = "ready to serve"


@contextlib.asynccontextmanager
async def running(name, directory, *arguments):
    """Runs the named module, which calls `serve_forever`."""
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


@contextlib.contextmanager
def scratch_directory():
    with tempfile.TemporaryDirectory(prefix="bench-") as name:
        yield Path(name)


def serve_forever(start):
    """`start` takes the command's arguments, and returns once it listens."""

    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    # A pause here would be charged to the product.
    gc.disable()

    async def run():
        _servers = await start(*sys.argv[1:])
        print(_READY, flush=True)
        await asyncio.Future()

    uvloop.run(run())


async def listen(handler, port, certificate=None, key=None):
    """A plain aiohttp handler on loopback, over TLS if given a certificate. Returns its runner."""
    tls = None
    if certificate:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(certificate, key)
    server = web.Server(handler, access_log=None, handler_cancellation=True)
    runner = web.ServerRunner(server, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", int(port), ssl_context=tls, backlog=4096).start()
    return runner
