import json
import os
import subprocess
from pathlib import Path

import pytest
import yaml
from support import ROOT
from support.processes import program

from cragway.config.settings import load_settings

DEPLOY = ROOT / "deploy"
SECRETS = (
    *("CONSUL_ADMIN_TOKEN", "CONSUL_GATEWAY_TOKEN"),
    *("ELASTIC_PASSWORD", "SEARXNG_SECRET", "GRAFANA_PASSWORD"),
)


def compose(folder, secrets):
    command = [program("docker-compose"), "--env-file", os.devnull, "config", "--format", "json"]
    env = {"HOME": str(folder)} | {name: f"value-of-{name}" for name in secrets}
    return subprocess.run(command, cwd=DEPLOY, env=env, capture_output=True, text=True)


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    done = compose(tmp_path_factory.mktemp("compose"), SECRETS)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["services"]


@pytest.mark.parametrize("missing", SECRETS)
def test_no_secret_has_a_default(tmp_path, missing):
    done = compose(tmp_path, set(SECRETS) - {missing})
    assert done.returncode != 0
    assert missing in done.stderr


def test_nothing_is_published_beyond_loopback(services):
    addresses = {port.get("host_ip") for s in services.values() for port in s.get("ports", ())}
    assert addresses == {"127.0.0.1"}


def test_every_mounted_file_exists(services):
    mounts = [v for s in services.values() for v in s.get("volumes", ()) if v["type"] == "bind"]
    assert mounts
    assert [mount["source"] for mount in mounts if not Path(mount["source"]).exists()] == []


def test_the_gateways_variables_are_valid_settings(services, monkeypatch):
    for name, value in services["gateway"]["environment"].items():
        monkeypatch.setenv(name, value)
    settings = load_settings()
    assert settings.consul.token.get_secret_value() == "value-of-CONSUL_GATEWAY_TOKEN"
    assert settings.elasticsearch.password.get_secret_value() == "value-of-ELASTIC_PASSWORD"
    assert settings.web.provider == "searxng"


def test_secrets_are_made_once_and_kept_private(tmp_path):
    script = (
        f'source "{DEPLOY}/secrets.sh"; remember kept A uuid; remember kept B random; echo $A $B'
    )

    def run():
        return subprocess.check_output([program("bash"), "-euc", script], cwd=tmp_path).split()

    first = run()
    assert [len(secret) for secret in first] == [36, 32]
    assert run() == first
    assert (tmp_path / "kept").stat().st_mode & 0o077 == 0
    (tmp_path / "kept").unlink()
    assert run() != first


def test_the_image_is_built_from_every_package():
    included = {line[1:] for line in (ROOT / ".dockerignore").read_text().split() if line[0] == "!"}
    assert {path.parent.name for path in ROOT.glob("*/py.typed")} <= included


def test_kubernetes_keeps_the_snapshot_and_runs_as_the_images_user(monkeypatch):
    kinds = {d["kind"]: d for d in yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text())}
    replicas, dockerfile = kinds["StatefulSet"]["spec"], (DEPLOY / "Dockerfile").read_text()
    pod, (claim,) = replicas["template"]["spec"], replicas["volumeClaimTemplates"]
    mounts = {mount["name"]: mount["mountPath"] for mount in pod["containers"][0]["volumeMounts"]}
    assert f"CRAGWAY_HOME={mounts[claim['metadata']['name']]}/" in dockerfile
    assert f"USER {pod['securityContext']['runAsUser']}:" in dockerfile
    for name, value in kinds["ConfigMap"]["data"].items():
        monkeypatch.setenv(name, value)
    settings = load_settings()
    assert settings.consul and settings.elasticsearch
    assert pod["terminationGracePeriodSeconds"] > settings.deadline
