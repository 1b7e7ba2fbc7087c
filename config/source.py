"""Where live configuration is kept: keys such as `defaults`, `kb/hr`, `stores/hr`, `keys/ab12`."""

import asyncio
import hashlib
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from filelock import AsyncFileLock

from cragway.config.errors import ConfigurationError, OutageError
from cragway.config.files import write_atomically

DEFAULTS_KEY = "defaults"
HISTORY = "history/"
LIVE_FOLDERS = ("kb", "stores", "keys")
SUFFIXES = (".yaml", ".yml", ".json")
POLL_SECONDS = 1
MAX_FILE_BYTES = 4_000_000  # Well above any valid policy, key or history.


@dataclass(frozen=True)
class Entry:
    data: bytes
    version: str
    fault: str = ""
    """Why a policy file could not be read."""


Writes = Mapping[str, bytes | None]
Expected = Mapping[str, Entry | None]


def is_policy(key: str) -> bool:
    return key == DEFAULTS_KEY or key.startswith("kb/")


class Source(Protocol):
    state: Path | None
    """The folder for what this machine remembers of the source."""
    listeners: list[Callable[[], object]]
    """Called whenever `entries` may have changed."""

    async def start(self) -> None:
        """Load for the first time, and follow changes from then on."""

    async def close(self) -> None: ...

    def entries(self) -> Mapping[str, Entry]:
        """Every live key, with no network call. An `OutageError` if nothing is known yet."""

    def read(self, key: str) -> Entry | None:
        """A live key, or one under `history/`."""

    async def refresh(self) -> None:
        """Make `entries` current, or raise: for work that must not rest on a snapshot."""

    async def write(self, key: str, data: bytes | None, replacing: Entry | None) -> bool:
        """Set or delete a key, unless it is no longer `replacing`. `entries` then shows the key."""
        return await self.write_all({key: data}, {key: replacing})

    async def write_all(self, writes: Writes, expected: Expected) -> bool:
        """Every write, or none if a key is not as `expected`. Expect each live key written."""

    def age(self) -> float | None:
        """Seconds since `entries` was confirmed current. None unless started and still open."""

    def place(self, key: str) -> str:
        """Where a person finds the key."""

    def problem(self) -> str:
        """What is wrong with the source and what to fix. Empty when it is healthy."""


class FileSource(Source):
    """`<key>.yaml` under one folder. A change shows at the next request."""

    def __init__(self, root: Path, state: Path | None = None) -> None:
        self.state = state
        self.listeners = []
        self._timer: asyncio.TimerHandle | None = None
        self._root = root
        self._read: dict[Path, tuple[tuple[int, int, int], Entry]] = {}
        self._listed: dict[str, list[Path]] = {}  # As `entries` last found them.

    async def start(self) -> None:
        self._poll()

    def _poll(self) -> None:
        """Requests look for themselves. This catches a good edit that no request saw."""
        self._timer = asyncio.get_running_loop().call_later(POLL_SECONDS, self._poll)
        self._notify()

    def _notify(self) -> None:
        if not self.problem():
            for listener in self.listeners:
                listener()

    async def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None

    def entries(self) -> Mapping[str, Entry]:
        found, self._listed = {}, self._paths()
        for key, paths in self._listed.items():
            try:
                if entry := self._entry(*paths):
                    found[key] = entry
            except (ConfigurationError, OutageError) as error:
                if not is_policy(key):
                    raise
                found[key] = Entry(b"", "unread", str(error))  # Other knowledge bases carry on.
        return found

    def read(self, key: str) -> Entry | None:
        return self._entry(self._path(key)) if key.startswith(HISTORY) else self.entries().get(key)

    async def refresh(self) -> None:
        """Files are always current."""

    async def write_all(self, writes: Writes, expected: Expected) -> bool:
        try:
            self._root.mkdir(parents=True, exist_ok=True)
            async with AsyncFileLock(self._root / ".lock"):
                if any(self.read(key) != entry for key, entry in expected.items()):
                    return False
                for key, data in writes.items():
                    if data is None:
                        self._path(key).unlink(missing_ok=True)
                    else:
                        write_atomically(self._path(key), data)
        except OSError as error:
            raise ConfigurationError(f"cannot write in {self._root}: {error.strerror}") from None
        self._notify()
        return True

    def age(self) -> float | None:
        return 0 if self._timer else None

    def place(self, key: str) -> str:
        return str(self._path(key))

    def problem(self) -> str:
        try:
            self.entries()
        except (ConfigurationError, OutageError) as error:
            return str(error)
        return ""

    def _entry(self, path: Path, *rivals: Path) -> Entry | None:
        if rivals:
            raise ConfigurationError(f"{path} and {rivals[0]} both exist; keep one")
        try:
            status = path.stat()
            if status.st_size > MAX_FILE_BYTES:
                raise ConfigurationError(f"{path} is too large: {status.st_size:,} bytes")
            stamp = (status.st_ino, status.st_ctime_ns, status.st_size)
            if path not in self._read or self._read[path][0] != stamp:
                data = path.read_bytes()
                self._read[path] = stamp, Entry(data, hashlib.sha256(data).hexdigest()[:8])
        except OSError as error:
            if os.path.lexists(path):
                raise OutageError(f"cannot read {path}: {error.strerror}") from None
            return None
        return self._read[path][1]

    def _path(self, key: str) -> Path:
        suffix = ".json" if key.startswith(HISTORY) else ".yaml"
        return self._listed.get(key, [self._root / f"{key}{suffix}"])[0]

    def _paths(self) -> dict[str, list[Path]]:
        paths: dict[str, list[Path]] = {}
        for folder in (self._root, *(self._root / name for name in LIVE_FOLDERS)):
            try:
                inside = sorted(folder.iterdir()) if folder.is_dir() else []
            except OSError as error:
                raise OutageError(f"cannot read {folder}: {error.strerror}") from None
            for path in inside:
                if path.suffix.lower() in SUFFIXES and not path.name.startswith("."):
                    key = path.stem if folder == self._root else f"{folder.name}/{path.stem}"
                    paths.setdefault(key, []).append(path)
        return paths
