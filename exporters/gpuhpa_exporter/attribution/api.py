"""This node's Pods and ResourceSlices, each watched from the first time that it is needed.

Whole GPUs need neither, and then the Kubernetes client, which is large, is never imported.
"""

import asyncio
import importlib
import logging
import os
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from gpuhpa_common.process import ProblemLog, StartupError
from gpuhpa_exporter.attribution.api_objects import NVIDIA_DRA_DRIVER, Pod, ResourceSlice

if TYPE_CHECKING:
    from gpuhpa_common.kube.client import KubeClient

log = logging.getLogger(__name__)

T = TypeVar("T")

_TOKEN = Path("/var/run/secrets/kubernetes.io/serviceaccount/token")
_RETRY_DELAY = 5.0


class ApiUnavailableError(Exception):
    def __init__(self, message: str, *, is_lasting: bool) -> None:
        super().__init__(message)
        # False while the first answer is awaited.
        self.is_lasting = is_lasting


class Collection(Generic[T]):
    def __init__(
        self,
        plural: str,
        item_type: type[T],
        find_path: Callable[["KubeClient"], Awaitable[str]],
        field_selector: str,
    ) -> None:
        self._plural = plural
        self._item_type = item_type
        self._find_path = find_path
        self._field_selector = field_selector
        self._wanted = asyncio.Event()
        self._problems = ProblemLog(log, f"cannot list {plural}")
        self._watcher: Any = None
        self._items: Mapping[tuple[str, str], T] = {}

    def want(self) -> None:
        self._wanted.set()

    def loaded(self) -> Mapping[tuple[str, str], T]:
        """Whatever is known already, by namespace and name. It starts no watch."""
        return self._items

    def items(self) -> Mapping[tuple[str, str], T]:
        """Raises ApiUnavailableError until the first list is in."""
        self.want()
        watcher = self._watcher
        if watcher and watcher.synced.is_set():
            return self._items
        problem = watcher.error.message if watcher and watcher.error else self._problems.current
        if problem:
            text = f"the exporter cannot list {self._plural}: {problem}"
            raise ApiUnavailableError(text, is_lasting=True)
        raise ApiUnavailableError(f"the exporter is still listing {self._plural}", is_lasting=False)

    async def run(self, kubeconfig: Path | None) -> None:
        await self._wanted.wait()
        if not _has_credentials(kubeconfig):
            self._problems.report("it has neither a service account token nor --kubeconfig")
            return
        # The import takes most of a second, in which frames must go on.
        await asyncio.to_thread(importlib.import_module, "gpuhpa_common.kube.watch")
        from gpuhpa_common.kube.client import KubeError, connect
        from gpuhpa_common.kube.watch import Store, Watcher

        store: Store[T] = Store()
        self._items = store.items
        params = {"fieldSelector": self._field_selector}
        while True:
            try:
                async with connect(kubeconfig) as client:
                    path = await self._find_path(client)
                    self._problems.clear()
                    self._watcher = Watcher(client, path, self._item_type, store, params=params)
                    await self._watcher.run()
            except (KubeError, StartupError) as error:
                self._problems.report(str(error))
            await asyncio.sleep(_RETRY_DELAY)


class NodeApi:
    def __init__(self, node: str, kubeconfig: Path | None) -> None:
        self._kubeconfig = kubeconfig
        on_node = f"spec.nodeName={node}"
        self.pods = Collection("pods", Pod, _pods_path, on_node)
        self.slices = Collection(
            "ResourceSlices",
            ResourceSlice,
            _slices_path,
            f"{on_node},spec.driver={NVIDIA_DRA_DRIVER}",
        )

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.pods.run(self._kubeconfig))
            tasks.create_task(self.slices.run(self._kubeconfig))


def _has_credentials(kubeconfig: Path | None) -> bool:
    in_cluster = "KUBERNETES_SERVICE_HOST" in os.environ and _TOKEN.exists()
    return bool(kubeconfig or os.environ.get("KUBECONFIG") or in_cluster)


async def _pods_path(_: "KubeClient") -> str:
    return "/api/v1/pods"


async def _slices_path(client: "KubeClient") -> str:
    group = await client.get("/apis/resource.k8s.io")
    return f"/apis/{group['preferredVersion']['groupVersion']}/resourceslices"
