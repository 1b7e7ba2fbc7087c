import os
import re
import subprocess
import sys
from types import SimpleNamespace

import httpx2
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support import ANSWERABLE, write_policy
from support.clients import bearer, new_key
from support.processes import serving

from cragway.config.errors import InvalidInputError
from cragway.config.source import FileSource
from cragway.gateway.http import guard
from cragway.gateway.keys import MAX_KBS, find_key, id_of
from cragway.router import Settings

FOREIGN = {"Host": "cragway.example.com", "Origin": "https://chat.example.com"}


@pytest.fixture
def client(url):
    with httpx2.Client(base_url=url, timeout=60) as opened:
        yield opened


def status(client, key=None, **headers):
    return client.get("/v1/kb", headers=headers | (bearer(key) if key else {})).status_code


def stored(home, key):
    return home / "policies" / "keys" / f"{id_of(key)}.yaml"


def test_the_life_of_a_key(cli, client, home):
    key = cli("keys", "create", "Help desk", "--kb", "handbook").stdout.strip()
    assert key.rpartition("_")[2] not in stored(home, key).read_text()
    assert (status(client), status(client, key)) == (401, 200)
    assert cli("keys", "list").stdout == f"{id_of(key)}  Help desk: ask; handbook; 1200 a minute\n"
    assert cli("keys", "revoke", key).stdout == f"Revoked {id_of(key)}\n"
    assert (status(client), status(client, key)) == (401, 401)
    unknown = cli("keys", "revoke", "cgw_abc_secret")
    assert unknown.returncode == 2
    assert "no key 'abc'" in unknown.stderr
    assert "secret" not in unknown.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rights": ["root"]}, "'ask', 'ingest' or 'admin'"),
        ({"kbs": ["../hr"]}, "not a knowledge base name"),
        ({"kbs": ["hr"] * (MAX_KBS + 1)}, "kbs"),
        ({"per_minute": 0}, "per_minute"),
        ({"per_minute": 10**400}, "per_minute"),
        ({"name": ""}, "name"),
    ],
)
def test_a_bad_key_is_not_stored(tmp_path, options, message):
    with pytest.raises(InvalidInputError, match=message):
        new_key(tmp_path, **options)
    assert not list(tmp_path.rglob("*.yaml"))


@given(name=st.text(min_size=1, max_size=8))
@example(name="a\x7fb")
def test_a_key_is_refused_or_works(tmp_path_factory, name):
    home = tmp_path_factory.mktemp("keys")
    try:
        key = new_key(home, name=name)
    except InvalidInputError:
        assert not name.isprintable()
    else:
        assert find_key(key, FileSource(home / "policies").entries()).name == name


def test_the_largest_key_can_be_read_back(tmp_path):
    key = new_key(tmp_path, ["x" * 64] * MAX_KBS)
    assert find_key(key, FileSource(tmp_path / "policies").entries())


def test_a_keyless_server_serves_only_this_machine(client):
    assert status(client, "anything") == 200
    assert status(client, Host="localhost:8000", Origin="http://[::1]:3000") == 200
    for name, value in [*FOREIGN.items(), ("Origin", "null"), ("Host", "localhost.example.com")]:
        assert status(client, **{name: value}) == 403
    assert client.get("/readyz", headers=FOREIGN).status_code == 200


def test_with_keys_every_endpoint_needs_one(client, home):
    key = new_key(home)
    for path, methods in client.get("/openapi.json").json()["paths"].items():
        for method in methods if path not in guard.OPEN_PATHS else ():
            reply = client.request(method, re.sub(r"\{.*?\}", "handbook", path))
            assert (reply.status_code, reply.headers["www-authenticate"]) == (401, "Bearer"), path
    assert status(client, key, **FOREIGN) == status(client, Authorization=f"bearer {key}") == 200
    for wrong in (key[:-1], id_of(key), f"cgw_{id_of(key)}_", "cgw_"):
        assert status(client, wrong) == 401


def test_losing_the_last_key_does_not_open_the_server(client, home):
    key = new_key(home)
    stored(home, key).write_text("{damaged")
    assert (status(client), status(client, key)) == (401, 401)
    stored(home, key).unlink()
    assert status(client) == 401


def test_an_exposed_server_needs_a_key_even_if_none_exists(home):
    with serving(Settings(home=home), exposed=True) as url:
        assert httpx2.get(f"{url}/v1/kb").status_code == 401


def test_serve_refuses_a_network_address_while_there_are_no_keys(home, tmp_path):
    # Loopback stands in for a network address, so that a failure here exposes nothing.
    script = (
        "from cragway.gateway import cli; from cragway.gateway.http import guard;"
        "guard.is_loopback = lambda host: False; cli.main()"
    )
    refused = subprocess.run(
        [sys.executable, "-c", script, "serve", "--host", "127.0.0.1", "--port", "0"],
        env=os.environ | {"CRAGWAY_HOME": str(home)},
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert refused.returncode == 2
    assert "cragway keys create" in refused.stderr


def test_which_addresses_are_loopback():
    assert all(map(guard.is_loopback, ["localhost", "127.0.0.1", "127.8.0.1", "::1"]))
    assert not any(map(guard.is_loopback, ["", "0.0.0.0", "::", "192.0.2.1", "example.com"]))


def test_rights(client, home):
    keys = {right: new_key(home, rights=[right]) for right in ("ask", "ingest", "admin")}
    assert [status(client, key) for key in keys.values()] == [200, 403, 200]
    for path in ("/v1/ask", "/v1/retrieve", "/v1/route", "/v1/chat/completions", "/retrieval"):
        reply = client.post(path, json={}, headers=bearer(keys["ingest"]))
        assert reply.status_code == 403
        assert "lacks the right to ask" in reply.text


def test_a_key_cannot_tell_another_knowledge_base_from_none(client, home):
    client.headers.update(bearer(new_key(home, ["shouce"], ["admin"])))
    write_policy(home, "handbook", "broken: [")
    assert client.get("/v1/kb").json() == {"knowledge_bases": ["shouce"]}
    for path in ("/v1/ask", "/v1/retrieve"):
        other, absent = (
            client.post(path, json={"question": ANSWERABLE, "kb": ["shouce", kb]})
            for kb in ("handbook", "legal")
        )
        assert other.status_code == absent.status_code == 404
        assert other.text == absent.text.replace("legal", "handbook")
        chosen = client.post(path, json={"question": ANSWERABLE}).raise_for_status()
        assert "handbook" not in chosen.text
        assert "time-off" not in chosen.text


def test_unreadable_configuration_names_nothing_to_strangers(client, home, caplog):
    key = new_key(home, ["shouce"])
    assert status(client, key) == 200
    (home / "policies" / "stores").mkdir()
    for name in ("merger.yaml", "merger.yml"):
        (home / "policies" / "stores" / name).write_text("connection: default")
    for path, headers in [("/readyz", {}), ("/v1/kb", {}), ("/v1/kb", bearer(key))]:
        reply = client.get(path, headers=headers)
        assert reply.status_code == 409
        assert "merger" not in reply.text
    assert "merger" in caplog.text


def test_each_key_has_a_rate_of_its_own(client, home, monkeypatch):
    now = 0
    monkeypatch.setattr(guard, "time", SimpleNamespace(monotonic=lambda: now))
    slow, other = new_key(home, per_minute=2), new_key(home, per_minute=2)
    assert [status(client, key) for key in (slow, slow, slow, other)] == [200, 200, 429, 200]
    assert client.get("/v1/kb", headers=bearer(slow)).headers["retry-after"] == "30"
    now = 31
    assert [status(client, slow) for _ in range(2)] == [200, 429]
    now = 3600
    assert [status(client, slow) for _ in range(3)] == [200, 200, 429]


def test_only_a_key_that_may_ingest_gets_the_larger_body(client, home):
    body = b" " * (guard.MAX_BODY_BYTES + 1)
    asking, adding = (
        client.post("/v1/kb/nowhere/nothing", content=body, headers=bearer(key)).status_code
        for key in (new_key(home), new_key(home, rights=["ingest"]))
    )
    assert (asking, adding) == (413, 404)
