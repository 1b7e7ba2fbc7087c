import os
import shutil

import pytest
from hypothesis import settings as hypothesis_settings
from support import EXAMPLES
from support.processes import Cli, serving
from support.scripted import ScriptedLlm, ScriptedServer
from support.shelves import Replica

from cragway.router import AsyncCragway, Cragway, Settings

hypothesis_settings.register_profile(
    "quick", max_examples=60, derandomize=True, deadline=None, database=None
)
hypothesis_settings.load_profile("quick")


def pytest_configure():
    """The developer's own gateway settings must not reach the tests. The model cache may."""
    for name in list(os.environ):
        if name.startswith(("CRAGWAY_", "OTEL_", "CONSUL_")) and name != "CRAGWAY_CACHE":
            del os.environ[name]
    Settings.model_config["env_file"] = None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session")
def indexed_examples(tmp_path_factory):
    home = tmp_path_factory.mktemp("examples")
    with Cragway(Settings(home=home)) as gateway:
        gateway.ingest("handbook", EXAMPLES / "handbook")
        gateway.ingest("shouce", EXAMPLES / "shouce")
    return home


@pytest.fixture
def home(indexed_examples, tmp_path):
    """A CRAGWAY_HOME of the test's own, with the knowledge bases `handbook` and `shouce`."""
    return shutil.copytree(indexed_examples, tmp_path / "home")


@pytest.fixture(scope="module")
def module_home(indexed_examples, tmp_path_factory):
    """The same, for a server that a whole module shares."""
    return shutil.copytree(indexed_examples, tmp_path_factory.mktemp("module") / "home")


@pytest.fixture
async def open_gateway(home):
    """Opens gateways on `home`, with any other settings."""
    opened = []

    def open_(**settings):
        opened.append(AsyncCragway(Settings(home=home, **settings)))
        return opened[-1]

    yield open_
    for gateway in opened:
        await gateway.close()


@pytest.fixture
def gateway(open_gateway):
    return open_gateway()


@pytest.fixture
async def replica(tmp_path):
    """An empty embedded store, with no real model."""
    async with Replica(tmp_path / "home") as opened:
        yield opened


@pytest.fixture
def url(home):
    """A running server on `home`."""
    with serving(Settings(home=home)) as address:
        yield address


@pytest.fixture
def cli(home, tmp_path):
    return Cli(home, tmp_path)


@pytest.fixture
def scripted():
    with ScriptedServer() as server:
        yield server


@pytest.fixture
def llm():
    with ScriptedLlm() as server:
        yield server
