"""What a device in a claim on NVIDIA's DRA driver is."""

import re
from collections.abc import Mapping

from gpuhpa_exporter.attribution.device_ids import Gpus, UnresolvedError, find_gpu, find_instance

_CARD = re.compile(r"gpu-([0-9]{1,9})")
# Both end in numbers: profile ID, start and size up to v25.8, and profile ID and start since.
_MIG_NAMES = (
    re.compile(r"gpu-[0-9]+-mig-([0-9]{1,9})-([0-9]{1,9})-[0-9]+"),
    re.compile(r"gpu-[0-9]+-mig-.+-([0-9]{1,9})-([0-9]{1,9})"),
)


def find_claimed(name: str, attributes: Mapping[str, str] | None, gpus: Gpus) -> str:
    """`attributes` are those in the device's ResourceSlice. Raises UnresolvedError."""
    if name.startswith("gpu-vfio-"):
        raise UnresolvedError("it is passed through with VFIO, so the node's driver cannot see it")
    if attributes is None:
        raise UnresolvedError("no ResourceSlice of its node lists that device")
    if uuid := attributes.get("uuid"):
        return find_gpu(uuid, gpus)
    # A MIG instance that is created on demand has no UUID until then, only a place on its card.
    match = _MIG_NAMES[0].fullmatch(name) or _MIG_NAMES[1].fullmatch(name)
    if match and (card := attributes.get("parentUUID")):
        profile, start = int(match[1]), int(match[2])
        what = f"MIG instance of profile {profile} at slice {start}"
        return find_instance(gpus, card, what, lambda gpu: gpu.placement == (profile, start))
    raise UnresolvedError("its ResourceSlice gives it no UUID")


def find_by_name_alone(name: str, gpus: Gpus) -> str | None:
    """Where the number in gpu-N is both a card's minor and its index, it cannot mean another."""
    if match := _CARD.fullmatch(name):
        for gpu in gpus.values():
            if gpu.minor == gpu.index == int(match[1]) and not gpu.parent:
                return gpu.id
    return None
