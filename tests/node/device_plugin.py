"""A double for NVIDIA's device plugin, speaking the kubelet's real gRPC API."""

import asyncio
import contextlib
import re

from grpclib.client import Channel
from grpclib.const import Cardinality, Handler
from grpclib.encoding.base import CodecBase
from grpclib.server import Server

SERVICE = "/v1beta1.DevicePlugin/"


class RawCodec(CodecBase):
    __content_subtype__ = "proto"

    def encode(self, message, message_type):
        return message

    def decode(self, data, message_type):
        return data


def message(*fields):
    """Encodes (number, bytes) pairs as protobuf. Every field used here is short."""
    assert all(len(value) < 128 for _, value in fields)
    return b"".join(bytes([number << 3 | 2, len(value)]) + value for number, value in fields)


class DevicePlugin:
    def __init__(self, gpus):
        self._gpus = gpus

    def __mapping__(self):
        unary, streaming = Cardinality.UNARY_UNARY, Cardinality.UNARY_STREAM
        return {
            SERVICE + "GetDevicePluginOptions": Handler(self._options, unary, bytes, bytes),
            SERVICE + "ListAndWatch": Handler(self._list_and_watch, streaming, bytes, bytes),
            SERVICE + "Allocate": Handler(self._allocate, unary, bytes, bytes),
        }

    async def _options(self, stream):
        await stream.recv_message()
        await stream.send_message(b"")

    async def _list_and_watch(self, stream):
        await stream.recv_message()
        devices = [message((1, gpu.encode()), (2, b"Healthy")) for gpu in self._gpus]
        await stream.send_message(message(*((1, device) for device in devices)))
        await asyncio.Future()

    async def _allocate(self, stream):
        """The kubelet asks for one container at a time. It is told its GPUs, as by the real one."""
        gpus = re.findall(rb"GPU-[0-9a-f-]{36}", await stream.recv_message())
        variable = message((1, b"NVIDIA_VISIBLE_DEVICES"), (2, b",".join(gpus)))
        await stream.send_message(message((1, message((1, variable)))))


@contextlib.asynccontextmanager
async def device_plugin(folder, resource, gpus):
    socket = resource.rpartition("/")[2] + ".sock"
    server = Server([DevicePlugin(gpus)], codec=RawCodec())
    await server.start(path=str(folder / socket))
    request = message((1, b"v1beta1"), (2, socket.encode()), (3, resource.encode()))
    try:
        async with Channel(path=str(folder / "kubelet.sock"), codec=RawCodec()) as kubelet:
            method = "/v1beta1.Registration/Register"
            async with kubelet.request(method, Cardinality.UNARY_UNARY, bytes, bytes) as call:
                await call.send_message(request, end=True)
                await call.recv_message()
        yield
    finally:
        server.close()
