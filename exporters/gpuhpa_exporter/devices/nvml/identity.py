"""Which cards and MIG instances there are."""

import contextlib

import pynvml

from gpuhpa_exporter.devices.backend import Gpu
from gpuhpa_exporter.devices.nvml.errors import is_fatal, optional
from gpuhpa_exporter.devices.nvml.gauges import Handle, memory_info


def is_partitioned(handle: Handle) -> bool:
    modes = optional(pynvml.nvmlDeviceGetMigMode, handle)
    return bool(modes and modes[0] == pynvml.NVML_DEVICE_MIG_ENABLE)


def identify_card(handle: Handle, index: int) -> Gpu:
    return Gpu(
        id=pynvml.nvmlDeviceGetUUID(handle),
        model=optional(pynvml.nvmlDeviceGetName, handle) or "",
        memory_total=_memory_total(handle),
        index=index,
        minor=optional(pynvml.nvmlDeviceGetMinorNumber, handle),
        partitioned=is_partitioned(handle),
    )


def list_instances(card_handle: Handle, card: Gpu) -> dict[Gpu, Handle]:
    """Handles do not survive a reconfiguration, so these are good for one reading only."""
    instances = {}
    for slot in range(optional(pynvml.nvmlDeviceGetMaxMigDeviceCount, card_handle) or 0):
        try:
            handle = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(card_handle, slot)
            instances[_identify_instance(handle, card_handle, card)] = handle
        except pynvml.NVMLError as error:
            # Otherwise the slot is empty, or was emptied just now.
            if is_fatal(error):
                raise
    return instances


def _identify_instance(handle: Handle, card_handle: Handle, card: Gpu) -> Gpu:
    gpu_instance = pynvml.nvmlDeviceGetGpuInstanceId(handle)
    owner = optional(pynvml.nvmlDeviceGetGpuInstanceById, card_handle, gpu_instance)
    info = optional(pynvml.nvmlGpuInstanceGetInfo, owner) if owner else None
    return Gpu(
        id=pynvml.nvmlDeviceGetUUID(handle),
        model=optional(pynvml.nvmlDeviceGetName, handle) or "",
        memory_total=_memory_total(handle),
        index=card.index,
        parent=card.id,
        gpu_instance=gpu_instance,
        compute_instance=optional(pynvml.nvmlDeviceGetComputeInstanceId, handle),
        placement=(info.profileId, info.placement.start) if info else None,
    )


def _memory_total(handle: Handle) -> int | None:
    memory = optional(memory_info, handle)
    return memory.total if memory else None


def list_gpus() -> list[Gpu]:
    """All that can be identified now; nothing where NVML is not available."""
    gpus: list[Gpu] = []
    with contextlib.suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        try:
            for index in range(pynvml.nvmlDeviceGetCount()):
                with contextlib.suppress(pynvml.NVMLError):
                    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
                    gpus.append(card := identify_card(handle, index))
                    gpus += list_instances(handle, card) if card.partitioned else ()
        finally:
            pynvml.nvmlShutdown()
    return gpus
