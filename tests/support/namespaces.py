"""Namespaces that a test makes and leaves empty."""

import functools
import itertools
import re

from tests.support.waiting import eventually

_serials = itertools.count(1)


class Namespaces:
    def __init__(self, control_plane):
        self._control_plane = control_plane
        self._names = []

    async def create(self, title):
        stem = re.sub("[^a-z0-9]+", "-", title.lower().removeprefix("test_"))[:30].strip("-")
        name = f"{stem}-{next(_serials)}"
        await self._control_plane.create_namespace(name)
        self._names.append(name)
        return name

    async def remove_all(self):
        """Does not wait for the namespace controller, which idles for 5 s before it starts."""
        kube = self._control_plane.client
        for item in (await kube.get("/api/v1/namespaces"))["items"]:
            if item["metadata"]["name"] in self._names and item["status"]["phase"] == "Active":
                await kube.delete(f"/api/v1/namespaces/{item['metadata']['name']}")
        for name in self._names:
            await eventually(functools.partial(self._has_no_pods_left, name))

    async def _has_no_pods_left(self, name):
        pods = f"/api/v1/namespaces/{name}/pods"
        deleted = await self._control_plane.client.delete(pods, {"gracePeriodSeconds": 0})
        return not deleted["items"]
