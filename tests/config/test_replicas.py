"""Running servers on real Consul, while it is changed and while it fails."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from threading import Event

import httpx2
from support import ANSWERABLE
from support.consul import Agent, Prefix, cluster
from support.processes import eventually, serving

from cragway.config.settings import Settings

LAX = "thresholds: {correct: 0, incorrect: 0}"
STRICT = "thresholds: {correct: 1, incorrect: 1}\nmax_rewrites: 0\nroutes.multi.enabled: false"


@contextmanager
def replica(home, consul):
    settings = Settings(home=home, consul=consul)
    with serving(settings) as url, httpx2.Client(base_url=url, timeout=120) as client:
        yield client


def ask(client, kb="handbook"):
    return client.post("/v1/ask", json={"question": ANSWERABLE, "kb": kb})


def in_force(client):
    return client.get("/v1/policies/handbook").json()


@contextmanager
def questions_flowing(client):
    """All must be answered under STRICT. Yields a function that waits for two more."""
    replies, stop = [], Event()

    def flow():
        while not stop.wait(0.05):
            replies.append(ask(client))

    def two_more():
        wanted = len(replies) + 2
        eventually(lambda: len(replies) >= wanted or flowing.done())

    with ThreadPoolExecutor(1) as pool:
        flowing = pool.submit(flow)
        try:
            two_more()
            yield two_more
            two_more()
        finally:
            stop.set()
        flowing.result()
    assert {(r.status_code, r.json().get("verdict")) for r in replies} == {(200, "incorrect")}


def test_a_kv_put_changes_the_verdict_on_two_replicas(prefix, home, tmp_path):
    prefix.put("defaults", LAX)
    homes = (home, shutil.copytree(home, tmp_path / "second"))
    with ExitStack() as stack:
        clients = [stack.enter_context(replica(each, prefix.settings())) for each in homes]
        assert [ask(client).json()["verdict"] for client in clients] == ["correct"] * 2
        other = ask(clients[0], "shouce").json()
        prefix.kv_put("kb/handbook", STRICT)
        for client in clients:
            eventually(lambda client=client: ask(client).json()["verdict"] == "incorrect")
            after = ask(client, "shouce").json()
            assert (after["verdict"], after["policy"]) == ("correct", other["policy"])
        assert ask(clients[0]).json()["policy"] == ask(clients[1]).json()["policy"]


def test_revoking_an_api_key_reaches_a_replica(prefix, home, cli):
    key = cli("keys", "create", "bot", **prefix.env()).stdout.strip()
    with replica(home, prefix.settings()) as client:
        assert client.get("/v1/kb").status_code == 401
        client.headers["Authorization"] = f"Bearer {key}"
        assert client.get("/v1/kb").status_code == 200
        assert cli("keys", "revoke", key.split("_")[1], **prefix.env()).returncode == 0
        eventually(lambda: client.get("/v1/kb").status_code == 401)


def test_garbage_and_a_revoked_token_fail_no_request(prefix, home, caplog):
    prefix.put("defaults", LAX)
    prefix.put("kb/handbook", f"{STRICT}\nweb.mode: when_unsure")
    token = prefix.token({"": "read"})
    with (
        replica(home, prefix.settings(token=token.secret)) as client,
        questions_flowing(client) as more,
    ):
        prefix.put("kb/handbook", b"\xff{{")
        eventually(lambda: in_force(client)["error"])
        assert in_force(client)["policy"]["web"]["mode"] == "never"
        assert "policy:handbook" in ask(client).json()["degraded"]
        more()
        token.revoke()
        prefix.put("kb/handbook", LAX)
        eventually(lambda: "denies the token" in caplog.text)


def test_losing_the_leader_and_then_all_of_consul_fails_no_request(home, tmp_path, caplog):
    with cluster(tmp_path) as agents:
        leader = eventually(lambda: next((agent for agent in agents if agent.leads()), None))
        prefix = Prefix(next(agent for agent in agents if agent is not leader))
        prefix.put("kb/handbook", STRICT)
        with replica(home, prefix.settings()) as client, questions_flowing(client) as more:
            leader.kill()
            more()
            eventually(
                lambda: (
                    prefix.agent.http.put(
                        f"/kv/{prefix.name}/defaults", content="refine: false"
                    ).is_success
                )
            )
            eventually(lambda: not in_force(client)["policy"]["refine"])
            caplog.clear()
            for agent in agents:
                agent.kill()
            eventually(lambda: "Using the last snapshot" in caplog.text)
    with replica(home, prefix.settings()) as client:
        assert client.get("/readyz").status_code == 200
        assert ask(client).json()["verdict"] == "incorrect"
        assert client.patch("/v1/policies/hr", json={"values": {"refine": True}}).status_code == 503


def test_without_consul_or_a_snapshot_a_replica_is_unready_until_it_is_back(home, tmp_path, cli):
    with Agent(tmp_path) as agent:
        prefix = Prefix(agent)
        agent.kill()
        done = cli("policy", "set", "handbook", "refine=false", **prefix.env())
        assert done.returncode == 1 and done.stderr.count("check that it is running") == 1
        with replica(home, prefix.settings()) as client:
            assert client.get("/healthz").status_code == 200
            assert client.get("/readyz").status_code == ask(client).status_code == 503
            agent.start()
            eventually(lambda: client.get("/readyz").status_code == 200)
            assert ask(client).status_code == 200


def test_the_restore_command(prefix, cli):
    assert cli("policy", "set", "handbook", "refine=false", **prefix.env()).returncode == 0
    prefix.delete()
    shown = cli("policy", "show", "handbook", **prefix.env())
    assert "refine: false" in shown.stdout and "cragway policy restore" in shown.stderr
    assert cli("policy", "restore", **prefix.env()).stdout == "Restored kb/handbook\n"
    assert "refine: false" in prefix.get("kb/handbook")
