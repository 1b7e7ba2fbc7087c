import json
import re
import shutil
import subprocess
from pathlib import Path

import yaml
from support import ANSWERABLE, ROOT, write_policy
from support.processes import program
from support.telemetry import served

PROMETHEUS = ROOT / "deploy" / "prometheus"


def promtool(*arguments):
    done = subprocess.run([program("promtool"), *arguments], capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def panel_queries():
    panels = json.loads((ROOT / "deploy/grafana/dashboard.json").read_text())["panels"]
    queries = (target["expr"] for panel in panels for target in panel["targets"])
    return [query.replace("$__rate_interval", "5m") for query in queries]


def test_prometheus_accepts_its_configuration(tmp_path):
    folder = shutil.copytree(PROMETHEUS, tmp_path / "prometheus")
    (folder / "metrics-key").write_text("key")
    status, output = promtool("check", "config", folder / "prometheus.yaml")
    assert status == 0, output


def test_the_alerts_fire_when_they_should():
    status, output = promtool("test", "rules", Path(__file__).with_name("alerts_cases.yaml"))
    assert status == 0, output


def test_the_dashboards_queries_parse(tmp_path):
    rules = [{"record": f"panel{n}", "expr": query} for n, query in enumerate(panel_queries())]
    (tmp_path / "rules.yaml").write_text(yaml.dump({"groups": [{"name": "all", "rules": rules}]}))
    status, output = promtool("check", "rules", tmp_path / "rules.yaml")
    assert status == 0, output


def test_every_metric_and_label_that_they_name_is_served(home, llm):
    write_policy(home, "handbook", "thresholds: {correct: 0, incorrect: 0}")
    write_policy(home, "shouce", "thresholds: garbage")
    with served(home, CRAGWAY_LLM=json.dumps(llm.settings)) as server:
        assert server.ask(ANSWERABLE).json()["degraded"]  # The LLM has no script.
        samples = server.samples()
    groups = yaml.safe_load((PROMETHEUS / "alerts.yaml").read_text())["groups"]
    text = " ".join([*panel_queries(), *(r["expr"] for group in groups for r in group["rules"])])

    named = set(re.findall(r"(?<![:\w])(?:cragway|http_server)_\w+", text))
    assert len(named) > 8
    assert named - {sample.name for sample in samples} == set()
    grouped = re.findall(r"\w+", " ".join(re.findall(r"(?:by|on|ignoring) \((.*?)\)", text)))
    labels = {*grouped, *re.findall(r'(\w+)[=!]~?"', text)}
    assert labels - {label for sample in samples for label in sample.labels} == {"job"}
