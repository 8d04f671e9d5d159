"""Plays one node's scrapes through, oldest first, into the frame that an exporter would send."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from gpuhpa_common.catalogue import UTILIZATION, is_plausible
from gpuhpa_common.dcgm.fields import DeviceKey
from gpuhpa_common.dcgm.scrapes import Interpreter, Row, Snapshot
from gpuhpa_common.frame import Device, Frame, Holding
from gpuhpa_common.usage import is_within_reach, readings_of, usage_of, whole_usage_of
from gpuhpa_common.windows import Track

PodKey = tuple[str, str]

_NOT_SPLIT = "dcgm-exporter does not give this pod's part of it"
_ONE_POD_NAMED = "dcgm-exporter names only one of them unless KUBERNETES_VIRTUAL_GPUS is true"


@dataclass(frozen=True)
class Circumstances:
    interval: float
    # When each pod that now exists was created, on Prometheus's clock.
    created_at: Callable[[PodKey], float | None]
    # The node shares its GPUs, but its series do not show with whom.
    hides_sharing: bool
    # Called with the time of each sample that is discarded.
    on_discard: Callable[[float], None]


@dataclass
class _Hold:
    # Of the first scrape to name the pod. That scrape itself still shows what came before it.
    since: float
    containers: list[str] = field(default_factory=list)
    last_shared: float = -math.inf
    own: dict[str, Track] = field(default_factory=dict)


class _History:
    def __init__(self, circumstances: Circumstances) -> None:
        self._circumstances = circumstances
        self.latest = Snapshot()
        self.last_seen = -math.inf
        self.memory_total: int | None = None
        self.tracks: dict[str, Track] = {}
        self.holds: dict[PodKey, _Hold] = {}

    def record(self, snapshot: Snapshot, time: float) -> None:
        self.latest, self.last_seen = snapshot, time
        self.memory_total = snapshot.memory_total or self.memory_total
        if not snapshot.problem:
            for series, value in snapshot.values.items():
                self._add(self.tracks, series, value, time)
        containers = defaultdict(list)
        for namespace, pod, container in snapshot.holders:
            containers[namespace, pod].append(container)
        self.holds = {key: self._continued(key, time) for key in containers}
        for key, hold in self.holds.items():
            hold.containers = containers[key]
            if len(containers) > 1 or self._circumstances.hides_sharing:
                hold.last_shared = time
            # Parts that cannot be traced add up only while the GPU idles, so a mean that merely
            # skipped the other scrapes would be a false 0.
            hold.own = {series: it for series, it in hold.own.items() if series in snapshot.shares}
            for series, parts in snapshot.shares.items():
                # A pod's figure is repeated for each of its containers and replicas.
                if own := [value for holder, value in parts.items() if holder[:2] == key]:
                    self._add(hold.own, series, max(own), time)

    def _continued(self, key: PodKey, time: float) -> _Hold:
        hold, created_at = self.holds.get(key), self._circumstances.created_at(key)
        is_namesake = hold and created_at is not None and hold.since < created_at
        return hold if hold and not is_namesake else _Hold(time)

    def _add(self, tracks: dict[str, Track], series: str, value: float, time: float) -> None:
        interval = self._circumstances.interval
        if series not in tracks:
            tracks[series] = Track(shortest_window=interval)
        if is_plausible(series, value):
            tracks[series].add(value, time, interval)
        else:
            tracks[series].skip(time)
            self._circumstances.on_discard(time)


def replay(node: str, scrapes: Mapping[float, list[Row]], circumstances: Circumstances) -> Frame:
    """The frame is as of the newest scrape, whose time both of its clocks give."""
    interpreter = Interpreter()
    histories: defaultdict[DeviceKey, _History] = defaultdict(lambda: _History(circumstances))
    for time in sorted(scrapes):
        for key, snapshot in interpreter.read(scrapes[time], time).items():
            histories[key].record(snapshot, time)
    now = max(scrapes)
    frame = Frame(node, now, now)
    for key, history in histories.items():
        # A card that vanishes stays, so that its pod has no value. An instance was reconfigured.
        if (
            histories[DeviceKey(key.card)].last_seen - history.last_seen
            < circumstances.interval / 2
        ):
            frame.devices.append(_device(key, history, now))
            frame.holdings += [
                _holding(key, history, pod, now, circumstances.hides_sharing)
                for pod in history.holds
                if circumstances.created_at(pod) is not None
            ]
    return frame


def _device(key: DeviceKey, history: _History, now: float) -> Device:
    latest = history.latest
    readings = readings_of(history.tracks, now)
    invalid = dict.fromkeys(latest.values, "Prometheus has only NaN or impossible values for it")
    return Device(
        id=key.id,
        readings=readings,
        memory_total=history.memory_total,
        parent=None if key.gpu_instance is None else key.card,
        partitioned=latest.partitioned,
        problem=latest.problem,
        absent={
            name: why for name, why in (invalid | latest.absent).items() if name not in readings
        },
    )


def _holding(
    key: DeviceKey, history: _History, pod: PodKey, now: float, hides_sharing: bool
) -> Holding:
    hold, tracks = history.holds[pod], history.tracks
    whole = whole_usage_of(tracks, now, hold.since, _first_use(tracks, hold.since))
    holding = Holding(*pod, sorted(hold.containers), key.id, whole)
    if is_within_reach(hold.last_shared, tracks, now):
        holding.shared_age = history.last_seen - hold.last_shared
        holding.unsplit_reason = _ONE_POD_NAMED if hides_sharing else _NOT_SPLIT
        own = {name: it for name, it in hold.own.items() if it.newest == history.last_seen}
        if own:
            holding.own = usage_of(own, now, hold.since, _first_use(own, hold.since))
    return holding


def _first_use(tracks: Mapping[str, Track], since: float) -> float | None:
    return tracks[UTILIZATION].first_above_zero(since) if UTILIZATION in tracks else None
