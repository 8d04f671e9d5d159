"""The TLS port: accepts connections, caps them, and swaps certificates while it runs."""

import asyncio
import dataclasses
import logging
import socket
import ssl
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError, LineTooLong

from gpuhpa_adapter.apiserver.trust import Peer, Trust
from gpuhpa_adapter.apitypes.status import ApiError
from gpuhpa_common.flags import Address
from gpuhpa_common.process import StartupError
from gpuhpa_common.tls import SwappableServerContext, TlsMaterial

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 1024
MAX_REQUEST_LINE = 65_536
MAX_HEADER_LINE = 16_384
# Each of a user's groups is a header of its own.
MAX_HEADERS = 1024
MAX_REQUEST_HEAD = 192 * 1024
_HANDSHAKE_SECONDS = 10.0
# Longer than the aggregator's 90 s, so that it is never handed a connection that we are closing.
_IDLE_SECONDS = 120.0
_DRAIN_SECONDS = 5.0

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]


def status_response(error: ApiError) -> web.Response:
    # A message can quote a path, and with it bytes that are not text.
    error.message = error.message.encode(errors="replace").decode()
    headers = {"Retry-After": "1"} if error.code == 429 else None
    body = msgspec.json.encode(error.status())
    return web.Response(
        status=error.code, body=body, content_type="application/json", headers=headers
    )


class Connection(web.RequestHandler):
    """One client's connection, with what its certificate proves."""

    def __init__(self, server: web.Server, registry: dict["Connection", None]) -> None:
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            access_log=None,  # type: ignore[arg-type]
            keepalive_timeout=_IDLE_SECONDS,
            max_line_size=MAX_REQUEST_LINE,
            max_field_size=MAX_HEADER_LINE,
            max_headers=MAX_HEADERS,
            auto_decompress=False,
        )
        self._registry = registry
        self._unanswered_bytes = 0
        self.handshake: asyncio.Task[Any] | None = None
        self.chain: list[bytes] = []
        self.peer = Peer()
        self.identified_by: Trust | None = None
        # It has carried an authorized request.
        self.is_proven = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.chain = _verified_chain(transport.get_extra_info("ssl_object"))
        super().connection_made(transport)

    def connection_lost(self, exc: BaseException | None) -> None:
        self._registry.pop(self, None)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        # The limits on single lines multiply to 16 MiB a connection; this one bounds their sum.
        was_within_limit = self._unanswered_bytes <= MAX_REQUEST_HEAD
        self._unanswered_bytes += len(data)
        if self._unanswered_bytes <= MAX_REQUEST_HEAD:
            super().data_received(data)
        elif was_within_limit and self.transport:
            self.transport.write(_HEAD_TOO_LARGE)
            self.transport.close()

    def begin_request(self) -> None:
        self._unanswered_bytes = 0

    def drop(self) -> None:
        self._registry.pop(self, None)
        if self.transport:
            self.transport.abort()
        elif self.handshake:
            self.handshake.cancel()

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        if isinstance(exc, HttpProcessingError):
            error = _malformed(exc)
        else:
            log.error("answering %s failed", request.path, exc_info=exc)
            error = ApiError(500, "the adapter failed; its log has the cause")
        response = status_response(error)
        response.force_close()
        return response


class Listener:
    def __init__(self, handler: Handler) -> None:
        self._server = web.Server(handler)
        self._material: TlsMaterial | None = None
        self._client_cas = b""
        self._tls: SwappableServerContext | None = None
        self._has_certificate = asyncio.Event()
        # Oldest first, from the moment of accept.
        self._connections: dict[Connection, None] = {}

    def set_certificate(self, material: TlsMaterial) -> None:
        """Raises TlsError, and changes nothing, if it is unusable."""
        combined = dataclasses.replace(material, trusted=self._client_cas)
        if self._tls:
            self._tls.swap(combined)
        else:
            self._tls = SwappableServerContext(combined, ssl.CERT_OPTIONAL)
        self._material = material
        self._has_certificate.set()

    def set_client_cas(self, bundle: bytes) -> None:
        self._client_cas = bundle
        if self._material:
            self.set_certificate(self._material)

    async def serve(self, listening: socket.socket) -> None:
        """Until cancelled; then it finishes the requests in hand."""
        await self._has_certificate.wait()
        try:
            while True:
                await self._accept(listening)
        finally:
            listening.close()
            self._server.pre_shutdown()
            await self._server.shutdown(_DRAIN_SECONDS)

    async def _accept(self, listening: socket.socket) -> None:
        try:
            accepted, _ = await asyncio.get_running_loop().sock_accept(listening)
        except OSError as error:
            log.warning("cannot accept a connection: %s", error)
            await asyncio.sleep(0.1)
            return
        if len(self._connections) >= MAX_CONNECTIONS:
            # Refusing the newcomer would let idle strangers lock the HPA out.
            unproven = (each for each in self._connections if not each.is_proven)
            next(unproven, next(iter(self._connections))).drop()
        connection = Connection(self._server, self._connections)
        self._connections[connection] = None
        connection.handshake = asyncio.create_task(self._shake_hands(connection, accepted))
        # Lets the handshake take the socket over before anything can cancel it.
        await asyncio.sleep(0)

    async def _shake_hands(self, connection: Connection, accepted: socket.socket) -> None:
        assert self._tls
        try:
            await asyncio.get_running_loop().connect_accepted_socket(
                lambda: connection,
                accepted,
                ssl=self._tls.listener,
                ssl_handshake_timeout=_HANDSHAKE_SECONDS,
                ssl_shutdown_timeout=_DRAIN_SECONDS,
            )
        except OSError:
            self._connections.pop(connection, None)
        finally:
            connection.handshake = None


def bind(address: Address) -> socket.socket:
    """An empty host means every interface, IPv6 included where the machine has it."""
    dual_stack = address.host in ("", "::") and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if dual_stack or ":" in address.host else socket.AF_INET
    try:
        listening = socket.create_server(
            (address.host, address.port), family=family, backlog=2048, dualstack_ipv6=dual_stack
        )
    except OSError as error:
        raise StartupError(f"cannot listen on {address}: {error.strerror}") from None
    listening.setblocking(False)
    return listening


def _verified_chain(tls: Any) -> list[bytes]:
    if hasattr(tls, "get_verified_chain"):
        return list(tls.get_verified_chain()) if tls.getpeercert(binary_form=True) else []
    # Before Python 3.13 the call is private and gives objects.
    chain = tls._sslobj.get_verified_chain() or ()
    return [ssl.PEM_cert_to_DER_cert(certificate.public_bytes()) for certificate in chain]


def _malformed(error: HttpProcessingError) -> ApiError:
    if isinstance(error, LineTooLong):
        if str(MAX_REQUEST_LINE) in error.message:
            return ApiError(414, f"the request line is over the limit of {MAX_REQUEST_LINE} bytes")
        return ApiError(431, f"a header is over the limit of {MAX_HEADER_LINE} bytes")
    if "Too many headers" in error.message:
        return ApiError(431, f"the request has more than {MAX_HEADERS} headers")
    return ApiError(400, "the request is not valid HTTP/1.1")


def _closing_answer(error: ApiError) -> bytes:
    body = msgspec.json.encode(error.status())
    head = (
        f"HTTP/1.1 {error.code} Refused\r\nContent-Type: application/json\r\n"
        f"Content-Length: {len(body)}\r\nConnection: close\r\n\r\n"
    )
    return head.encode() + body


_HEAD_TOO_LARGE = _closing_answer(
    ApiError(431, f"the request is over the limit of {MAX_REQUEST_HEAD} bytes")
)
