"""The few Consul calls that Cragway makes, with their failures in Cragway's words."""

import asyncio
import base64
import json
import re
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import aiohttp
from consul.aio import Consul
from consul.base import Response
from consul.callback import CB
from consul.exceptions import ACLPermissionDenied, ConsulException

from cragway.config.errors import ConfigurationError, OutageError
from cragway.config.settings import ConsulSettings
from cragway.config.source import Entry, Expected, Writes

TIMEOUT = 5
WAIT = 10  # A change of rights wakes no blocking query, so this is how long one can go unseen.
CONNECTIONS = 8  # Well under the 200 that an agent allows one address.


@dataclass(frozen=True)
class Row:
    entry: Entry
    created: int


def address_of(settings: ConsulSettings) -> str:
    """Without any password that the URL holds."""
    return re.sub(r"//[^/]*@", "//", settings.url)


def prefix_of(settings: ConsulSettings) -> str:
    """With its slash, or `cragway` would also match `cragway-staging/`."""
    if not (prefix := settings.prefix.strip("/")):
        raise ConfigurationError("CRAGWAY_CONSUL__PREFIX is empty; name a folder, such as cragway")
    return f"{prefix}/"


class ConsulApi:
    """Keys are relative to the prefix. Reads go to the leader, as a follower may lag behind a
    revocation; the snapshot covers the time without one. Make it inside the event loop."""

    def __init__(self, settings: ConsulSettings) -> None:
        self._address, self._prefix = address_of(settings), prefix_of(settings)
        if settings.client_key and not settings.client_cert:
            raise ConfigurationError("CRAGWAY_CONSUL__CLIENT_KEY needs CRAGWAY_CONSUL__CLIENT_CERT")
        try:
            with warnings.catch_warnings():  # py-consul passes aiohttp arguments that it dislikes.
                warnings.simplefilter("ignore", DeprecationWarning)
                self._client = Consul(
                    host="unused",
                    verify=str(settings.ca_cert) if settings.ca_cert else True,
                    cert=settings.client_cert and (settings.client_cert, settings.client_key),
                    connections_limit=CONNECTIONS,
                    connections_timeout=TIMEOUT,
                )
        except OSError as error:
            raise ConfigurationError(
                f"cannot load CRAGWAY_CONSUL__CA_CERT, __CLIENT_CERT or __CLIENT_KEY: {error}"
            ) from None
        # Its constructor takes no URL, and lets CONSUL_HTTP_TOKEN outrank the token it is given.
        self._client.http.base_uri = settings.url
        self._client.token = settings.token.get_secret_value().strip() if settings.token else None

    async def close(self) -> None:
        await self._client.close()

    async def wait(self, index: int | None) -> int:
        """Until something may have changed since `index`. The index to wait on next."""
        with self._explained():
            new, _ = await self._client.kv.get(
                self._prefix, index, wait=f"{WAIT}s", keys=True, connections_timeout=WAIT + TIMEOUT
            )
            return max(int(new), 1)

    async def rows(self) -> tuple[int, dict[str, Row]]:
        """Keys that the token may not read are left out in silence: see `check_readable`."""

        def parse(response: Response) -> Any:
            if response.headers.get("X-Consul-Results-Filtered-By-ACLs") == "true":  # From 1.11.
                raise ACLPermissionDenied("some keys are hidden from it")
            return CB.json(index=True, decode="Value")(response)

        with self._explained():
            index, found = await self._client.http.get(
                parse, f"/v1/kv/{self._prefix}", [("recurse", "1")], self._client.prepare_headers()
            )
            return int(index), {
                row["Key"].removeprefix(self._prefix): Row(
                    Entry(row["Value"] or b"", str(row["ModifyIndex"])), row["CreateIndex"]
                )
                for row in found or ()
                if not row["Key"].endswith("/")
            }

    async def check_readable(self, keys: Collection[str]) -> None:
        """Unlike a listing, reading one key tells a denied one from an absent one."""
        reads = (self._client.kv.get(self._prefix + key) for key in keys)
        with self._explained():
            for reply in await asyncio.gather(*reads, return_exceptions=True):
                if isinstance(reply, BaseException):
                    raise reply

    async def transact(self, writes: Writes, expected: Expected) -> str:
        """All or nothing. Why Consul refused, or nothing if it did not."""
        operations: list[dict[str, Any]] = []
        for key, entry in expected.items():
            check = (
                {"Verb": "check-index", "Index": int(entry.version)}
                if entry
                else {"Verb": "check-not-exists"}
            )
            operations.append(check | {"Key": self._prefix + key})
        for key, data in writes.items():
            change = (
                {"Verb": "delete"}
                if data is None
                else {"Verb": "set", "Value": base64.b64encode(data).decode()}
            )
            operations.append(change | {"Key": self._prefix + key})

        def refusal(response: Response) -> str:
            if response.code == 409:  # A failed check, or a token that may not write.
                return str(json.loads(response.body)["Errors"][0]["What"])
            CB.json(allow_404=False)(response)
            return ""

        body = json.dumps([{"KV": operation} for operation in operations])
        with self._explained():  # Not `txn.put`, which sends no token.
            headers = self._client.prepare_headers()
            return str(await self._client.http.put(refusal, "/v1/txn", None, body, headers))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except ACLPermissionDenied:
            # Consul's own words may name a key, and so a knowledge base.
            raise OutageError(
                f"Consul at {self._address} denies the token; set CRAGWAY_CONSUL__TOKEN to one "
                f"that may read all of {self._prefix}"
            ) from None
        except (ConsulException, aiohttp.ClientError, OSError, ValueError, KeyError) as error:
            cause = "no answer in time" if isinstance(error, TimeoutError) else str(error)
            cause = " ".join(re.sub(r"//[^/\s]*@", "//", cause).split())[:200]
            raise OutageError(
                f"Consul at {self._address} failed ({cause}); check that it is running and has a "
                "leader, and check CRAGWAY_CONSUL__URL and the certificates"
            ) from None
