"""Keeps a ClusterState in step with the API server, and finds the kinds that own pods."""

import asyncio
import itertools
import logging
import re
from collections.abc import Callable, Iterable
from typing import Any

from gpuhpa_adapter.apitypes.resources import (
    BUILT_IN_OWNERS,
    NAMESPACES,
    NODES,
    PODS,
    ResourceType,
    group_of,
    version_path,
)
from gpuhpa_adapter.cluster.objects import OwnerJson, OwnerReference, PodJson, slim_owner, slim_pod
from gpuhpa_adapter.cluster.state import ClusterState
from gpuhpa_common.durations import format_duration
from gpuhpa_common.kube.client import KubeClient, KubeError
from gpuhpa_common.kube.watch import Key, Watcher
from gpuhpa_common.process import ProblemLog

log = logging.getLogger(__name__)

# Past this, totals could miss pods, and a name could belong to a pod that was never seen.
MAX_POD_LIST_AGE = 60.0
# Anyone who can create a pod can name a kind in it.
_MAX_OWNER_KINDS = 256
_API_VERSION = re.compile(r"(?:[a-z0-9][-a-z0-9.]*/)?[a-z0-9]+")
_RETRY_REFUSED_KIND = 60.0
_LOOKUPS_OF_AN_UNKNOWN_KIND = 4

_FIXED = (NODES, NAMESPACES, *BUILT_IN_OWNERS)
_Notice = Callable[[Iterable[OwnerReference]], None]


class _PodSink:
    def __init__(self, state: ClusterState, notice: _Notice, offset: Callable[[], float]) -> None:
        self._state = state
        self._notice = notice
        self._offset = offset

    def put(self, key: Key, pod: PodJson) -> None:
        self._state.set_pod(*key, slim_pod(pod, self._offset()))
        self._notice(pod.metadata.owner_references)

    def remove(self, key: Key) -> None:
        self._state.set_pod(*key, None)

    def keys(self) -> list[Key]:
        return self._state.pods.keys()


class _OwnerSink:
    def __init__(self, state: ClusterState, resource: ResourceType, notice: _Notice) -> None:
        self._state = state
        self._resource = resource
        self._notice = notice

    def put(self, key: Key, owner: OwnerJson) -> None:
        self._state.set_owner(self._resource, *key, slim_owner(owner))
        self._notice(owner.metadata.owner_references)

    def remove(self, key: Key) -> None:
        self._state.set_owner(self._resource, *key, None)

    def keys(self) -> list[Key]:
        return self._state.owners(self._resource).keys()


class ClusterWatches:
    def __init__(self, client: KubeClient, state: ClusterState, clock: Callable[[], float]) -> None:
        self._client = client
        self._state = state
        self._seen_kinds = {(each.api_version, each.kind) for each in (PODS, *_FIXED)}
        self._new_kinds: asyncio.Queue[tuple[str, str]] = asyncio.Queue()
        self._problems = ProblemLog(log, "kinds of owner")
        sink = _PodSink(state, self._notice, lambda: clock() - client.server_time())
        self._pods = Watcher(client, PODS.path, PodJson, sink, clock=clock)
        self._owners = {resource: self._owner_watcher(resource, 0.0) for resource in _FIXED}
        self._fixed: list[Watcher[Any]] = [self._pods, *self._owners.values()]
        state.is_complete = self._is_complete

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for watcher in self._fixed:
                tasks.create_task(watcher.run())
            while True:
                tasks.create_task(self._follow_kind(*await self._new_kinds.get()))

    def problem(self) -> str | None:
        """Why answers from the cache cannot be trusted, if they cannot."""
        # A Deployment's pods are found only through its ReplicaSets, so owners are needed too.
        for watcher in self._fixed:
            if watcher.refused and watcher is not self._pods:
                continue
            if not watcher.synced.is_set():
                return "the adapter is still listing pods and their owners" + _because(watcher)
            if (age := watcher.out_of_step_for()) > MAX_POD_LIST_AGE:
                ago = format_duration(age)
                return f"the adapter last saw the cluster's changes {ago} ago{_because(watcher)}"
        return None

    def _is_complete(self, resource: ResourceType) -> bool:
        watcher = self._owners[resource]
        return watcher.synced.is_set() and not watcher.refused

    def _owner_watcher(self, resource: ResourceType, patience: float) -> Watcher[OwnerJson]:
        sink = _OwnerSink(self._state, resource, self._notice)
        return Watcher(
            self._client,
            resource.path,
            OwnerJson,
            sink,
            metadata_only=True,
            retry_refusal_after=patience,
        )

    def _notice(self, references: Iterable[OwnerReference]) -> None:
        for reference in references:
            kind = (reference.api_version, reference.kind)
            if kind in self._seen_kinds or not _API_VERSION.fullmatch(reference.api_version):
                continue
            if len(self._seen_kinds) < _MAX_OWNER_KINDS:
                self._seen_kinds.add(kind)
                self._new_kinds.put_nowait(kind)
            else:
                self._problems.report(f"more than {_MAX_OWNER_KINDS} are named; ignoring new ones")

    async def _follow_kind(self, api_version: str, kind: str) -> None:
        problems = ProblemLog(log, f"looking up the owner kind {kind} in {api_version}")
        for attempt in itertools.count():
            try:
                resource = await self._discover(api_version, kind)
                break
            except KubeError as error:
                problems.report(error.message)
                if error.code == 404 and attempt >= _LOOKUPS_OF_AN_UNKNOWN_KIND:
                    # Frees its place. The next reference to it starts over.
                    self._seen_kinds.discard((api_version, kind))
                    return
            await asyncio.sleep(min(2**attempt, _RETRY_REFUSED_KIND))
        # References to one kind can name several of its versions.
        if self._state.resource_named(resource.qualified_name) is None:
            self._owners[resource] = self._owner_watcher(resource, _RETRY_REFUSED_KIND)
            self._state.register(resource)
            await self._owners[resource].run()

    async def _discover(self, api_version: str, kind: str) -> ResourceType:
        try:
            listing = await self._client.get(version_path(api_version))
        except KubeError as error:
            if error.code != 404 or not group_of(api_version):
                raise
            # A reference can outlive the version that it names.
            group = await self._client.get(f"/apis/{group_of(api_version)}")
            api_version = group["preferredVersion"]["groupVersion"]
            listing = await self._client.get(version_path(api_version))
        for entry in listing.get("resources") or ():
            if entry["kind"] == kind and "/" not in entry["name"]:
                return ResourceType(api_version, kind, entry["name"], entry["namespaced"])
        raise KubeError(404, "the cluster has no such kind")


def _because(watcher: Watcher[Any]) -> str:
    return f": {watcher.error.message}" if watcher.error else ""
