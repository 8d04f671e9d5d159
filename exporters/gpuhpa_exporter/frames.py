"""Builds the frame that adapters are sent."""

import math
from collections.abc import Mapping

from gpuhpa_common.catalogue import LONGEST_WINDOW
from gpuhpa_common.frame import Device, Frame, Holding, Readings, Usage, pack_series
from gpuhpa_exporter.attribution.holds import Hold
from gpuhpa_exporter.history import DeviceHistory
from gpuhpa_exporter.node import Node
from gpuhpa_exporter.windows import Track


def build_frame(node: Node, now: float, wall_time: float) -> Frame:
    return Frame(
        node=node.name,
        wall_time=wall_time,
        monotonic_time=now,
        devices=[_device(device, now) for device in node.sampler.devices.values()],
        holdings=[_holding(node, hold, now) for hold in node.holds()],
        devices_problem=node.sampler.problem(),
        holdings_problem=node.kubelet.problem(),
    )


def _device(device: DeviceHistory, now: float) -> Device:
    return Device(
        id=device.gpu.id,
        readings=_readings(device.live_tracks(now), now),
        memory_total=device.gpu.memory_total,
        parent=device.gpu.parent,
        partitioned=device.gpu.partitioned,
        problem=device.problem,
        absent=device.absent(now),
    )


def _holding(node: Node, hold: Hold, now: float) -> Holding:
    holding = Holding(hold.namespace, hold.pod, hold.containers, hold.device_id)
    device = node.sampler.devices.get(hold.device_id)
    if device is None or hold.problem:
        holding.problem = node.explain(hold) or "the device no longer exists"
        return holding
    tracks = device.live_tracks(now)
    holding.whole = _since_first_use(tracks, hold.since, hold.first_use.time, now)
    if _cuts_a_window(hold.since, tracks, now):
        holding.whole.readings = _readings(tracks, now, hold.since)
    if hold.shared or _cuts_a_window(hold.last_shared, tracks, now):
        holding.shared_age = 0.0 if hold.shared else now - hold.last_shared
        holding.unsplit_reason = "the exporter does not split GPUs by process"
    return holding


def _since_first_use(
    tracks: Mapping[str, Track], since: float, first_use: float | None, now: float
) -> Usage:
    if first_use is None:
        return Usage()
    usage = Usage(first_use_age=now - first_use)
    if first_use > since and _cuts_a_window(first_use, tracks, now):
        usage.since_first_use = _readings(tracks, now, first_use)
    return usage


def _cuts_a_window(time: float, tracks: Mapping[str, Track], now: float) -> bool:
    """Windows end at the newest sample, so those of a stalled series reach further back."""
    ends = [track.newest for track in tracks.values() if now - track.newest < LONGEST_WINDOW]
    return time > min(ends, default=now) - LONGEST_WINDOW


def _readings(tracks: Mapping[str, Track], now: float, since: float = -math.inf) -> Readings:
    return {
        name: pack_series(series)
        for name, track in tracks.items()
        if (series := track.series(now, since))
    }
