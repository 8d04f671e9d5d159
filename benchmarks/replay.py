"""Plays many exporters: a mutual-TLS stream for each node, with new figures every second.

Frames have the shape that a real exporter sends for eight GPUs with all six series. A young node's
pods started in the last five minutes, so each has two more sets of readings.
Utilization is the time of its own sample, so a client can tell a served value's true age.
"""

import asyncio
import contextlib
import random
import ssl
import time
from pathlib import Path

import msgspec

from benchmarks import children, fleet
from gpuhpa_common import catalogue
from gpuhpa_common.frame import FRAME_INTERVAL, Device, Usage
from gpuhpa_common.tls import TlsFiles, server_context
from gpuhpa_common.wire import EXPORTER_SERVER_NAME, encode_frame, pack_frame
from gpuhpa_sandbox.processes import free_port
from tests.support import frames
from tests.support.nvml import gpu_uuid

# An exporter builds its frame 0.1 s after it reads, and the driver samples every sixth of a second.
SAMPLE_AGE = 0.1 + 1 / 6
# Real nodes' beats fall anywhere in the second. These fall on this many moments of it.
_PHASES = 1000
_HEAD = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


@contextlib.asynccontextmanager
async def replayed_exporters(directory, authority, nodes, young_share=0.0):
    """Gives the streams' port, and the flags with which an adapter may read them."""
    port = free_port()
    server = authority.issue("exporter", hosts=[EXPORTER_SERVER_NAME])
    client = authority.issue("adapter")
    flags = [
        f"--exporter-ca-file={authority.certificate}",
        f"--exporter-cert-file={client.certificate}",
        f"--exporter-key-file={client.key}",
    ]
    arguments = (nodes, young_share, port, server.certificate, server.key, authority.certificate)
    async with children.running(__name__, directory, *arguments):
        yield port, flags


def age_of(utilization, now):
    """`now` is `time.monotonic()`, which all processes of a machine share."""
    return (now - utilization) % 100


def _current_readings():
    load = round((time.monotonic() - SAMPLE_AGE) % 100, 4)
    return frames.readings(load, memory=load * 5e8, watts=load * 6, age=SAMPLE_AGE) | {
        catalogue.SM_ACTIVITY: frames.series(load * 0.8, age=SAMPLE_AGE),
        catalogue.TENSOR_ACTIVITY: frames.series(load * 0.4, age=SAMPLE_AGE),
    }


class _Stream(asyncio.Protocol):
    def __init__(self, node, phase, is_young):
        gpus = fleet.gpus_on(node)
        devices = [Device(gpu_uuid(gpu), memory_total=80 * frames.GIB) for gpu in gpus]
        holdings = [
            frames.holding(
                fleet.pod_name(gpu),
                gpu_uuid(gpu),
                namespace=fleet.namespace_of(gpu),
                whole=Usage(first_used_at=time.monotonic() - 3600),
            )
            for gpu in gpus
        ]
        self._frame = frames.frame(fleet.node_name(node), devices, holdings)
        self._packed = pack_frame(self._frame)
        self._phase = phase
        self._is_young = is_young

    def connection_made(self, transport):
        self._transport = transport

    def data_received(self, _request):
        if self not in self._phase:
            self._phase.add(self)
            self._transport.write(_HEAD)
            self.send(_current_readings())

    def connection_lost(self, _error):
        self._phase.discard(self)

    def send(self, readings):
        # Packing only what changes leaves more of the machine to the adapter.
        if self._is_young:
            for holding in self._frame.holdings:
                holding.whole.readings = holding.whole.since_first_use = readings
            self._packed = pack_frame(self._frame)
        frame = self._packed
        frame.wall_time, frame.monotonic_time = time.time(), time.monotonic()
        frame.readings = (msgspec.msgpack.encode(readings),) * fleet.GPUS_A_NODE
        body = encode_frame(frame)
        if not self._transport.is_closing():
            self._transport.write(b"%x\r\n%b\r\n" % (len(body), body))


async def _beat(phases):
    due = time.monotonic()
    while True:
        for streams in phases:
            due += FRAME_INTERVAL / _PHASES
            if streams:
                await asyncio.sleep(due - time.monotonic())
                readings = _current_readings()
                for stream in list(streams):
                    stream.send(readings)
        await asyncio.sleep(due - time.monotonic())


async def start(nodes, young_share, port, *tls_files):
    tls = server_context(TlsFiles(*map(Path, tls_files)).read(), ssl.CERT_REQUIRED)
    phases = [set() for _ in range(_PHASES)]
    young = set(random.Random(0).sample(range(int(nodes)), round(int(nodes) * float(young_share))))
    servers = [
        await asyncio.get_running_loop().create_server(
            lambda node=node: _Stream(node, random.choice(phases), node in young),
            fleet.node_address(node),
            int(port),
            ssl=tls,
        )
        for node in range(int(nodes))
    ]
    return servers, asyncio.create_task(_beat(phases))


if __name__ == "__main__":
    children.serve_forever(start)
