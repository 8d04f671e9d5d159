"""Wires the controller together: campaign, then one pass after another while leading."""

import asyncio
import contextlib
import logging
import socket
import time
import uuid
from collections.abc import Coroutine
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpuhpa_adapter.training.attachment import attachment_steps
from gpuhpa_adapter.training.controller.caches import Caches
from gpuhpa_adapter.training.controller.lease import Lease
from gpuhpa_adapter.training.controller.loads import Loads, Query
from gpuhpa_adapter.training.controller.telemetry import Telemetry
from gpuhpa_adapter.training.controller.writer import Writer
from gpuhpa_adapter.training.planner.history import Timings
from gpuhpa_adapter.training.review import Memories, review
from gpuhpa_adapter.training.subjects import Scalable, find_subjects
from gpuhpa_common.flags import Address
from gpuhpa_common.kube.client import KubeClient, connect
from gpuhpa_common.pages import page_port
from gpuhpa_common.ports import bind
from gpuhpa_common.process import ProblemLog

log = logging.getLogger(__name__)

# Lets the pods of one gang, or of one resize, arrive before they are planned for.
_GATHER_SECONDS = 0.25
# A list takes a moment, and that is no problem to report.
_QUIET_SECONDS = 5.0


@dataclass(frozen=True)
class Settings:
    kubeconfig: Path | None
    namespace: str | None
    metrics_address: Address | None
    interval: float
    lease_duration: float
    timings: Timings


async def run(settings: Settings, stop: asyncio.Event) -> None:
    telemetry = Telemetry()
    async with connect(settings.kubeconfig) as client:
        identity = f"{socket.gethostname()}_{uuid.uuid4().hex[:8]}"
        namespace = settings.namespace or client.namespace
        lease = Lease(client, namespace, identity, settings.lease_duration)
        address = settings.metrics_address
        serving = [page_port(telemetry.pages()).serve(bind(address))] if address else []
        await _until_first(stop.wait(), _campaign(client, lease, telemetry, settings), *serving)
        await lease.release()


async def _campaign(
    client: KubeClient, lease: Lease, telemetry: Telemetry, settings: Settings
) -> None:
    while True:
        log.info("waiting to lead")
        await lease.acquire()
        log.info("leading")
        telemetry.leader.set(1)
        await _until_first(lease.keep(), _lead(client, lease, telemetry, settings))
        log.warning("lost the Lease; the last bounds stand")
        telemetry.leader.set(0)
        telemetry.show([])


async def _lead(client: KubeClient, lease: Lease, telemetry: Telemetry, settings: Settings) -> None:
    """Each term starts from fresh lists, so it never acts on what another leader has changed."""
    woken = asyncio.Event()
    caches = Caches(client, woken.set)
    writer = Writer(client, caches, telemetry, lambda: lease.is_held)
    problems = ProblemLog(log, "the last bounds stand")
    memories, quiet_until = Memories(), time.monotonic() + _QUIET_SECONDS
    async with asyncio.TaskGroup() as tasks:
        loads = Loads(client, tasks, settings.interval)
        for watch in caches.watches(settings.interval):
            tasks.create_task(watch)
        while True:
            woken.clear()
            started = time.monotonic()
            if problem := caches.problem():
                if started > quiet_until:
                    problems.report(problem)
                await asyncio.sleep(_GATHER_SECONDS)
                continue
            problems.clear()
            quiet_until = started + _QUIET_SECONDS + settings.interval
            snapshot = caches.snapshot(time.time())
            subjects = find_subjects(snapshot)
            scalable = [each for each in subjects if isinstance(each, Scalable)]
            caches.scaled_jobs = {each.workload.metadata.uid for each in scalable}
            readings = loads.readings({each.key: _query(each) for each in scalable})
            outcomes, memories = review(snapshot, subjects, readings, memories, settings.timings)
            steps = list(attachment_steps(snapshot))
            computing = time.monotonic() - started
            telemetry.show(outcomes)
            await writer.apply(outcomes, steps)
            telemetry.count_pass(time.monotonic() - started)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(woken.wait(), settings.interval)
            # However much changes, the watches get at least half of the time.
            await asyncio.sleep(max(_GATHER_SECONDS, computing))


def _query(subject: Scalable) -> Query:
    scaler = subject.scaler
    return Query(scaler.metadata.namespace, str(subject.workload.selector), scaler.spec.metric)


async def _until_first(*calls: Coroutine[Any, Any, object]) -> None:
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(call) for call in calls]
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in tasks:
            task.cancel()
