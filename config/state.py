"""What a replica remembers across a restart. It includes key hashes, so it is private."""

import logging
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from cragway.config.files import write_atomically

log = logging.getLogger(__name__)


class State(BaseModel):
    """Failing to load or save one is logged, and never stops a request."""

    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")

    format: Literal[1] = 1

    @classmethod
    def load(cls, path: Path) -> Self | None:
        try:
            return cls.model_validate_json(path.read_bytes())
        except FileNotFoundError:
            return None
        except (OSError, ValidationError):
            log.warning("Ignoring %s: it is unreadable, damaged or of another format.", path)
            return None

    def save(self, path: Path, *, sync: bool = True) -> None:
        try:
            write_atomically(path, self.model_dump_json().encode(), private=True, sync=sync)
        except OSError as error:
            log.error("Cannot write %s, which a restart may need: %s", path, error.strerror)
