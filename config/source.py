"""Where live configuration is kept: keys such as `defaults`, `kb/hr`, `stores/hr`, `keys/ab12`."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from filelock import AsyncFileLock

from cragway.config.errors import ConfigurationError, OutageError
from cragway.config.files import write_atomically

LIVE_FOLDERS = ("kb", "stores", "keys")
SUFFIXES = (".yaml", ".yml", ".json")


@dataclass(frozen=True)
class Entry:
    data: bytes
    version: str


class Source(Protocol):
    async def start(self) -> None:
        """Load for the first time, and follow changes from then on."""

    async def close(self) -> None: ...

    def entries(self) -> Mapping[str, Entry]:
        """Every live key, with no network call. An `OutageError` if nothing is known yet."""

    async def write(self, key: str, data: bytes | None, replacing: Entry | None) -> bool:
        """Set or delete a key, unless it is no longer `replacing`. `entries` then shows the key."""

    def place(self, key: str) -> str:
        """Where a person finds the key."""

    def problem(self) -> str:
        """What is wrong with the source and what to fix. Empty when it is healthy."""


class FileSource:
    """`<key>.yaml` under one folder. A change shows at the next request."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._read: dict[str, tuple[tuple[int, int, int], Entry]] = {}

    async def start(self) -> None:
        """Files need no watcher."""

    async def close(self) -> None:
        """Nothing is held open."""

    def entries(self) -> Mapping[str, Entry]:
        read = {}
        for key, path in self._paths().items():
            try:
                status = path.stat()
                stamp = (status.st_ino, status.st_mtime_ns, status.st_size)
                if key in self._read and self._read[key][0] == stamp:
                    read[key] = self._read[key]
                else:
                    data = path.read_bytes()
                    read[key] = stamp, Entry(data, hashlib.sha256(data).hexdigest()[:8])
            except OSError as error:
                if os.path.lexists(path):  # Otherwise it was deleted just now.
                    raise OutageError(f"cannot read {path}: {error.strerror}") from None
        self._read = read
        return {key: entry for key, (_, entry) in read.items()}

    async def write(self, key: str, data: bytes | None, replacing: Entry | None) -> bool:
        self._root.mkdir(parents=True, exist_ok=True)
        async with AsyncFileLock(self._root / ".lock"):
            if self.entries().get(key) != replacing:
                return False
            if data is None:
                self._path(key).unlink(missing_ok=True)
            else:
                write_atomically(self._path(key), data)
        return True

    def place(self, key: str) -> str:
        return str(self._path(key))

    def problem(self) -> str:
        try:
            self.entries()
        except (ConfigurationError, OutageError) as error:
            return str(error)
        return ""

    def _path(self, key: str) -> Path:
        return self._paths().get(key, self._root / f"{key}.yaml")

    def _paths(self) -> dict[str, Path]:
        paths: dict[str, Path] = {}
        for folder in (self._root, *(self._root / name for name in LIVE_FOLDERS)):
            for path in folder.iterdir() if folder.is_dir() else ():
                if path.suffix.lower() in SUFFIXES and not path.name.startswith("."):
                    key = path.stem if folder == self._root else f"{folder.name}/{path.stem}"
                    if paths.setdefault(key, path) != path:
                        raise ConfigurationError(f"{paths[key]} and {path} both exist; keep one")
        return paths
