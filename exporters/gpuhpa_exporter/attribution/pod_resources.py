"""Asks the kubelet which container was given which device."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from grpclib import GRPCError, Status
from grpclib.client import Channel, UnaryUnaryMethod

from gpuhpa_common.durations import format_duration
from gpuhpa_common.process import ProblemLog, describe_error
from gpuhpa_exporter.attribution.pod_resources_api import LIST_METHOD, ListRequest, ListResponse

log = logging.getLogger(__name__)

_CALL_TIMEOUT = 5.0
# Assignments are trusted for this long without an answer. A kubelet that is down starts no pods.
_OUTAGE_GRACE = 20.0


class PluginDevice(NamedTuple):
    """From a device plugin. The kubelet gives each of these to one running pod at a time."""

    resource: str
    id: str


class ClaimedDevice(NamedTuple):
    """From a DRA claim, which several pods may use."""

    driver: str
    pool: str
    name: str


class Assignment(NamedTuple):
    namespace: str
    pod: str
    container: str
    device: PluginDevice | ClaimedDevice


class Kubelet:
    def __init__(self, socket: Path, clock: Callable[[], float] = time.monotonic) -> None:
        self._socket = socket
        self._clock = clock
        self._channel: Channel | None = None
        self._problems = ProblemLog(log, "cannot tell which pod holds which GPU")
        self._answered_at: float | None = None
        self.assignments: list[Assignment] = []

    @property
    def is_answering(self) -> bool:
        return self._answered_at is not None and self._problems.current is None

    def problem(self) -> str | None:
        """Why `assignments` cannot be trusted, or None if they can."""
        if self._answered_at is None:
            return self._problems.current or "the kubelet has not answered yet"
        if self._clock() - self._answered_at <= _OUTAGE_GRACE:
            return None
        silence = f"the kubelet has not answered for over {format_duration(_OUTAGE_GRACE)}"
        return self._problems.current or silence

    async def refresh(self) -> None:
        self._channel = self._channel or Channel(path=str(self._socket))
        call = UnaryUnaryMethod(self._channel, LIST_METHOD, ListRequest, ListResponse)
        try:
            async with asyncio.timeout(_CALL_TIMEOUT):
                response = await call(ListRequest())
        except Exception as error:  # grpclib lets h2's, protobuf's and the socket's errors through.
            if not isinstance(error, GRPCError):
                self.close()
            self._problems.report(self._explain(error))
        else:
            self.assignments = list(_assignments(response))
            self._answered_at = self._clock()
            self._problems.clear()

    def close(self) -> None:
        if self._channel:
            self._channel.close()
        self._channel = None

    def _explain(self, error: Exception) -> str:
        match error:
            case FileNotFoundError():
                return f"there is no kubelet socket at {self._socket}"
            case PermissionError():
                return f"permission denied on {self._socket}, which only root may open"
            case GRPCError(status=Status.RESOURCE_EXHAUSTED):
                return "the kubelet's rate limit on PodResources calls is used up"
            case GRPCError():
                return f"the kubelet answered {error.status.name}: {error.message}"
        return f"no answer from the kubelet at {self._socket}: {describe_error(error)}"


def _assignments(response: Any) -> Iterator[Assignment]:
    for pod in response.pod_resources:
        for container in pod.containers:
            holder = (pod.namespace, pod.name, container.name)
            for devices in container.devices:
                for device_id in devices.device_ids:
                    yield Assignment(*holder, PluginDevice(devices.resource_name, device_id))
            for claim in container.dynamic_resources:
                for item in claim.claim_resources:
                    device = ClaimedDevice(item.driver_name, item.pool_name, item.device_name)
                    yield Assignment(*holder, device)
