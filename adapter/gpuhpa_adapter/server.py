"""Wires the adapter together and runs it."""

import asyncio
import contextlib
import gc
import logging
import resource
import socket
import time
from collections.abc import Callable, Coroutine
from datetime import UTC, datetime, timedelta
from typing import Any

from aiohttp import web

from gpuhpa_adapter.apiserver.access import Access
from gpuhpa_adapter.apiserver.handler import RequestHandler
from gpuhpa_adapter.apiserver.health import Check, Health
from gpuhpa_adapter.apiserver.listener import Listener, bind
from gpuhpa_adapter.cluster.state import ClusterState
from gpuhpa_adapter.cluster.watches import ClusterWatches
from gpuhpa_adapter.metrics.provider import Provider
from gpuhpa_adapter.settings import ExporterSource, ServeSettings
from gpuhpa_adapter.sources.endpoints import discover_exporters
from gpuhpa_adapter.sources.exporters import ExporterStreams, Target
from gpuhpa_adapter.sources.store import ReadingStore
from gpuhpa_adapter.telemetry import Telemetry
from gpuhpa_common import pki
from gpuhpa_common.kube.client import KubeClient, connect
from gpuhpa_common.process import StartupError
from gpuhpa_common.tls import TlsError, TlsMaterial, client_context

log = logging.getLogger(__name__)

DEFAULT_MAX_AGE = 10.0
# A new replica is unready while it first dials its exporters, but never for longer than this.
_PATIENCE_WITH_EXPORTERS = 60.0
_FORGET_NODES_AFTER = 3600.0


async def serve(settings: ServeSettings, stop: asyncio.Event) -> None:
    _tune_process()
    async with connect(settings.kubeconfig) as client:
        await _Adapter(settings, client, time.monotonic).run(stop)


class _Adapter:
    def __init__(
        self, settings: ServeSettings, client: KubeClient, clock: Callable[[], float]
    ) -> None:
        self._settings = settings
        self._client = client
        self._clock = clock
        self._namespace = settings.namespace or client.namespace
        self._telemetry = telemetry = Telemetry()
        self._store = ReadingStore(settings.max_age or DEFAULT_MAX_AGE)
        self._streams = ExporterStreams(self._store, clock, telemetry.count_stream_error)
        self._cluster = ClusterState()
        self._watches = ClusterWatches(client, self._cluster, clock)
        self._access = Access(client, clock, lambda cas: self._listener.set_client_cas(cas))
        self._health = Health(
            {
                "authentication": self._access.problem,
                "pods": self._watches.problem,
                "exporters": self._dialling_check(),
            }
        )
        provider = Provider(self._cluster, self._store, settings.warm_up, telemetry.count_discarded)
        self._listener: Listener = Listener(
            RequestHandler(
                self._access, provider, self._watches.problem, self._health, telemetry, clock
            )
        )
        self._jobs: list[Callable[[], Coroutine[Any, Any, None]]] = []
        telemetry.observe_store(self._store, clock)

    async def run(self, stop: asyncio.Event) -> None:
        settings = self._settings
        self._add_serving_certificate()
        self._add_exporters(settings.source)
        self._jobs += [self._access.run, self._watches.run, self._forget_old_nodes]
        if settings.metrics_address:
            metrics_socket = bind(settings.metrics_address)
            self._jobs.append(lambda: self._serve_own_metrics(metrics_socket))
        listening = bind(settings.address)
        log.info("listening on %s:%d", *listening.getsockname()[:2])
        async with asyncio.TaskGroup() as tasks:
            background = [tasks.create_task(job()) for job in self._jobs]
            serving = tasks.create_task(self._listener.serve(listening))
            await stop.wait()
            self._health.stopping = True
            await asyncio.sleep(settings.shutdown_delay)
            serving.cancel()
            await asyncio.wait([serving])
            for task in background:
                task.cancel()

    def _add_serving_certificate(self) -> None:
        files = self._settings.certificates
        if files is None:
            log.warning("no certificate was given, so no APIService can verify this adapter")
            self._use_serving_certificate(_throwaway_certificate())
            return
        try:
            self._use_serving_certificate(files.read())
        except TlsError as error:
            raise StartupError(f"cannot serve with {files.certificate}: {error}") from None
        self._jobs.append(lambda: files.follow(self._use_serving_certificate))

    def _use_serving_certificate(self, material: TlsMaterial) -> None:
        self._listener.set_certificate(material)
        self._telemetry.observe_certificate("serving", material.certificate)

    def _use_stream_certificate(self, material: TlsMaterial) -> None:
        self._streams.tls = client_context(material)
        self._telemetry.observe_certificate("stream_client", material.certificate)

    def _add_exporters(self, source: ExporterSource) -> None:
        streams, files = self._streams, source.tls_files
        self._telemetry.observe_streams(streams)
        if files:
            self._jobs.append(lambda: files.follow(self._use_stream_certificate))
        if source.urls:
            streams.set_targets({Target(url) for url in source.urls})
        else:
            scheme = "https" if files else "http"
            self._jobs.append(
                lambda: discover_exporters(
                    self._client, self._namespace, source.service, scheme, streams.set_targets
                )
            )
        self._jobs.append(streams.run)

    def _dialling_check(self) -> Check:
        gives_up_at = self._clock() + _PATIENCE_WITH_EXPORTERS
        return lambda: (
            None if self._streams.settled or self._clock() > gives_up_at else "still dialling them"
        )

    async def _forget_old_nodes(self) -> None:
        while True:
            await asyncio.sleep(60)
            self._store.forget_older_than(self._clock() - _FORGET_NODES_AFTER)

    async def _serve_own_metrics(self, listening: socket.socket) -> None:
        async def answer(request: web.BaseRequest) -> web.Response:
            return (
                self._telemetry.page() if request.path == "/metrics" else web.Response(status=404)
            )

        runner = web.ServerRunner(web.Server(answer, access_log=None, keepalive_timeout=120))
        await runner.setup()
        try:
            await web.SockSite(runner, listening).start()
            await asyncio.Future()
        finally:
            await runner.cleanup()


def _throwaway_certificate() -> TlsMaterial:
    now, lifetime = datetime.now(UTC), timedelta(days=365)
    authority = pki.create_authority("gpuhpa-throwaway", now=now, lifetime=lifetime)
    pair = pki.issue(authority, "localhost", now=now, lifetime=lifetime, hosts=["localhost"])
    return TlsMaterial(pair.certificate, pair.key)


def _tune_process() -> None:
    # Each exporter takes a file descriptor.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    # A collection pauses every query, and little here is cyclic.
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)
