import asyncio
from pathlib import Path

from deploy.generate import dashboards, manifests
from deploy.generate.helm import install_helm


def write(files: dict[Path, str]) -> None:
    for path, content in files.items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(content)


write(dashboards.files() | manifests.chart_files())
write(manifests.files(asyncio.run(install_helm())))
