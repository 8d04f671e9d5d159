"""The gpuhpa-exporter command."""

import asyncio
import enum
import multiprocessing
import socket
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

import typer

from gpuhpa_common.flags import Address, address_option, option, parsed_option
from gpuhpa_common.process import run_until_stopped
from gpuhpa_common.tls import TlsFiles
from gpuhpa_exporter.devices.backend import Backend
from gpuhpa_exporter.exporter import Settings, choose_backend, run

_DEFAULT_LISTEN = Address("", 9400)
_DEFAULT_SOCKET = Path("/var/lib/kubelet/pod-resources/kubelet.sock")


class BackendName(enum.StrEnum):
    NVML = "nvml"
    DCGM = "dcgm"


def _dcgm_url(text: str) -> str:
    try:
        url = urlsplit(text.strip())
        is_usable = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        # Its message would quote the text, which may hold a password.
        is_usable = False
    if not is_usable or "@" in url.netloc:
        raise ValueError("it must look like http://10.0.0.7:9400/metrics, with no user name")
    return (url if url.path.strip("/") else url._replace(path="/metrics")).geturl()


def _read_flags(
    context: typer.Context,
    node_name: Annotated[
        str, option("--node-name", help="This node's name in Kubernetes.", show_default="host name")
    ] = "",
    listen: Annotated[
        Address, address_option("--listen", help="Where to serve /metrics, /healthz and /readyz.")
    ] = _DEFAULT_LISTEN,
    pod_resources_socket: Annotated[
        Path, option("--pod-resources-socket", help="The kubelet's socket.", readable=False)
    ] = _DEFAULT_SOCKET,
    backend: Annotated[
        BackendName, option("--backend", help="What measures the GPUs.")
    ] = BackendName.NVML,
    dcgm_url: Annotated[
        str | None,
        parsed_option("--dcgm-url", _dcgm_url, metavar="URL", help="This node's dcgm-exporter."),
    ] = None,
    proc_root: Annotated[
        Path | None,
        option(
            "--proc-root",
            help="The host's /proc. Splits shared GPUs by process.",
            exists=True,
            file_okay=False,
        ),
    ] = None,
    kubeconfig: Annotated[
        Path | None,
        option(
            "--kubeconfig",
            help="For shared GPUs and DRA. Default: the pod's service account.",
            exists=True,
            dir_okay=False,
        ),
    ] = None,
    stream_listen: Annotated[
        Address | None,
        address_option("--stream-listen", help="Serve the stream only here, over mutual TLS."),
    ] = None,
    tls_cert_file: Annotated[
        Path | None, option("--tls-cert-file", help="The stream's certificate.")
    ] = None,
    tls_private_key_file: Annotated[
        Path | None, option("--tls-private-key-file", help="That certificate's key.")
    ] = None,
    client_ca_file: Annotated[
        Path | None, option("--client-ca-file", help="The CAs that sign adapters' certificates.")
    ] = None,
    once: Annotated[bool, option("--once", help="Print a table of the GPUs and exit.")] = False,
) -> None:
    """Measures this node's GPUs, works out which pod holds each, and streams that to gpuhpa."""
    if (backend is BackendName.DCGM) != bool(dcgm_url):
        raise typer.BadParameter("--backend dcgm and --dcgm-url go together")
    context.obj.append(
        Settings(
            node_name=node_name or socket.gethostname().lower(),
            listen=listen,
            secure_stream=_secure_stream(
                stream_listen, tls_cert_file, tls_private_key_file, client_ca_file
            ),
            pod_resources_socket=pod_resources_socket,
            dcgm_url=dcgm_url,
            proc_root=proc_root,
            kubeconfig=kubeconfig,
            once=once,
        )
    )


def _secure_stream(
    address: Address | None, certificate: Path | None, key: Path | None, client_ca: Path | None
) -> tuple[Address, TlsFiles] | None:
    if address and certificate and key and client_ca:
        return address, TlsFiles(certificate, key, client_ca)
    flags = {
        "--stream-listen": address,
        "--tls-cert-file": certificate,
        "--tls-private-key-file": key,
        "--client-ca-file": client_ca,
    }
    if any(flags.values()):
        missing = ", ".join(flag for flag, value in flags.items() if not value)
        raise typer.BadParameter(f"a stream over mutual TLS also needs {missing}")
    return None


def parse_flags(arguments: Sequence[str]) -> Settings:
    """Exits after printing the help or a usage error."""
    app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
    app.command()(_read_flags)
    parsed: list[Settings] = []
    try:
        app(list(arguments), prog_name="gpuhpa-exporter", obj=parsed)
    except SystemExit:
        if not parsed:
            raise
    return parsed[0]


def _parse_in_a_child(arguments: Sequence[str]) -> Settings:
    """To parse, Typer imports pydantic: 7 MiB that every GPU node would carry for good."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(parse_flags(arguments)))
    with receiver, sender:
        child.start()
        child.join()
        if not receiver.poll():
            sys.exit(child.exitcode)
        settings: Settings = receiver.recv()
    return settings


def main(backend: Backend | None = None) -> None:
    """`backend` takes the place of the one that the flags choose."""
    settings = _parse_in_a_child(sys.argv[1:])
    succeeded = False

    async def serve(stop: asyncio.Event) -> None:
        nonlocal succeeded
        succeeded = await run(settings, backend or choose_backend(settings), stop)

    run_until_stopped(serve)
    sys.exit(0 if succeeded else 1)
