"""Reads the one endless HTTP/1.1 response that carries an exporter's stream. No I/O."""

import re
import sys

_MAX_LINE = 8192
_STATUS_LINE = re.compile(rb"HTTP/1\.[01] ([0-9]{3})")
_CHUNKED = re.compile(rb"transfer-encoding:\s*chunked", re.IGNORECASE)
_CHUNK_SIZE = re.compile(rb"([0-9a-fA-F]{1,8})(?:;.*)?")


class ResponseError(Exception):
    """The answer is not a stream."""


class ResponseReader:
    """Turns a response's bytes, cut anywhere, into its body."""

    def __init__(self) -> None:
        # The server has ended the body in good order.
        self.finished = False
        self._unfinished_line = b""
        # Body bytes that come before the next line.
        self._remaining = 0
        self._is_chunked = False
        self._read_line = self._read_status

    def feed(self, data: bytes) -> bytes:
        data, position, body = self._unfinished_line + data, 0, []
        while position < len(data) and not self.finished:
            if self._remaining:
                body.append(piece := data[position : position + self._remaining])
                self._remaining -= len(piece)
                position += len(piece)
            elif end := data.find(b"\n", position) + 1:
                self._read_line(data[position:end].strip())
                position = end
            elif len(data) - position > _MAX_LINE:
                raise ResponseError(f"its answer has a line of over {_MAX_LINE} bytes")
            else:
                break
        self._unfinished_line = data[position:]
        return b"".join(body)

    def _read_status(self, line: bytes) -> None:
        status = _STATUS_LINE.match(line)
        if status is None:
            raise ResponseError("its answer is not HTTP")
        if status[1] != b"200":
            raise ResponseError(f"it answered with status {int(status[1])}")
        self._read_line = self._read_header

    def _read_header(self, line: bytes) -> None:
        if line:
            self._is_chunked |= bool(_CHUNKED.fullmatch(line))
        elif self._is_chunked:
            self._read_line = self._read_chunk_size
        else:
            self._remaining = sys.maxsize

    def _read_chunk_size(self, line: bytes) -> None:
        # An empty line follows each chunk.
        if not line:
            return
        size = _CHUNK_SIZE.fullmatch(line)
        if size is None:
            raise ResponseError("its answer has a malformed chunk")
        self._remaining = int(size[1], 16)
        self.finished = not self._remaining
