"""The cache around the download. The download itself runs wherever a control plane starts."""

import asyncio

import pytest

from gpuhpa_common.process import StartupError
from gpuhpa_sandbox import programs


class Downloads:
    def __init__(self):
        self.count = 0
        self.begun = asyncio.Event()
        self.may_finish = asyncio.Event()

    async def __call__(self, _packages, prefix):
        self.count += 1
        (prefix / "bin").mkdir(parents=True)
        (prefix / "bin" / f"attempt-{self.count}").touch()
        self.begun.set()
        await self.may_finish.wait()


@pytest.fixture
def downloads(tmp_path, monkeypatch):
    downloads = Downloads()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(programs, "_download", downloads)
    return downloads


async def test_concurrent_installs_download_once(downloads):
    both = asyncio.gather(programs.install(["etcd"]), programs.install(["etcd"]))
    await downloads.begun.wait()
    downloads.may_finish.set()

    first, second = await both
    assert first == second == await programs.install(["etcd"])
    assert downloads.count == 1


async def test_an_interrupted_install_is_begun_afresh(downloads):
    interrupted = asyncio.create_task(programs.install(["etcd"]))
    await downloads.begun.wait()
    interrupted.cancel()
    downloads.may_finish.set()

    folder = await programs.install(["etcd"])
    assert [file.name for file in folder.iterdir()] == ["attempt-2"]


async def test_an_unusable_cache_is_named(downloads, tmp_path):
    (tmp_path / "gpuhpa").touch()

    with pytest.raises(StartupError, match=f"cannot install etcd .* into {tmp_path}"):
        await programs.install(["etcd"])
