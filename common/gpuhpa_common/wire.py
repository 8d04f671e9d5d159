"""A frame's bytes on the stream: a 4-byte big-endian length and a MessagePack map.

The map holds the node's layout and each device's readings as MessagePack within binary strings.
On a node whose pods have run for a while, the layout's bytes are the same in every frame. So an
adapter takes in most frames without decoding either, which is what lets it hold thousands.

VERSION rises only for a change that an older reader would misread, and such a reader refuses it.
"""

import struct
from collections.abc import Callable
from typing import Any

import msgspec

from gpuhpa_common.catalogue import SERIES_RANGES
from gpuhpa_common.frame import DeviceInfo, Frame, Holding, Series

VERSION = 1
STREAM_PATH = "/stream"
CONTENT_TYPE = "application/vnd.gpuhpa.frames+msgpack"
# The name in the certificate that all exporters share.
EXPORTER_SERVER_NAME = "gpuhpa-exporter"

MAX_FRAME_BYTES = 2 * 1024 * 1024
MAX_DEVICES = 1024
MAX_HOLDINGS = 4096


class FrameError(ValueError):
    """The stream cannot be trusted from here on."""


class Layout(msgspec.Struct, omit_defaults=True, gc=False):
    """The rest of a Frame. A field that changes in every frame belongs in PackedFrame."""

    devices: list[DeviceInfo] = []
    holdings: list[Holding] = []
    devices_problem: str | None = None
    holdings_problem: str | None = None


class PackedFrame(msgspec.Struct, gc=False):
    node: str
    wall_time: float
    monotonic_time: float
    layout: bytes
    # The Readings of each of the layout's devices, in the same order.
    readings: tuple[bytes, ...]
    version: int = VERSION


class _VersionOnly(msgspec.Struct):
    version: int = VERSION


_LENGTH = struct.Struct(">I")
_encode = msgspec.msgpack.Encoder().encode
_frame_decoder = msgspec.msgpack.Decoder(PackedFrame)
_layout_decoder = msgspec.msgpack.Decoder(Layout)
_series_decoder = msgspec.msgpack.Decoder(Series)
# For each series, a decoder of Readings that skips all the others.
_pickers: dict[str, Callable[[bytes], Any]] = {
    name: msgspec.msgpack.Decoder(
        msgspec.defstruct("Pick", [("packed", bytes, b"")], rename={"packed": name}, gc=False)
    ).decode
    for name in SERIES_RANGES
}
# msgspec reports bad text and deep nesting with Python's own exceptions.
_DECODE_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


def pack_series(series: Series) -> bytes:
    return _encode(series)


def pack_frame(frame: Frame) -> PackedFrame:
    shared_fields = len(DeviceInfo.__struct_fields__)
    devices = [DeviceInfo(*msgspec.structs.astuple(it)[:shared_fields]) for it in frame.devices]
    layout = Layout(devices, frame.holdings, frame.devices_problem, frame.holdings_problem)
    readings = tuple(_encode(device.readings) for device in frame.devices)
    return PackedFrame(frame.node, frame.wall_time, frame.monotonic_time, _encode(layout), readings)


def encode_frame(frame: Frame | PackedFrame) -> bytes:
    """The frame as it goes on the wire, length first."""
    body = _encode(pack_frame(frame) if isinstance(frame, Frame) else frame)
    return _LENGTH.pack(len(body)) + body


def decode_frame(body: bytes | bytearray) -> PackedFrame:
    """Decodes one frame without its length."""
    try:
        frame = _frame_decoder.decode(body)
    except _DECODE_ERRORS as error:
        _check_version(_peek_version(body))
        raise FrameError(f"corrupt frame: {error}") from None
    _check_version(frame.version)
    if not (abs(frame.wall_time) < 1e12 and abs(frame.monotonic_time) < 1e12):
        raise FrameError("corrupt frame: its clocks are out of range")
    return frame


def unpack_layout(packed: bytes) -> Layout:
    try:
        layout = _layout_decoder.decode(packed)
    except _DECODE_ERRORS as error:
        raise FrameError(f"corrupt frame: {error}") from None
    if len(layout.devices) > MAX_DEVICES or len(layout.holdings) > MAX_HOLDINGS:
        raise FrameError(
            f"the frame lists {len(layout.devices)} devices and {len(layout.holdings)} holdings; "
            f"the limits are {MAX_DEVICES} and {MAX_HOLDINGS}"
        )
    return layout


def pick_series(readings: bytes, name: str) -> Series | None:
    """One series from a device's packed readings. The others are skipped, whatever they hold."""
    try:
        packed = _pickers[name](readings).packed
        return _series_decoder.decode(packed) if packed else None
    except _DECODE_ERRORS as error:
        raise FrameError(f"corrupt series: {error}") from None


def unpack_series(packed: bytes) -> Series:
    try:
        return _series_decoder.decode(packed)
    except _DECODE_ERRORS as error:
        raise FrameError(f"corrupt series: {error}") from None


def _peek_version(body: bytes | bytearray) -> int:
    try:
        return msgspec.msgpack.decode(body, type=_VersionOnly).version
    except _DECODE_ERRORS:
        return VERSION


def _check_version(version: int) -> None:
    if version != VERSION:
        raise FrameError(
            f"the exporter sends frame version {version} and this adapter reads {VERSION}; "
            "upgrade the older of the two"
        )


class FrameReader:
    """Turns a stream's bytes, cut anywhere, into frames."""

    def __init__(self) -> None:
        self._pending = bytearray()

    def feed(self, data: bytes) -> list[PackedFrame]:
        pending = self._pending
        pending += data
        frames = []
        while len(pending) >= _LENGTH.size:
            (length,) = _LENGTH.unpack_from(pending)
            if length > MAX_FRAME_BYTES:
                raise FrameError(f"a frame of {length} bytes is over the {MAX_FRAME_BYTES} limit")
            end = _LENGTH.size + length
            if len(pending) < end:
                break
            frames.append(decode_frame(pending[_LENGTH.size : end]))
            del pending[:end]
        return frames
