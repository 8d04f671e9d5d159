"""Child processes that write to log files and never outlive their parent."""

import asyncio
import ctypes
import os
import random
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path

from gpuhpa_common.process import StartupError

Argument = str | int | Path

_PR_SET_PDEATHSIG = 1
# Below Linux's ephemeral range, so no outgoing connection takes a port while its owner restarts.
_PORTS = range(20000, 32768)
_ports_given_out: set[int] = set()


def free_port() -> int:
    """A loopback port that nothing listens on, and that no earlier call returned."""
    while True:
        port = random.SystemRandom().choice(_PORTS)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        if port not in _ports_given_out:
            _ports_given_out.add(port)
            return port


def python_command(name: str, module: str) -> list[Argument]:
    """Runs a module's `main` as the installed script `name` would, wherever scripts were put."""
    script = f"import sys; sys.argv[0] = {name!r}; from {module} import main; main()"
    return [sys.executable, "-P", "-c", script]


class Process:
    """A program that can be started any number of times. Start it from the main thread only:
    Linux kills it when the thread that started it ends."""

    def __init__(
        self, name: str, command: Sequence[Argument], log: Path, environment: Mapping[str, str]
    ) -> None:
        self.name = name
        self.command = list(command)
        self.log = log
        self.environment = dict(environment)
        self._child: subprocess.Popen[bytes] | None = None

    @property
    def pid(self) -> int:
        if self._child is None:
            raise ProcessLookupError(f"{self.name} is stopped")
        return self._child.pid

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    def start(self, *extra_arguments: Argument) -> None:
        """The extra arguments last for this run only."""
        if self.running:
            raise RuntimeError(f"{self.name} is already running")
        # The user's own settings for a real cluster must not reach the sandbox's components.
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("GPUHPA_", "ETCD_", "KUBE"))
            and not name.lower().endswith("_proxy")
        }
        with self.log.open("ab") as log:
            self._child = subprocess.Popen(
                [str(part) for part in (*self.command, *extra_arguments)],
                env=inherited | self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                # Ctrl-C goes to the parent alone, which then stops its children.
                start_new_session=True,
                preexec_fn=_die_with_parent(),
            )

    def send_signal(self, number: signal.Signals) -> None:
        os.kill(self.pid, number)

    async def stop(self, grace: float = 10.0) -> None:
        """SIGTERM, and SIGKILL after `grace` seconds."""
        if self.running:
            self.send_signal(signal.SIGTERM)
            self.send_signal(signal.SIGCONT)
        deadline = time.monotonic() + grace
        while self.running and time.monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        self.kill()

    def kill(self) -> None:
        if self._child is not None:
            self._child.kill()
            self._child.wait()
            self._child = None

    def raise_if_exited(self) -> None:
        """An end by `stop` or `kill` does not count."""
        if self._child is not None and (status := self._child.poll()) is not None:
            raise self._error(f"exited with status {status}")

    async def wait_until(
        self, condition: Callable[[], Awaitable[object]], goal: str, within: float = 120.0
    ) -> None:
        """Raises StartupError, with the end of the log, if the process exits or time runs out."""
        deadline = time.monotonic() + within
        while not await condition():
            self.raise_if_exited()
            if time.monotonic() > deadline:
                raise self._error(f"did not {goal} within {within:.0f}s")
            await asyncio.sleep(0.1)

    async def wait_until_listening(self, port: int) -> None:
        async def is_listening() -> bool:
            try:
                _, writer = await asyncio.open_connection("127.0.0.1", port)
            except OSError:
                return False
            writer.close()
            return True

        await self.wait_until(is_listening, f"listen on port {port}")

    def _error(self, what: str) -> StartupError:
        tail = self.log.read_text(errors="replace").splitlines()[-15:]
        return StartupError("\n".join([f"{self.name} {what}. Its log ends:", *tail]))


def _die_with_parent() -> Callable[[], None]:
    parent = os.getpid()
    prctl = ctypes.CDLL(None).prctl

    def in_child() -> None:
        prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent:
            os._exit(1)

    return in_child


class Processes:
    """All the processes of one sandbox, by name."""

    def __init__(self, log_directory: Path) -> None:
        log_directory.mkdir(parents=True, exist_ok=True)
        self.log_directory = log_directory
        self._by_name: dict[str, Process] = {}

    def __getitem__(self, name: str) -> Process:
        return self._by_name[name]

    def add(
        self, name: str, command: Sequence[Argument], environment: Mapping[str, str] | None = None
    ) -> Process:
        """Does not start it. An earlier process of that name is killed."""
        if name in self._by_name:
            self._by_name[name].kill()
        process = Process(name, command, self.log_directory / f"{name}.log", environment or {})
        self._by_name[name] = process
        return process

    def raise_if_any_exited(self) -> None:
        for process in self._by_name.values():
            process.raise_if_exited()

    def kill_all(self) -> None:
        for process in reversed(self._by_name.values()):
            process.kill()
