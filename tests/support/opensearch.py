"""A real OpenSearch on loopback, and a proxy that stands between it and Cragway."""

import json
import os
import shutil
import tempfile
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import httpx2
import pytest

from cragway.knowledge.vectors import VECTORS
from support.processes import free_port, program, running
from support.scripted import Reply, ScriptedServer


@contextmanager
def started():
    """OpenSearch from conda-forge. It refuses to run as root, and writes into its own folder."""
    installed = Path(program("opensearch")).resolve().parents[1]
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        home = shutil.copytree(installed, Path(folder, "home"))
        (home / "plugins").mkdir(exist_ok=True)
        user = {"user": 65534, "group": 65534, "extra_groups": []} if os.getuid() == 0 else {}
        for path in [folder, *Path(folder).rglob("*")] if user else []:
            os.chown(path, user["user"], user["group"])
        settings = {
            "discovery.type": "single-node",
            "network.host": "127.0.0.1",
            "http.port": port,
            "transport.port": free_port(),
            "cluster.routing.allocation.disk.threshold_enabled": "false",
        }
        env = os.environ | {
            "OPENSEARCH_JAVA_HOME": str(installed.parents[1] / "lib" / "jvm"),
            "OPENSEARCH_TMPDIR": folder,
            "OPENSEARCH_JAVA_OPTS": "-Xms512m -Xmx512m -XX:TieredStopAtLevel=1 -XX:-UsePerfData",
        }
        command = [home / "bin" / "opensearch", *(f"-E{k}={v}" for k, v in settings.items())]
        url = f"http://127.0.0.1:{port}"
        ready = f"{url}/_cluster/health?wait_for_status=yellow&timeout=1s"
        with running(command, ready, 300, env=env, cwd=folder, **user):
            yield url


@cache
def _shared(config):
    """One server for the whole run, however many test modules import the fixture."""
    if url := os.environ.get("OPENSEARCH_TEST_URL"):
        found = httpx2.get(f"{url}/cragway-*,test-*").json()
        assert not found, f"tests delete indexes with these prefixes, and {url} has {list(found)}"
        return url
    server = started()
    url = server.__enter__()
    config.add_cleanup(lambda: server.__exit__(None, None, None))
    return url


@pytest.fixture
def opensearch(pytestconfig):
    """A client of an empty cluster. Its address is `opensearch.url`."""
    url = _shared(pytestconfig)
    with httpx2.Client(base_url=url, timeout=60) as client:
        client.url = url
        yield client
        client.delete("/cragway-*,test-*?expand_wildcards=open,closed").raise_for_status()


def lines(body):
    return [json.loads(line) for line in body.splitlines()]


class Proxy(ScriptedServer):
    """Records and forwards. `meddle(request)` may return a `Reply` to send instead.

    It can pose as "elasticsearch", or as "knn", an OpenSearch with that plugin. It then turns their
    vector syntax into the script that this server can run, so their own kNN is never exercised.
    """

    def __init__(self, upstream, pose=None, tls=None):
        super().__init__()
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
            self.url = self.url.replace("http:", "https:")
        self.upstream, self.pose = upstream, pose
        self.meddle = lambda request: None
        self.reply = lambda request: self.meddle(request) or self.forward(request)
        base = self._server.RequestHandlerClass

        class Handler(base):
            def handle_one(self):
                self.headers["x-method"] = self.command
                base.do_POST(self)

            do_GET = do_POST = do_PUT = do_DELETE = handle_one

        self._server.RequestHandlerClass = Handler

    def forward(self, request):
        body, kind = request.body, request.headers.get("content-type", "")
        if self.pose and body:
            body = "".join(json.dumps(_plain(line)) + "\n" for line in lines(body))
        headers = {"content-type": f"application/{'x-ndjson' if 'ndjson' in kind else 'json'}"}
        method = request.headers["x-method"]
        reply = self.upstream.request(method, request.path, content=body, headers=headers)
        answer, headers = reply.json(), [("Content-Type", "application/json")]
        if self.pose == "elasticsearch":
            headers.append(("X-Elastic-Product", "Elasticsearch"))
            answer = {"version": {"number": "8.19.0"}} if request.path == "/" else answer
        if self.pose == "knn" and request.path.startswith("/_cat/plugins"):
            answer = [{"component": "opensearch-knn"}]
        return Reply(answer, reply.status_code, tuple(headers))


def _plain(body):
    script = VECTORS["script"]
    if "vector" in body.get("mappings", {}).get("properties", {}):
        body["mappings"]["properties"]["vector"] = script.mapping(0)
        body.get("settings", {}).pop("index.knn", None)
    if "vector" in body:
        body["vector"] = script.value(body["vector"])
    if knn := body.pop("knn", None):
        body |= script.search(knn["field"], knn["query_vector"], knn["filter"], knn["k"])
    elif "knn" in body.get("query", {}):
        [(field, knn)] = body["query"]["knn"].items()
        body |= script.search(field, knn["vector"], knn["filter"], knn["k"])
    return body
