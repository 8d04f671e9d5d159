"""What a JobScaler tells its owner: its status, and the Events that a change of it calls for."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from gpuhpa_adapter.training.planner.history import Activity, Record
from gpuhpa_adapter.training.planner.plan import Decision, Limit
from gpuhpa_adapter.training.planner.view import Load
from gpuhpa_adapter.training.scaler import Condition, JobScaler, ScalerStatus
from gpuhpa_adapter.training.subjects import Refused, Scalable

READY = "Ready"
LOAD_KNOWN = "LoadKnown"
# These are present only while they are true.
HUNG = "Hung"
SHRINK_HELD = "ShrinkHeld"
GANG_FOLLOWS_SIZE = "GangFollowsSize"
UNSAFE = "UnsafeResizeAllowed"

# Reasons for leaving a job alone that call for no fix.
NOT_FAULTS = ("Finished", "Suspended")

# Each write goes to etcd, and a real load never stands still.
_LOAD_STEP = 3
_EXPLANATIONS = {
    Limit.MAXIMUM: "may grow to its maximum",
    Limit.CAPACITY: "no room for more workers",
    Limit.QUOTA: "a ResourceQuota allows no more workers",
    Limit.FAIR_SHARE: "sharing with {other}",
    Limit.HIGHER_PRIORITY: "giving way to {other}",
    Limit.IDLE: "idle, so held at its floor",
    Limit.HUNG: "looks hung, so may not grow",
    Limit.PENDING: "workers stayed Pending, so growth is paused",
    Limit.NO_LOAD: "load unknown, so the ceiling stays",
    Limit.SETTLING: "shrunk just now, so may not grow yet",
}


class Event(NamedTuple):
    type: str
    reason: str
    message: str


def timestamp(now: float) -> str:
    return datetime.fromtimestamp(now, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def of_refused(subject: Refused, now: float) -> ScalerStatus:
    scaler, (reason, message) = subject.scaler, subject.finding
    ready = Condition(READY, "Unknown" if subject.blind else "False", reason, message)
    return replace(
        scaler.status if subject.blind else ScalerStatus(replicas=subject.size),
        observed_generation=scaler.metadata.generation,
        load=None,
        reason=f"not scaled: {reason}",
        conditions=_dated([ready], scaler, now),
    )


def of_planned(
    subject: Scalable, decision: Decision, record: Record, load: Load | str | None, now: float
) -> ScalerStatus:
    """`load` is a string if there is none, and None if it has not been asked for yet."""
    scaler = subject.scaler
    other = (decision.yields_to or "").partition("#")[0]
    reason = _EXPLANATIONS[decision.limit].format(other=other)
    ready = Condition(READY, "True", decision.limit.value, reason)
    if scaler.spec.dry_run:
        reason = f"dry run: {reason}"
        ready = Condition(READY, "True", "DryRun", reason)
    shown, load_known = _load(scaler, load)
    memory = {key: value for key, value in msgspec.to_builtins(record).items() if value is not None}
    return ScalerStatus(
        observed_generation=scaler.metadata.generation,
        replicas=subject.workload.size,
        selector=str(subject.workload.selector),
        load=shown,
        floor=decision.floor,
        ceiling=decision.ceiling,
        reason=reason,
        conditions=_dated([ready, *load_known, *_warnings(subject, record)], scaler, now),
        memory=memory
        | {"passed_over": list(record.passed_over), "job": subject.workload.metadata.uid},
    )


def events_for(scaler: JobScaler, new: ScalerStatus) -> Iterator[Event]:
    old = scaler.status
    if old.ceiling and old.replicas and new.ceiling and new.replicas != old.replicas:
        change = f"{scaler.spec.job_ref.kind} {scaler.spec.job_ref.name}"
        change += f" went from {old.replicas} to {new.replicas} workers"
        yield Event("Normal", "Resized", f"{change}: {_cause(scaler, old, new)}")
    for condition in new.conditions:
        before = old.condition(condition.type)
        is_new = before is None or (before.status, before.reason) != (
            condition.status,
            condition.reason,
        )
        is_trouble = (condition.type == READY) != (condition.status == "True")
        if is_new and is_trouble and condition.type != LOAD_KNOWN:
            kind = "Normal" if condition.reason in NOT_FAULTS else "Warning"
            yield Event(kind, condition.reason, condition.message)


def _cause(scaler: JobScaler, old: ScalerStatus, new: ScalerStatus) -> str:
    before, after, floor, ceiling = (
        each or 0 for each in (old.replicas, new.replicas, old.floor, old.ceiling)
    )
    if scaler.spec.dry_run or not floor <= after <= max(ceiling, before):
        return "changed by someone else"
    if before > ceiling:
        return old.reason
    if before < floor:
        return "it was below its floor"
    load = "unknown" if old.load is None else old.load
    return f"{scaler.spec.metric} was {load} against a target of {scaler.spec.target:g}"


def _load(scaler: JobScaler, load: Load | str | None) -> tuple[int | None, list[Condition]]:
    shown = scaler.status.load
    if load is None:
        return shown, [each for each in scaler.status.conditions if each.type == LOAD_KNOWN]
    if isinstance(load, str):
        return None, [Condition(LOAD_KNOWN, "False", "NoReadings", load)]
    if shown is None or abs(load.value - shown) >= _LOAD_STEP:
        shown = round(load.value)
    return shown, [Condition(LOAD_KNOWN, "True", "Measured")]


def _warnings(subject: Scalable, record: Record) -> Iterator[Condition]:
    if record.activity is Activity.HUNG:
        message = (
            "its GPUs are fully utilized but do almost no work and draw little power, as when "
            "ranks wait in a collective; check the workers' logs"
        )
        yield Condition(HUNG, "True", "LooksHung", message)
    if record.load_before_shrink is not None:
        message = (
            f"the load was {record.load_before_shrink:.0f} before the last shrink, and low load "
            "will cause no other until that has clearly changed"
        )
        yield Condition(SHRINK_HELD, "True", "LoadHasNotRisen", message)
    if subject.gang_advice:
        yield Condition(GANG_FOLLOWS_SIZE, "True", "MinAvailableNotSet", subject.gang_advice)
    if subject.hazards:
        message = ". Also, ".join(hazard.message for hazard in subject.hazards)
        yield Condition(UNSAFE, "True", "Overridden", message)


def _dated(conditions: Iterable[Condition], scaler: JobScaler, now: float) -> tuple[Condition, ...]:
    def since(condition: Condition) -> str:
        before = scaler.status.condition(condition.type)
        unchanged = before is not None and before.status == condition.status
        return (before and unchanged and before.last_transition_time) or timestamp(now)

    return tuple(replace(each, last_transition_time=since(each)) for each in conditions)
