"""The frame that an exporter streams once a second: all that it knows about its node.

On the wire a frame is a 4-byte big-endian length and a MessagePack map. Exporters and adapters
are upgraded at different times, so a release may only add: map keys with a default, trailing array
elements with a default, series and windows. Readers skip what they do not know. VERSION rises only
for a change that an older reader would misread, and such a reader refuses the frame.

Every `age` is in seconds before the frame was built, on the exporter's monotonic clock.
"""

import struct

import msgspec

VERSION = 1
STREAM_PATH = "/stream"
CONTENT_TYPE = "application/vnd.gpuhpa.frames+msgpack"
FRAME_INTERVAL = 1.0
# The name in the certificate that all exporters share.
EXPORTER_SERVER_NAME = "gpuhpa-exporter"

MAX_FRAME_BYTES = 2 * 1024 * 1024
MAX_DEVICES = 1024
MAX_HOLDINGS = 4096


class FrameError(ValueError):
    """The stream cannot be trusted from here on."""


class Mean(msgspec.Struct, array_like=True, gc=False):
    """A time-weighted mean over the last `window` seconds, however little of it is covered."""

    window: int
    value: float
    # Seconds that samples account for. Gaps count towards `span` but not towards this.
    covered: float
    # Seconds from the start of the oldest sample used to the newest sample.
    span: float


class Series(msgspec.Struct, array_like=True, gc=False):
    # Of the newest valid sample.
    age: float
    means: list[Mean]


# Series name to packed Series. An adapter receives thousands of series for each one that it is
# asked about, so they stay packed until then. A series that the GPU lacks is absent.
Readings = dict[str, msgspec.Raw]


class Device(msgspec.Struct, omit_defaults=True, gc=False):
    """A GPU or a MIG instance."""

    id: str
    readings: Readings = {}
    memory_total: int | None = None
    # For a MIG instance, the card's id. The card is listed too, with its power and temperature.
    parent: str | None = None
    # True for a card in MIG mode: its instances count as GPUs and it does not.
    partitioned: bool = False
    # Why the whole device cannot be read now. Users see it, as in "the GPU is lost".
    problem: str | None = None
    # Series name to the reason why it is absent, where there is more to say than "unsupported".
    absent: dict[str, str] = {}


class Usage(msgspec.Struct, omit_defaults=True, gc=False):
    """Means that begin no earlier than the pod's hold on the device."""

    # None stands for the device's own readings, once the hold is older than the longest window.
    readings: Readings | None = None
    # Of the first sample with utilization above zero; None while there has been none.
    first_use_age: float | None = None
    # The same means, begun at the first use; None where they would not differ from `readings`.
    since_first_use: Readings | None = None


class Holding(msgspec.Struct, omit_defaults=True, gc=False):
    """One pod's hold on one device, however many containers or replicas it goes through."""

    namespace: str
    pod: str
    containers: list[str]
    # A Device's id, or the kubelet's raw ID where that could not be resolved.
    device: str
    # The whole device's figures.
    whole: Usage = msgspec.field(default_factory=Usage)
    # Since another pod last shared the device: 0 while one does, None past the longest window.
    shared_age: float | None = None
    # This pod's part, split by process, with only the series that can be split.
    own: Usage | None = None
    # Why a shared device has no `own`.
    unsplit_reason: str | None = None
    # Why this hold has no figures at all, as for an ID that cannot be resolved.
    problem: str | None = None


class Frame(msgspec.Struct, gc=False):
    node: str
    # The node's wall clock. It is only ever compared with other times from the same node.
    wall_time: float
    # The exporter's monotonic clock, by which a reader sees that a frame was held up on its way.
    monotonic_time: float
    devices: list[Device] = []
    holdings: list[Holding] = []
    # Why no device can be read, as in "the NVIDIA driver is not loaded".
    devices_problem: str | None = None
    # Why it is not known which pod holds what. `holdings` is then empty.
    holdings_problem: str | None = None
    version: int = VERSION


class _VersionOnly(msgspec.Struct):
    version: int = VERSION


_LENGTH = struct.Struct(">I")
_encoder = msgspec.msgpack.Encoder()
_frame_decoder = msgspec.msgpack.Decoder(Frame)
_series_decoder = msgspec.msgpack.Decoder(Series)
# msgspec reports bad text and deep nesting with Python's own exceptions.
_DECODE_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


def pack_series(series: Series) -> msgspec.Raw:
    return msgspec.Raw(_encoder.encode(series))


def unpack_series(packed: msgspec.Raw) -> Series:
    try:
        return _series_decoder.decode(packed)
    except _DECODE_ERRORS as error:
        raise FrameError(f"corrupt series: {error}") from None


def encode_frame(frame: Frame) -> bytes:
    """The frame as it goes on the wire, length first."""
    body = _encoder.encode(frame)
    return _LENGTH.pack(len(body)) + body


def decode_frame(body: bytes) -> Frame:
    """Decodes one frame without its length."""
    try:
        frame = _frame_decoder.decode(body)
    except _DECODE_ERRORS as error:
        _check_version(_peek_version(body))
        raise FrameError(f"corrupt frame: {error}") from None
    _check_version(frame.version)
    if len(frame.devices) > MAX_DEVICES or len(frame.holdings) > MAX_HOLDINGS:
        raise FrameError(
            f"the frame lists {len(frame.devices)} devices and {len(frame.holdings)} holdings; "
            f"the limits are {MAX_DEVICES} and {MAX_HOLDINGS}"
        )
    if not (abs(frame.wall_time) < 1e12 and abs(frame.monotonic_time) < 1e12):
        raise FrameError("corrupt frame: its clocks are out of range")
    return frame


def _peek_version(body: bytes) -> int:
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

    def feed(self, data: bytes) -> list[Frame]:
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
            frames.append(decode_frame(bytes(pending[_LENGTH.size : end])))
            del pending[:end]
        return frames
