"""The certificate authorities of one control plane, and the files that they issue."""

import base64
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import yaml

from gpuhpa_common import pki

CONTEXT = "gpuhpa-sandbox"

_LIFETIME = timedelta(days=365)


@dataclass(frozen=True)
class CertificateFiles:
    certificate: Path
    key: Path


class Authority:
    def __init__(self, name: str, directory: Path) -> None:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._name = name
        self._directory = directory
        self._serials = itertools.count(1)
        self.pair = pki.create_authority(name, now=datetime.now(UTC), lifetime=_LIFETIME)
        self.certificate = directory / f"{name}.crt"
        self.certificate.write_bytes(self.pair.certificate)

    @property
    def bundle(self) -> str:
        """As a caBundle or a kubeconfig holds it."""
        return base64.b64encode(self.pair.certificate).decode()

    def issue(
        self, common_name: str, *, hosts: Sequence[str] = (), groups: Sequence[str] = ()
    ) -> CertificateFiles:
        """A server certificate if `hosts` are given, else a client certificate."""
        pair = pki.issue(
            self.pair,
            common_name,
            now=datetime.now(UTC),
            lifetime=_LIFETIME,
            hosts=hosts,
            organizations=groups,
        )
        stem = self._directory / f"{self._name}-{next(self._serials)}"
        files = CertificateFiles(stem.with_suffix(".crt"), stem.with_suffix(".key"))
        files.certificate.write_bytes(pair.certificate)
        _write_private(files.key, pair.key)
        return files


def certificate_user(files: CertificateFiles) -> dict[str, str]:
    return {
        "client-certificate-data": base64.b64encode(files.certificate.read_bytes()).decode(),
        "client-key-data": base64.b64encode(files.key.read_bytes()).decode(),
    }


def write_kubeconfig(
    path: Path, server: str, trusted: Authority, user: Mapping[str, str], namespace: str = "default"
) -> Path:
    cluster = {"server": server, "certificate-authority-data": trusted.bundle}
    context = {"cluster": CONTEXT, "user": CONTEXT, "namespace": namespace}
    kubeconfig = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": CONTEXT, "cluster": cluster}],
        "users": [{"name": CONTEXT, "user": dict(user)}],
        "contexts": [{"name": CONTEXT, "context": context}],
        "current-context": CONTEXT,
    }
    _write_private(path, yaml.safe_dump(kubeconfig).encode())
    return path


def _write_private(path: Path, content: bytes) -> None:
    path.touch(mode=0o600)
    path.write_bytes(content)
