import pytest

import shardgrad as sg


@pytest.fixture(scope="session")
def world():
    with sg.World() as world:
        yield world
