"""The default window's figures for each device and container, for /metrics and the table."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean

from gpuhpa_common.catalogue import (
    COUNT,
    DEFAULT_WINDOW,
    MEMORY_USED_BYTES,
    MEMORY_USED_PERCENT,
    METRICS,
    SERIES_RANGES,
    UTILIZATION,
    Combine,
)
from gpuhpa_common.windows import Track
from gpuhpa_exporter.attribution.holds import Hold
from gpuhpa_exporter.history import DeviceHistory
from gpuhpa_exporter.node import Node

# Metric name to value. What is unknown is absent.
Figures = dict[str, float]

_MAX_AGE = 10.0
_HALF_WINDOW = DEFAULT_WINDOW / 2
_COMBINERS: dict[Combine, Callable[[Sequence[float]], float]] = {
    Combine.MEAN: fmean,
    Combine.SUM: sum,
    Combine.MAX: max,
}


def device_figures(
    device: DeviceHistory, now: float, least_covered: float = _HALF_WINDOW
) -> Figures:
    return _figures(device.live_tracks(now), now, -math.inf, least_covered)


def container_figures(node: Node, now: float) -> dict[tuple[str, str, str], Figures]:
    """By namespace, pod and container. A figure needs a reading from every GPU of the container."""
    held = defaultdict(list)
    for hold in node.holds():
        for container in hold.containers:
            held[hold.namespace, hold.pod, container].append(hold)
    return {
        key: _combine(holds, [node.sampler.devices.get(hold.device_id) for hold in holds], now)
        for key, holds in held.items()
        if not any(hold.in_doubt for hold in holds)
    }


def attribution(hold: Hold, now: float) -> str:
    """How the pod's figures for this device are arrived at, or why there are none."""
    if hold.problem:
        return "unresolved"
    if hold.in_doubt:
        return "ambiguous"
    if not hold.shared:
        return "exclusive"
    return "split" if UTILIZATION in _own_tracks(hold, now) else "unsplit"


def _combine(holds: list[Hold], found: list[DeviceHistory | None], now: float) -> Figures:
    devices = [device for device in found if device]
    if len(devices) < len(holds) or any(hold.problem for hold in holds):
        return {}
    parts = [_hold_figures(*pair, now) for pair in zip(holds, devices, strict=True)]
    figures: Figures = {COUNT: len(holds)}
    for series in SERIES_RANGES:
        if all(series in part for part in parts):
            combine = _COMBINERS[METRICS[series].combine]
            figures[series] = combine([part[series] for part in parts])
    totals = [device.gpu.memory_total or 0 for device in devices]
    if MEMORY_USED_BYTES in figures and all(totals):
        figures[MEMORY_USED_PERCENT] = 100 * figures[MEMORY_USED_BYTES] / sum(totals)
    return figures


def _hold_figures(hold: Hold, device: DeviceHistory, now: float) -> Figures:
    if device.problem:
        return {}
    since = max(hold.since, hold.last_shared)
    alone = {} if hold.shared else _figures(device.live_tracks(now), now, since, _HALF_WINDOW)
    if now - hold.last_shared > DEFAULT_WINDOW:
        return alone
    return alone | _figures(_own_tracks(hold, now), now, hold.since, _HALF_WINDOW)


def _own_tracks(hold: Hold, now: float) -> dict[str, Track]:
    return {
        series: track
        for series, track in hold.share.live_tracks(now).items()
        if hold.share.is_trusted(series, DEFAULT_WINDOW, hold.since)
    }


def _figures(
    tracks: Mapping[str, Track], now: float, since: float, least_covered: float
) -> Figures:
    return {
        series: mean.value
        for series, track in tracks.items()
        if now - track.newest <= _MAX_AGE
        and (mean := track.mean(DEFAULT_WINDOW, since))
        and mean.covered >= least_covered
    }
