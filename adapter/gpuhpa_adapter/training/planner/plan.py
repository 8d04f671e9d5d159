"""One pass: from the cluster, the time and what is remembered, to each job's HPA settings."""

import enum
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from gpuhpa_adapter.training.planner.history import Activity, History, Timings, observe
from gpuhpa_adapter.training.planner.shares import Demand, Share, divide_lazily
from gpuhpa_adapter.training.planner.view import Cluster, Job

# Keeps a JobScaler's status small. More than this are still passed over until a restart.
_MOST_PASSED_OVER = 32


class Limit(enum.StrEnum):
    """What holds a ceiling where it is. These appear in a JobScaler's status, so are public."""

    MAXIMUM = "AtMaximum"
    CAPACITY = "NoRoom"
    QUOTA = "Quota"
    FAIR_SHARE = "FairShare"
    HIGHER_PRIORITY = "HigherPriority"
    IDLE = "Idle"
    HUNG = "Hung"
    PENDING = "WorkersPending"
    NO_LOAD = "LoadUnknown"
    SETTLING = "Settling"


@dataclass(frozen=True, slots=True)
class Decision:
    floor: int
    ceiling: int
    # The HPA's `spec.behavior`, as the API writes it.
    behavior: Mapping[str, Any]
    limit: Limit
    # The key of the job or the waiting work that it gives way to.
    yields_to: str | None = None


@dataclass(frozen=True, slots=True)
class Memory:
    jobs: Mapping[str, History] = field(default_factory=dict)
    # Since when each piece of waiting work could have started.
    room_since: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Plan:
    decisions: Mapping[str, Decision]
    # For the next pass.
    memory: Memory


def plan(cluster: Cluster, memory: Memory, now: float, timings: Timings) -> Plan:
    """Expects to be called at least every few seconds while loads are known, as the HPA is."""
    histories = {
        job.key: observe(memory.jobs.get(job.key), job, now, timings) for job in cluster.jobs
    }
    passed_over = _passed_over(cluster, memory, now, timings)
    division = divide_lazily(
        replace(cluster, waiting=[work for work in cluster.waiting if work.key not in passed_over]),
        {job.key: _demand(job, histories[job.key]) for job in cluster.jobs},
    )
    remembered = tuple(sorted(passed_over)[:_MOST_PASSED_OVER])
    decisions = {}
    for job in cluster.jobs:
        history = histories[job.key]
        decision = _decide(job, history, division.shares[job.key], now, timings)
        decisions[job.key] = decision
        record = replace(history.record, ceiling=decision.ceiling, passed_over=remembered)
        histories[job.key] = replace(history, record=record)
    room_since = {key: memory.room_since.get(key, now) for key in division.has_room}
    room_since |= dict.fromkeys(passed_over, now - 2 * timings.pending_timeout)
    return Plan(decisions, Memory(histories, room_since))


def _passed_over(cluster: Cluster, memory: Memory, now: float, timings: Timings) -> set[str]:
    """Work that has room and still waits is held up by something else, such as a volume."""
    keys = {key for history in memory.jobs.values() for key in history.record.passed_over}
    keys.update(key for key, at in memory.room_since.items() if now - at >= timings.pending_timeout)
    return keys.intersection(work.key for work in cluster.waiting)


def _allowance(job: Job, history: History) -> tuple[int, Limit]:
    """The most that the job may have, however much room there is."""
    record = history.record
    limits = [(job.maximum, Limit.MAXIMUM)]
    if record.activity is Activity.IDLE:
        limits.insert(0, (job.floor, Limit.IDLE))
    if record.activity is Activity.HUNG:
        limits.insert(0, (job.size, Limit.HUNG))
    if record.withdrawn_to is not None:
        limits.append((record.withdrawn_to, Limit.PENDING))
    allowed, limit = min(limits, key=lambda each: each[0])
    return max(allowed, job.floor), limit


def _demand(job: Job, history: History) -> Demand:
    # Synchronous training is busy at any size, so a busy job is taken to want all that it may have.
    allowed, _ = _allowance(job, history)
    wanted = job.size
    if history.record.activity is Activity.BUSY:
        # After a long gap in its readings, it keeps what it was granted but claims no more.
        is_watched = history.watch.last_reading_at > -math.inf
        wanted = allowed if is_watched else max(job.size, history.record.ceiling)
    return Demand(min(wanted, allowed), allowed)


def _decide(job: Job, history: History, share: Share, now: float, timings: Timings) -> Decision:
    ceiling = min(share.workers, max(job.size, share.available))
    limit = _limit(job, history, share, ceiling)
    hold = _hold(job, history, now, timings)
    if hold is not None and ceiling > hold[0]:
        ceiling, limit = hold
    return Decision(
        floor=job.floor,
        ceiling=max(ceiling, job.floor),
        behavior=_behavior(job, history, now, timings),
        limit=limit,
        yields_to=share.cut_by.claimant if share.cut_by else None,
    )


def _limit(job: Job, history: History, share: Share, ceiling: int) -> Limit:
    if share.cut_by is not None:
        return Limit.HIGHER_PRIORITY if share.cut_by.priority > job.priority else Limit.FAIR_SHARE
    allowed, limit = _allowance(job, history)
    if ceiling >= allowed:
        return limit
    return Limit.QUOTA if share.out_of_quota else Limit.CAPACITY


def _hold(job: Job, history: History, now: float, timings: Timings) -> tuple[int, Limit] | None:
    """A passing reason not to raise the ceiling. The job keeps its share meanwhile."""
    record = history.record
    if job.load is None:
        return max(record.ceiling, job.size), Limit.NO_LOAD
    if history.watch.activity.what is Activity.HUNG:
        return job.size, Limit.HUNG
    # Lets whoever it gave way to reach the freed nodes first.
    if record.shrunk_at is not None and now - record.shrunk_at < timings.settle_time:
        return max(record.ceiling, job.size), Limit.SETTLING
    return None


def _behavior(job: Job, history: History, now: float, timings: Timings) -> dict[str, Any]:
    # The HPA's window forgets the time without readings, so after an outage one low reading would
    # fill it. Shrinking is therefore off until a whole window has been seen.
    may_shrink = (
        now - history.watch.since >= timings.shrink_after
        and history.record.load_before_shrink is None
    )
    # The HPA grows by the lowest reading in its window, and the first after a stall is part idle.
    # Waiting until that has left the window makes each step a full one, so there are fewer.
    may_grow = history.stalled_at is None
    return {
        "scaleUp": {
            "stabilizationWindowSeconds": round(timings.grow_after),
            "selectPolicy": "Max" if may_grow else "Disabled",
            # No rate limit: each step costs a restart, so it should go all the way.
            "policies": [{"type": "Pods", "value": job.maximum, "periodSeconds": 1}],
        },
        "scaleDown": {
            "stabilizationWindowSeconds": round(timings.shrink_after),
            "selectPolicy": "Max" if may_shrink else "Disabled",
            "policies": [{"type": "Percent", "value": 100, "periodSeconds": 1}],
        },
    }
