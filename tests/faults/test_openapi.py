"""Schemathesis makes requests from our own OpenAPI document, valid ones and others."""

import os
import subprocess
import sys
from pathlib import Path

from support import ANSWERABLE
from support.processes import serving

from cragway.router import Cragway, Settings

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
    examples = os.environ.get("SCHEMATHESIS_EXAMPLES", "3")
    options = "--checks not_a_server_error --phases fuzzing --seed 1 --generation-database none"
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
