"""Schemathesis makes requests from our own OpenAPI document, valid ones and others."""

import json
import os
import subprocess
import sys
from pathlib import Path

import httpx2
from support import ANSWERABLE
from support.processes import serving

from cragway.router import Cragway, Query, Settings

# Known names, so that requests get past the 404.
CONFIG = """
[parameters]
"path.kb" = "handbook"
"""


def test_no_request_gets_a_server_error(home, tmp_path):
    """SCHEMATHESIS_EXAMPLES=200 makes it a long run."""
    with Cragway(Settings(home=home)) as gateway:
        gateway.ask(ANSWERABLE, kb="handbook")
    (tmp_path / "schemathesis.toml").write_text(CONFIG)
    examples = os.environ.get("SCHEMATHESIS_EXAMPLES", "2")
    options = (
        "--checks not_a_server_error --phases coverage,fuzzing --seed 1 --generation-database none"
    )
    options += " --request-timeout 120 --no-shrink"
    command = [Path(sys.executable).with_name("schemathesis"), "run", *options.split()]
    with serving(Settings(home=home)) as url:
        done = subprocess.run(
            [*command, "--max-examples", examples, f"{url}/openapi.json"],
            cwd=tmp_path,
            capture_output=True,
            encoding="utf8",
        )
    assert done.returncode == 0, done.stdout + done.stderr


def test_filters_that_json_can_carry_but_the_gateway_cannot(url):
    full = '{"conditions": [{"key": "a", "value": [1e999]}]}'
    for wanted in (full, '{"a": NaN}', json.dumps({"\ud83d": 1}), json.dumps({"a" * 5000: 1})):
        body = f'{{"question": "Why?", "filter": {wanted}}}'
        headers = {"Content-Type": "application/json"}
        assert httpx2.post(f"{url}/v1/ask", content=body, headers=headers).status_code == 422


def test_an_unreadable_decision_hides_no_others(home, url):
    with Cragway(Settings(home=home)) as gateway:
        query = Query(question=ANSWERABLE, kb="handbook")
        bad = gateway.ask(query.model_copy(update={"filter": {"a": float("nan")}}))
        good = gateway.ask(query)
    with httpx2.Client(base_url=f"{url}/v1/decisions", timeout=60) as client:
        listed = client.get(f"{url}/v1/decisions/handbook").json()
        assert [decision["trail"]["id"] for decision in listed] == [good.id]
        assert client.get(f"/handbook/{bad.id}").status_code == 404
