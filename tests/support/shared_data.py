"""Other projects' output, which is kept beside the repository and not in it."""

from pathlib import Path

import pytest

_DIRECTORY = Path(__file__).parents[3] / "shared" / "data"


def read_shared(name):
    if not (_DIRECTORY / name).exists():
        pytest.skip(f"../shared/data/{name} is absent")
    return (_DIRECTORY / name).read_text()
