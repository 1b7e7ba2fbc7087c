import pytest
from support.opensearch import Proxy, opensearch  # noqa: F401
from support.shelves import Replica


@pytest.fixture
def proxy(request):
    with Proxy(request.getfixturevalue("opensearch"), getattr(request, "param", None)) as opened:
        opened.settings = {"elasticsearch": {"url": opened.url, "timeout": 60}}
        yield opened


@pytest.fixture
async def replica(proxy, tmp_path):
    async with Replica(tmp_path / "one", **proxy.settings) as opened:
        yield opened
