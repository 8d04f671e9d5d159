"""What it costs only to collect readings, with no query: the adapter beside Prometheus."""

import asyncio
import contextlib
import functools

from benchmarks import baseline, children
from benchmarks.large_cluster import large_cluster
from benchmarks.report import print_table
from benchmarks.usage import CpuMeter, peak_mib
from tests.support.waiting import eventually

# Scraping 5,000 nodes every second needs more cores than a small machine has.
SIZES = {500: (baseline.DEFAULT, baseline.TUNED), 5000: (baseline.DEFAULT,)}
SECONDS = 30


async def run():
    print_table(
        "Collecting only. The adapter also holds the pods; Prometheus has about a minute of data.",
        ["Nodes", "Collector", "CPU, cores", "Peak memory, MiB"],
        [row for nodes, tunings in SIZES.items() for row in await _measure(nodes, tunings)],
    )


async def _measure(nodes, tunings):
    async with contextlib.AsyncExitStack() as stack:
        directory = stack.enter_context(children.scratch_directory())
        cluster = await stack.enter_async_context(large_cluster(nodes))
        port = await stack.enter_async_context(baseline.random_pages(directory))
        servers = {
            f"Prometheus, {intervals.name}": await stack.enter_async_context(
                baseline.scraping(port, nodes, intervals)
            )
            for intervals in tunings
        }
        await asyncio.to_thread(cluster.wait_until_all_served)
        for server in servers.values():
            await eventually(
                functools.partial(baseline.has_scraped, server, nodes), within=120, every=2
            )
        processes = {
            name: each.process for name, each in {"gpuhpa": cluster.adapter, **servers}.items()
        }
        meters = {name: CpuMeter(process) for name, process in processes.items()}
        await asyncio.sleep(SECONDS)
        return [
            [f"{nodes:,}", name, f"{meters[name].cores():.3f}", f"{peak_mib(process):.0f}"]
            for name, process in processes.items()
        ]
