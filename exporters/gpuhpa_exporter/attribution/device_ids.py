"""What a device plugin's ID names. A GPU is known by its ID, not by its resource's name."""

import re
from collections.abc import Callable, Mapping

from gpuhpa_exporter.attribution.pod_resources import PluginDevice
from gpuhpa_exporter.devices.backend import Gpu

Gpus = Mapping[str, Gpu]

_UUID = "GPU-[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_OLD_MIG = re.compile(r"MIG-(GPU-[^/]+)/([0-9]{1,9})/([0-9]{1,9})")
_GKE = re.compile(r"nvidia([0-9]{1,9})(?:/gi([0-9]{1,9}))?(?:/vgpu[0-9]+)?")
_VIRTUAL = re.compile(f"({_UUID})-[0-9]+")
_ACCOUNTING_UNIT = re.compile(r"GPU-.+-(?:memory|core)-[0-9]+")
_NVIDIA_RESOURCE = re.compile(r"nvidia\.com/(?:gpu(?:\.shared)?|mig-.+)")
_MIG_HINT = "to see MIG instances it needs NVIDIA_MIG_MONITOR_DEVICES=all"


class UnresolvedError(Exception):
    """The ID is that of a GPU, but which one cannot be told."""


def is_gpu(device: PluginDevice) -> bool:
    if _ACCOUNTING_UNIT.fullmatch(device.id):
        return False
    # The resource's name is asked only so that an unknown form is reported and not overlooked.
    return bool(
        device.id.startswith(("GPU-", "MIG-"))
        or _GKE.fullmatch(device.id)
        or _NVIDIA_RESOURCE.fullmatch(device.resource)
    )


def without_replica(device_id: str) -> str:
    return device_id.partition("::")[0]


def card_of_virtual(device_id: str) -> str | None:
    """For an ID of HAMi or Volcano, the card that the kubelet believes it to be on."""
    match = _VIRTUAL.fullmatch(device_id)
    return match[1] if match else None


def find_gpu(device_id: str, gpus: Gpus) -> str:
    """Raises UnresolvedError."""
    name = without_replica(device_id)
    if name in gpus:
        return name
    if match := _OLD_MIG.fullmatch(name):
        card, gpu_instance, compute_instance = match[1], int(match[2]), int(match[3])
        return find_instance(
            gpus,
            card,
            f"GPU instance {gpu_instance}",
            lambda gpu: (
                gpu.gpu_instance == gpu_instance
                and gpu.compute_instance in (None, compute_instance)
            ),
        )
    if match := _GKE.fullmatch(name):
        card = find_card_by_minor(gpus, int(match[1]))
        if match[2] is None:
            return card
        number = int(match[2])
        return find_instance(
            gpus, card, f"GPU instance {number}", lambda it: it.gpu_instance == number
        )
    if name.startswith("MIG-"):
        raise UnresolvedError(f"the exporter sees no MIG instance with the ID {name}; {_MIG_HINT}")
    if name.startswith("GPU-"):
        raise UnresolvedError(f"the exporter sees no GPU with the ID {name}")
    raise UnresolvedError("the exporter does not know that form of device ID")


def find_card_by_minor(gpus: Gpus, minor: int) -> str:
    for gpu in gpus.values():
        if gpu.minor == minor and not gpu.parent:
            return gpu.id
    raise UnresolvedError(f"NVML shows the exporter no GPU at /dev/nvidia{minor}")


def find_instance(gpus: Gpus, card: str, what: str, matches: Callable[[Gpu], bool]) -> str:
    found = [gpu.id for gpu in gpus.values() if gpu.parent == card and matches(gpu)]
    if len(found) > 1:
        raise UnresolvedError(f"{what} of {card} is divided into several compute instances")
    if not found:
        raise UnresolvedError(f"the exporter sees no {what} on {card}; {_MIG_HINT}")
    return found[0]
