"""Starting Cragway and real services on loopback."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Thread

import httpx2
import pytest
import uvicorn

from cragway.gateway.http.app import create_app
from cragway.router import AsyncCragway

CRAGWAY = shutil.which("cragway", path=Path(sys.executable).parent)


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not on PATH")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(check, seconds=60):
    """The first true value of `check`. Until then, it may also fail to connect."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(httpx2.TransportError):
            if value := check():
                return value
        time.sleep(0.05)
    raise AssertionError(f"still false after {seconds} s")


@contextmanager
def running(command, ready_url, seconds=120, **options):
    """A process, from when `ready_url` answers 200."""
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL} | options
    with subprocess.Popen(command, start_new_session=True, **options) as process:

        def ready():
            assert process.poll() is None, f"{command[0]} exited with {process.returncode}"
            return client.get(ready_url).status_code == 200

        try:
            with httpx2.Client() as client:
                eventually(ready, seconds)
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def serving(settings, **options):
    """The real server on a thread, which shares the loaded models and so starts at once."""
    app, port = create_app(AsyncCragway(settings), **options), free_port()
    server = uvicorn.Server(uvicorn.Config(app, "127.0.0.1", port, log_config=None, ws="none"))
    thread = Thread(target=server.run)
    thread.start()
    try:
        eventually(lambda: server.started or not thread.is_alive(), 600)
        assert server.started
        yield f"http://127.0.0.1:{port}"
    finally:
        server.should_exit = True
        thread.join()


class Cli:
    """Runs the installed command."""

    def __init__(self, home, cwd):
        self.env = os.environ | {"CRAGWAY_HOME": str(home), "PYTHONUTF8": "1"}
        self.cwd = cwd

    def __call__(self, *arguments, **env):
        done = subprocess.run(
            [CRAGWAY, *map(str, arguments)],
            env=self.env | env,
            cwd=self.cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf8",
            timeout=600,
        )
        assert "Traceback" not in done.stderr, done.stderr
        return done
