"""A blocking HTTP/1.1 client. An ordinary one takes longer than the servers that it times."""

import socket
import time
from urllib.parse import urlsplit


class Connection:
    def __init__(self, url, tls=None, headers=()):
        address = urlsplit(url)
        self._socket = socket.create_connection((address.hostname, address.port), timeout=60)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            self._socket = tls.wrap_socket(self._socket, server_hostname=address.hostname)
        self._reader = self._socket.makefile("rb", buffering=2**16)
        lines = [f"{name}: {value}\r\n" for name, value in (("Host", address.netloc), *headers)]
        self._head = "".join(lines) + "\r\n"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._reader.close()
        self._socket.close()

    def get(self, path):
        """The status code and the body."""
        self._socket.sendall(f"GET {path} HTTP/1.1\r\n{self._head}".encode())
        if not (status_line := self._reader.readline()):
            raise ConnectionError("the server closed the connection")
        length = None
        while (line := self._reader.readline()).strip():
            if line[:15].lower() == b"content-length:":
                length = int(line[15:])
        body = self._read_chunks() if length is None else self._reader.read(length)
        return int(status_line[9:12]), body

    def time(self, path):
        """Seconds to the answer's last byte, and its body."""
        started = time.perf_counter()
        status, body = self.get(path)
        seconds = time.perf_counter() - started
        assert status == 200, f"{path} gave {status}: {body[:500]}"
        return seconds, body

    def _read_chunks(self):
        chunks = []
        while size := int(self._reader.readline(), 16):
            chunks.append(self._reader.read(size))
            self._reader.readline()
        self._reader.readline()
        return b"".join(chunks)
