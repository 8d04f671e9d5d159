"""Builds the frame that adapters are sent."""

from gpuhpa_common.catalogue import MEMORY_USED_BYTES, UTILIZATION, WINDOWS
from gpuhpa_common.frame import Device, Frame, Holding
from gpuhpa_common.usage import is_within_reach, readings_of, usage_of, whole_usage_of
from gpuhpa_exporter.attribution.holds import Hold
from gpuhpa_exporter.history import DeviceHistory
from gpuhpa_exporter.node import Node


def build_frame(node: Node, now: float, wall_time: float) -> Frame:
    devices = [_device(device, now) for device in node.sampler.devices.values()]
    # Without a stand-in for a card that was lost from the start, the node's totals would omit it.
    devices += [
        Device(f"{node.name}/{name}", problem=problem)
        for name, problem in node.sampler.unidentified().items()
    ]
    return Frame(
        node=node.name,
        wall_time=wall_time,
        monotonic_time=now,
        devices=devices,
        holdings=[_holding(node, hold, now) for hold in node.holds()],
        devices_problem=node.sampler.problem(),
        holdings_problem=node.kubelet.problem(),
    )


def _device(device: DeviceHistory, now: float) -> Device:
    return Device(
        id=device.gpu.id,
        readings=readings_of(device.live_tracks(now), now),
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
    holding.whole = whole_usage_of(tracks, now, hold.since, hold.first_use.time)
    if hold.shared or is_within_reach(hold.last_shared, tracks, now):
        holding.shared_age = 0.0 if hold.shared else now - hold.last_shared
        share = hold.share
        own = usage_of(
            share.live_tracks(now), now, hold.since, hold.own_first_use.time, share.is_trusted
        )
        if own.readings and not device.problem:
            holding.own = own
        if not holding.own or not _is_fully_split(hold, now):
            holding.unsplit_reason = node.obstacle_to_splitting(hold)
    return holding


def _is_fully_split(hold: Hold, now: float) -> bool:
    share = hold.share
    return share.live_tracks(now).keys() >= {UTILIZATION, MEMORY_USED_BYTES} and all(
        share.is_trusted(UTILIZATION, window, hold.since) for window in WINDOWS.values()
    )
