"""Faults of the adapter and the control plane, one after another under one steady HPA."""

import asyncio
import contextlib
import math
import signal
import time
from functools import partial

import psutil
import pytest
import yaml
from yarl import URL

from tests.support import workloads
from tests.support.adapter import CUSTOM, DirectAdapter
from tests.support.frames import frame, scripted_exporter
from tests.support.namespaces import Namespaces
from tests.support.service_proxy import service_proxy
from tests.support.steady import MAX_AGE, REPLICAS, steady_load
from tests.support.waiting import eventually

pytestmark = [pytest.mark.fault, pytest.mark.slow]

CROWD = 200
BINDINGS = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings"
API_SERVICE = "/apis/apiregistration.k8s.io/v1/apiservices/v1beta2.custom.metrics.k8s.io"


class Scene:
    """Two replicas behind a Service. They reach kube-apiserver and the exporter through proxies."""

    def __init__(self, plane, steady, service, to_api_server, to_exporter):
        self.plane, self.kube, self.steady = plane, plane.client, steady
        self.service, self.to_api_server, self.to_exporter = service, to_api_server, to_exporter
        self.replicas = []
        self.crowd_is_up = True
        self._probes = 0

    async def start(self, replica):
        replica.process.start()
        await eventually(replica.answers, within=90)
        self.service.ready_ports.append(replica.port)

    async def look_at(self, replica):
        asked_at = time.time()
        _, body = await replica.ask(self.steady.path, **self.steady.params)
        return self.steady.judge(body.get("items", ()), asked_at)

    async def create_probe(self):
        self._probes += 1
        probe = workloads.pod(f"probe-{self._probes}", gpus=0, schedulerName="none")
        await workloads.create(self.kube, self.steady.namespace, probe)
        return probe["metadata"]["name"]

    async def recovers(self, probe=None):
        """Each replica serves every value, and has seen a pod that is new."""
        probe = probe or await self.create_probe()
        path = f"{CUSTOM}/namespaces/{self.steady.namespace}/pods/{probe}/gpu_count"

        async def are_whole():
            for replica in self.replicas:
                assert await self.look_at(replica) == REPLICAS
                assert "requests no GPU" in (await replica.ask(path))[1]["message"]
            return True

        await eventually(are_whole, within=120, every=0.25)
        await self.steady.recovers()

    def crowd_frame(self, index):
        if not self.crowd_is_up:
            raise ConnectionError
        return frame(f"crowd-{index}")


async def kubeconfig_through(plane, port):
    path = await plane.kubeconfig_for_service_account("gpuhpa", "gpuhpa")
    config = yaml.safe_load(path.read_text())
    config["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{port}"
    path.write_text(yaml.safe_dump(config))
    return path


@pytest.fixture(scope="module")
async def scene(shared_sandbox):
    plane = shared_sandbox.control_plane
    namespaces = Namespaces(plane)
    async with contextlib.AsyncExitStack() as stack:
        enter = stack.enter_async_context
        stack.push_async_callback(namespaces.remove_all)
        steady = await enter(steady_load(shared_sandbox, await namespaces.create("faults")))
        targets = ([], [URL(plane.server).port], [URL(steady.node.exporter_url).port])
        scene = Scene(plane, steady, *[await enter(service_proxy(*ports)) for ports in targets])
        urls = [f"http://127.0.0.1:{scene.to_exporter.port}"]
        for index in range(CROWD):
            script = partial(scene.crowd_frame, index)
            urls.append((await enter(scripted_exporter(script, interval=1))).url)
        serving = plane.cluster_ca.issue("gpuhpa", hosts=["gpuhpa.gpuhpa.svc", "127.0.0.1"])
        flags = [f"--exporter={url}" for url in urls]
        flags += [f"--tls-cert-file={serving.certificate}", f"--tls-private-key-file={serving.key}"]
        kubeconfig = await kubeconfig_through(plane, scene.to_api_server.port)
        for _ in range(2):
            scene.replicas.append(replica := DirectAdapter(plane, flags, kubeconfig))
            stack.callback(replica.process.kill)
            stack.push_async_callback(replica.session.close)
        await asyncio.gather(*map(scene.start, scene.replicas))
        stack.push_async_callback(shared_sandbox.adapter.register)
        spec = {"caBundle": plane.cluster_ca.bundle, "service": {"port": scene.service.port}}
        await plane.client.patch(API_SERVICE, {"spec": spec})
        await eventually(lambda: scene.service.accepted)
        await scene.recovers()
        yield scene
        assert not any("Traceback" in each.process.log.read_text() for each in scene.replicas)


@pytest.mark.parametrize("which", [[0], [1], [0, 1]], ids=["first", "second", "both"])
async def test_adapter_killed(scene, which):
    victims = [scene.replicas[index] for index in which]
    for replica in victims:
        replica.process.kill()
        scene.service.ready_ports.remove(replica.port)
    if len(victims) == 1:
        await scene.steady.recovers()
    else:
        await scene.steady.until_hpa_says("unable")
        await scene.steady.outlast_the_downscale_window()
    await asyncio.gather(*map(scene.start, victims))
    await scene.recovers()


@pytest.mark.parametrize("index", [0, 1])
async def test_adapter_frozen_does_not_serve_the_frames_that_queued_up(scene, index):
    frozen, other, steady = scene.replicas[index], scene.replicas[1 - index], scene.steady
    frozen.process.send_signal(signal.SIGSTOP)
    try:
        # It stops reading, which must not hold up the other's stream.
        end = time.monotonic() + 3

        async def the_other_goes_on():
            return await scene.look_at(other) == REPLICAS and time.monotonic() > end

        await eventually(the_other_goes_on, every=0.25)
        steady.node.exporter.send_signal(signal.SIGSTOP)
        steady.silent_since = time.time()
        await eventually(lambda: time.time() > steady.silent_since + MAX_AGE + 2)
    finally:
        frozen.process.send_signal(signal.SIGCONT)
    for _ in range(10):
        assert await scene.look_at(frozen) == 0
    steady.silent_since = None
    steady.node.exporter.send_signal(signal.SIGCONT)
    await scene.recovers()


async def test_all_exporters_reconnect_at_once(scene):
    async def connected(count):
        name = "gpuhpa_adapter_exporters"
        found = [await each.own_metric(name, state="connected") for each in scene.replicas]
        return found == [count, count]

    scene.crowd_is_up, ports = False, scene.to_exporter.ready_ports
    scene.to_exporter.ready_ports = []
    scene.to_exporter.cut_all()
    await eventually(lambda: connected(0), every=0.25)
    scene.crowd_is_up, scene.to_exporter.ready_ports = True, ports
    await eventually(lambda: connected(CROWD + 1), within=60, every=0.25)
    await scene.recovers()


async def test_authorization_calls_time_out(scene):
    scene.to_api_server.silenced_up_to = math.inf
    try:
        await scene.steady.until_hpa_says("SubjectAccessReview failed")
        await scene.steady.outlast_the_downscale_window()
    finally:
        # The connections that lost bytes stay half-open.
        scene.to_api_server.silenced_up_to = scene.to_api_server.accepted
    await scene.recovers()


async def test_rbac_removed_and_restored(scene):
    bindings = [
        await scene.kube.get(f"{BINDINGS}/{n}") for n in ("gpuhpa", "gpuhpa-auth-delegator")
    ]
    try:
        for binding in bindings:
            await scene.kube.delete(f"{BINDINGS}/{binding['metadata']['name']}")
        # Open watches are not authorized again.
        scene.to_api_server.cut_all()
        await scene.steady.until_hpa_says("forbidden")
        await scene.steady.outlast_the_downscale_window()
        probe = await scene.create_probe()
    finally:
        for binding in bindings:
            binding["metadata"] = {"name": binding["metadata"]["name"]}
            await scene.kube.create(BINDINGS, binding)
    await scene.recovers(probe)


@pytest.mark.parametrize("name", ["etcd", "api_server"])
async def test_control_plane_restart(scene, name):
    process = getattr(scene.plane, name)
    # The sandbox's etcd does not sync its log, so only a clean stop keeps its data.
    await process.stop(grace=20 if name == "etcd" else 0)
    for replica in scene.replicas:
        await scene.look_at(replica)
        assert (await replica.ask(CUSTOM))[0] == 200
    process.start()
    await scene.plane.wait_until_ready()
    await scene.steady.outlast_the_downscale_window()
    await scene.recovers()


async def test_watch_history_compacted(scene):
    plane, ports = scene.plane, scene.to_api_server.ready_ports
    scene.to_api_server.ready_ports = []
    scene.to_api_server.cut_all()
    probe = await scene.create_probe()
    revision = (await scene.kube.get("/api/v1/nodes"))["metadata"]["resourceVersion"]
    etcdctl = (plane.bin_directory / "etcdctl", f"--endpoints={plane.etcd_url}")
    compacting = await asyncio.create_subprocess_exec(*etcdctl, "compact", revision)
    assert await compacting.wait() == 0
    # kube-apiserver keeps history of its own.
    plane.api_server.kill()
    plane.api_server.start()
    await plane.wait_until_ready()
    scene.to_api_server.ready_ports = ports
    await scene.recovers(probe)


@pytest.mark.timeout(900)
async def test_memory_returns_after_10000_pods_come_and_go(scene, namespace):
    pods, names = f"/api/v1/namespaces/{namespace}/pods", iter(range(10_000))
    replica = scene.replicas[0]
    memory = psutil.Process(replica.process.pid).memory_info

    async def create_some():
        for number in names:
            labels = {"app": "churn", "index": str(number)}
            pod = workloads.pod(f"churn-{number}", labels=labels, schedulerName="none")
            await scene.kube.create(pods, pod)

    async def adapter_says(words):
        path = f"{CUSTOM}/namespaces/{namespace}/pods/*/gpu_count"
        return words in (await replica.ask(path, labelSelector="app=churn"))[1]["message"]

    before = memory().rss
    await asyncio.gather(*(create_some() for _ in range(8)))
    await eventually(lambda: adapter_says("(and 9999 more)"), within=120, every=1)
    peak = memory().rss
    while (await scene.kube.delete(f"{pods}?limit=500"))["items"]:
        pass
    await eventually(lambda: adapter_says("no pod matches"), within=120, every=1)
    await eventually(lambda: memory().rss <= before * 1.1, within=90, every=1)
    print(f"resident memory: {peak / before:.3f} at the peak, {memory().rss / before:.3f} after")
    await scene.recovers()
