"""Kubernetes objects, found by kind as the HPA finds them."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import quote

from gpuhpa_common.kube.client import KubeClient, KubeError

T = TypeVar("T")
R = TypeVar("R")
Json = dict[str, Any]

_PAGE_SIZE = 500
_CONCURRENT_REQUESTS = 8


class DeniedError(KubeError):
    """The user may not do this, so the check that needs it is skipped."""


@dataclass(frozen=True, slots=True)
class Resource:
    group: str
    version: str
    plural: str
    has_scale: bool = False

    @property
    def qualified(self) -> str:
        return f"{self.plural}.{self.group}" if self.group else self.plural

    def path(self, namespace: str | None = None, name: str | None = None) -> str:
        root = f"/apis/{self.group}/{self.version}" if self.group else f"/api/{self.version}"
        scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
        return f"{root}{scope}/{self.plural}" + (f"/{quote(name, safe='')}" if name else "")


PODS = Resource("", "v1", "pods")
NODES = Resource("", "v1", "nodes")
SERVICES = Resource("", "v1", "services")
QUOTAS = Resource("", "v1", "resourcequotas")
HPAS = Resource("autoscaling", "v2", "horizontalpodautoscalers")
API_SERVICES = Resource("apiregistration.k8s.io", "v1", "apiservices")
_EVERYWHERE = (PODS, NODES, HPAS)


class Objects:
    def __init__(self, client: KubeClient) -> None:
        self.client = client
        self._documents: dict[str, Json | None] = {}

    async def get(
        self, resource: Resource, namespace: str | None, name: str, subresource: str = ""
    ) -> Json | None:
        """None where it does not exist."""
        suffix = f"/{subresource}" if subresource else ""
        what = f"get {resource.plural}{suffix}{_within(namespace)}"
        return await self._read(resource.path(namespace, name) + suffix, what)

    async def each(
        self, resource: Resource, namespace: str | None = None, labels: str = "", fields: str = ""
    ) -> AsyncIterator[Json]:
        """A page at a time, so that a caller can keep only what it needs of a large cluster."""
        what = f"list {resource.plural}{_within(namespace)}"
        params = {"limit": str(_PAGE_SIZE), "labelSelector": labels, "fieldSelector": fields}
        while page := await self._read(resource.path(namespace), what, params):
            for item in page["items"] or ():
                yield item
            if not (token := page["metadata"].get("continue")):
                return
            params["continue"] = token
        if resource in _EVERYWHERE:
            # An empty list would read as "all is well".
            raise KubeError(0, f"{self.client.server} does not serve {resource.qualified}")

    async def all(
        self, resource: Resource, namespace: str | None = None, labels: str = "", fields: str = ""
    ) -> list[Json]:
        return [item async for item in self.each(resource, namespace, labels, fields)]

    async def resource_of(self, group: str, kind: str) -> Resource | None:
        """The HPA disregards a reference's version, and so does this."""
        versions = ["v1"]
        if group:
            found = await self._discover(f"/apis/{quote(group, safe='')}")
            versions = [entry["version"] for entry in found["versions"]] if found else []
        for version in versions:
            listing = await self._discover(f"/apis/{group}/{version}" if group else "/api/v1")
            entries = listing["resources"] if listing else []
            for entry in entries:
                if entry["kind"] == kind and "/" not in entry["name"]:
                    has_scale = any(other["name"] == f"{entry['name']}/scale" for other in entries)
                    return Resource(group, version, entry["name"], has_scale)
        return None

    async def _discover(self, path: str) -> Json | None:
        if path not in self._documents:
            self._documents[path] = await self._read(path, f"read {path}")
        return self._documents[path]

    async def _read(
        self, path: str, what: str, params: dict[str, str] | None = None
    ) -> Json | None:
        try:
            found: Json = await self.client.get(path, params)
        except KubeError as error:
            if error.code == 403:
                raise DeniedError(403, f"you may not {what}") from None
            if error.code == 404:
                return None
            raise
        return found


def _within(namespace: str | None) -> str:
    return f" in {namespace}" if namespace else ""


async def gently(work: Callable[[T], Awaitable[R]], items: Iterable[T]) -> list[R]:
    """Side by side, but only a few at a time."""
    slots = asyncio.Semaphore(_CONCURRENT_REQUESTS)

    async def one(item: T) -> R:
        async with slots:
            return await work(item)

    return await asyncio.gather(*map(one, items))
