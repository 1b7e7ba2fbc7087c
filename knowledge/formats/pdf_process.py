"""The processes that run `pdf_lines`, and the limits that they are held to."""

import atexit
import json
import signal
import subprocess
import sys
import time
from collections.abc import Generator, Iterator
from contextlib import suppress
from pathlib import Path
from threading import Semaphore
from typing import Any

from cragway.config.errors import InvalidInputError

MAX_PAGES = 20_000
MAX_MEMORY = 500_000_000  # Beside twice the file's size.
SECONDS, SECONDS_PER_MB = 20, 2  # Of processor time.
# A process takes as long to start as thirty short files to read, so it is kept for the next.
# After a file that took longer than this it ends, which frees whatever that file left behind.
KEEP_SECONDS = 0.3


class _Reader:
    def __init__(self) -> None:
        # Without -P, the `html.py` beside the program would hide the standard library's.
        command = [sys.executable, "-P", str(Path(__file__).with_name("pdf_lines.py"))]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)

    def replies(self, data: bytes) -> Iterator[dict[str, Any]]:
        memory = MAX_MEMORY + 2 * len(data)
        seconds = SECONDS + SECONDS_PER_MB * len(data) // 1_000_000
        assert self.process.stdin and self.process.stdout
        with suppress(BrokenPipeError):  # Its status says why.
            self.process.stdin.writelines([b"%d %d %d\n" % (len(data), memory, seconds), data])
            self.process.stdin.flush()
        for line in self.process.stdout:
            if line.isspace():
                return
            if line.endswith(b"\n"):
                yield json.loads(line)
        status = self.process.wait()
        if sys.platform == "linux" and status == -signal.SIGXCPU:
            raise InvalidInputError(
                f"its pages take over {seconds} s to unpack, the limit for a file of its size; "
                "split it"
            )
        raise InvalidInputError(
            f"its pages unpack to over the limit of {memory // 1_000_000:,} MB of memory, or it is "
            f"damaged (the reader ended with status {status})"
        )

    def close(self) -> None:
        self.process.kill()
        self.process.communicate()


_reading = Semaphore(2)  # Each may take all of its memory.
_idle: list[_Reader] = []


def pages_of(data: bytes) -> Generator[dict[str, Any], None, None]:
    with _reading:
        reader, started, keep = _take(), time.monotonic(), False
        try:
            for reply in reader.replies(data):
                if "error" in reply:
                    raise InvalidInputError(reply["error"])
                if "lines" in reply:
                    yield reply
                elif reply["pages"] > MAX_PAGES:
                    raise InvalidInputError(
                        f"{reply['pages']:,} pages; the limit is {MAX_PAGES:,}, so split it"
                    )
            keep = time.monotonic() - started < KEEP_SECONDS
        finally:
            if keep:
                _idle.append(reader)
            else:
                reader.close()


def _take() -> _Reader:
    with suppress(IndexError):
        while (reader := _idle.pop()).process.poll() is not None:
            reader.close()
        return reader
    return _Reader()


@atexit.register
def _close_idle() -> None:
    while _idle:
        _idle.pop().close()
