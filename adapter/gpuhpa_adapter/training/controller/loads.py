"""Reads each job's load from the custom metrics API, as its HPA does."""

import asyncio
import time
from collections.abc import Mapping
from statistics import fmean
from typing import NamedTuple

from gpuhpa_adapter.apitypes.quantity import parse_quantity
from gpuhpa_adapter.training.planner.history import HUNG_SM_ACTIVITY, HUNG_UTILIZATION
from gpuhpa_adapter.training.readings import Reading
from gpuhpa_common.catalogue import POWER_WATTS, SM_ACTIVITY, UTILIZATION
from gpuhpa_common.kube.client import KubeClient, KubeError

_AT_ONCE = 16
_DEADLINE_SECONDS = 10.0
_STALE = Reading(problem="the custom metrics API is slow to answer")


class Query(NamedTuple):
    namespace: str
    selector: str
    metric: str


class Loads:
    def __init__(self, client: KubeClient, tasks: asyncio.TaskGroup, interval: float) -> None:
        self._client = client
        self._tasks = tasks
        self._interval = interval
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._pollers: dict[Query, asyncio.Task[None]] = {}
        self._latest: dict[Query, tuple[float, Reading]] = {}

    def readings(self, queries: Mapping[str, Query]) -> dict[str, Reading]:
        """The latest for each query that has had an answer. From now on, only these are polled."""
        wanted = set(queries.values())
        for query in self._pollers.keys() - wanted:
            self._pollers.pop(query).cancel()
            self._latest.pop(query, None)
        for query in wanted - self._pollers.keys():
            self._pollers[query] = self._tasks.create_task(self._poll(query))
        oldest = time.monotonic() - self._interval - _DEADLINE_SECONDS
        answered = ((key, self._latest.get(query)) for key, query in queries.items())
        return {key: last[1] if last[0] > oldest else _STALE for key, last in answered if last}

    async def _poll(self, query: Query) -> None:
        while True:
            async with self._turns:
                self._latest[query] = time.monotonic(), await self._read(query)
            await asyncio.sleep(self._interval)

    async def _read(self, query: Query) -> Reading:
        values: dict[str, dict[str, float]] = {}

        async def mean(metric: str) -> float:
            if metric not in values:
                values[metric] = await self._fetch(query, metric)
            return fmean(values[metric].values())

        try:
            await mean(query.metric)
            # The signs of a hang are asked for one at a time, since most jobs fail the first two.
            if (
                await mean(UTILIZATION) >= HUNG_UTILIZATION
                and await mean(SM_ACTIVITY) <= HUNG_SM_ACTIVITY
            ):
                await mean(POWER_WATTS)
        except KubeError as error:
            # A 404 for a further metric means that these GPUs lack it. Any other failure leaves
            # open whether the job is hung.
            if query.metric not in values or error.code != 404:
                return Reading(problem=error.message)
        return Reading(values)

    async def _fetch(self, query: Query, metric: str) -> dict[str, float]:
        path = f"/apis/custom.metrics.k8s.io/v1beta2/namespaces/{query.namespace}/pods/*/{metric}"
        try:
            async with asyncio.timeout(_DEADLINE_SECONDS):
                answer = await self._client.get(path, {"labelSelector": query.selector})
            values = {
                item["describedObject"]["name"]: float(parse_quantity(item["value"]))
                for item in answer["items"]
            }
        except TimeoutError:
            raise KubeError(0, str(_STALE.problem)) from None
        except (LookupError, TypeError, ValueError) as error:
            raise KubeError(0, f"unreadable answer for {metric}: {error}") from None
        if not values:
            raise KubeError(404, f"no worker has {metric}")
        return values
