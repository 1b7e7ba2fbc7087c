"""Reading and writing the small files that people edit."""

import json
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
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


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise InvalidInputError(f"the key {key!r} is given twice")
    return mapping


def shallow(value: Any, depth: int = 1) -> Any:
    """The value, unless it is nested too deeply."""
    if depth > MAX_YAML_DEPTH:
        raise InvalidInputError(f"nested deeper than {MAX_YAML_DEPTH} levels")
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            shallow(inner, depth + 1)
    return value


def parse_yaml(text: str) -> Any:
    """YAML or JSON. PyYAML misreads some JSON: tabs, `1e-1`, and escaped emoji."""
    if len(text) > MAX_YAML_CHARS:
        raise InvalidInputError(
            f"{len(text):,} characters of YAML; the limit is {MAX_YAML_CHARS:,}"
        )
    with suppress(ValueError, RecursionError):
        return shallow(json.loads(text, object_pairs_hook=_unique))
    try:
        return yaml.load(text, _StrictLoader)
    # PyYAML lets the last three out for a value that does not fit its tag, as in `!!bool x`.
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, TypeError) as error:
        raise InvalidInputError(f"invalid YAML: {' '.join(str(error).split())}") from None


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Say which file or line an input error came from."""
    try:
        yield
    except InvalidInputError as error:
        raise InvalidInputError(f"{source}: {error}") from None


def write_atomically(path: Path, data: bytes, *, private: bool = False, sync: bool = True) -> None:
    """A reader sees the old content or the new; with `sync`, even after a power cut."""
    path.parent.mkdir(0o700 if private else 0o777, parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid4().hex}.tmp")
    try:
        draft.touch(0o600 if private else 0o666)
        with draft.open("wb") as file:
            file.write(data)
            if sync:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
