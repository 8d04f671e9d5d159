"""The node's GPUs, as the NVML double shows them to the exporter."""

import asyncio
import contextlib
import shutil

from gpuhpa_common.kube.client import KubeError
from tests.support.nvml import GIB, NvmlDouble, gpu, gpu_uuid, library_directory, process

GPUS = [gpu_uuid(number) for number in range(5)]
SHARED = len(GPUS)
RESOURCES = {
    "nvidia.com/gpu": GPUS,
    "nvidia.com/gpu.shared": [f"{gpu_uuid(SHARED)}::{replica}" for replica in range(2)],
}


class SimulatedGpus:
    def __init__(self, driver):
        self.driver = shutil.copytree(library_directory(), driver)
        self._double = NvmlDouble(driver / "state")
        self._loads, self._load_by_pid = {}, {}
        self._write()

    def chart_values(self):
        """The exporter finds the double as it finds the driver on GKE."""
        state = {"name": "NVML_DOUBLE_STATE", "value": "/usr/local/nvidia/lib64/state"}
        return {"driverLibraryDir": str(self.driver), "extraEnv": [state]}

    @contextlib.asynccontextmanager
    async def loaded(self, kube, namespace, total):
        """Divides `total` percent among the GPUs of the namespace's running pods."""

        async def follow():
            while True:
                held = await _held_gpus(kube, namespace)
                self._loads = {uuid: min(100, total // len(held)) for uuid in held}
                self._write()
                await asyncio.sleep(0.5)

        async with asyncio.TaskGroup() as tasks:
            following = tasks.create_task(follow())
            yield
            following.cancel()

    def share(self, load_by_pid):
        """Puts processes on the time-sliced GPU."""
        self._load_by_pid = load_by_pid
        self._write()

    def _write(self):
        whole = [gpu(n, util=self._loads.get(uuid, 0)) for n, uuid in enumerate(GPUS)]
        processes = [process(pid, sm=load, memory=GIB) for pid, load in self._load_by_pid.items()]
        self._double.set(*whole, gpu(SHARED, *processes, util=sum(self._load_by_pid.values())))


async def _held_gpus(kube, namespace):
    """Each pod prints the GPU that it was given, so this owes nothing to the exporter."""
    pods = f"/api/v1/namespaces/{namespace}/pods"
    held = []
    for pod in (await kube.get(pods, {"fieldSelector": "status.phase=Running"}))["items"]:
        if "deletionTimestamp" not in pod["metadata"]:
            with contextlib.suppress(KubeError):  # It may be gone by now.
                log = await kube.request("GET", f"{pods}/{pod['metadata']['name']}/log")
                held += log.decode().split()
    return held
