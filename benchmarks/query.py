"""Query time for jobs of 8, 64 and 1,024 pods, on a real control plane."""

import asyncio
import contextlib
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks import children, constant_server, fleet
from benchmarks.client import Connection
from benchmarks.hpa_client import connect_as_hpa, job_path, values_in
from benchmarks.replay import replayed_exporters
from benchmarks.report import at_most, print_table
from gpuhpa_common.frame import FRAME_INTERVAL
from gpuhpa_sandbox.control_plane.plane import start_control_plane
from gpuhpa_sandbox.processes import free_port
from tests.support.adapter import create_running_pod, direct_adapter
from tests.support.waiting import eventually

NAMESPACE = fleet.namespace_of(0)
NODES = fleet.NODES_A_NAMESPACE
ROUNDS = 25
REPEATS = 20
# Before each turn, so that every server's first answer starts from the same rest.
PAUSE = 0.05
MOST_TIMES_CONSTANT = {8: 3, 64: 4, 1024: 25}


class Subject:
    """One question to one server. Each turn asks it once from rest, and then repeats it."""

    def __init__(self, connection, path, count, read_values=values_in, repeats=REPEATS):
        self._connection = connection
        self._path = path
        self._count = count
        self._read_values = read_values
        self._repeats = repeats
        self._firsts = []
        self._repeated = []
        self.distinct_answers = set()

    @property
    def first(self):
        return statistics.median(self._firsts)

    @property
    def repeated(self):
        return statistics.median(self._repeated)

    def is_complete(self):
        status, body = self._connection.get(self._path)
        assert status == 200, body[:500]
        return len(self._read_values(body)) == self._count

    def take_turn(self):
        time.sleep(PAUSE)
        timed = [self._connection.time(self._path) for _ in range(1 + self._repeats)]
        self._firsts.append(timed[0][0])
        self._repeated += [seconds for seconds, _ in timed[1:]]
        answers = [self._read_values(body) for _, body in timed]
        assert {len(values) for values in answers} == {self._count}, self._path
        self.distinct_answers.add(tuple(answers[0]))


async def run():
    async with contextlib.AsyncExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))
        plane = await stack.enter_async_context(start_control_plane(directory))
        # Nothing here needs them, and one would delete pods whose nodes do not exist.
        plane.controller_manager.kill()
        plane.scheduler.kill()
        await _create_jobs(plane)
        adapter = await _start_adapter(stack, plane)
        constant = Subject(await _connect_to_constant(stack, adapter, directory), "/", 0)
        connection = stack.enter_context(connect_as_hpa(adapter.url, adapter.front_proxy))
        ours = {
            size: Subject(connection, job_path(NAMESPACE, f"of-{size}"), size)
            for size in fleet.JOB_SIZES
        }
        for subject in ours.values():
            await eventually(subject.is_complete, within=60, every=0.5)
        _take_turns([constant, *ours.values()])
        assert all(len(each.distinct_answers) > ROUNDS * 0.8 for each in ours.values())
    _report(constant, ours)


async def _create_jobs(plane):
    await plane.create_namespace(NAMESPACE)
    jobs = [f"of-{size}" for size in fleet.JOB_SIZES for _ in range(size)]

    async def fill(node):
        for gpu in fleet.gpus_on(node):
            name, labels = fleet.pod_name(gpu), {"job": jobs[gpu]}
            await create_running_pod(
                plane.client, NAMESPACE, name, fleet.node_name(node), labels=labels
            )

    for first in range(0, NODES, 8):
        await asyncio.gather(*map(fill, range(first, min(first + 8, NODES))))


async def _start_adapter(stack, plane):
    port, flags = await stack.enter_async_context(
        replayed_exporters(plane.directory, plane.cluster_ca, NODES)
    )
    urls = [f"--exporter=https://{fleet.node_address(node)}:{port}" for node in range(NODES)]
    # The pods are new, and stand for ones that are past their warm-up.
    return await stack.enter_async_context(direct_adapter(plane, "--warm-up=1s", *flags, *urls))


async def _connect_to_constant(stack, adapter, directory):
    port, files = free_port(), adapter.files
    await stack.enter_async_context(
        children.running(constant_server, directory, port, files.certificate, files.key)
    )
    return stack.enter_context(Connection(f"https://127.0.0.1:{port}", adapter.anonymous))


def _take_turns(subjects):
    for _ in range(ROUNDS):
        for subject in subjects:
            subject.take_turn()
        # Every node sends a new frame before the next round.
        time.sleep(FRAME_INTERVAL)


def _report(constant, ours):
    rows = []
    for kind in ("first", "repeated"):
        yardstick = getattr(constant, kind)
        for size, subject in ours.items():
            seconds = getattr(subject, kind)
            ratio = at_most(seconds / yardstick, MOST_TIMES_CONSTANT[size], "{:.1f}")
            rows.append([kind, size, f"{seconds * 1e3:.3f}", f"{yardstick * 1e3:.3f}", ratio])
    print_table(
        "Median query time, with replayed frames. An HPA sees the first query after new frames.",
        ["Query", "Pods", "gpuhpa, ms", "Constant handler, ms", "Times the constant"],
        rows,
    )
