"""Fetches dcgm-exporter's raw samples, and says exactly what went wrong if it cannot."""

import contextlib
import math
import threading
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any

import msgspec
import requests
from prometheus_api_client import PrometheusConnect
from urllib3.util import Retry

from gpuhpa_adapter.settings import PrometheusSource
from gpuhpa_common.dcgm.fields import FIELDS, LAST_XID, THROTTLE_MASK
from gpuhpa_common.process import describe_error

# Seconds for each query.
_TIMEOUT = 30
_NAMES = "|".join(
    name for name, field in FIELDS.items() if field.quantity not in (LAST_XID, THROTTLE_MASK)
)


class PrometheusError(Exception):
    """The message reads on after "Prometheus", and holds no credentials."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(f"Prometheus {message}")
        self.reason = reason


class RawSeries(msgspec.Struct, gc=False):
    metric: dict[str, str]
    # Time and value, oldest first.
    values: list[tuple[float, float]] = []


@dataclass(frozen=True)
class Samples:
    # Prometheus's own clock when it was asked. Every sample's time is on that clock.
    now: float
    series: list[RawSeries]


class _Envelope(msgspec.Struct, rename="camel"):
    status: str
    error: str = ""
    warnings: list[str] | None = None
    # VictoriaMetrics's way of saying so.
    is_partial: bool = False


class PrometheusClient:
    """It blocks, and serves one thread at a time."""

    def __init__(self, settings: PrometheusSource) -> None:
        self._settings = settings
        session = requests.Session()
        session.verify = str(settings.ca_file) if settings.ca_file else True
        session.hooks["response"].append(_read_in_time)
        # The library passes on only the result, and would hide that it is partial.
        session.hooks["response"].append(_check_response)
        self._connection = PrometheusConnect(
            settings.url, session=session, retry=Retry(0, read=False), timeout=_TIMEOUT
        )

    def fetch(self, seconds: float) -> Samples:
        """The samples of the last `seconds`. Raises PrometheusError."""
        self._authenticate()
        now, _ = self._query("time()", {}, tuple[float, float])
        matchers = ",".join(filter(None, [f'__name__=~"{_NAMES}"', self._settings.label_filter]))
        query = f"{{{matchers}}}[{math.ceil(seconds)}s]"
        return Samples(now, self._query(query, {"time": now}, list[RawSeries] | None) or [])

    def _authenticate(self) -> None:
        """The files are read each time, because tokens are rotated."""
        settings = self._settings
        headers = dict(settings.headers)
        if settings.token_file:
            headers["Authorization"] = f"Bearer {_read_secret(settings.token_file)}"
        self._connection.headers = headers
        if settings.username and settings.password_file:
            password = _read_secret(settings.password_file)
            self._connection.auth = (settings.username.encode(), password.encode())

    def _query(self, query: str, params: dict[str, float], result_type: Any) -> Any:
        try:
            result = self._connection.custom_query(query, params)
            # Values come as strings, NaN among them.
            return msgspec.convert(result, result_type, strict=False)
        except requests.Timeout:
            raise PrometheusError("connection", f"gave no answer in {_TIMEOUT}s") from None
        except requests.exceptions.SSLError as error:
            raise PrometheusError("connection", f"fails TLS: {_root_cause(error)}") from None
        except (requests.exceptions.InvalidHeader, UnicodeEncodeError):
            text = "cannot be asked: the token has characters that HTTP does not allow"
            raise PrometheusError("credentials", text) from None
        except OSError as error:
            raise PrometheusError(
                "connection", f"cannot be reached: {_root_cause(error)}"
            ) from None
        except (msgspec.ValidationError, ValueError, KeyError, TypeError):
            raise PrometheusError("bad_answer", "answers with JSON of the wrong shape") from None


def _read_in_time(response: requests.Response, **_: object) -> None:
    """The library's limit is on each read, so an answer that trickles in would never meet it."""
    is_late = threading.Event()

    def cut_off() -> None:
        is_late.set()
        # The answer may have ended just now.
        with contextlib.suppress(OSError, RuntimeError, ValueError):
            response.raw.shutdown()

    timer = threading.Timer(_TIMEOUT - response.elapsed.total_seconds(), cut_off)
    timer.daemon = True
    timer.start()
    try:
        response.content  # noqa: B018
    finally:
        timer.cancel()
        if is_late.is_set():
            response.close()
            raise requests.Timeout


def _check_response(response: requests.Response, **_: object) -> None:
    try:
        envelope = msgspec.json.decode(response.content, type=_Envelope)
    except (msgspec.DecodeError, UnicodeDecodeError):
        envelope = None
    code = response.status_code
    if code != HTTPStatus.OK:
        raise PrometheusError("http", f"answers {code}{_explain_status(code, envelope)}")
    if envelope is None:
        is_html = response.content.lstrip().startswith(b"<")
        what = "an HTML page" if is_html else "something other than its API's JSON"
        raise PrometheusError("bad_answer", f"answers with {what}; check --prometheus-url")
    if envelope.status != "success":
        raise PrometheusError("http", f"refuses the query: {envelope.error}")
    if envelope.warnings or envelope.is_partial:
        # What is missing might be one of a pod's GPUs, or the pod that shares its GPU.
        detail = f": {envelope.warnings[0]}" if envelope.warnings else ""
        raise PrometheusError("partial", f"gives a partial answer, which is not used{detail}")


def _explain_status(code: int, envelope: _Envelope | None) -> str:
    if code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return f" {HTTPStatus(code).phrase}; check the adapter's credentials and headers"
    if envelope and envelope.error:
        return f": {envelope.error}"
    if code == HTTPStatus.NOT_FOUND or 300 <= code < 400:
        return "; check that --prometheus-url leads straight to its API"
    return ""


def _read_secret(path: Path) -> str:
    try:
        secret = path.read_text(errors="replace").strip()
    except OSError as error:
        text = f"cannot be asked: cannot read {path}: {error.strerror}"
        raise PrometheusError("credentials", text) from None
    if not secret:
        raise PrometheusError("credentials", f"cannot be asked: {path} is empty")
    return secret


def _root_cause(error: BaseException) -> str:
    # The outer errors repeat the whole URL, query and all.
    while cause := error.__cause__ or error.__context__:
        error = cause
    return describe_error(error)
