"""One pass, from a snapshot to what each JobScaler's HPA and status should be. No I/O."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from gpuhpa_adapter.apitypes.quantity import format_quantity
from gpuhpa_adapter.training import status
from gpuhpa_adapter.training.cluster.room import node_room, quota_room
from gpuhpa_adapter.training.cluster.snapshot import Snapshot
from gpuhpa_adapter.training.cluster.waiting import waiting_work
from gpuhpa_adapter.training.planner.history import History, Record, Timings
from gpuhpa_adapter.training.planner.plan import Decision, Memory, Plan, plan
from gpuhpa_adapter.training.planner.view import Cluster, Job, Load
from gpuhpa_adapter.training.readings import Reading, job_load
from gpuhpa_adapter.training.scaler import ScalerStatus
from gpuhpa_adapter.training.subjects import Refused, Scalable


@dataclass(frozen=True, slots=True)
class Outcome:
    subject: Scalable | Refused
    status: ScalerStatus
    # None where there should be no HPA.
    hpa_spec: Mapping[str, Any] | None


@dataclass(frozen=True, slots=True)
class Memories:
    live: Memory = field(default_factory=Memory)
    dry: Memory = field(default_factory=Memory)


def review(
    snapshot: Snapshot,
    subjects: Sequence[Scalable | Refused],
    readings: Mapping[str, Reading],
    memories: Memories,
    timings: Timings,
) -> tuple[list[Outcome], Memories]:
    """`readings` is by each subject's key, and lacks those that have not been asked for yet."""
    scalable = [each for each in subjects if isinstance(each, Scalable)]
    loads = {
        each.key: job_load(
            readings[each.key], each.scaler.spec.metric, [pods[0] for pods in each.members.started]
        )
        for each in scalable
        if each.key in readings
    }
    # A dry run gives nothing back, so the real plan must not count on it. It gets a plan of its
    # own, in which it stands in for any JobScaler that really scales the same job.
    real = [each for each in scalable if not each.scaler.spec.dry_run]
    trial = [each for each in scalable if each.scaler.spec.dry_run]
    tried = {each.workload.metadata.uid for each in trial}
    beside = [each for each in real if each.workload.metadata.uid not in tried] if trial else []
    live = _plan(snapshot, real, loads, memories.live, timings)
    dry = _plan(snapshot, beside + trial, loads, memories.dry, timings)
    outcomes = []
    for subject in subjects:
        if isinstance(subject, Refused):
            hpa = subject.hpa.spec if subject.blind and subject.hpa else None
            outcomes.append(Outcome(subject, status.of_refused(subject, snapshot.now), hpa))
            continue
        result = dry if subject.scaler.spec.dry_run else live
        decision, record = result.decisions[subject.key], result.memory.jobs[subject.key].record
        report = status.of_planned(subject, decision, record, loads.get(subject.key), snapshot.now)
        hpa = None if subject.scaler.spec.dry_run else hpa_spec(subject, decision)
        outcomes.append(Outcome(subject, report, hpa))
    return outcomes, Memories(live.memory, dry.memory)


def hpa_spec(subject: Scalable, decision: Decision) -> dict[str, Any]:
    spec, workload = subject.scaler.spec, subject.workload
    target = workload.reference if workload.kind.has_scale else subject.scaler.reference
    average = {"type": "AverageValue", "averageValue": format_quantity(spec.target)}
    return {
        "scaleTargetRef": {
            "apiVersion": target.api_version,
            "kind": target.kind,
            "name": target.name,
        },
        "minReplicas": decision.floor,
        "maxReplicas": decision.ceiling,
        "metrics": [{"type": "Pods", "pods": {"metric": {"name": spec.metric}, "target": average}}],
        "behavior": decision.behavior,
    }


def _plan(
    snapshot: Snapshot,
    subjects: Sequence[Scalable],
    loads: Mapping[str, Load | str],
    memory: Memory,
    timings: Timings,
) -> Plan:
    if not subjects:
        return Plan({}, Memory())
    unplaced = {pod for each in subjects for pod in each.members.unplaced}
    gangs = {key for each in subjects for key in each.members.gangs}
    jobs = [_job(each, loads.get(each.key)) for each in subjects]
    waiting = waiting_work(snapshot, unplaced, gangs)
    shapes = [shape for job in jobs for shape in (*job.worker, *job.companions)]
    shapes += [shape for work in waiting for shape in work.pods]
    namespaces = {key.partition("/")[0] for shape in shapes for key in shape.charges}
    quotas = [quota for each in namespaces for quota in quota_room(snapshot, each, unplaced)]
    histories = {
        each.key: history
        for each in subjects
        if (history := memory.jobs.get(each.key) or _recall(each))
    }
    cluster = Cluster(node_room(snapshot, unplaced), jobs, waiting, quotas)
    return plan(cluster, Memory(histories, memory.room_since), snapshot.now, timings)


def _job(subject: Scalable, load: Load | str | None) -> Job:
    members = subject.members
    return Job(
        key=subject.key,
        floor=subject.floor,
        maximum=subject.maximum,
        target=subject.scaler.spec.target,
        size=subject.workload.size,
        worker=members.worker,
        placed=[[pod.node for pod in pods] for pods in members.placed],
        started=len(members.started),
        load=load if isinstance(load, Load) else None,
        priority=members.priority,
        companions=members.companions,
    )


def _recall(subject: Scalable) -> History | None:
    stored = subject.scaler.status.memory
    if stored and stored.get("job") == subject.workload.metadata.uid:
        with contextlib.suppress(msgspec.ValidationError):
            return History(msgspec.convert(stored, Record))
    return None
