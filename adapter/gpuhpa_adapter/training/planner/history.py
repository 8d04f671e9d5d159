"""What the planner remembers of one job, and how each observation changes that."""

import enum
import math
from dataclasses import dataclass, field, replace

from gpuhpa_adapter.training.planner.view import Job, Load

# The HPA does nothing while the load is within this fraction of the target.
TOLERANCE = 0.1
IDLE_BELOW = 5.0
# A rank that waits in a collective keeps one small kernel spinning, which reads as fully utilized.
HUNG_UTILIZATION = 90.0
HUNG_SM_ACTIVITY = 20.0
HUNG_WATTS = 150.0
# How far the load must move from where it was before a shrink, for another to be worth trying.
_RISEN, _FALLEN = 1.05, 0.75
_LONGEST_BACK_OFF = 8


@dataclass(frozen=True, slots=True)
class Timings:
    """In seconds."""

    # How long the load must stay low before a job shrinks. Longer than any checkpoint.
    shrink_after: float = 900.0
    # How long it must stay high before a job grows.
    grow_after: float = 30.0
    # How long a job takes to show its usual load again after a resize.
    settle_time: float = 120.0
    # How long pods that seem to fit may stay Pending before the planner gives up on them.
    pending_timeout: float = 300.0


class Activity(enum.StrEnum):
    BUSY = "Busy"
    STEADY = "Steady"
    IDLE = "Idle"
    HUNG = "Hung"


@dataclass(frozen=True, slots=True)
class Record:
    """What must outlive a restart."""

    size: int
    ceiling: int
    # The last activity that lasted long enough to be believed.
    activity: Activity = Activity.STEADY
    shrunk_at: float | None = None
    # Set by a load-driven shrink, and cleared once the load has moved.
    load_before_shrink: float | None = None
    # The last size at which every worker had started.
    proven_size: int | None = None
    # After growth was withdrawn: the size to stay at, until when, and how often in a row.
    withdrawn_to: int | None = None
    retry_at: float | None = None
    withdrawals: int = 0
    # Waiting work that was given room and did not start.
    passed_over: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Streak:
    """How long something has held. `what` is None before the first observation."""

    what: object = None
    since: float = 0.0

    def extend(self, what: object, now: float) -> "Streak":
        return self if what == self.what else Streak(what, now)


@dataclass(frozen=True, slots=True)
class Watch:
    """Unbroken observation. A restart drops it, as nobody knows what happened in between."""

    since: float = math.inf
    last_reading_at: float = -math.inf
    activity: Streak = field(default_factory=Streak)
    movement: Streak = field(default_factory=Streak)
    usual_load: float | None = None


@dataclass(frozen=True, slots=True)
class History:
    record: Record
    watch: Watch = field(default_factory=Watch)
    progress: Streak = field(default_factory=Streak)
    # From a growth until the job has worked for `grow_after`: the last time that it did not.
    stalled_at: float | None = None


def observe(history: History | None, job: Job, now: float, timings: Timings) -> History:
    history = history or History(Record(job.size, job.size))
    record, watch = history.record, history.watch
    stalled_at = now if job.size > record.size else history.stalled_at
    if job.size != record.size:
        record, watch = _after_resize(record, watch, job, now)
    if now - watch.last_reading_at > timings.settle_time:
        watch = Watch()
    if job.load is not None:
        watch = _extend_watch(watch, record, job.load, job.target, now, timings)
        record = _draw_conclusions(record, watch, now, timings)
    progress = history.progress.extend((job.size, len(job.placed), job.started), now)
    record = _track_pending(record, job, now - progress.since, now, timings)
    if stalled_at is not None:
        if job.load is None or job.started < job.size or watch.activity.what is Activity.IDLE:
            stalled_at = now
        elif now - stalled_at >= timings.grow_after:
            stalled_at = None
    return History(record, watch, progress, stalled_at)


def looks_hung(load: Load) -> bool:
    return (
        (load.utilization or 0) >= HUNG_UTILIZATION
        and (load.sm_activity is not None and load.sm_activity <= HUNG_SM_ACTIVITY)
        and (load.watts_per_gpu is not None and load.watts_per_gpu <= HUNG_WATTS)
    )


def _classify(load: Load, target: float) -> Activity:
    if looks_hung(load):
        return Activity.HUNG
    if load.value > target * (1 + TOLERANCE):
        return Activity.BUSY
    return Activity.IDLE if load.value < min(IDLE_BELOW, target / 2) else Activity.STEADY


def _after_resize(record: Record, watch: Watch, job: Job, now: float) -> tuple[Record, Watch]:
    # A resize stalls the job, so what was seen before it says little about what follows.
    restarted = Watch(now, watch.last_reading_at, usual_load=watch.usual_load)
    if job.size > record.size:
        return replace(record, size=job.size, load_before_shrink=None), restarted
    record = replace(record, size=job.size, shrunk_at=now)
    if job.size >= record.ceiling:
        return record, restarted
    if watch.activity.what is Activity.IDLE:
        return record, replace(restarted, activity=watch.activity)
    if watch.usual_load is not None and watch.usual_load < job.target * (1 - TOLERANCE):
        record = replace(record, load_before_shrink=round(watch.usual_load, 1))
    return record, restarted


def _extend_watch(
    watch: Watch, record: Record, load: Load, target: float, now: float, timings: Timings
) -> Watch:
    activity, usual, movement = _classify(load, target), watch.usual_load, None
    if activity is not Activity.IDLE:
        weight = min(1.0, (now - watch.last_reading_at) / timings.settle_time)
        usual = load.value if usual is None else usual + weight * (load.value - usual)
    if record.load_before_shrink is not None:
        if load.value > record.load_before_shrink * _RISEN:
            movement = _RISEN
        elif load.value < record.load_before_shrink * _FALLEN:
            movement = _FALLEN
    return Watch(
        since=min(watch.since, now),
        last_reading_at=now,
        activity=watch.activity.extend(activity, now),
        movement=watch.movement.extend(movement, now),
        usual_load=usual,
    )


def _draw_conclusions(record: Record, watch: Watch, now: float, timings: Timings) -> Record:
    seen = Activity(str(watch.activity.what))
    proof = {Activity.IDLE: timings.shrink_after, Activity.STEADY: timings.settle_time}
    if seen is not record.activity:
        if now - watch.activity.since >= proof.get(seen, timings.grow_after):
            record = replace(record, activity=seen)
        elif record.activity is Activity.IDLE and seen is not Activity.IDLE:
            record = replace(record, activity=Activity.STEADY)
    if watch.movement.what is not None:
        needed = timings.settle_time if watch.movement.what == _RISEN else timings.shrink_after
        if now - watch.movement.since >= needed:
            record = replace(record, load_before_shrink=None)
    return record


def _track_pending(
    record: Record, job: Job, unchanged_for: float, now: float, timings: Timings
) -> Record:
    if record.retry_at is not None and now >= record.retry_at:
        record = replace(record, withdrawn_to=None, retry_at=None)
    if job.started >= job.size:
        if job.size == record.proven_size:
            return record
        grew = job.size > (record.proven_size or 0) and record.withdrawn_to is None
        return replace(record, proven_size=job.size, withdrawals=0 if grew else record.withdrawals)
    # A worker that has a node and is slow to start is given up only if it is part of a growth.
    workable = len(job.placed)
    if record.proven_size is not None:
        workable = min(workable, max(job.started, record.proven_size))
    workable = max(workable, job.floor)
    already = record.withdrawn_to is not None and record.withdrawn_to <= workable
    if unchanged_for < timings.pending_timeout or workable >= job.size or already:
        return record
    return replace(
        record,
        proven_size=workable,
        withdrawn_to=workable,
        retry_at=now + timings.shrink_after * min(2**record.withdrawals, _LONGEST_BACK_OFF),
        withdrawals=record.withdrawals + 1,
    )
