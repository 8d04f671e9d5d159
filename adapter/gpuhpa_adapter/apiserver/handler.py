"""Takes one request through authentication, authorization and on to its answer."""

import json
import time
from collections.abc import Callable
from typing import cast

import msgspec
from aiohttp import web

from gpuhpa_adapter.apiserver.access import Access
from gpuhpa_adapter.apiserver.discovery import discovery_documents
from gpuhpa_adapter.apiserver.health import HEALTH_PATHS, Health
from gpuhpa_adapter.apiserver.listener import Connection, status_response
from gpuhpa_adapter.apiserver.openapi import openapi_documents
from gpuhpa_adapter.apiserver.queries import parse_query
from gpuhpa_adapter.apiserver.routes import MetricRoute, parse_route
from gpuhpa_adapter.apiserver.trust import ANONYMOUS
from gpuhpa_adapter.apitypes.status import ApiError, no_value
from gpuhpa_adapter.apitypes.values import EXTERNAL_GROUP, encode_custom, encode_external
from gpuhpa_adapter.metrics.provider import Provider, Query
from gpuhpa_adapter.telemetry import Telemetry

_JSON = {"Content-Type": "application/json"}


class RequestHandler:
    def __init__(
        self,
        access: Access,
        provider: Provider,
        cache_problem: Callable[[], str | None],
        health: Health,
        telemetry: Telemetry,
        clock: Callable[[], float],
    ) -> None:
        self._access = access
        self._provider = provider
        self._cache_problem = cache_problem
        self._health = health
        self._telemetry = telemetry
        self._clock = clock
        documents = discovery_documents() | openapi_documents()
        self._documents = {path: msgspec.json.encode(body) for path, body in documents.items()}

    async def __call__(self, request: web.BaseRequest) -> web.Response:
        started, api = self._clock(), "other"
        connection = cast(Connection, request.protocol)
        connection.begin_request()
        path, _, query_string = request.raw_path.partition("?")
        if path in HEALTH_PATHS:
            return self._health.respond(path)
        try:
            user = await self._access.authenticate(connection, request.headers)
            if request.method not in ("GET", "HEAD"):
                raise ApiError(405, f"{request.method} is not allowed; metrics are read-only")
            route = parse_route(path)
            if isinstance(route, str):
                await self._access.authorize(user, route)
                response = await self._document(request, route)
            else:
                api = "external" if route.attributes.group == EXTERNAL_GROUP else "custom"
                await self._access.authorize(user, route.attributes)
                response = self._metric(route, query_string)
            connection.is_proven |= user is not ANONYMOUS
        except ApiError as error:
            response = status_response(error)
        if self._health.stopping:
            # Moves clients to another replica while this one still answers.
            response.force_close()
        self._telemetry.count_request(api, response.status, self._clock() - started)
        return response

    async def _document(self, request: web.BaseRequest, path: str) -> web.Response:
        if path == "/metrics":
            return await self._telemetry.page(request)
        if path not in self._documents:
            raise ApiError(404, f"nothing is served at {path[:200]}; /apis lists what is")
        return web.Response(body=self._documents[path], headers=_JSON)

    def _metric(self, route: MetricRoute, query_string: str) -> web.Response:
        if problem := self._cache_problem():
            raise ApiError(503, problem)
        query, metric_selector = parse_query(route, query_string, self._provider.resource_named)
        is_external = route.attributes.group == EXTERNAL_GROUP
        now = self._clock()
        ask = self._provider.answer_for_summing if is_external else self._provider.answer
        answer = ask(query, now)
        self._telemetry.count_answer(answer, now)
        if not answer.values:
            response = status_response(no_value(route.metric, _subject(query), answer.absences))
        else:
            version, values, offset = route.attributes.version, answer.values, time.time() - now
            if is_external:
                body = encode_external(version, route.namespace, route.metric, values, offset)
            else:
                body = encode_custom(
                    version,
                    query.resource,
                    route.namespace,
                    route.metric,
                    metric_selector,
                    values,
                    offset,
                )
            response = web.Response(body=body, headers=_JSON)
        for warning in answer.warnings:
            response.headers.add("Warning", f"299 - {json.dumps(warning)}")
        return response


def _subject(query: Query) -> str:
    name = query.resource.qualified_name
    return f"{name} in {query.namespace}" if query.namespace else name
