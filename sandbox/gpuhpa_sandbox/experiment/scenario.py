"""A scenario file: a cluster, its training jobs and perhaps a service."""

import math
from dataclasses import dataclass
from pathlib import Path

from gpuhpa_adapter.diagnose.files.documents import FileError, read_file
from gpuhpa_adapter.diagnose.files.fields import FieldError, Fields
from gpuhpa_adapter.diagnose.hpa.decision import DOWNSCALE_WINDOW, SYNC_PERIOD
from gpuhpa_adapter.training.planner.history import Timings as PlannerTimings
from gpuhpa_common.catalogue import DEFAULT_WINDOW
from gpuhpa_common.durations import format_duration, parse_duration

_LONGEST_RUN = 7 * 86400
_MOST_JOBS = 500


@dataclass(frozen=True)
class Timings:
    """In seconds."""

    hpa_period: float
    downscale_window: float
    metric_window: float
    warm_up: float
    # From a pod's scheduling to its running: the mean, which varies by a quarter either way.
    pod_start: float
    pod_shutdown: float
    # Between the controller's readings of each job's load.
    interval: float
    planner: PlannerTimings


@dataclass(frozen=True)
class JobSpec:
    name: str
    arrives_at: float
    min_workers: int
    max_workers: int
    fixed_workers: int
    gpus_per_worker: int
    # At perfect scaling. Each seed varies it by up to `work_spread` of itself.
    gpu_hours: float
    work_spread: float
    # Amdahl's: the share of a step that more workers do not shorten.
    serial_fraction: float
    load: float
    stall: float
    checkpoint_every: float
    checkpoint_takes: float


@dataclass(frozen=True)
class ServiceSpec:
    preempts: bool
    max_replicas: int
    # From each time on, how many fully busy GPUs its requests amount to.
    demand: tuple[tuple[float, float], ...]

    def demand_at(self, now: float) -> float:
        return next((gpus for at, gpus in reversed(self.demand) if at <= now), 0.0)


@dataclass(frozen=True)
class Scenario:
    name: str
    # What the measures cover. The run goes on until the jobs finish, for their completion times.
    duration: float
    nodes: int
    gpus_per_node: int
    target: float
    jobs: tuple[JobSpec, ...]
    service: ServiceSpec | None
    timings: Timings

    @property
    def gpus(self) -> int:
        return self.nodes * self.gpus_per_node


def read_scenario(path: Path) -> Scenario:
    documents = read_file(path)
    if len(documents) != 1:
        raise FileError(str(path), None, f"expected one scenario, found {len(documents)}")
    try:
        return _scenario(Fields(documents[0].value))
    except FieldError as error:
        raise FileError(str(path), documents[0].line(error.path), str(error)) from None


def _scenario(root: Fields) -> Scenario:
    root.only("name", "duration", "cluster", "target", "jobs", "service", "timings")
    cluster = root.child("cluster").only("nodes", "gpusPerNode")
    nodes, per_node = cluster.integer("nodes", 1, 1000), cluster.integer("gpusPerNode", 1, 64)
    duration = _seconds(root, "duration", least=1)
    jobs: list[JobSpec] = []
    for group in root.children("jobs"):
        for job in _jobs(group, nodes, per_node, duration):
            if job.name == "service" or any(job.name == other.name for other in jobs):
                raise group.error("name", f"{job.name} is taken")
            jobs.append(job)
    if not 0 < len(jobs) <= _MOST_JOBS:
        raise root.error("jobs", f"needs 1 to {_MOST_JOBS} jobs, found {len(jobs)}")
    return Scenario(
        name=root.text("name"),
        duration=duration,
        nodes=nodes,
        gpus_per_node=per_node,
        target=root.integer("target", 1, 100, 70),
        jobs=tuple(jobs),
        service=_service(root.child("service")) if "service" in root else None,
        timings=_timings(root.child("timings", optional=True)),
    )


def _jobs(group: Fields, nodes: int, gpus_per_node: int, duration: float) -> list[JobSpec]:
    group.only(
        *("name", "count", "firstAt", "arriveEvery", "minWorkers", "maxWorkers", "fixedWorkers"),
        *("gpusPerWorker", "gpuHours", "workSpread", "serialFraction", "load", "stall"),
        *("checkpointEvery", "checkpointTakes"),
    )
    name, count = group.text("name"), group.integer("count", 1, _MOST_JOBS, 1)
    first, every = _seconds(group, "firstAt", 0), _seconds(group, "arriveEvery", 0)
    if first + every * (count - 1) >= duration:
        key = "firstAt" if first >= duration else "arriveEvery"
        raise group.error(key, "the last job would arrive after the scenario's duration")
    gpus = group.integer("gpusPerWorker", 1, gpus_per_node, 1)
    least = group.integer("minWorkers", 1)
    most = group.integer("maxWorkers", least, 10_000)
    fixed = group.integer("fixedWorkers", least, default=most)
    if fixed > (room := nodes * (gpus_per_node // gpus)):
        problem = f"the fixed arm's {fixed} workers could never start: the cluster holds {room}"
        raise group.error("fixedWorkers" if "fixedWorkers" in group else "maxWorkers", problem)
    return [
        JobSpec(
            name=f"{name}-{index + 1}" if count > 1 else name,
            arrives_at=first + every * index,
            min_workers=least,
            max_workers=most,
            fixed_workers=fixed,
            gpus_per_worker=gpus,
            gpu_hours=group.number("gpuHours", 1e-4, 1e7),
            work_spread=group.number("workSpread", 0, 0.9, 0.1),
            serial_fraction=group.number("serialFraction", 0, 1, 0),
            load=group.number("load", 1, 100, 95),
            stall=_seconds(group, "stall", 90),
            checkpoint_every=_seconds(group, "checkpointEvery", 1800, least=1),
            checkpoint_takes=_seconds(group, "checkpointTakes", 120),
        )
        for index in range(count)
    ]


def _service(service: Fields) -> ServiceSpec:
    service.only("preempts", "maxReplicas", "demand")
    demand: list[tuple[float, float]] = []
    for step in service.children("demand"):
        at = _seconds(step.only("at", "gpus"), "at")
        if demand and at <= demand[-1][0]:
            raise step.error("at", "must be later than the step before it")
        demand.append((at, step.number("gpus", 0, 1e5)))
    if not demand:
        raise service.error("demand", "needs at least one step")
    most = service.integer("maxReplicas", 1, 10_000)
    return ServiceSpec(service.flag("preempts", False), most, tuple(demand))


def _timings(timings: Fields) -> Timings:
    timings.only(
        *("hpaPeriod", "downscaleWindow", "metricWindow", "warmUp", "podStart", "podShutdown"),
        *("interval", "shrinkAfter", "growAfter", "settleTime", "pendingTimeout"),
    )
    planner = PlannerTimings()
    return Timings(
        hpa_period=_seconds(timings, "hpaPeriod", SYNC_PERIOD, least=1),
        downscale_window=_seconds(timings, "downscaleWindow", DOWNSCALE_WINDOW),
        metric_window=_seconds(timings, "metricWindow", DEFAULT_WINDOW, least=1),
        warm_up=_seconds(timings, "warmUp", 120),
        pod_start=_seconds(timings, "podStart", 60),
        pod_shutdown=_seconds(timings, "podShutdown", 30),
        interval=_seconds(timings, "interval", 10, least=1),
        planner=PlannerTimings(
            shrink_after=_seconds(timings, "shrinkAfter", planner.shrink_after, 1, most=3600),
            grow_after=_seconds(timings, "growAfter", planner.grow_after, most=3600),
            settle_time=_seconds(timings, "settleTime", planner.settle_time, least=1),
            pending_timeout=_seconds(timings, "pendingTimeout", planner.pending_timeout, least=1),
        ),
    )


def _seconds(
    fields: Fields,
    key: str,
    default: float = math.nan,
    least: float = 0,
    most: float = _LONGEST_RUN,
) -> float:
    if key not in fields and not math.isnan(default):
        return default
    seconds = fields.parsed(key, parse_duration)
    if not least <= seconds <= most:
        raise fields.error(key, f"must be from {format_duration(least)} to {format_duration(most)}")
    return seconds
