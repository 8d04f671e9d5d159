import pytest

from tests.adapter.world import World


@pytest.fixture
def world():
    return World()
