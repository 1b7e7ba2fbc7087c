"""Changing a policy, with nothing invalid ever stored and no other edit overwritten."""

from collections.abc import Sequence

import yaml

from cragway.config.centre import DEFAULTS_KEY, resolve
from cragway.config.errors import InvalidInputError
from cragway.config.files import decode, naming, parse_yaml
from cragway.config.names import check_name
from cragway.config.policy import Layer, checked, flatten, nest, parse_layer
from cragway.config.source import Entry, Source

TEXT_KEYS = ("abstain_message", "judge.criteria")


def policy_key(kb: str) -> str:
    return DEFAULTS_KEY if kb == DEFAULTS_KEY else f"kb/{check_name(kb)}"


def parse_assignments(assignments: Sequence[str]) -> Layer:
    changes: Layer = {}
    for assignment in assignments:
        path, equals, text = assignment.partition("=")
        if not equals:
            raise InvalidInputError(
                f"{assignment!r} is not KEY=VALUE, as in thresholds.correct=0.8"
            )
        with naming(path):
            changes |= flatten({path: text if path in TEXT_KEYS and text else parse_yaml(text)})
    return checked(changes)


async def set_values(source: Source, kb: str, changes: Layer) -> None:
    """A value of None removes the key, which then inherits again."""
    key = policy_key(kb)
    while True:
        entries = source.entries()
        with naming(source.place(key)):
            layer = parse_layer(decode(entries[key].data)) if key in entries else {}
        layer = {"format": 1} | {p: v for p, v in (layer | changes).items() if v is not None}
        data = yaml.safe_dump(nest(layer), allow_unicode=True, sort_keys=False).encode()
        affected = [k for k in entries if k.startswith("kb/")] if key == DEFAULTS_KEY else []
        for name in (key, *affected):
            resolve({**entries, key: Entry(data, "")}, name, source)
        if await source.write(key, data, entries.get(key)):
            return
