"""The cgroups and namespaces that keep the node apart from the machine."""

import contextlib
import ctypes
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

UNSHARE = ["unshare", "--net", "--uts", "--ipc", "--pid", "--kill-child", "--mount-proc"]
PROGRAMS = "buildah busybox cc containerd conntrack ctr debootstrap ip iptables runc unshare"
CGROUP_ROOT = Path("/sys/fs/cgroup")
CLONE_NEWNET = 0x40000000

_PROBE = """
unshare --cgroup true
ip link add probe type bridge
ip link add probe0 type veth peer name probe1
iptables -t nat -N PROBE
mkdir lower upper work merged
mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work overlay merged
"""


def why_no_containers(folder):
    """None if this machine can run containers from `folder`."""
    if os.geteuid() != 0:
        return "a kubelet needs root"
    missing = [name for name in PROGRAMS.split() if not shutil.which(name)]
    if missing:
        return f"{', '.join(missing)} not found: run .ci/install-packages"
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        command = [*UNSHARE, "sh", "-ec", _PROBE]
        probe = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
    if probe.returncode:
        return f"this machine cannot run containers: {probe.stderr.strip()}"
    try:
        with own_cgroups():
            return None
    except OSError as error:
        return f"this machine cannot make cgroups: {error}"


@contextlib.contextmanager
def own_cgroups():
    """A new cgroup in each hierarchy."""
    with contextlib.ExitStack() as stack:
        made = []
        for parent in _parents():
            cgroup = Path(tempfile.mkdtemp(prefix="gpuhpa-node-", dir=parent))
            stack.callback(_remove_cgroup, cgroup)
            cgroup.chmod(0o755)
            for name in ("cpuset.cpus", "cpuset.mems"):
                if (parent / name).exists():
                    (cgroup / name).write_text((parent / name).read_text())
            made.append(cgroup)
        yield made


def _parents():
    """In version 1, this process's own cgroups, so that its limits hold for the node too."""
    if (CGROUP_ROOT / "cgroup.controllers").exists():
        return [CGROUP_ROOT]
    parents = []
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        hierarchy = CGROUP_ROOT / (controllers.removeprefix("name=") or "unified")
        if hierarchy.is_dir():
            parents.append(hierarchy / path.lstrip("/"))
    return parents


def _remove_cgroup(cgroup):
    deadline = time.monotonic() + 300
    for folder, _, _ in os.walk(cgroup, topdown=False):
        # It stays busy until its last process has been reaped.
        while Path(folder).exists():
            try:
                Path(folder).rmdir()
            except OSError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.1)


@contextlib.contextmanager
def inside_network_of(pid):
    """Moves this thread, and so its new sockets and child processes, into another network."""
    own_path, other_path = (Path(f"/proc/{name}/ns/net") for name in ("thread-self", pid))
    with own_path.open() as own, other_path.open() as other:
        _set_network(other)
        try:
            yield
        finally:
            _set_network(own)


def _set_network(namespace):
    # os.setns needs Python 3.12.
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "setns failed")
