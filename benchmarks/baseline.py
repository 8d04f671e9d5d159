"""The usual path: a real Prometheus that scrapes pages shaped like dcgm-exporter's."""

import contextlib
import functools
import time
from dataclasses import dataclass

from aiohttp import web

from benchmarks import children, fleet
from gpuhpa_sandbox.processes import free_port
from tests.support.nvml import gpu_uuid
from tests.support.prometheus import running_prometheus

UTILIZATION = "DCGM_FI_DEV_GPU_UTIL"
# Twelve of dcgm-exporter's default fields, each as a straight line from utilization.
_FIELDS = {
    UTILIZATION: (0, 1),
    "DCGM_FI_DEV_MEM_COPY_UTIL": (0, 0.5),
    "DCGM_FI_DEV_SM_CLOCK": (1980, 0),
    "DCGM_FI_DEV_MEM_CLOCK": (2619, 0),
    "DCGM_FI_DEV_GPU_TEMP": (30, 0.5),
    "DCGM_FI_DEV_MEMORY_TEMP": (35, 0.5),
    "DCGM_FI_DEV_POWER_USAGE": (70, 6),
    "DCGM_FI_DEV_FB_USED": (20480, 0),
    "DCGM_FI_DEV_FB_FREE": (61440, 0),
    "DCGM_FI_PROF_GR_ENGINE_ACTIVE": (0, 0.01),
    "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE": (0, 0.004),
    "DCGM_FI_PROF_DRAM_ACTIVE": (0, 0.003),
}


@dataclass(frozen=True)
class Intervals:
    name: str
    # Seconds between dcgm-exporter's readings, and between Prometheus's scrapes.
    collection: int
    scrape: int


DEFAULT = Intervals("default intervals", 30, 15)
TUNED = Intervals("1 s intervals", 1, 1)


def query_for(namespace, pods, over=None):
    """What prometheus-adapter asks by its documented rule. `over` averages each series first."""
    series = f'{UTILIZATION}{{namespace="{namespace}",pod=~"{"|".join(pods)}"}}'
    return f"sum({f'avg_over_time({series}[{over}])' if over else series}) by (pod)"


class Pages:
    """Serves /COLLECTION/NODE: what `read(gpu, time)` gave at that node's last collection."""

    def __init__(self, read):
        self._read = read

    async def __call__(self, request):
        interval, node = map(int, request.path.strip("/").split("/"))
        # Steps of the golden ratio spread the nodes' collections evenly over the interval.
        now, phase = time.time(), node * 0.618034 * interval
        collected_at = now - (now - phase) % interval
        loads = [self._read(gpu, collected_at) for gpu in fleet.gpus_on(node)]
        figures = [base + slope * load for base, slope in _FIELDS.values() for load in loads]
        return web.Response(body=_page_template(node) % tuple(figures), content_type="text/plain")


@functools.cache
def _page_template(node):
    labels = [
        f'gpu="{index}",UUID="{gpu_uuid(gpu)}",pci_bus_id="00000000:{index}3:00.0",'
        f'device="nvidia{index}",modelName="NVIDIA H100 80GB HBM3",'
        f'Hostname="{fleet.node_name(node)}",container="main",'
        f'namespace="{fleet.namespace_of(gpu)}",pod="{fleet.pod_name(gpu)}"'
        for index, gpu in enumerate(fleet.gpus_on(node))
    ]
    lines = []
    for field in _FIELDS:
        lines += [f"# TYPE {field} gauge\n", *(f"{field}{{{each}}} %g\n" for each in labels)]
    return "".join(lines).encode()


@contextlib.asynccontextmanager
async def pages_of(read):
    """Serves the pages from this process, and gives their port."""
    port = free_port()
    runner = await children.listen(Pages(read), port)
    try:
        yield port
    finally:
        await runner.cleanup()


@contextlib.asynccontextmanager
async def random_pages(directory):
    """Serves pages with ever-changing figures from another process, and gives their port."""
    port = free_port()
    async with children.running(__name__, directory, port):
        yield port


def scraping(port, nodes, intervals):
    targets = [
        {
            "targets": [f"127.0.0.1:{port}"],
            "labels": {
                "__metrics_path__": f"/{intervals.collection}/{node}",
                "instance": fleet.node_name(node),
            },
        }
        for node in range(nodes)
    ]
    job = {"job_name": "dcgm-exporter", "static_configs": targets}
    return running_prometheus([job], interval=f"{intervals.scrape}s")


async def has_scraped(prometheus, nodes):
    return len(await prometheus.query("up == 1")) == nodes


if __name__ == "__main__":
    pages = Pages(lambda gpu, when: hash((gpu, round(when))) % 101)
    children.serve_forever(functools.partial(children.listen, pages))
