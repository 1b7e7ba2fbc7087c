import pytest
from support.opensearch import Proxy, opensearch  # noqa: F401
from support.shelves import Replica

from cragway.config.errors import InvalidInputError
from cragway.knowledge.sources import survey


@pytest.fixture
def proxy(request):
    with Proxy(request.getfixturevalue("opensearch"), getattr(request, "param", None)) as opened:
        opened.settings = {"elasticsearch": {"url": opened.url, "timeout": 60}}
        yield opened


@pytest.fixture
async def node(proxy, tmp_path):
    async with Replica(tmp_path / "one", **proxy.settings) as opened:
        yield opened


@pytest.fixture
def read(tmp_path):
    def passages(name, data):
        (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        found = survey([tmp_path / name])
        for cause in found.failed.values():
            raise InvalidInputError(cause)
        return [p for source in found.sources for p in source.passages(source.content())]

    return passages
