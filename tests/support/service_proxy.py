"""Plays kube-proxy: one loopback port that spreads connections over a Service's ready replicas."""

import asyncio
import contextlib
import itertools


class ServiceProxy:
    def __init__(self):
        # Like kube-proxy, it leaves open connections alone when a port is taken out.
        self.ready_ports = []
        self.port = 0
        self._turns = itertools.count()

    async def connect(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            if self.ready_ports:
                port = self.ready_ports[next(self._turns) % len(self.ready_ports)]
                from_replica, to_replica = await asyncio.open_connection("127.0.0.1", port)
                await asyncio.gather(_copy(reader, to_replica), _copy(from_replica, writer))


async def _copy(reader, writer):
    with contextlib.closing(writer), contextlib.suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)


@contextlib.asynccontextmanager
async def service_proxy():
    proxy = ServiceProxy()
    server = await asyncio.start_server(proxy.connect, "127.0.0.1", 0)
    proxy.port = server.sockets[0].getsockname()[1]
    try:
        yield proxy
    finally:
        server.close()
