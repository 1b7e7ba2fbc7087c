"""The configuration in force: parsed, merged, and safe against a broken edit."""

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from weakref import WeakSet

from opentelemetry.metrics import CallbackOptions, Observation

from cragway.config.errors import ConfigurationError, InvalidInputError
from cragway.config.files import decode, naming
from cragway.config.policy import Policy, Web, merge, parse_layer
from cragway.config.source import DEFAULTS_KEY as DEFAULTS_KEY
from cragway.config.source import Entry, Source, is_policy
from cragway.config.state import State
from cragway.config.tracing import meter

log = logging.getLogger(__name__)

# A command that fails on a policy says why itself, and is gone before it would be logged too.
SETTLING_SECONDS = 2

Layers = dict[str, Entry]
"""The stored entries that one policy is merged from, lowest first."""


@dataclass(frozen=True)
class InForce:
    policy: Policy
    version: str
    origins: Mapping[str, str]
    error: str = ""
    """Why the stored policy is not the one in force."""


@dataclass(frozen=True)
class Snapshot:
    """What one request sees from start to finish."""

    entries: Mapping[str, Entry]
    policies: Mapping[str, InForce | str]
    """By key. A string says why there is no usable policy."""

    def found(self, kb: str | None) -> InForce | str:
        return self.policies.get(f"kb/{kb}" if kb else DEFAULTS_KEY) or self.policies[DEFAULTS_KEY]

    def policy(self, kb: str | None) -> InForce:
        found = self.found(kb)
        if isinstance(found, str):
            raise ConfigurationError(f"invalid policy in {found}")
        return found

    def errors(self) -> dict[str, str]:
        """By key, for each policy that is invalid as stored."""
        each = {k: p if isinstance(p, str) else p.error for k, p in self.policies.items()}
        return {key: error for key, error in each.items() if error}

    def under(self, folder: str) -> dict[str, Entry]:
        prefix = f"{folder}/"
        return {k.removeprefix(prefix): e for k, e in self.entries.items() if k.startswith(prefix)}


def layers_of(entries: Mapping[str, Entry], key: str) -> Layers:
    return {name: entries[name] for name in (DEFAULTS_KEY, key) if name in entries}


def version_of(entries: Mapping[str, Entry], key: str) -> str:
    return "+".join(entry.version for entry in layers_of(entries, key).values()) or "0"


def resolve(entries: Mapping[str, Entry], key: str, source: Source) -> InForce:
    """The policy that `key` gives over the defaults. Raises `InvalidInputError`."""
    layers = []
    policy, origins = merge([])
    for name, entry in layers_of(entries, key).items():
        with naming(source.place(name)):
            if entry.fault:
                raise InvalidInputError(entry.fault)
            layers.append((name, parse_layer(decode(entry.data))))
            policy, origins = merge(layers)
    return InForce(policy, version_of(entries, key), origins)


class _LastGood(State):
    policies: dict[str, Layers]


class Centre:
    def __init__(self, source: Source, *, quiet: bool = False) -> None:
        """A `quiet` one logs no invalid policy."""
        self.source = source
        self.latest: Snapshot | None = None
        self._quiet = quiet
        self._born = time.monotonic()
        self._logged: set[str] = set()
        self._file = source.state / "last-good.json" if source.state else None
        saved = _LastGood.load(self._file) if self._file else None
        self._saved = self._good = saved.policies if saved else {}
        source.listeners.append(self._follow)
        _centres.add(self)

    def snapshot(self) -> Snapshot:
        entries = self.source.entries()
        if self.latest is None or self.latest.entries != entries:
            good: dict[str, Layers] = {}
            keys = dict.fromkeys([DEFAULTS_KEY, *filter(is_policy, entries)])
            policies = {key: self._in_force(entries, key, good) for key in keys}
            self.latest, self._good = Snapshot(entries, policies), good
            self._save(self.latest)
            self._report(self.latest)
        return self.latest

    def _follow(self) -> None:
        self._report(self.snapshot())

    def _in_force(
        self, entries: Mapping[str, Entry], key: str, good: dict[str, Layers]
    ) -> InForce | str:
        """Notes in `good` what the policy was made from."""
        stored = layers_of(entries, key)
        known = self.latest.policies if self.latest else {}
        before = known.get(key, known.get(DEFAULTS_KEY))
        try:
            same = self._good.get(key) == stored
            if not (same and isinstance(before, InForce) and not before.error):
                before = resolve(stored, key, self.source)
            good[key] = stored
            return before
        except InvalidInputError as error:
            problem = str(error)
        if (last := self._good.get(key)) is None:
            if not isinstance(before, InForce):
                return problem
            last = self._good[DEFAULTS_KEY]  # It had no policy of its own until this edit.
        # Only the broken layer is held back, so that edits to the other still take effect.
        for broken in ([DEFAULTS_KEY], [key], [DEFAULTS_KEY, key]):
            layers = {name: entry for name, entry in stored.items() if name not in broken}
            layers |= {name: entry for name, entry in last.items() if name in broken}
            with suppress(InvalidInputError):
                found = resolve(layers, key, self.source)
                good[key] = layers
                # The broken edit may have been meant to turn the web off.
                policy = found.policy.model_copy(update={"web": Web()})
                return replace(found, policy=policy, error=problem)
        return problem

    def _save(self, snapshot: Snapshot) -> None:
        errors = snapshot.errors()
        # The built-in values are not worth remembering: a first policy with a typo is refused.
        kept = {key: layers for key, layers in self._good.items() if layers or key in errors}
        if self._file and (kept != self._saved or (kept and errors)):
            # Waiting for the disk holds up requests, so only when this is the one good copy.
            _LastGood(policies=kept).save(self._file, sync=bool(errors))
            self._saved = kept

    def _report(self, snapshot: Snapshot) -> None:
        errors = {} if self._quiet else snapshot.errors()
        self._logged &= set(errors.values())
        for key, error in errors.items():
            if error in self._logged:
                continue
            if isinstance(snapshot.policies[key], InForce):
                log.error("Invalid policy in %s (the last good one stays, with the web off)", error)
            elif time.monotonic() - self._born > SETTLING_SECONDS:
                log.error("Invalid policy in %s (there is no good one to use)", error)
            else:
                continue
            self._logged.add(error)


_centres: WeakSet[Centre] = WeakSet()


def _running() -> list[Centre]:
    return [centre for centre in list(_centres) if centre.source.age() is not None]


def _age(options: CallbackOptions) -> Iterator[Observation]:
    if centres := _running():
        yield Observation(max(centre.source.age() or 0 for centre in centres))


def _alert(options: CallbackOptions) -> Iterator[Observation]:
    if centres := _running():
        yield Observation(int(any(centre.source.problem() for centre in centres)))


def _invalid(options: CallbackOptions) -> Iterator[Observation]:
    snapshots = [centre.latest for centre in _running() if centre.latest]
    invalid = {key for snapshot in snapshots for key in snapshot.errors()}
    for key in {key for snapshot in snapshots for key in snapshot.policies}:
        yield Observation(int(key in invalid), {"kb": key.removeprefix("kb/")})


meter.create_observable_gauge(
    "cragway.policy.age", [_age], "s", "Time since the policy source was confirmed current"
)
meter.create_observable_gauge(
    "cragway.policy.invalid", [_invalid], description="1 while a stored policy is invalid"
)
meter.create_observable_gauge(
    "cragway.policy.source.alert",
    [_alert],
    description="1 while Consul is unreachable, emptied or denies the token",
)
