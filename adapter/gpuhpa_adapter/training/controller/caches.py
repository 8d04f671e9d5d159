"""Watches everything that a pass reads, and says whether it can be trusted."""

import asyncio
import math
import time
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, Generic, TypeVar

import msgspec

from gpuhpa_adapter.apitypes.resources import (
    NODES,
    PODS,
    UNFINISHED_PODS,
    ResourceType,
    version_path,
)
from gpuhpa_adapter.training.cluster.pods import PodIndex
from gpuhpa_adapter.training.cluster.snapshot import Snapshot
from gpuhpa_adapter.training.jobs.gangs import COSCHEDULING, VOLCANO
from gpuhpa_adapter.training.jobs.kinds import KINDS
from gpuhpa_adapter.training.jobs.labelled import asks_for_scaler
from gpuhpa_adapter.training.objects import (
    Autoscaler,
    JobObject,
    NodeObject,
    Object,
    PodGroup,
    PodObject,
    PriorityClass,
    ResourceQuota,
)
from gpuhpa_adapter.training.scaler import AUTOSCALERS, JOB_SCALERS, JobScaler
from gpuhpa_common.kube.client import KubeClient, KubeError
from gpuhpa_common.kube.watch import Key, Watcher

T = TypeVar("T", bound=Object)

_QUOTAS = ResourceType("v1", "ResourceQuota", "resourcequotas")
_PRIORITIES = ResourceType("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", False)
_UNFINISHED = {"fieldSelector": UNFINISHED_PODS}
# For this long after a write, older versions from the watch are taken to be lag. Any later, and
# etcd may have been restored from a backup.
_LAG_SECONDS = 30.0
_NOT_LISTED = "not listed yet"


class Collection(Generic[T]):
    """One resource's objects. It waits for the resource's CRD, and lets go if that is removed."""

    def __init__(
        self, resource: ResourceType, item_type: type[T], on_change: Callable[[T | None, T], object]
    ) -> None:
        self.resource = resource
        self.items: dict[Key, T] = {}
        self.installed = True
        self._item_type = item_type
        self._on_change = on_change
        self._written_at: dict[Key, float] = {}
        self._watcher: Watcher[T] | None = None
        self._discovery_problem: str | None = _NOT_LISTED

    @property
    def problem(self) -> str | None:
        return _watch_problem(self._watcher) if self._watcher else self._discovery_problem

    def put(self, key: Key, item: T) -> None:
        old = self.items.get(key)
        just_written = time.monotonic() - self._written_at.get(key, -math.inf) < _LAG_SECONDS
        if old and just_written and _is_older(item, old):
            return
        if isinstance(item, JobObject):
            # Undecoded parts would keep the whole page that they came in alive.
            item = msgspec.structs.replace(item, spec=item.spec.copy(), status=item.status.copy())
        self.items[key] = item
        self._on_change(old, item)

    def remove(self, key: Key) -> None:
        self._written_at.pop(key, None)
        if old := self.items.pop(key, None):
            self._on_change(None, old)

    def keys(self) -> list[Key]:
        return list(self.items)

    def note_write(self, answer: bytes) -> T:
        """Takes the server's answer to a write, so that the next pass does not see the past."""
        item = msgspec.json.decode(answer, type=self._item_type)
        key = (item.metadata.namespace, item.metadata.name)
        if key in self.items and self.items[key].metadata.uid == item.metadata.uid:
            self._written_at[key] = time.monotonic()
            self.put(key, item)
        return item

    async def run(self, client: KubeClient, interval: float) -> None:
        while True:
            await self._wait_until_served(client, interval)
            watcher = self._watcher = Watcher(client, self.resource.path, self._item_type, self)
            async with asyncio.TaskGroup() as tasks:
                watching = tasks.create_task(watcher.run())
                while not (watcher.error and watcher.error.code == 404):  # noqa: ASYNC110
                    await asyncio.sleep(interval)
                watching.cancel()
            self._watcher, self._discovery_problem = None, _NOT_LISTED

    async def _wait_until_served(self, client: KubeClient, interval: float) -> None:
        while True:
            try:
                listed = (await client.get(version_path(self.resource.api_version)))["resources"]
            except KubeError as error:
                listed = [] if error.code == 404 else None
                self._discovery_problem = error.message
            if listed is not None:
                self._discovery_problem = None
                self.installed = any(each["name"] == self.resource.plural for each in listed)
                if self.installed:
                    return
                for key in self.keys():
                    self.remove(key)
            await asyncio.sleep(interval)


class Caches:
    """`wake` is called after any change that should not wait for the next regular pass."""

    def __init__(self, client: KubeClient, wake: Callable[[], object]) -> None:
        def always(_old: object, _new: object) -> None:
            wake()

        def never(_old: object, _new: object) -> None:
            pass

        def if_respecified(old: Object | None, new: Object) -> None:
            if old is None or old.metadata.generation != new.metadata.generation:
                wake()

        def if_scaled(old: JobObject | None, new: JobObject) -> None:
            if asks_for_scaler(new.metadata) or new.metadata.uid in self.scaled_jobs:
                if_respecified(old, new)

        self._client = client
        # The UIDs of the jobs that the last pass planned.
        self.scaled_jobs: set[str] = set()
        self.scalers = Collection(JOB_SCALERS, JobScaler, if_respecified)
        self.hpas = Collection(AUTOSCALERS, Autoscaler, never)
        self.jobs = {kind: Collection(kind.resource, JobObject, if_scaled) for kind in KINDS}
        self._nodes = Collection(NODES, NodeObject, never)
        self._quotas = Collection(_QUOTAS, ResourceQuota, never)
        self._priorities = Collection(_PRIORITIES, PriorityClass, never)
        self._gangs = [Collection(each, PodGroup, always) for each in (VOLCANO, COSCHEDULING)]
        self._pods = PodIndex(wake)
        self._pod_watcher = Watcher(client, PODS.path, PodObject, self._pods, params=_UNFINISHED)
        self._essential: list[Collection[Any]] = [
            *(self.scalers, self.hpas, self._nodes, self._quotas, self._priorities),
            *self._gangs,
        ]

    def watches(self, interval: float) -> Iterator[Coroutine[Any, Any, None]]:
        yield self._pod_watcher.run()
        for collection in (*self._essential, *self.jobs.values()):
            yield collection.run(self._client, interval)

    def problem(self) -> str | None:
        """Why no pass may run. A kind of job that fails holds up only its own JobScalers."""
        if not self.scalers.installed:
            return "the JobScaler CRD is not installed"
        starting = [each for each in self.jobs.values() if each.problem == _NOT_LISTED]
        for collection in (*self._essential, *starting):
            if collection.problem:
                return f"{collection.resource.qualified_name}: {collection.problem}"
        problem = _watch_problem(self._pod_watcher)
        return problem and f"pods: {problem}"

    def snapshot(self, now: float) -> Snapshot:
        """It shares the caches' own dicts, so it holds only until the next `await`."""
        return Snapshot(
            now=now,
            pods=self._pods,
            nodes=self._nodes.items,
            resource_quotas=self._quotas.items,
            priority_classes=self._priorities.items,
            gangs={
                (each.resource.group, *key): gang
                for each in self._gangs
                for key, gang in each.items.items()
            },
            hpas=self.hpas.items,
            scalers=self.scalers.items,
            jobs={kind: each.items for kind, each in self.jobs.items() if each.installed},
            unreadable={kind: each.problem for kind, each in self.jobs.items() if each.problem},
        )


def _watch_problem(watcher: Watcher[Any]) -> str | None:
    if watcher.error:
        return watcher.error.message
    return None if watcher.synced.is_set() and not watcher.out_of_step_for() else _NOT_LISTED


def _is_older(item: Object, than: Object) -> bool:
    versions = item.metadata.resource_version, than.metadata.resource_version
    return all(map(str.isdecimal, versions)) and int(versions[0]) < int(versions[1])
