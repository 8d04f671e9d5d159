"""The little that the exporter reads of Pods and ResourceSlices."""

from collections.abc import Iterable
from typing import Any

import msgspec

from gpuhpa_exporter.attribution.cgroups import Cgroup

NVIDIA_DRA_DRIVER = "gpu.nvidia.com"


class _Wire(msgspec.Struct, rename="camel", frozen=True, gc=False):
    pass


class _Annotations(msgspec.Struct, frozen=True, gc=False):
    # What a static pod's cgroup has in place of the UID.
    static_hash: str = msgspec.field(name="kubernetes.io/config.mirror", default="")
    hami_devices: str = msgspec.field(name="hami.io/vgpu-devices-allocated", default="")
    volcano_devices: str = msgspec.field(name="volcano.sh/vgpu-ids-new", default="")


class _PodMetadata(_Wire, frozen=True):
    namespace: str
    name: str
    uid: str
    annotations: _Annotations = _Annotations()


class _ContainerStatus(_Wire, frozen=True):
    container_id: str = msgspec.field(name="containerID", default="")


class _PodStatus(_Wire, frozen=True):
    phase: str = ""
    container_statuses: tuple[_ContainerStatus, ...] = ()
    init_container_statuses: tuple[_ContainerStatus, ...] = ()


class Pod(_Wire, frozen=True):
    metadata: _PodMetadata
    status: _PodStatus = _PodStatus()

    @property
    def has_finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    def contains(self, cgroup: Cgroup) -> bool:
        if cgroup.pod_uid:
            return cgroup.pod_uid in (self.metadata.uid, self.metadata.annotations.static_hash)
        statuses = self.status.container_statuses + self.status.init_container_statuses
        return any(it.container_id.partition("://")[2] == cgroup.container_id for it in statuses)

    def scheduled_gpus(self) -> list[list[str]]:
        """The UUIDs that HAMi's or Volcano's scheduler chose, for each container that has any.

        They are written UUID,TYPE,MEMORY,CORES with a colon after each GPU and a semicolon
        between containers.
        """
        annotations = self.metadata.annotations
        containers = (annotations.hami_devices or annotations.volcano_devices).split(";")
        groups = [[gpu.partition(",")[0].strip() for gpu in it.split(":")] for it in containers]
        return [uuids for group in groups if (uuids := list(filter(None, group)))]


class _Basic(_Wire, frozen=True):
    attributes: dict[str, dict[str, Any]] = {}


class _SliceDevice(_Wire, frozen=True):
    name: str
    attributes: dict[str, dict[str, Any]] = {}
    # Where v1beta1 keeps the attributes.
    basic: _Basic | None = None


class _Pool(_Wire, frozen=True):
    name: str
    generation: int = 0


class _SliceSpec(_Wire, frozen=True):
    pool: _Pool
    devices: tuple[_SliceDevice, ...] | None = None


class ResourceSlice(_Wire, frozen=True):
    spec: _SliceSpec


def attributes_of(slices: Iterable[ResourceSlice], pool: str, name: str) -> dict[str, str] | None:
    """A device's string attributes. Slices of a pool's older generations are out of date."""
    specs = [each.spec for each in slices if each.spec.pool.name == pool]
    newest = max((spec.pool.generation for spec in specs), default=0)
    for spec in specs:
        for device in spec.devices or ():
            if device.name == name and spec.pool.generation == newest:
                return {
                    key.removeprefix(f"{NVIDIA_DRA_DRIVER}/"): value["string"]
                    for key, value in (device.basic or device).attributes.items()
                    if "string" in value
                }
    return None
