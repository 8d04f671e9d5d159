"""A real adapter between replayed exporters and the stand-in for kube-apiserver."""

import contextlib
import time

from benchmarks import children, fleet
from benchmarks.cluster_objects import PODS_A_JOB, job_name
from benchmarks.hpa_client import connect_as_hpa, job_path, values_in
from benchmarks.replay import replayed_exporters
from benchmarks.stand_in_plane import StandInPlane
from tests.support.adapter import DirectAdapter

_PATIENCE = 180.0


class LargeCluster:
    def __init__(self, adapter, nodes):
        self.adapter = adapter
        gpus = nodes * fleet.GPUS_A_NODE
        # Each job's query, and how many pods it has. Together they cover every node.
        self.jobs = [
            (
                job_path(fleet.namespace_of(first), job_name(first // PODS_A_JOB)),
                min(PODS_A_JOB, gpus - first),
            )
            for first in range(0, gpus, PODS_A_JOB)
        ]

    def connect(self):
        return connect_as_hpa(self.adapter.url, self.adapter.front_proxy)

    def connect_once_trusted(self, path):
        """Waits until the adapter listens and has read whom to trust."""
        deadline = time.monotonic() + _PATIENCE
        while time.monotonic() < deadline:
            self.adapter.process.raise_if_exited()
            with contextlib.suppress(OSError), contextlib.ExitStack() as on_failure:
                connection = on_failure.enter_context(self.connect())
                if connection.get(path)[0] == 200:
                    on_failure.pop_all()
                    return connection
            time.sleep(0.05)
        raise TimeoutError(f"the adapter does not answer {path}")

    def wait_until_all_served(self):
        deadline = time.monotonic() + _PATIENCE
        with self.connect_once_trusted("/apis") as connection:
            for path, size in self.jobs:
                while True:
                    status, body = connection.get(path)
                    if status == 200 and len(values_in(body)) == size:
                        break
                    assert time.monotonic() < deadline, f"{path} gives {body[:500]}"
                    time.sleep(0.1)


@contextlib.asynccontextmanager
async def large_cluster(nodes, young_share=0.0):
    """The adapter's process has only just been started."""
    with children.scratch_directory() as directory:
        plane = StandInPlane(directory)
        async with (
            replayed_exporters(directory, plane.cluster_ca, nodes, young_share) as (port, flags),
            plane.serving(nodes, port),
        ):
            adapter = DirectAdapter(plane, flags, None)
            try:
                adapter.process.start()
                yield LargeCluster(adapter, nodes)
            finally:
                await adapter.session.close()
                adapter.process.kill()
