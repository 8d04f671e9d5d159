"""Seconds from a step in load to the real HPA's resize, at its default period.

Each phase is one load step, watched by one HPA for each path. Steps are a second apart, so they
fall evenly over the HPA's period and over dcgm-exporter's.
"""

import asyncio
import contextlib
import math
import statistics
import time
from datetime import UTC, datetime

from aiohttp import web

from benchmarks import baseline, children, fleet
from benchmarks.report import at_most, print_table
from gpuhpa_common.kube.watch import Store, Watcher
from gpuhpa_sandbox.processes import free_port
from gpuhpa_sandbox.sandbox import numbered_nodes, start_sandbox
from tests.support import workloads
from tests.support.adapter import EXTERNAL
from tests.support.waiting import eventually

PHASES = 30
HPA_SYNC_SECONDS = 15
# The HPA acts above 66, so a mean has to get half of the way.
LOW, TARGET, HIGH = 30, 60, 100
WINDOWS = {"gpuhpa, default window": "15s", "gpuhpa, window=5s": "5s"}
BASELINES = {f"Prometheus, {each.name}": each for each in (baseline.DEFAULT, baseline.TUNED)}
PATHS = [*WINDOWS, *BASELINES]
_NAMESPACE = fleet.namespace_of(0)
_DEPLOYMENTS = f"/apis/apps/v1/namespaces/{_NAMESPACE}/deployments"


def _name(path, phase):
    return f"path-{PATHS.index(path)}-phase-{phase}"


async def run():
    stepped_at = [math.inf] * PHASES

    def load_of(gpu, when):
        return HIGH if when >= stepped_at[gpu // fleet.GPUS_A_NODE] else LOW

    async with contextlib.AsyncExitStack() as stack:
        directory = stack.enter_context(children.scratch_directory())
        nodes = numbered_nodes(len(PATHS), gpus_per_node=PHASES)
        sandbox = await stack.enter_async_context(start_sandbox(directory, nodes, HPA_SYNC_SECONDS))
        kube = sandbox.control_plane.client
        port = await stack.enter_async_context(baseline.pages_of(load_of))
        servers = [
            await stack.enter_async_context(baseline.scraping(port, PHASES, intervals))
            for intervals in BASELINES.values()
        ]
        await _serve_baselines(stack, sandbox, servers)
        await sandbox.control_plane.create_namespace(_NAMESPACE)
        await _create_workloads(kube)
        await eventually(lambda: _all_read_low(kube), within=120, every=2)

        resizes = _Resizes()
        watching = asyncio.create_task(Watcher(kube, _DEPLOYMENTS, dict, resizes).run())
        stack.callback(watching.cancel)
        start = time.time()
        for phase in range(PHASES):
            await asyncio.sleep(start + 1 + phase - time.time())
            stepped_at[phase] = time.time()
            for path in WINDOWS:
                manifest = workloads.deployment(_name(path, phase), 1)
                await workloads.annotate(kube, _NAMESPACE, manifest, workloads.loaded(HIGH))
        await eventually(lambda: len(resizes.at) == len(PATHS) * PHASES, within=120, every=1)
    _report({p: [resizes.at[_name(p, n)] - at for n, at in enumerate(stepped_at)] for p in PATHS})


class _Resizes(Store):
    def __init__(self):
        super().__init__()
        self.at = {}

    def put(self, key, deployment):
        if deployment["spec"]["replicas"] > 1:
            self.at.setdefault(key[1], time.time())


async def _serve_baselines(stack, sandbox, servers):
    """Plays prometheus-adapter on the external API: one PromQL query for each request."""

    async def answer(request):
        if request.path == EXTERNAL:
            version = EXTERNAL.removeprefix("/apis/")
            resource = {"name": "*", "namespaced": True, "verbs": ["get"]}
            listing = {"kind": "APIResourceList", "groupVersion": version, "resources": [resource]}
            return web.json_response(listing)
        if not request.path.startswith(EXTERNAL):
            return web.Response(status=404)
        metric = request.path.rpartition("/")[2]
        _, path, _, phase = metric.split("-")
        pod = fleet.pod_name(fleet.gpus_on(int(phase))[0])
        prometheus = servers[int(path) - len(WINDOWS)]
        now = datetime.now(UTC).isoformat()
        items = [
            {"metricName": metric, "timestamp": now, "value": each["value"][1]}
            for each in await prometheus.query(baseline.query_for(_NAMESPACE, [pod]))
        ]
        kind = {"kind": "ExternalMetricValueList", "apiVersion": EXTERNAL.removeprefix("/apis/")}
        return web.json_response({**kind, "items": items})

    port, files = free_port(), sandbox.adapter.serving
    runner = await children.listen(answer, port, files.certificate, files.key)
    stack.push_async_callback(runner.cleanup)
    await sandbox.control_plane.client.patch(
        "/apis/apiregistration.k8s.io/v1/apiservices/v1beta1.external.metrics.k8s.io",
        {"spec": {"service": {"port": port}}},
    )


async def _create_workloads(kube):
    for phase in range(PHASES):
        for path in PATHS:
            name = _name(path, phase)
            if path in WINDOWS:
                deployment = workloads.deployment(name, 1, workloads.loaded(LOW))
                metric = workloads.pods_metric(TARGET, window=WINDOWS[path])
            else:
                deployment = workloads.deployment(name, 1, gpus=0)
                goal = {"type": "AverageValue", "averageValue": str(TARGET)}
                metric = {
                    "type": "External",
                    "external": {"metric": {"name": name}, "target": goal},
                }
            hpa = workloads.hpa(deployment, metric, max_replicas=2)
            await workloads.create(kube, _NAMESPACE, deployment, hpa)


async def _all_read_low(kube):
    """Every HPA has a value, and those from gpuhpa cover their whole window."""
    hpas = await kube.get(f"/apis/autoscaling/v2/namespaces/{_NAMESPACE}/horizontalpodautoscalers")
    for hpa in hpas["items"]:
        assert f"'averageValue': '{LOW}'" in str(hpa["status"]), hpa["status"]
    pods = await kube.get(
        f"{workloads.CUSTOM_METRICS}/namespaces/{_NAMESPACE}/pods/*/gpu_utilization"
    )
    return all(item["windowSeconds"] == 15 for item in pods["items"])


def _report(delays):
    assert min(map(min, delays.values())) > 0, "an HPA resized before its step"
    default, rows = delays[next(iter(BASELINES))], []
    for path, seconds in delays.items():
        cells = [
            at_most(summary(seconds), summary(default), "{:.1f}")
            if path in WINDOWS
            else f"{summary(seconds):.1f}"
            for summary in (statistics.fmean, max)
        ]
        rows.append([path, f"{min(seconds):.1f}", *cells])
    print_table(
        f"Seconds from a load step to the resize, over {PHASES} phases, on simulated GPUs.",
        ["Path", "Best", "Mean", "Worst"],
        rows,
    )
