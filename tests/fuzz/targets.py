"""What must hold of each parser for any bytes, with examples to start from."""

import contextlib
import math

import msgspec

from gpuhpa_adapter.apitypes.metric_selector import metric_options
from gpuhpa_adapter.apitypes.quantity import format_quantity, parse_quantity
from gpuhpa_adapter.apitypes.selectors import Selector, SelectorError, parse_selector
from gpuhpa_adapter.apitypes.status import no_value
from gpuhpa_adapter.apitypes.values import encode_custom
from gpuhpa_adapter.sources.response import ResponseError, ResponseReader
from gpuhpa_common.catalogue import METRICS, Combine
from gpuhpa_common.frame import Device, Usage
from gpuhpa_common.wire import FrameError, FrameReader, encode_frame
from gpuhpa_exporter.attribution import device_ids
from gpuhpa_exporter.attribution.cgroups import parse_cgroup
from gpuhpa_exporter.attribution.pod_resources import PluginDevice
from gpuhpa_exporter.devices.backend import Gpu
from tests.adapter.world import World
from tests.support import frames

CARD = "GPU-01234567-89ab-cdef-0123-456789abcdef"
GPUS = {
    CARD: Gpu(CARD, minor=0, partitioned=True),
    "MIG-a": Gpu("MIG-a", parent=CARD, gpu_instance=1, compute_instance=0),
}


def text_of(data):
    return data.decode(errors="replace")


def selector(data):
    try:
        parsed = parse_selector(text_of(data))
    except SelectorError:
        return
    assert parse_selector(str(parsed)) == parsed
    assert parsed.matches({"a": "1", "b": ""}) in (True, False)
    with contextlib.suppress(SelectorError):
        assert metric_options(parsed).window > 0


def quantity(data):
    try:
        amount = parse_quantity(text_of(data))
    except ValueError:
        return
    if abs(amount) < 1e12:
        assert abs(parse_quantity(format_quantity(float(amount))) - amount) <= 0.001


def device_id(data):
    name = text_of(data)
    assert device_ids.is_gpu(PluginDevice("example.com/any", name)) in (True, False)
    if card := device_ids.card_of_virtual(name):
        assert name.startswith(card)
    with contextlib.suppress(device_ids.UnresolvedError):
        assert device_ids.find_gpu(name, GPUS) in GPUS


def cgroup(data):
    text = text_of(data)
    pod_uid, container_id = parse_cgroup(text)
    assert pod_uid is None or pod_uid in text.replace("_", "-")
    assert container_id is None or (len(container_id) == 64 and container_id in text)


def response(data):
    """The body is the same wherever the bytes are cut."""
    whole, in_halves, middle = ResponseReader(), ResponseReader(), len(data) // 2
    with contextlib.suppress(ResponseError):
        assert whole.feed(data) == in_halves.feed(data[:middle]) + in_halves.feed(data[middle:])


def frame(data):
    """Whatever decodes gives sane values or reasons, all the way to the wire."""
    world = World()
    try:
        (decoded,) = FrameReader().feed(len(data).to_bytes(4) + data)
        world.store.put(decoded, world.now)
    except FrameError:
        return
    world.pod("new", decoded.node, age=60)
    world.pod("old", decoded.node)
    for metric in METRICS.values():
        for subject in ("pods/*", "namespaces/ml", "nodes/n1"):
            answer = world.ask(subject, metric.name, whole_device=bool(len(data) % 2))
            resource = world.query(subject).resource
            encode_custom("v1beta2", resource, "ml", metric.name, Selector(), answer.values, 0)
            msgspec.json.encode(no_value(metric.name, subject, answer.absences).status())
            for _, value in answer.values:
                assert math.isfinite(value.amount)
                assert -1 <= world.now - value.measured_at <= world.store.max_age
                if metric.combine in (Combine.MEAN, Combine.PERCENT_OF_MEMORY):
                    assert -0.001 <= value.amount <= 100.001


def example_frames():
    usage = Usage(frames.readings(40, span=50), -25, frames.readings(70, span=30))
    board = Device(
        "GPU-b", partitioned=True, absent={"gpu_sm_activity": "no"}, readings=frames.readings(0)
    )
    instance = Device("MIG-a", 2**33, parent="GPU-b", readings=frames.readings(10))
    shared = [
        frames.holding("new", "GPU-a", whole=usage, own=usage, shared_age=0),
        frames.holding("old", "GPU-a", shared_age=8.5, unsplit_reason="MPS"),
    ]
    examples = [
        frames.frame("n1", [frames.device("GPU-a", 85.5)], shared),
        frames.frame("n1", [board, instance], [frames.holding("old", "MIG-a")]),
    ]
    for each in examples:
        each.wall_time, each.monotonic_time = 1.8e9, 5.0
    return [encode_frame(each)[4:] for each in examples]


POD_CGROUP = b"0::/kubepods-pod01234567_89ab_cdef_0123_456789abcdef.slice/crio-" + b"a" * 64
EXAMPLES = {
    selector: [b"a in (1,2),!b,example.com/c>3", b"window=1m,scope=device", b"a notin (),b!=c"],
    quantity: [b"87500m", b"1.5Gi", b"-1e3"],
    device_id: [
        f"{CARD}::1".encode(),
        f"MIG-{CARD}/1/0".encode(),
        f"{CARD}-3".encode(),
        b"nvidia0/gi1/vgpu0",
    ],
    cgroup: [POD_CGROUP + b".scope\n", b"4:memory:/../../burstable/pod" + b"b" * 32],
    response: [b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3;x\r\nabc\r\n0\r\n\r\n"],
    frame: example_frames(),
}
