"""API keys for tests of the server's clients."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from cragway.config.sources import open_source
from cragway.gateway.keys import create_key
from cragway.router import Settings

CHINESE = "每年有几天带薪年假？"


def new_key(home, kbs=None, rights=("ask",), per_minute=1200, name="test"):
    """On a thread of its own, so that async tests can call it too."""
    work = create_key(open_source(Settings(home=home)), name, kbs, rights, per_minute)
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, work).result()


def bearer(key):
    return {"Authorization": f"Bearer {key}"}
