"""One adapter from a cold start to full load, at 500 and at 5,000 nodes."""

import argparse
import random
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import uvloop

from benchmarks.hpa_client import values_in
from benchmarks.large_cluster import large_cluster
from benchmarks.replay import age_of
from benchmarks.report import at_most, percentile, print_table
from benchmarks.usage import CpuMeter, peak_mib
from gpuhpa_adapter.apitypes.quantity import parse_quantity
from tests.support.adapter import CUSTOM

SMALL, LARGE = 500, 5000
# 300 a second at 5,000 nodes. Each job is asked about every 2 s, so no value is ever reused.
QUERIES_A_NODE_SECOND = 0.06
SECONDS = 30
CONNECTIONS = 8
# Of nodes, as if each were given new pods every 50 minutes.
YOUNG_SHARE = 0.1
# "Flat", with room for noise.
MOST_QUERY_GROWTH = 1.25


@dataclass
class Figures:
    all_served: float
    slowest_discovery: float
    cores: float
    mib: float
    median_query: float
    p99_query: float
    p99_age: float


async def run(nodes=LARGE, young_share=YOUNG_SHARE):
    _report(await measure(SMALL, young_share), await measure(nodes, young_share), nodes)


async def measure(nodes, young_share):
    async with large_cluster(nodes, young_share) as cluster:
        all_served, slowest_discovery = _watch_cold_start(cluster)
        meter = CpuMeter(cluster.adapter.process)
        answers = _apply_load(cluster, nodes * QUERIES_A_NODE_SECOND)
        cores, mib = meter.cores(), peak_mib(cluster.adapter.process)
    waits, ages = [], []
    for due, answered, body, size in answers:
        values = values_in(body)
        assert len(values) == size, body[:500]
        waits.append((answered - due) * 1e3)
        ages.append(max(age_of(float(parse_quantity(each)), answered) for each in set(values)))
    return Figures(
        all_served,
        slowest_discovery,
        cores,
        mib,
        statistics.median(waits),
        percentile(waits, 99),
        percentile(ages, 99),
    )


def _watch_cold_start(cluster):
    started, slowest = time.monotonic(), 0.0
    with ThreadPoolExecutor() as threads, cluster.connect_once_trusted(CUSTOM) as discovery:
        serving = threads.submit(cluster.wait_until_all_served)
        while not serving.done():
            slowest = max(slowest, discovery.time(CUSTOM)[0])
            time.sleep(0.05)
        serving.result()
    return time.monotonic() - started, slowest


def _apply_load(cluster, rate):
    """Queries fall due on a fixed schedule and are timed from then, so a stall counts in full."""
    jobs = random.Random(0).sample(cluster.jobs, len(cluster.jobs))
    start = time.monotonic() + 0.25

    def ask_in_turn(lane):
        answers = []
        with cluster.connect() as connection:
            for number in range(lane, round(rate * SECONDS), CONNECTIONS):
                due, (path, size) = start + number / rate, jobs[number % len(jobs)]
                time.sleep(max(0.0, due - time.monotonic()))
                _, body = connection.time(path)
                answers.append((due, time.monotonic(), body, size))
        return answers

    with ThreadPoolExecutor(CONNECTIONS) as threads:
        return [each for lane in threads.map(ask_in_turn, range(CONNECTIONS)) for each in lane]


def _report(small, large, nodes):
    linear = nodes / SMALL
    lines = [
        # The field, its title and form, its target at the larger size, and the most it may grow.
        ("cores", "CPU, cores", "{:.2f}", 0.8, linear),
        ("mib", "Peak memory, MiB", "{:.0f}", 768, linear),
        ("median_query", "Median query, ms", "{:.2f}", None, MOST_QUERY_GROWTH),
        ("p99_query", "p99 query, ms", "{:.1f}", 10, None),
        ("p99_age", "p99 age of an answer's oldest value, s", "{:.2f}", 1.5, None),
        ("all_served", "Cold start until all nodes are served, s", "{:.1f}", 60, None),
        ("slowest_discovery", "Slowest discovery meanwhile, s", "{:.2f}", 1, None),
    ]
    rows = []
    for field, title, form, target, most_growth in lines:
        before, after = getattr(small, field), getattr(large, field)
        judged = at_most(after, target, form) if target else form.format(after)
        growth = at_most(after / before, most_growth, "{:.2f}") if most_growth else ""
        rows.append([title, form.format(before), judged, growth])
    print_table(
        "One adapter, with replayed frames and a stand-in for kube-apiserver.",
        ["Measure", f"{SMALL:,} nodes", f"{nodes:,} nodes", "Growth, times"],
        rows,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=LARGE, help="the larger size")
    parser.add_argument(
        "--young", type=float, default=YOUNG_SHARE, help="the share of nodes whose pods are new"
    )
    arguments = parser.parse_args()
    uvloop.run(run(arguments.nodes, arguments.young))
