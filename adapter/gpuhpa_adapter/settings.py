"""What `gpuhpa serve` was told, checked and free of command-line detail."""

from dataclasses import dataclass, field
from pathlib import Path

from gpuhpa_common.flags import Address
from gpuhpa_common.tls import TlsFiles


@dataclass(frozen=True)
class ManagedCertificates:
    secret: str
    exporter_secret: str | None
    service: str
    api_services: tuple[str, ...]
    # In seconds.
    lifetime: float
    ca_lifetime: float
    publish_delay: float


@dataclass(frozen=True)
class ExporterSource:
    # Empty: find them through `service`.
    urls: tuple[str, ...]
    service: str
    tls_files: TlsFiles | None


@dataclass(frozen=True)
class PrometheusSource:
    url: str
    token_file: Path | None = None
    username: str | None = None
    password_file: Path | None = None
    ca_file: Path | None = None
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    # PromQL label matchers, without the braces.
    label_filter: str = ""


@dataclass(frozen=True)
class ServeSettings:
    kubeconfig: Path | None
    # None: the adapter's own.
    namespace: str | None
    address: Address
    metrics_address: Address | None
    certificates: ManagedCertificates | TlsFiles | None
    source: ExporterSource | PrometheusSource
    warm_up: float
    # None: whatever suits the source.
    max_age: float | None
    shutdown_delay: float
