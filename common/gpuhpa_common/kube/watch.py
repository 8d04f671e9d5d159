"""List-watch: keeps a sink in step with one collection, through any outage."""

import asyncio
import logging
import random
import time
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any, Generic, Protocol, TypeVar

import msgspec

from gpuhpa_common.kube.client import JSON, KubeClient, KubeError
from gpuhpa_common.process import ProblemLog

log = logging.getLogger(__name__)

T = TypeVar("T")
T_contra = TypeVar("T_contra", contravariant=True)

# Namespace ("" for a cluster-scoped object) and name.
Key = tuple[str, str]

_PAGE_SIZE = 500
# The server ends each watch after about this long. A half-open connection is noticed soon after.
_WATCH_SECONDS = 50
_MAX_RETRY_DELAY = 5.0
_METADATA_ONLY = "application/json;as=PartialObjectMetadata{};g=meta.k8s.io;v=v1,application/json"


class Sink(Protocol[T_contra]):
    def put(self, key: Key, item: T_contra, /) -> None: ...

    def remove(self, key: Key, /) -> None:
        """Must accept a key that it does not hold."""

    def keys(self) -> list[Key]: ...


class Store(Generic[T]):
    """The simplest sink: a dict, and a callback after each change."""

    def __init__(self, on_change: Callable[[], object] = lambda: None) -> None:
        self.items: dict[Key, T] = {}
        self._on_change = on_change

    def put(self, key: Key, item: T) -> None:
        self.items[key] = item
        self._on_change()

    def remove(self, key: Key) -> None:
        if self.items.pop(key, None) is not None:
            self._on_change()

    def keys(self) -> list[Key]:
        return list(self.items)


class _Identity(msgspec.Struct, rename="camel", gc=False):
    name: str = ""
    namespace: str = ""
    resource_version: str = ""
    continue_token: str = msgspec.field(name="continue", default="")


class _Identified(msgspec.Struct, gc=False):
    metadata: _Identity


class _Page(msgspec.Struct, gc=False):
    metadata: _Identity
    items: list[msgspec.Raw] | None = None


class _Event(msgspec.Struct, gc=False):
    type: str
    object: msgspec.Raw


_decode_identity = msgspec.json.Decoder(_Identified).decode
_decode_page = msgspec.json.Decoder(_Page).decode
_decode_event = msgspec.json.Decoder(_Event).decode


class Watcher(Generic[T]):
    """Feeds `sink` with the objects under `path`, decoded as `item_type`, until cancelled.

    `retry_refusal_after` spaces out the attempts at a collection that is forbidden or not served.
    """

    def __init__(
        self,
        client: KubeClient,
        path: str,
        item_type: type[T],
        sink: Sink[T],
        *,
        params: Mapping[str, str] | None = None,
        metadata_only: bool = False,
        retry_refusal_after: float = 0.0,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._client = client
        self._path = path
        self._decode = msgspec.json.Decoder(item_type).decode
        self._sink = sink
        self._params = dict(params or {})
        self._metadata_only = metadata_only
        self._retry_refusal_after = retry_refusal_after
        self._clock = clock
        self._problems = ProblemLog(log, f"watching {path}")
        self._version = ""
        self._failing_since: float | None = None
        # Set once the first list is complete.
        self.synced = asyncio.Event()
        # The failure that is being retried, if any.
        self.error: KubeError | None = None

    def out_of_step_for(self) -> float:
        """Seconds for which changes may have been missed; 0 while the watch is open."""
        return 0.0 if self._failing_since is None else self._clock() - self._failing_since

    @property
    def refused(self) -> bool:
        return self.error is not None and self.error.code in (403, 404, 405)

    async def run(self) -> None:
        delay = 0.1
        while True:
            started = self._clock()
            try:
                if not self._version:
                    await self._list()
                await self._watch()
            except KubeError as error:
                self._failed(error)
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                self._version = ""
                self._failed(KubeError(0, f"unreadable answer: {error}"))
            # Also spaces out watches that the server ends at once, as it does while it shuts down.
            delay = 0.1 if self._clock() - started > 10 else min(delay * 2, _MAX_RETRY_DELAY)
            patience = self._retry_refusal_after if self.refused else 0.0
            await asyncio.sleep(max(delay, patience) * random.uniform(0.5, 1))

    def _failed(self, error: KubeError) -> None:
        if self._failing_since is None:
            self._failing_since = self._clock()
        # 504 is a version from the future, as after etcd is restored from a backup.
        if error.code in (410, 504):
            self._version = ""
        if error.code != 410:
            self.error = error
            self._problems.report(error.message)

    def _accept(self, suffix: str) -> str:
        return _METADATA_ONLY.format(suffix) if self._metadata_only else JSON

    async def _list(self) -> None:
        gone = set(self._sink.keys())
        params = {**self._params, "limit": str(_PAGE_SIZE)}
        while True:
            body = await self._client.request(
                "GET", self._path, params=params, accept=self._accept("List"), deadline=60
            )
            page = _decode_page(body)
            for raw in page.items or ():
                gone.discard(self._put(_decode_identity(raw).metadata, raw))
            if not page.metadata.continue_token:
                break
            params["continue"] = page.metadata.continue_token
        for key in gone:
            self._sink.remove(key)
        self._version = page.metadata.resource_version
        self.synced.set()

    async def _watch(self) -> None:
        seconds = random.randint(_WATCH_SECONDS - 10, _WATCH_SECONDS)
        params = {
            **self._params,
            "watch": "true",
            "resourceVersion": self._version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(seconds),
        }
        async with self._client.open(
            "GET", self._path, params=params, accept=self._accept(""), deadline=seconds + 10
        ) as response:
            self._failing_since = self.error = None
            self._problems.clear()
            async for line in _lines(response.content.iter_any()):
                self._apply(_decode_event(line))

    def _apply(self, event: _Event) -> None:
        if event.type == "ERROR":
            code = msgspec.json.decode(event.object, type=dict[str, Any]).get("code", 0)
            raise KubeError.from_response(code, bytes(event.object))
        identity = _decode_identity(event.object).metadata
        if event.type == "DELETED":
            self._sink.remove((identity.namespace, identity.name))
        elif event.type != "BOOKMARK":
            self._put(identity, event.object)
        self._version = identity.resource_version

    def _put(self, identity: _Identity, raw: msgspec.Raw) -> Key:
        key = (identity.namespace, identity.name)
        try:
            self._sink.put(key, self._decode(raw))
        except (msgspec.ValidationError, ValueError, OverflowError) as error:
            # One odd object must not stop the rest.
            log.warning("ignoring %s in %s: %s", "/".join(key), self._path, error)
            self._sink.remove(key)
        return key


async def _lines(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    rest = b""
    async for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        for line in lines:
            if line:
                yield line
