"""Turns the kubelet's device IDs into GPUs. A GPU is known by its ID, not by its resource name."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from gpuhpa_exporter.attribution.pod_resources import Assignment, PluginDevice
from gpuhpa_exporter.devices.backend import Gpu


class Grant(NamedTuple):
    """An assignment of a GPU. With a `problem`, `device_id` is the ID as the kubelet gave it."""

    assignment: Assignment
    device_id: str
    problem: str | None = None


def resolve(assignments: Sequence[Assignment], gpus: Mapping[str, Gpu]) -> Iterator[Grant]:
    for assignment in assignments:
        device = assignment.device
        if isinstance(device, PluginDevice) and device.id.startswith(("GPU-", "MIG-")):
            uuid = device.id.partition("::")[0]
            if uuid in gpus:
                yield Grant(assignment, uuid)
            else:
                yield Grant(assignment, device.id, f"the exporter sees no GPU with the ID {uuid}")
