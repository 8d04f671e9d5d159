"""One streamed GET, on a bare socket.

With aiohttp's client on uvloop's TLS, 5,000 streams overran both a core and the memory budget;
docs/performance.md has the figures.
"""

import asyncio
import contextlib
import os
import socket
import ssl
from collections.abc import Callable
from urllib.parse import quote, urlsplit

from gpuhpa_adapter.sources.response import ResponseReader
from gpuhpa_common.process import describe_error

# A whole TLS record, so that nothing stays in OpenSSL's buffer where the loop cannot see it.
_READ_BYTES = 16_384
_NOT_YET = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


async def stream_from(
    url: str,
    tls: ssl.SSLContext | None,
    server_name: str | None,
    patience: float,
    on_body: Callable[[bytes], bool],
) -> None:
    """Returns when the server ends the body. `server_name` defaults to the URL's host.

    `on_body` says whether the bytes completed a message. Raises TimeoutError after `patience`
    seconds without one, another OSError, ResponseError, or whatever `on_body` does.
    """
    try:
        async with asyncio.timeout(patience):
            connection = await _request(url, tls, server_name)
    except ssl.SSLCertVerificationError as error:
        raise ConnectionError(f"its certificate is not trusted: {error}") from None
    except (OSError, ValueError) as error:
        raise ConnectionError(f"cannot connect: {describe_error(error)}") from None
    with connection:
        await _Receiver(connection, patience, on_body).run()


async def _request(url: str, tls: ssl.SSLContext | None, server_name: str | None) -> socket.socket:
    parts = urlsplit(url)
    connection = await _connect(parts.hostname, parts.port or (443 if tls else 80))
    try:
        if tls:
            connection = tls.wrap_socket(
                connection,
                server_hostname=server_name or parts.hostname,
                do_handshake_on_connect=False,
            )
            await _shake_hands(connection)
        head = f"GET {quote(parts.path, '/%')} HTTP/1.1\r\nHost: {parts.netloc}\r\n\r\n"
        # A new connection's buffer has room for it.
        connection.sendall(head.encode())
    except BaseException:
        connection.close()
        raise
    return connection


async def _connect(host: str | None, port: int) -> socket.socket:
    """To the first of the host's addresses that accepts."""
    loop, failure = asyncio.get_running_loop(), OSError("it has no address")
    for family, *_, address in await loop.getaddrinfo(host, port, type=socket.SOCK_STREAM):
        with contextlib.ExitStack() as unless_connected:
            try:
                connection = unless_connected.enter_context(socket.socket(family))
                connection.setblocking(False)
                # Or the request would wait for the handshake's last packet to be acknowledged.
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                await loop.sock_connect(connection, address)
            except OSError as error:
                # Without the address, which the loop adds and the caller knows.
                failure = OSError(os.strerror(error.errno)) if error.errno else error
            else:
                unless_connected.pop_all()
                return connection
    raise failure


async def _shake_hands(connection: ssl.SSLSocket) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    while True:
        try:
            return connection.do_handshake()
        except ssl.SSLWantReadError:
            loop.add_reader(connection.fileno(), ready.set)
        except ssl.SSLWantWriteError:
            loop.add_writer(connection.fileno(), ready.set)
        try:
            await ready.wait()
        finally:
            ready.clear()
            loop.remove_reader(connection.fileno())
            loop.remove_writer(connection.fileno())


class _Receiver:
    """Works in the loop's callbacks: waking a task for each frame costs more."""

    def __init__(
        self, connection: socket.socket, patience: float, on_body: Callable[[bytes], bool]
    ) -> None:
        self._connection = connection
        self._patience = patience
        self._on_body = on_body
        self._response = ResponseReader()
        self._loop = asyncio.get_running_loop()
        self._ended: asyncio.Future[None] = self._loop.create_future()
        self._heard_at = self._loop.time()

    async def run(self) -> None:
        self._loop.add_reader(self._connection.fileno(), self._read)
        self._timer = self._loop.call_later(self._patience, self._check_silence)
        try:
            await self._ended
        finally:
            self._timer.cancel()
            self._loop.remove_reader(self._connection.fileno())
            # Its error's traceback leads back here, and would keep a bad frame's bytes alive.
            del self._ended

    def _read(self) -> None:
        if self._ended.done():
            return
        try:
            data = self._connection.recv(_READ_BYTES)
            if not data:
                raise ConnectionError("the stream broke off")
            if self._on_body(self._response.feed(data)):
                self._heard_at = self._loop.time()
            if self._response.finished:
                self._ended.set_result(None)
        except _NOT_YET:
            pass
        except Exception as error:
            self._ended.set_exception(error)

    def _check_silence(self) -> None:
        left = self._heard_at + self._patience - self._loop.time()
        if left > 0:
            self._timer = self._loop.call_later(left, self._check_silence)
        elif not self._ended.done():
            self._ended.set_exception(TimeoutError())
