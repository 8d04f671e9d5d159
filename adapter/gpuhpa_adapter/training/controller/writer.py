"""Makes the writes that a pass calls for."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any

import msgspec

from gpuhpa_adapter.apitypes.resources import ResourceType, version_path
from gpuhpa_adapter.training import attachment, forwarding, status
from gpuhpa_adapter.training.controller.caches import Caches
from gpuhpa_adapter.training.controller.telemetry import Telemetry
from gpuhpa_adapter.training.objects import Metadata, Reference
from gpuhpa_adapter.training.review import Outcome
from gpuhpa_adapter.training.scaler import AUTOSCALERS, JOB_SCALERS
from gpuhpa_adapter.training.status import Event
from gpuhpa_adapter.training.subjects import Scalable
from gpuhpa_common.kube.client import JSON_PATCH, MERGE_PATCH, KubeClient, KubeError

log = logging.getLogger(__name__)

_AT_ONCE = 16
_DEADLINE_SECONDS = 10.0
_EVENTS = ResourceType("v1", "Event", "events")
# Kubernetes drops an Event after an hour, so a lasting complaint is made again.
_REPEAT_SECONDS = 1800.0


class Writer:
    def __init__(
        self, client: KubeClient, caches: Caches, telemetry: Telemetry, leading: Callable[[], bool]
    ) -> None:
        self._client = client
        self._caches = caches
        self._telemetry = telemetry
        self._leading = leading
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._complained_at: dict[tuple[str, Event], float] = {}

    async def apply(self, outcomes: Sequence[Outcome], steps: Iterable[attachment.Step]) -> None:
        # GPUs are taken from one job's ceiling before they are added to another's.
        await self._all(self._settle(each) for each in outcomes if not _raises_ceiling(each))
        await self._all(self._settle(each) for each in outcomes if _raises_ceiling(each))
        await self._all(map(self._attach, steps))

    async def _all(self, calls: Iterable[Awaitable[None]]) -> None:
        async def attempt(call: Awaitable[None]) -> None:
            try:
                await call
            except KubeError as error:
                if not _is_race(error):
                    log.warning("%s", error.message)

        await asyncio.gather(*map(attempt, calls))

    async def _settle(self, outcome: Outcome) -> None:
        scaler = outcome.subject.scaler
        if outcome.hpa_spec and not await self._forward(outcome):
            return
        namespace = scaler.metadata.namespace
        # The status goes first: the HPA needs its selector, and a restart needs its memory.
        if outcome.status != scaler.status:
            patch = [
                {"op": "test", "path": "/metadata/uid", "value": scaler.metadata.uid},
                {"op": "add", "path": "/status", "value": msgspec.to_builtins(outcome.status)},
            ]
            path = f"{_path_of(JOB_SCALERS, scaler.metadata)}/status"
            self._caches.scalers.note_write(await self._write("PATCH", path, patch, JSON_PATCH))
        try:
            await self._write_hpa(outcome)
        except KubeError as error:
            if not _is_race(error):
                failure = Event("Warning", "HPAWriteFailed", error.message)
                await self._complain(namespace, scaler.reference, failure)
        for event in status.events_for(scaler, outcome.status):
            if event.reason == "Resized":
                self._telemetry.count_resize(scaler, outcome.status)
            await self._record(namespace, scaler.reference, event)

    async def _forward(self, outcome: Outcome) -> bool:
        """False if it wrote something, which makes the outcome out of date and wakes a pass."""
        subject = outcome.subject
        if not isinstance(subject, Scalable) or subject.workload.kind.has_scale:
            return True
        scaler, workload = subject.scaler, subject.workload
        size = forwarding.agreed_size(subject, outcome.status)
        if size != workload.size:
            path = _path_of(workload.kind.resource, workload.metadata)
            patch = forwarding.resize_patch(workload, size)
            try:
                answer = await self._write("PATCH", path, patch, JSON_PATCH)
            except KubeError as error:
                if _is_race(error) or error.code == 0:
                    raise
                message = f"cannot set the job to {size} workers: {error.message}"
                failure = Event("Warning", "ResizeFailed", message)
                await self._complain(scaler.metadata.namespace, scaler.reference, failure)
                return True
            self._caches.jobs[workload.kind].note_write(answer)
            return False
        if size != scaler.spec.replicas:
            await self._change_spec(scaler.metadata, {"replicas": size})
            return False
        return True

    async def _write_hpa(self, outcome: Outcome) -> None:
        scaler, hpa, spec = outcome.subject.scaler, outcome.subject.hpa, outcome.hpa_spec
        if spec is None:
            if hpa is not None:
                await self._delete(AUTOSCALERS, hpa.metadata)
        elif hpa is None:
            owners = [attachment.owner_reference(scaler.reference)]
            body = {"metadata": {"name": scaler.hpa_name, "ownerReferences": owners}, "spec": spec}
            await self._write("POST", _path(AUTOSCALERS, scaler.metadata.namespace), body)
        elif hpa.spec != spec:
            patch = [
                {"op": "test", "path": "/metadata/uid", "value": hpa.metadata.uid},
                {"op": "add", "path": "/spec", "value": spec},
            ]
            path = _path_of(AUTOSCALERS, hpa.metadata)
            self._caches.hpas.note_write(await self._write("PATCH", path, patch, JSON_PATCH))

    async def _attach(self, step: attachment.Step) -> None:
        match step:
            case attachment.Create(namespace, body):
                await self._write("POST", _path(JOB_SCALERS, namespace), body)
            case attachment.Change(scaler, spec):
                await self._change_spec(scaler.metadata, dict(spec))
            case attachment.Delete(scaler):
                await self._delete(JOB_SCALERS, scaler.metadata)
            case attachment.Complain(namespace, job, message):
                await self._complain(namespace, job, Event("Warning", "CannotAutoscale", message))

    async def _change_spec(self, scaler: Metadata, spec: dict[str, Any]) -> None:
        patch = {"metadata": {"resourceVersion": scaler.resource_version}, "spec": spec}
        answer = await self._write("PATCH", _path_of(JOB_SCALERS, scaler), patch, MERGE_PATCH)
        self._caches.scalers.note_write(answer)

    async def _delete(self, resource: ResourceType, metadata: Metadata) -> None:
        options = {"preconditions": {"uid": metadata.uid}}
        await self._write("DELETE", _path_of(resource, metadata), options)

    async def _complain(self, namespace: str, about: Reference, event: Event) -> None:
        """For an Event that each pass would otherwise repeat."""
        now = time.monotonic()
        if now - self._complained_at.get((about.uid, event), -_REPEAT_SECONDS) >= _REPEAT_SECONDS:
            recent = self._complained_at.items()
            self._complained_at = {key: at for key, at in recent if now - at < _REPEAT_SECONDS}
            self._complained_at[about.uid, event] = now
            await self._record(namespace, about, event)

    async def _record(self, namespace: str, about: Reference, event: Event) -> None:
        log.info("%s %s/%s: %s: %s", about.kind, namespace, about.name, *event[1:])
        now = status.timestamp(time.time())
        body = {
            "metadata": {"name": f"{about.name[:230].rstrip('.-')}.{time.time_ns():x}"},
            "involvedObject": {**msgspec.to_builtins(about), "namespace": namespace},
            **event._asdict(),
            "source": {"component": "gpuhpa-controller"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        await self._write("POST", _path(_EVENTS, namespace), body)

    async def _write(
        self, method: str, path: str, body: object, content_type: str = "application/json"
    ) -> bytes:
        async with self._turns:
            if not self._leading():
                raise KubeError(409, "no longer the leader")
            try:
                return await self._client.request(
                    method, path, body=body, content_type=content_type, deadline=_DEADLINE_SECONDS
                )
            except KubeError as error:
                if not _is_race(error):
                    self._telemetry.count_failed_write()
                raise


def _path(resource: ResourceType, namespace: str) -> str:
    return f"{version_path(resource.api_version)}/namespaces/{namespace}/{resource.plural}"


def _path_of(resource: ResourceType, metadata: Metadata) -> str:
    return f"{_path(resource, metadata.namespace)}/{metadata.name}"


def _raises_ceiling(outcome: Outcome) -> bool:
    hpa = outcome.subject.hpa
    return (outcome.status.ceiling or 0) > (hpa.spec["maxReplicas"] if hpa else 0)


def _is_race(error: KubeError) -> bool:
    """True for what comes of acting on a cache that is a moment behind."""
    # A JSON patch whose test fails is the only 422 that names no field.
    failed_test = error.code == 422 and not error.status.get("details")
    return error.code in (404, 409) or failed_test or "is being terminated" in error.message
