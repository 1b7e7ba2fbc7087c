import asyncio

import pytest
from support.consul import ACL, Agent, Prefix

from cragway.config.centre import Centre
from cragway.config.settings import Settings
from cragway.config.sources import open_source


@pytest.fixture(scope="session")
def agent(tmp_path_factory):
    with Agent(tmp_path_factory.mktemp("consul"), **ACL) as started:
        yield started


@pytest.fixture
def prefix(agent):
    return Prefix(agent)


@pytest.fixture
async def open_centre(tmp_path):
    """Starts a centre on Consul settings, or on files. A second on one home is a restart."""
    opened = []

    async def open_(consul=None, home=tmp_path):
        opened.append(Centre(open_source(Settings(home=home, consul=consul))))
        await opened[-1].source.start()
        return opened[-1]

    yield open_
    for centre in opened:
        await centre.source.close()


@pytest.fixture
def until():
    """Like `eventually`, but the event loop keeps running."""

    async def wait(check):
        for _ in range(6000):
            if check():
                return
            await asyncio.sleep(0.01)
        raise AssertionError("still false after a minute")

    return wait
