"""The folder that `gpuhpa-sandbox up` works in, which may hold the user's own files too."""

import contextlib
import fcntl
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gpuhpa_common.process import StartupError
from gpuhpa_sandbox.control_plane.credentials import CONTEXT


@dataclass(frozen=True)
class Workspace:
    directory: Path

    @property
    def kubeconfig(self) -> Path:
        return self.directory / "kubeconfig"

    @property
    def state(self) -> Path:
        return self.directory / "sandbox-state"

    def publish(self, kubeconfig: Path) -> None:
        """Scripts wait for the file, so it appears whole."""
        draft = self.state / "kubeconfig.new"
        shutil.copy(kubeconfig, draft)
        draft.replace(self.kubeconfig)

    def reset(self) -> None:
        """Removes what an earlier run left, and nothing else."""
        marker = self.state / ".gpuhpa-sandbox"
        if self.kubeconfig.exists() and not _is_ours(self.kubeconfig):
            raise _in_the_way(self.kubeconfig)
        if self.state.exists():
            if not marker.exists():
                raise _in_the_way(self.state)
            shutil.rmtree(self.state)
        self.kubeconfig.unlink(missing_ok=True)
        self.state.mkdir(mode=0o700)
        marker.touch()


@contextlib.contextmanager
def claim(directory: Path) -> Iterator[Workspace]:
    """The logs stay afterwards, until the next run in the same folder."""
    workspace = Workspace(directory.absolute())
    with contextlib.ExitStack() as stack:
        try:
            directory.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(directory, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            workspace.reset()
        except BlockingIOError:
            raise StartupError(
                f"a sandbox already runs in {directory}; give another --dir"
            ) from None
        except OSError as error:
            raise StartupError(f"cannot use {directory}: {error.strerror}") from None
        stack.callback(workspace.kubeconfig.unlink, missing_ok=True)
        yield workspace


def _is_ours(kubeconfig: Path) -> bool:
    """False too if other clusters have been merged into it."""
    content = kubeconfig.read_bytes()
    return f"current-context: {CONTEXT}\n".encode() in content and content.count(b"server:") == 1


def _in_the_way(path: Path) -> StartupError:
    return StartupError(f"{path} is not the sandbox's own; move it or give another --dir")
