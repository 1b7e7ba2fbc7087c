"""The Consul source against real servers: outages, rights, emptiness and TLS."""

import asyncio
import shutil
import socket
import subprocess
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from weakref import WeakSet

import pytest
from support.consul import Agent, Prefix
from support.processes import free_port, program

from cragway.config import centre as centre_module
from cragway.config import consul_api
from cragway.config.edits import set_values
from cragway.config.errors import ConfigurationError, OutageError
from cragway.config.settings import ConsulSettings

STRICT = "thresholds: {correct: 0.9}"


def correct(centre, kb="hr"):
    return centre.snapshot().policy(kb).policy.thresholds.correct


async def test_changes_and_deletions_are_followed(prefix, open_centre, until):
    prefix.put("kb/", "")  # A folder, as Consul's web UI makes them.
    prefix.put("defaults", "")
    Prefix(prefix.agent, f"{prefix.name}2").put("kb/hr", STRICT)
    centre = await open_centre(prefix.settings())
    assert list(centre.source.entries()) == ["defaults"] and correct(centre) == 0.7
    prefix.put("stores/hr", "connection: default")
    prefix.put("kb/hr", STRICT)
    await until(lambda: correct(centre) == 0.9 and "hr" in centre.snapshot().under("stores"))
    prefix.delete("stores/hr")
    prefix.delete("kb/hr")
    await until(lambda: list(centre.source.entries()) == ["defaults"])
    assert centre.source.problem() == ""


async def test_the_configured_token_outranks_consuls_variable(prefix, open_centre, monkeypatch):
    monkeypatch.setenv("CONSUL_HTTP_TOKEN", "another")
    assert (await open_centre(prefix.settings())).source.problem() == ""


@pytest.mark.parametrize("token", [None, "unknown"])
async def test_no_rights_are_not_mistaken_for_an_empty_consul(prefix, open_centre, token):
    prefix.put("kb/hr", STRICT)
    centre = await open_centre(prefix.settings(token=token))
    assert "CRAGWAY_CONSUL__TOKEN" in centre.source.problem()
    with pytest.raises(OutageError, match="no snapshot"):
        centre.snapshot()


@pytest.mark.parametrize("hidden", ["defaults", "kb/", "keys/", "stores/", "kb/hr", "kb/local"])
async def test_a_token_that_sees_a_part_is_refused(prefix, open_centre, tmp_path, hidden):
    (tmp_path / "indexes/local").mkdir(parents=True)
    for key in ("defaults", "kb/hr", "kb/local", "stores/hr", "keys/ab12"):
        prefix.put(key, STRICT)
    token = prefix.token({"": "read", hidden: "deny"})
    centre = await open_centre(prefix.settings(token=token.secret))
    assert "denies the token" in centre.source.problem()
    with pytest.raises(OutageError):
        centre.snapshot()


@pytest.mark.parametrize("rights", [{"": "deny"}, {"": "read", "kb/hr": "deny"}])
async def test_lost_rights_keep_the_snapshot(prefix, open_centre, until, monkeypatch, rights):
    monkeypatch.setattr(consul_api, "WAIT", 0.2)
    prefix.put("kb/hr", STRICT)
    prefix.put("kb/it", STRICT)
    token = prefix.token({"": "read"})
    centre = await open_centre(prefix.settings(token=token.secret))
    token.grant(rights)
    await until(lambda: "denies the token" in centre.source.problem())
    assert correct(centre) == 0.9
    token.grant({"": "read"})
    await until(lambda: not centre.source.problem())


async def test_the_header_that_newer_servers_add_to_a_partial_list(open_centre):
    """Scripted: Consul sends it from 1.11, which is newer than the server that tests can get."""

    class Filtered(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(404)
            self.send_header("X-Consul-Index", "7")
            if "recurse" in self.path:
                self.send_header("X-Consul-Results-Filtered-By-ACLs", "true")
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Filtered) as server:
        Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            centre = await open_centre(ConsulSettings(url=f"http://127.0.0.1:{server.server_port}"))
            await centre.source.close()
        finally:
            server.shutdown()
    assert "denies the token" in centre.source.problem()


async def test_a_token_that_only_reads_cannot_write(prefix, open_centre):
    centre = await open_centre(prefix.settings(token=prefix.token({"": "read"}).secret))
    with pytest.raises(ConfigurationError, match=r"Permission denied.*may write"):
        await set_values(centre.source, "hr", {"refine": False})


async def test_an_emptied_consul_keeps_the_snapshot_until_restored(prefix, open_centre, until):
    for key in ("kb/hr", "kb/it", "keys/ab12"):
        prefix.put(key, STRICT)
    centre = await open_centre(prefix.settings())
    prefix.delete()
    await until(lambda: "emptied" in centre.source.problem())
    prefix.put("kb/it", "thresholds: {correct: 0.95}")  # One key back does not drop the others.
    await until(lambda: correct(centre, "it") == 0.95)
    await centre.source.close()

    centre = await open_centre(prefix.settings())
    assert correct(centre) == 0.9 and "cragway policy restore" in centre.source.problem()
    with pytest.raises(OutageError, match="emptied"):
        await set_values(centre.source, "hr", {"refine": False})
    assert sorted(await centre.source.restore()) == ["kb/hr", "keys/ab12"]
    assert centre.source.problem() == "" and prefix.get("kb/hr") == STRICT
    assert correct(centre, "it") == 0.95


async def test_a_loss_shows_even_if_consul_was_written_to_since(prefix, open_centre):
    prefix.put("defaults", "")
    prefix.put("kb/hr", STRICT)
    await (await open_centre(prefix.settings())).source.close()
    prefix.delete()
    prefix.put("defaults", "")
    centre = await open_centre(prefix.settings())
    assert correct(centre) == 0.9 and "emptied" in centre.source.problem()


async def test_outage_restart_and_recovery(tmp_path, open_centre, until, monkeypatch):
    monkeypatch.setattr(centre_module, "_centres", WeakSet())

    def gauge(callback):
        return [(seen.value, seen.attributes) for seen in callback(None)]

    with Agent(tmp_path) as agent:
        prefix = Prefix(agent)
        for n in range(30):  # So that the restarted agent's index is lower.
            prefix.put("kb/hr", f"{STRICT} # {n}")
        centre = await open_centre(prefix.settings())
        prefix.put("kb/hr", "garbage")
        await until(lambda: (1, {"kb": "hr"}) in gauge(centre_module._invalid))
        assert gauge(centre_module._alert) == [(0, None)]
        agent.kill()
        await until(lambda: gauge(centre_module._alert) == [(1, None)])
        [(age, _)] = gauge(centre_module._age)

        restarted = await open_centre(prefix.settings())
        assert correct(restarted) == 0.9 and restarted.source.age() >= age > 0
        with pytest.raises(OutageError, match="check that it is running"):
            await set_values(restarted.source, "hr", {"refine": False})
        await restarted.source.close()

        await asyncio.to_thread(agent.start)
        prefix.put("kb/hr", "thresholds: {correct: 0.8}")
        await until(lambda: correct(centre) == 0.8)
        assert gauge(centre_module._alert) == [(0, None)]
        assert (0, {"kb": "hr"}) in gauge(centre_module._invalid)


async def test_a_server_that_never_answers_does_not_hang_the_start(open_centre, monkeypatch):
    monkeypatch.setattr(consul_api, "TIMEOUT", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://user:hunter2@127.0.0.1:{silent.getsockname()[1]}"
        problem = (await open_centre(ConsulSettings(url=url))).source.problem()
    assert "no answer in time" in problem and "hunter2" not in problem


async def test_a_snapshot_serves_one_address_prefix_and_format(prefix, open_centre):
    prefix.put("kb/hr", STRICT)
    source = (await open_centre(prefix.settings())).source
    await source.close()
    denied = {"token": "unknown"}
    assert correct(await open_centre(prefix.settings(**denied))) == 0.9

    async def assert_unknown(**changes):
        centre = await open_centre(prefix.settings(**denied, **changes))
        with pytest.raises(OutageError):
            centre.snapshot()
        return centre.source.state

    await assert_unknown(url=f"{prefix.agent.url}/elsewhere")
    shutil.copytree(source.state, await assert_unknown(prefix="staging"))
    await assert_unknown(prefix="staging")
    file = source.state / "snapshot.json"
    for damaged in (file.read_text().replace('"format":1', '"format":2'), "{"):
        file.write_text(damaged)
        await assert_unknown()


async def test_mutual_tls(tmp_path, open_centre):
    for words in ("ca create", "cert create -server", "cert create -client"):
        command = [program("consul"), "tls", *words.split()]
        await asyncio.to_thread(
            subprocess.run, command, cwd=tmp_path, check=True, capture_output=True
        )
    ca, port = tmp_path / "consul-agent-ca.pem", free_port()
    server = {
        "ca_file": str(ca),
        "cert_file": str(tmp_path / "dc1-server-consul-0.pem"),
        "key_file": str(tmp_path / "dc1-server-consul-0-key.pem"),
    }
    client = {
        "client_cert": tmp_path / "dc1-client-consul-0.pem",
        "client_key": tmp_path / "dc1-client-consul-0-key.pem",
    }
    with Agent(tmp_path, https=port, verify_incoming_https=True, **server) as agent:
        prefix = Prefix(agent)
        prefix.put("kb/hr", STRICT)

        def open_(**files):
            return open_centre(prefix.settings(url=f"https://127.0.0.1:{port}", **files))

        assert "certificate verify failed" in (await open_(**client)).source.problem()
        assert (await open_(ca_cert=ca)).source.problem()
        assert correct(await open_(ca_cert=ca, **client)) == 0.9
        with pytest.raises(ConfigurationError, match="cannot load"):
            await open_(ca_cert=tmp_path / "absent.pem")
