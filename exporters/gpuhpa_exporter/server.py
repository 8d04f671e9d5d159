"""The exporter's HTTP endpoints."""

import asyncio
import contextlib
import logging
import socket
import ssl
import time
from collections.abc import AsyncIterator, Mapping

from aiohttp import web
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

from gpuhpa_common.flags import Address
from gpuhpa_common.frame import STREAM_PATH
from gpuhpa_common.process import StartupError, describe_error
from gpuhpa_common.tls import SwappableServerContext, TlsFiles, TlsMaterial
from gpuhpa_exporter.exposition import NodeCollector
from gpuhpa_exporter.frames import build_frame
from gpuhpa_exporter.node import Node
from gpuhpa_exporter.stream import Streams

log = logging.getLogger(__name__)

_PROMETHEUS_TEXT = "text/plain; version=0.0.4; charset=utf-8"
_IDLE_CONNECTION_TIMEOUT = 75.0


class Server:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._streams = Streams(lambda: build_frame(node, time.monotonic(), time.time()))
        self._stream_route = web.get(STREAM_PATH, self._streams.handle, allow_head=False)
        self._registry = CollectorRegistry(auto_describe=False)
        self._registry.register(NodeCollector(node, self._streams.count))
        ProcessCollector(registry=self._registry)
        self._tls: SwappableServerContext | None = None
        self._tls_loaded = asyncio.Event()
        self._trusted = b""
        self._awaits_tls = False

    async def run(self, listen: Address, secure_stream: tuple[Address, TlsFiles] | None) -> None:
        """Serves until cancelled. With `secure_stream`, the stream is only on that address."""
        routes = [
            web.get("/metrics", self._metrics),
            web.get("/healthz", self._healthz),
            web.get("/readyz", self._readyz),
        ]
        self._awaits_tls = secure_stream is not None
        if not secure_stream:
            routes.append(self._stream_route)
        with _bind(listen) as listener:
            async with _serving(routes, listener):
                log.info("listening on %s", _address_of(listener))
                await (self._run_secure(*secure_stream) if secure_stream else asyncio.Future())

    async def _run_secure(self, address: Address, files: TlsFiles) -> None:
        with _bind(address) as listener:
            log.info("the stream is on %s, over mutual TLS", _address_of(listener))
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(files.follow(self._apply_tls))
                await self._tls_loaded.wait()
                assert self._tls
                async with _serving([self._stream_route], listener, self._tls.listener):
                    self._awaits_tls = False
                    await asyncio.Future()

    def _apply_tls(self, material: TlsMaterial) -> None:
        if self._tls:
            self._tls.swap(material)
        else:
            self._tls = SwappableServerContext(material, ssl.CERT_REQUIRED)
        if self._trusted.strip() not in material.trusted:
            # An open stream would outlive the removal of its CA. Adapters reconnect at once.
            self._streams.disconnect_all()
        self._trusted = material.trusted
        self._tls_loaded.set()

    async def _metrics(self, _: web.Request) -> web.Response:
        body = generate_latest(self._registry)
        return web.Response(body=body, headers={"Content-Type": _PROMETHEUS_TEXT})

    async def _healthz(self, _: web.Request) -> web.Response:
        return _verdict({"devices": self._node.sampler.reason_to_restart(time.monotonic())})

    async def _readyz(self, _: web.Request) -> web.Response:
        return _verdict(
            {
                "devices": self._node.sampler.problem(),
                "kubelet": self._node.kubelet.problem(),
                "certificate": "the stream's TLS files have not loaded"
                if self._awaits_tls
                else None,
            }
        )


def _verdict(problems: Mapping[str, str | None]) -> web.Response:
    failed = [f"{check}: {problem}\n" for check, problem in problems.items() if problem]
    return web.Response(status=503, text="".join(failed)) if failed else web.Response(text="ok\n")


@contextlib.asynccontextmanager
async def _serving(
    routes: list[web.RouteDef], listener: socket.socket, tls: ssl.SSLContext | None = None
) -> AsyncIterator[None]:
    app = web.Application()
    app.add_routes(routes)
    runner = web.AppRunner(
        app,
        access_log=None,
        handler_cancellation=True,
        keepalive_timeout=_IDLE_CONNECTION_TIMEOUT,
        shutdown_timeout=0.1,
    )
    await runner.setup()
    try:
        await web.SockSite(runner, listener, ssl_context=tls).start()
        yield
    finally:
        await runner.cleanup()


def _bind(address: Address) -> socket.socket:
    """Binds without listening: a taken port shows at once, and clients are refused until served."""
    host = address.host or ("::" if socket.has_dualstack_ipv6() else "0.0.0.0")
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        if host == "::":
            listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        listener.bind((host, address.port))
    except OSError as error:
        listener.close()
        reason = error.strerror or describe_error(error)
        raise StartupError(f"cannot listen on {address}: {reason}") from None
    return listener


def _address_of(listener: socket.socket) -> Address:
    return Address(*listener.getsockname()[:2])
