"""Changing a policy, with nothing invalid ever stored and no other edit overwritten."""

import asyncio
import getpass
import json
import random
import re
import socket
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

import yaml

from cragway.config import history
from cragway.config.centre import InForce, resolve, version_of
from cragway.config.errors import ConfigurationError, InvalidInputError
from cragway.config.files import decode, naming, parse_yaml
from cragway.config.history import MAX_POLICY_BYTES, Revision, revisions, text_of
from cragway.config.names import check_name
from cragway.config.policy import RETRIEVING, Layer, as_layer, checked, flatten, nest
from cragway.config.source import DEFAULTS_KEY, HISTORY, Entry, Source, is_policy

TEXT_KEYS = ("abstain_message", "judge.criteria")
ATTEMPTS = 20
# Each edit of a knowledge base's policy changes this key, and an edit of the defaults expects it
# unchanged. Or two edits that are each valid could be stored together, and make an invalid policy.
LAST_EDIT = f"{HISTORY}kb"
CHANGE_CHARS = 300  # Of each line in the history, which also keeps the whole text.


class ConflictError(ConfigurationError):
    """Someone else changed the policy first."""

    code = "conflict"


@dataclass(frozen=True)
class Edit:
    version: str
    changes: list[str]
    """Of the values in force, as in `thresholds.correct: 0.7 -> 0.8`."""
    masked: list[str]
    """Each override that keeps a value that was set from taking effect."""


def policy_key(kb: str) -> str:
    return DEFAULTS_KEY if kb == DEFAULTS_KEY else f"kb/{check_name(kb)}"


def operator() -> str:
    try:
        return f"{getpass.getuser()}@{socket.gethostname()}"
    except (KeyError, OSError):  # A container's user often has no name.
        return socket.gethostname()


def parse_assignments(assignments: Sequence[str]) -> Layer:
    changes: Layer = {}
    for assignment in assignments:
        path, equals, text = assignment.partition("=")
        if not equals:
            raise InvalidInputError(
                f"{assignment!r} is not KEY=VALUE, as in thresholds.correct=0.8"
            )
        with naming(path):
            # YAML reads [机密，工资] as one term, which would block neither word.
            if path not in TEXT_KEYS and re.match(r"""\[[^"']*[，、]""", text):
                raise InvalidInputError("separate items with an ASCII comma, or put each in quotes")
            changes |= flatten({path: text if path in TEXT_KEYS and text else parse_yaml(text)})
    assigned(changes)
    return changes


def assigned(changes: Layer) -> Layer:
    """What the changes set, as against remove."""
    return checked({path: value for path, value in changes.items() if value is not None})


def untouched(layer: Layer, changes: Layer) -> Layer:
    """What the changes neither set nor remove."""
    removed = [path for path, value in changes.items() if value is None]
    # Any stored key can be removed, so that a typo can. Other names must be real ones.
    checked({p: None for p in removed if not any(f"{k}.".startswith(f"{p}.") for k in layer)})
    given = [*assigned(changes), *removed]
    return {p: value for p, value in layer.items() if not any(_overlap(p, g) for g in given)}


def preview(source: Source, kb: str, text: str | None) -> Edit:
    """What storing `text` would change in the current version. Raises if it may not be stored."""
    key, entries = policy_key(kb), source.entries()
    proposed = {name: entry for name, entry in entries.items() if name != key}
    if text is not None:
        proposed[key] = Entry(_encoded(text), "")
    after = dict(flatten(resolve(proposed, key, source).policy.model_dump()))
    for name in _heirs(entries, key):
        if _valid(entries, name, source):  # One that is broken anyway does not block the edit.
            resolve(proposed, name, source)
    if found := _valid(entries, key, source):
        before = dict(flatten(found.policy.model_dump()))
        changes = [
            f"{path}: {_json(before[path])} -> {_json(value)}"
            for path, value in after.items()
            if before[path] != value
        ]
    else:
        changes = ["replaces an invalid policy"]
    return Edit(version_of(entries, key), changes, [])


async def set_values(
    source: Source, kb: str, changes: Layer, who: str = "", if_version: str | None = None
) -> Edit:
    """A value of None removes the key or section, which then inherits again."""
    key = policy_key(kb)
    values = assigned(changes)
    _encoded(repr(changes))  # Writing YAML is slow, so too much is refused first.

    def changed() -> str:
        stored = source.read(key)
        layer = untouched(_stored_layer(source, kb, stored), changes)
        for path, value in layer.items():
            try:
                checked({path: value})
            except InvalidInputError as error:
                raise InvalidInputError(
                    f"{source.place(key)}: {error} (to remove it, add `{path}=` to `policy set`)"
                ) from None
        tree = nest({"format": 1} | checked(layer) | values)
        if stored and stored.data.lstrip(b"\xef\xbb\xbf{ \t\r\n").startswith(b'"'):  # It is JSON.
            return json.dumps(tree, ensure_ascii=False, indent=2, default=str) + "\n"
        return yaml.safe_dump(tree, allow_unicode=True, sort_keys=False)

    edit = await _store(source, kb, changed, "set", who, if_version, merges=True)
    return Edit(edit.version, edit.changes, list(_masks(source, key, values)))


async def apply_text(
    source: Source, kb: str, text: str | None, who: str = "", if_version: str | None = None
) -> Edit:
    """Replace the whole policy. None deletes it."""
    return await _store(source, kb, lambda: text, "apply", who, if_version)


async def roll_back(
    source: Source, kb: str, number: int | None = None, who: str = "", if_version: str | None = None
) -> Edit:
    await source.refresh()
    if_version = if_version or version_of(source.entries(), policy_key(kb))
    target = revision(source, kb, number)
    action = f"rollback to {target.number}"
    return await _store(source, kb, lambda: target.text, action, who, if_version)


def revision(source: Source, kb: str, number: int | None) -> Revision:
    """Without a number, the latest one that is valid and differs from what is stored."""
    known = revisions(source, policy_key(kb))
    for found in reversed(known):
        if found.number == number:
            return found
        if number is None and found.text != known[-1].text:
            with suppress(InvalidInputError):
                preview(source, kb, found.text)
                return found
    wanted = "earlier valid revision" if number is None else f"revision {number}"
    raise InvalidInputError(f"{kb} has no {wanted}; `cragway policy history {kb}` shows them")


async def _store(
    source: Source,
    kb: str,
    make: Callable[[], str | None],
    action: str,
    who: str,
    if_version: str | None,
    merges: bool = False,
) -> Edit:
    """An edit that `merges` is made again on top of one that got in first."""
    key = policy_key(kb)
    for attempt in range(ATTEMPTS):
        await source.refresh()
        # Read before anything is built on them, so that a change from here on fails the write.
        other = LAST_EDIT if key == DEFAULTS_KEY else DEFAULTS_KEY
        expected = {name: source.read(name) for name in (key, HISTORY + key, other)}
        if (stored := expected[key]) and stored.fault:
            raise ConfigurationError(stored.fault)
        if if_version not in (None, version := version_of(source.entries(), key)):
            break
        if not merges:
            if_version = version
        text = make()
        edit = preview(source, kb, text)
        if text == text_of(stored):
            return edit
        past = revisions(source, key)
        new = Revision(
            number=past[-1].number + 1,
            action=action,
            who=who or operator(),
            when=datetime.now(UTC).replace(microsecond=0),
            changes=[line[:CHANGE_CHARS] for line in edit.changes],
            text=text,
        )
        data = None if text is None else _encoded(text)
        writes = {key: data, HISTORY + key: history.encode([*past, new])}
        if key != DEFAULTS_KEY:  # Last, as files are written in turn.
            writes[LAST_EDIT] = json.dumps([key, new.number]).encode()
        if await source.write_all(writes, expected):
            return Edit(version_of(source.entries(), key), edit.changes, [])
        await asyncio.sleep(random.uniform(0, 0.02 * attempt))
    raise ConflictError(
        f"someone else changed the policy of {kb}, now at version "
        f"{version_of(source.entries(), key)}; nothing was written, so look again and retry"
    )


def _stored_layer(source: Source, kb: str, stored: Entry | None) -> Layer:
    try:
        return as_layer(parse_yaml(decode(stored.data))) if stored else {}
    except InvalidInputError as error:
        raise InvalidInputError(
            f"{source.place(policy_key(kb))}: {error} (replace it with "
            f"`cragway policy apply {kb} FILE` or `cragway policy rollback {kb}`)"
        ) from None


def _masks(source: Source, key: str, values: Layer) -> Iterator[str]:
    entries = source.entries()
    for name in (key, *_heirs(entries, key)):
        if not (found := _valid(entries, name, source)):
            continue
        in_force = dict(flatten(found.policy.model_dump()))
        for path in values:
            if found.origins[path] != key:
                yield f"{path} is overridden in {name}"
            for inner in (f"routes.{route}.{path}" for route in RETRIEVING):
                if in_force.get(inner) is not None and found.origins[inner] == name:
                    yield f"{path} is overridden by {inner} in {name}"


def _heirs(entries: Mapping[str, Entry], key: str) -> list[str]:
    return sorted(k for k in entries if is_policy(k) and k != key) if key == DEFAULTS_KEY else []


def _valid(entries: Mapping[str, Entry], key: str, source: Source) -> InForce | None:
    try:
        return resolve(entries, key, source)
    except InvalidInputError:
        return None


def _overlap(one: str, other: str) -> bool:
    return f"{one}.".startswith(f"{other}.") or other.startswith(f"{one}.")


def _encoded(text: str) -> bytes:
    data = text.encode(errors="surrogatepass")  # `decode` then refuses it, with a reason.
    if len(data) > MAX_POLICY_BYTES:
        raise InvalidInputError(
            f"the policy is {len(data):,} bytes; the limit is {MAX_POLICY_BYTES:,}"
        )
    return data


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
