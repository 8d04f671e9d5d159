"""The exporter's memory and CPU with 8 GPUs, 8 pods, 2 adapters and a scrape every 15 s.

The GPUs are the C double of NVML, so what the real library costs is not included.
"""

import argparse
import asyncio
import time

import psutil

from gpuhpa_common.frame import STREAM_PATH
from tests.support.exporter import exporter_rig
from tests.support.kubelet import pod
from tests.support.nvml import GIB, NOT_SUPPORTED, gpu, gpu_uuid

GPUS = 8
SCRAPE_INTERVAL = 15
MAX_MIB = 64
MAX_PERCENT_OF_A_CORE = 2


async def measure(label, seconds, **fields):
    async with exporter_rig() as rig:

        async def adapter():
            async with rig.session.get(rig.url + STREAM_PATH, timeout=None) as response:
                async for _ in response.content.iter_any():
                    pass

        rig.nvml.set(*(gpu(n, util=70, used=40 * GIB, **fields) for n in range(GPUS)))
        rig.kubelet.pods = [pod(f"worker-{n}", gpu_uuid(n)) for n in range(GPUS)]
        await rig.start()
        await rig.until_status("/readyz", 200)
        adapters = [asyncio.create_task(adapter()) for _ in range(2)]
        process = psutil.Process(rig.process.pid)
        started, cpu_before = time.monotonic(), sum(process.cpu_times()[:2])
        resident = []
        while time.monotonic() - started < seconds:
            await rig.metrics()
            await asyncio.sleep(SCRAPE_INTERVAL)
            resident.append(process.memory_info().rss / 2**20)
        percent = 100 * (sum(process.cpu_times()[:2]) - cpu_before) / (time.monotonic() - started)
        for task in adapters:
            task.cancel()
    verdict = "within" if max(resident) <= MAX_MIB and percent <= MAX_PERCENT_OF_A_CORE else "OVER"
    print(
        f"{label:15} {percent:.2f}% of a core; {resident[0]:.1f} MiB at first, "
        f"{resident[len(resident) // 2]:.1f} halfway, {resident[-1]:.1f} at the end; "
        f"{verdict} the budget of {MAX_PERCENT_OF_A_CORE}% and {MAX_MIB} MiB"
    )


async def run(seconds=2 * SCRAPE_INTERVAL):
    await asyncio.gather(
        measure("sample buffer", seconds),
        measure("polling", seconds, nvmlDeviceGetSamples=NOT_SUPPORTED),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=900)
    asyncio.run(run(parser.parse_args().seconds))
