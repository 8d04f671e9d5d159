"""Builds the node's images with buildah, pulling none. Run as a module, it fills the cache."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpuhpa" / "test-node"
GPUHPA = "localhost/gpuhpa:test"
BUSYBOX = "localhost/busybox:test"
# Stands in for python:3.13-slim, which is the same Debian release with the same Python.
BASE = "localhost/python:3.13-trixie"
# How this machine's pip finds and trusts its index.
PIP_SETTINGS = ("/etc/pip.conf", "/etc/ssl/certs/ca-certificates.crt")


def build_all():
    """Returns the archives to import into containerd."""
    CACHE.mkdir(parents=True, exist_ok=True)
    buildah("rm", "--all")  # An interrupted build leaves its container mounted.
    if BASE not in buildah("images", "--format", "{{.Name}}:{{.Tag}}").split():
        _build_base()
    _build_busybox()
    _build(GPUHPA, ROOT, "--layers", "--build-arg", f"BASE_IMAGE={BASE}")
    return [_export(image) for image in (BUSYBOX, GPUHPA)]


def buildah(*arguments):
    storage = ["--root", CACHE / "storage", "--runroot", CACHE / "run"]
    return _run("buildah", *storage, "--storage-driver", "overlay", *arguments)


def _build_base():
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        root = Path(folder) / "root"
        packages = "--include=python3,python3-venv,ca-certificates"
        # In a mount namespace, so that a failure leaves no /proc mounted in the folder.
        _run("unshare", "--mount", "debootstrap", "--variant=minbase", packages, "trixie", root)
        _run("chroot", root, "/usr/bin/python3", "-m", "venv", "/usr/local")
        for unneeded in ("var/cache/apt", "var/lib/apt", "usr/share/doc", "usr/share/locale"):
            shutil.rmtree(root / unneeded)
        _build_from_folder(BASE, root, "ENV PATH=/usr/local/bin:/usr/bin:/bin")


def _build_busybox():
    """Serves as the pause image and as the workload."""
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        programs = Path(folder) / "root" / "bin"
        programs.mkdir(parents=True)
        shutil.copy(shutil.which("busybox"), programs)
        for name in ("sh", "sleep"):
            (programs / name).symlink_to("busybox")
        command = 'CMD ["/bin/sh", "-c", "trap exit TERM; while :; do sleep 3600 & wait; done"]'
        _build_from_folder(BUSYBOX, programs.parent, command)


def _build_from_folder(image, root, instruction):
    (root.parent / "Dockerfile").write_text(f"FROM scratch\nCOPY root /\n{instruction}\n")
    _build(image, root.parent, "--no-cache")


def _build(image, context, *options):
    mounts = [f"--volume={path}:{path}:ro" for path in PIP_SETTINGS if Path(path).exists()]
    isolation = ["--isolation", "chroot", "--pull-never", "--force-rm"]
    buildah("bud", *isolation, *mounts, *options, "--tag", image, context)


def _export(image):
    name = image.removeprefix("localhost/").partition(":")[0]
    identity = buildah("images", "--quiet", image).strip()
    archive = CACHE / f"{name}-{identity}.tar"
    if not archive.exists():
        for outdated in CACHE.glob(f"{name}-*"):
            outdated.unlink()
        partial = archive.with_suffix(".partial")
        buildah("push", "--quiet", image, f"docker-archive:{partial}:{image}")
        partial.rename(archive)
    return archive


def _run(*command):
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, f"{command} failed:\n{done.stdout[-4000:]}{done.stderr[-4000:]}"
    return done.stdout


if __name__ == "__main__":
    print(*build_all(), sep="\n")
