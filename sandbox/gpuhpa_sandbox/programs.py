"""Installs programs from conda-forge into the user's cache, with no conda and no root."""

import asyncio
import contextlib
import fcntl
import hashlib
import os
import shutil
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

import rattler
from rattler import exceptions
from rattler.install import InstallerReporter
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress

from gpuhpa_common.process import StartupError, describe_error

KUBERNETES = ("kubernetes-server=1.34", "kubernetes-client=1.34", "etcd")

# Rattler's errors share no base class.
_INSTALL_ERRORS = (
    exceptions.ExtractError,
    exceptions.FetchRepoDataError,
    exceptions.GatewayError,
    exceptions.InstallerError,
    exceptions.IoError,
    exceptions.SolverError,
    OSError,
)


def cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpuhpa"


async def install(packages: Sequence[str]) -> Path:
    """Returns the folder that holds the packages' programs. Only the first call needs a network."""
    digest = hashlib.sha256(" ".join(packages).encode()).hexdigest()[:12]
    prefix = cache_directory() / digest
    # Written last, so that an interrupted install is never taken for a whole one.
    complete = prefix / ".complete"
    if complete.exists():
        return prefix / "bin"
    try:
        async with _locked(prefix.with_suffix(".lock")):
            if not complete.exists():
                shutil.rmtree(prefix, ignore_errors=True)
                await _download(packages, prefix)
                complete.write_text("\n".join(packages) + "\n")
    except _INSTALL_ERRORS as error:
        raise StartupError(
            f"cannot install {', '.join(packages)} from conda-forge into {prefix}: "
            f"{describe_error(error)}"
        ) from error
    return prefix / "bin"


@contextlib.asynccontextmanager
async def _locked(path: Path) -> AsyncIterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        # Polled, because a thread that is blocked on the lock could not be interrupted.
        while True:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            await asyncio.sleep(0.2)
        yield


async def _download(packages: Sequence[str], prefix: Path) -> None:
    downloads = prefix / ".downloads"
    names = ", ".join(package.partition("=")[0] for package in packages)
    columns = (f"Installing {names}", BarColumn(bar_width=10), DownloadColumn())
    with Progress(*columns, console=Console(stderr=True)) as progress:
        # The callbacks that it inherits do nothing, which mypy takes for abstract.
        reporter = _DownloadBar(progress)  # type: ignore[abstract]
        records = await rattler.solve(
            ["conda-forge"],
            packages,
            gateway=rattler.Gateway(cache_dir=downloads),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        reporter.expect(sum(record.size or 0 for record in records))
        await rattler.install(
            records, prefix, cache_dir=downloads, show_progress=False, reporter=reporter
        )
    shutil.rmtree(downloads)


class _DownloadBar(InstallerReporter):
    """One bar for the bytes of all packages."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._task = progress.add_task("", total=None)
        self._received: dict[int, int] = {}

    def expect(self, total_bytes: int) -> None:
        self._progress.update(self._task, total=total_bytes)

    def on_populate_cache_start(self, operation: int, package_name: str) -> int:
        return operation

    def on_download_start(self, cache_entry: int) -> int:
        return cache_entry

    def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
        self._received[download_idx] = progress
        self._progress.update(self._task, completed=sum(self._received.values()))
