"""Real Consul servers on loopback."""

import json
import subprocess
from contextlib import ExitStack, contextmanager
from uuid import uuid4

import httpx2

from cragway.config.settings import ConsulSettings
from support.processes import eventually, free_port, program, running

ROOT_TOKEN = "root-token-for-tests"
ACL = {
    "primary_datacenter": "dc1",
    "acl": {"enabled": True, "default_policy": "deny", "tokens": {"master": ROOT_TOKEN}},
}


class Agent:
    """One server. A `dev` one keeps nothing, so it comes back empty from a restart."""

    def __init__(self, folder, *, dev=True, https=-1, **config):
        self.ports = {name: free_port() for name in ("http", "server", "serf_lan")}
        self.url = f"http://127.0.0.1:{self.ports['http']}"
        self.config = {
            "node_name": f"node-{self.ports['http']}",
            "bind_addr": "127.0.0.1",
            "client_addr": "127.0.0.1",
            "disable_update_check": True,
            "connect": {"enabled": False},
            "ports": self.ports | {"https": https, "serf_wan": -1, "dns": -1, "grpc": -1},
        } | config
        self._file, self._dev = folder / f"{self.config['node_name']}.json", dev
        self._running = ExitStack()

    def start(self):
        self._file.write_text(json.dumps(self.config))
        command = [program("consul"), "agent", "-config-file", self._file, *["-dev"] * self._dev]
        self._running.enter_context(running(command, f"{self.url}/v1/status/leader"))
        headers = {"X-Consul-Token": ROOT_TOKEN}
        client = httpx2.Client(base_url=f"{self.url}/v1", headers=headers, timeout=30)
        self.http = self._running.enter_context(client)
        if self._dev:
            self.await_leader()
        return self

    def kill(self):
        self._running.close()

    def await_leader(self):
        eventually(lambda: self.http.put("/kv/ready").status_code == 200)

    def leads(self):
        return self.http.get("/status/leader").json() == f"127.0.0.1:{self.ports['server']}"

    def __enter__(self):
        return self.start()

    def __exit__(self, *error):
        self.kill()


class Prefix:
    """A folder of an agent's keys that no other test uses."""

    def __init__(self, agent, name=None):
        self.agent, self.name = agent, name or uuid4().hex

    def settings(self, **changes):
        own = {"url": self.agent.url, "prefix": self.name, "token": ROOT_TOKEN}
        return ConsulSettings(**own | changes)

    def env(self):
        own = {"URL": self.agent.url, "PREFIX": self.name, "TOKEN": ROOT_TOKEN}
        return {f"CRAGWAY_CONSUL__{name}": value for name, value in own.items()}

    def put(self, key, content):
        self.agent.http.put(f"/kv/{self.name}/{key}", content=content).raise_for_status()

    def kv_put(self, key, text):
        """With Consul's own command."""
        options = [f"-http-addr={self.agent.url}", f"-token={ROOT_TOKEN}"]
        command = [program("consul"), "kv", "put", *options, f"{self.name}/{key}", text]
        subprocess.run(command, check=True, capture_output=True)

    def get(self, key):
        reply = self.agent.http.get(f"/kv/{self.name}/{key}?raw")
        return None if reply.status_code == 404 else reply.raise_for_status().text

    def delete(self, key=""):
        """Without a key, all of them."""
        self.agent.http.delete(f"/kv/{self.name}/{key or '?recurse'}").raise_for_status()

    def token(self, rights):
        return Token(self, rights)


class Token:
    """`rights` gives `read`, `write` or `deny` for each start of a key under the prefix."""

    def __init__(self, prefix, rights):
        self._prefix, self._name = prefix, uuid4().hex
        self._policy = self._put("/acl/policy", self._rules(rights))["ID"]
        made = self._put("/acl/token", {"Policies": [{"ID": self._policy}]})
        self.secret, self._accessor = made["SecretID"], made["AccessorID"]

    def grant(self, rights):
        self._put(f"/acl/policy/{self._policy}", self._rules(rights))

    def revoke(self):
        self._prefix.agent.http.delete(f"/acl/token/{self._accessor}").raise_for_status()

    def _rules(self, rights):
        rules = (
            f'key_prefix "{self._prefix.name}/{start}" {{ policy = "{right}" }}'
            for start, right in rights.items()
        )
        return {"Name": self._name, "Rules": "\n".join(rules)}

    def _put(self, path, body):
        def accepted():  # A new server refuses these until it has set up its ACLs.
            reply = self._prefix.agent.http.put(path, json=body)
            return reply.is_success and reply.json()

        return eventually(accepted)


@contextmanager
def cluster(folder):
    """Three servers that have chosen a leader."""
    agents = [Agent(folder, dev=False) for _ in range(3)]
    with ExitStack() as stack:
        for agent in agents:
            agent.config |= {
                "server": True,
                "bootstrap_expect": 3,
                "data_dir": str(folder / agent.config["node_name"]),
                "performance": {"raft_multiplier": 1},
                "retry_interval": "200ms",
                "retry_join": [f"127.0.0.1:{other.ports['serf_lan']}" for other in agents],
            }
            stack.enter_context(agent)
        for agent in agents:
            agent.await_leader()
            # Until all three may vote, losing the leader would leave no majority.
            eventually(lambda agent=agent: _voters(agent) == 3)
        yield agents


def _voters(agent):
    reply = agent.http.get("/operator/raft/configuration?stale")
    return reply.is_success and sum(server["Voter"] for server in reply.json()["Servers"] or ())
