"""Reading and writing the small files that people edit."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

import yaml

from cragway.config.errors import InvalidInputError

MAX_YAML_CHARS = 64_000
MAX_YAML_DEPTH = 16


def decode(data: bytes) -> str:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InvalidInputError(f"not UTF-8 text (byte {error.start}); save it as UTF-8") from None
    if "\0" in text:
        raise InvalidInputError("not UTF-8 text (it holds NUL bytes); save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


class _StrictLoader(yaml.SafeLoader):
    """Refuses what lets YAML mislead or explode: repeated keys, aliases and deep nesting."""

    depth = 0

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        if self.check_event(yaml.AliasEvent):
            raise yaml.YAMLError("aliases are not supported; write the value out")
        self.depth += 1
        if self.depth > MAX_YAML_DEPTH:
            raise yaml.YAMLError(f"nested deeper than {MAX_YAML_DEPTH} levels")
        node = super().compose_node(parent, index)
        self.depth -= 1
        if isinstance(node, yaml.MappingNode):
            seen = set()
            for key, _ in node.value:
                if str(key.value) in seen:
                    raise yaml.YAMLError(f"the key {key.value!r} is given twice")
                seen.add(str(key.value))
        return node


def parse_yaml(text: str) -> Any:
    if len(text) > MAX_YAML_CHARS:
        raise InvalidInputError(
            f"{len(text):,} characters of YAML; the limit is {MAX_YAML_CHARS:,}"
        )
    try:
        return yaml.load(text, _StrictLoader)
    except (yaml.YAMLError, ValueError) as error:
        raise InvalidInputError(f"invalid YAML: {' '.join(str(error).split())}") from None


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Say which file or line an input error came from."""
    try:
        yield
    except InvalidInputError as error:
        raise InvalidInputError(f"{source}: {error}") from None


def write_atomically(path: Path, data: bytes) -> None:
    """A reader sees the old content or the new, even after a crash."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid4().hex}.tmp")
    try:
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
