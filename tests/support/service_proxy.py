"""Plays kube-proxy and the network: a loopback port that forwards to ready ones, and can fail."""

import asyncio
import contextlib
import itertools


class ServiceProxy:
    def __init__(self, ready_ports):
        # Like kube-proxy, it leaves open connections alone when a port is taken out.
        self.ready_ports = list(ready_ports)
        self.port = 0
        self.accepted = 0
        # Connections numbered up to this drop every byte without a word, as a lost route does.
        self.silenced_up_to = 0
        self._writers = set()
        self._turns = itertools.count()

    def cut_all(self):
        for writer in self._writers:
            writer.transport.abort()

    async def connect(self, reader, writer):
        self.accepted += 1
        number = self.accepted
        self._writers.add(writer)
        with contextlib.closing(writer), contextlib.suppress(OSError):
            if self.ready_ports:
                port = self.ready_ports[next(self._turns) % len(self.ready_ports)]
                from_server, to_server = await asyncio.open_connection("127.0.0.1", port)
                await asyncio.gather(
                    self._copy(number, reader, to_server), self._copy(number, from_server, writer)
                )
        self._writers.discard(writer)

    async def _copy(self, number, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(65536):
                if number > self.silenced_up_to and not writer.is_closing():
                    writer.write(data)


@contextlib.asynccontextmanager
async def service_proxy(*ready_ports):
    proxy = ServiceProxy(ready_ports)
    server = await asyncio.start_server(proxy.connect, "127.0.0.1", 0)
    proxy.port = server.sockets[0].getsockname()[1]
    try:
        yield proxy
    finally:
        server.close()
        proxy.cut_all()
