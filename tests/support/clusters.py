"""What the tests of clusters share."""

import asyncio

import pytest

from support.scripted import Reply

DOWN = Reply(b"<html>Bad gateway</html>", 502, (("Content-Type", "text/html"),))
EITHER_CLIENT = pytest.mark.parametrize("proxy", [None, "elasticsearch"], indirect=True)


async def until(check):
    async with asyncio.timeout(60):
        while not await check():  # noqa: ASYNC110
            await asyncio.sleep(0.02)


def records(proxy):
    return proxy.upstream.get("/cragway-kb-kb/_count").json()["count"]
