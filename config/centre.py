"""The configuration in force: parsed, merged, and safe against a broken edit."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace

from cragway.config.errors import ConfigurationError, InvalidInputError
from cragway.config.files import decode, naming
from cragway.config.policy import Policy, Web, merge, parse_layer
from cragway.config.source import Entry, Source

log = logging.getLogger(__name__)

DEFAULTS_KEY = "defaults"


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

    def under(self, folder: str) -> dict[str, Entry]:
        prefix = f"{folder}/"
        return {k.removeprefix(prefix): e for k, e in self.entries.items() if k.startswith(prefix)}


def resolve(entries: Mapping[str, Entry], key: str, source: Source) -> InForce:
    """The policy that `key` gives over the defaults. Raises `InvalidInputError`."""
    keys = [name for name in dict.fromkeys((DEFAULTS_KEY, key)) if name in entries]
    layers = []
    policy, origins = merge([])
    for name in keys:
        with naming(source.place(name)):
            layers.append((name, parse_layer(decode(entries[name].data))))
            policy, origins = merge(layers)
    return InForce(policy, "+".join(entries[name].version for name in keys) or "0", origins)


class Centre:
    def __init__(self, source: Source) -> None:
        self.source = source
        self._latest: Snapshot | None = None

    def snapshot(self) -> Snapshot:
        entries = self.source.entries()
        if self._latest is None or self._latest.entries != entries:
            keys = [DEFAULTS_KEY, *(key for key in entries if key.startswith("kb/"))]
            self._latest = Snapshot(entries, {key: self._in_force(entries, key) for key in keys})
        return self._latest

    def _in_force(self, entries: Mapping[str, Entry], key: str) -> InForce | str:
        try:
            return resolve(entries, key, self.source)
        except InvalidInputError as error:
            known = self._latest.policies if self._latest else {}
            last = known.get(key) or known.get(DEFAULTS_KEY)
            if not isinstance(last, InForce):
                return str(error)
            log.error("Invalid policy in %s. The last good one stays, with the web off.", error)
            # The broken edit may have been meant to turn the web off.
            policy = last.policy.model_copy(update={"web": Web()})
            return replace(last, policy=policy, error=str(error))
