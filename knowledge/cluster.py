"""One Elasticsearch or OpenSearch cluster. No reply leaves here unless it is complete."""

import asyncio
import base64
import json
import ssl
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from importlib import import_module
from typing import Any
from urllib.parse import quote

import httpx2

from cragway.config.errors import ConfigurationError, CragwayError, OutageError
from cragway.config.settings import Connection
from cragway.config.turns import aside
from cragway.knowledge.clients import Client, ElasticsearchClient, OpenSearchClient
from cragway.knowledge.vectors import Json

PAGE = 1000
BULK_BYTES = 4_000_000  # The smallest hosted clusters refuse requests over 10 MB.
BULK_PAUSES = (0.2, 1, 4)  # Seconds before each retry of the items that met a full queue.
WRITE_PATIENCE = 6  # A write may take this many times the connection's timeout.

Action = tuple[Json, ...]
"""A bulk item: its command, then its document if it has one."""


class MissingIndexError(ConfigurationError):
    """The cluster is up, and has no such index."""


class IndexExistsError(OutageError):
    """Another writer created it first."""


def _authorization(connection: Connection, url: httpx2.URL) -> dict[str, str]:
    if connection.api_key:
        return {"authorization": f"ApiKey {connection.api_key.get_secret_value().strip()}"}
    if user := connection.username or url.username:
        password = connection.password.get_secret_value() if connection.password else url.password
        pair = base64.b64encode(f"{user}:{password}".encode()).decode()
        return {"authorization": f"Basic {pair}"}
    return {}


def _lines(values: Sequence[Json]) -> str:
    return "".join(json.dumps(value, separators=(",", ":")) + "\n" for value in values)


def _chunks(items: Mapping[int, str]) -> Iterator[dict[int, str]]:
    chunk: dict[int, str] = {}
    size = 0
    for number, item in items.items():
        if chunk and size + len(item) > BULK_BYTES:
            yield chunk
            chunk, size = {}, 0
        chunk[number] = item
        size += len(item)
    if chunk:
        yield chunk


class Cluster:
    """Connects when first used. Errors name the connection, never its address or a query."""

    def __init__(self, name: str, connection: Connection) -> None:
        self.name = name
        self._connection = connection
        self._client: Client | None = None
        self._connecting = asyncio.Lock()

    async def close(self) -> None:
        if self._client:
            await self._client.close()

    async def vector_kind(self) -> str:
        """The best of `VECTORS` that this cluster has."""
        if isinstance(await self._connected(), ElasticsearchClient):
            return "dense_vector"
        plugins = await self.call("GET", "_cat", "plugins", format="json")
        return "knn_vector" if "opensearch-knn" in (p["component"] for p in plugins) else "script"

    async def call(
        self, method: str, *path: str, body: Json | str | None = None, **params: str
    ) -> Any:
        """A `body` that is a string is JSON Lines."""
        client = await self._connected()
        target = "".join(f"/{quote(part, safe='*')}" for part in path)
        kind = "application/x-ndjson" if isinstance(body, str) else "application/json"
        text = json.dumps(body) if isinstance(body, dict) else body
        writes = method in ("PUT", "DELETE") or path[-1] == "_bulk"
        timeout = self._connection.timeout * (WRITE_PATIENCE if writes else 1)
        try:
            async with aside():
                status, reply = await client.send(method, target, params, text, kind, timeout)
        except (ConnectionError, RecursionError) as error:  # The latter from JSON nested too deep.
            raise self.outage(f"did not answer ({error})") from error
        if status != 200 or not isinstance(reply, dict | list):
            raise self._failure(status, reply, path[0])
        return reply

    async def search(self, index: str, *bodies: Json) -> list[Json]:
        """`_msearch` answers 200 whatever became of its items, and they do for lost shards."""
        lines = _lines([line for body in bodies for line in ({}, body)])
        replies = self._each(
            await self.call("POST", index, "_msearch", body=lines), "responses", len(bodies)
        )
        for reply in replies:
            if "hits" not in reply:
                raise self._failure(reply.get("status", 500), reply, index)
            shards = reply["_shards"]
            if reply["timed_out"] or shards["failed"] or shards["successful"] < shards["total"]:
                raise self.outage(f"searched only part of the index {index}")
        return replies

    async def scan(self, index: str, query: Json, source: list[str]) -> AsyncIterator[Json]:
        """Every match, in an index whose records have a unique `key`."""
        wanted = {"includes": source} if source else False
        body = {"query": query, "_source": wanted, "size": PAGE, "sort": ["key"]}
        while True:
            hits = (await self.search(index, body))[0]["hits"]["hits"]
            for hit in hits:
                yield hit
            if len(hits) < PAGE:
                return
            body["search_after"] = hits[-1]["sort"]

    async def get(self, index: str, keys: Sequence[str], source: str) -> dict[str, Json]:
        """The records that exist, as they are now, whether or not a search would see them yet."""
        if not keys:
            return {}
        reply = await self.call("POST", index, "_mget", body={"ids": keys}, _source_includes=source)
        records = self._each(reply, "docs", len(keys))
        for record in records:
            if "error" in record:
                raise self._failure(500, record, index)
        return {record["_id"]: record for record in records if record["found"]}

    async def bulk(self, index: str, actions: Sequence[Action]) -> dict[int, str]:
        """Why each failed action failed, by its place. Searches then see the others."""
        waiting = await asyncio.to_thread(lambda: dict(enumerate(map(_lines, actions))))
        failed: dict[int, Json] = {}
        for pause in (0, *BULK_PAUSES):
            await asyncio.sleep(pause if waiting else 0)
            for chunk in _chunks(waiting):
                body = "".join(chunk.values())
                reply = await self.call("POST", index, "_bulk", body=body, refresh="true")
                for number, item in zip(chunk, self._each(reply, "items", len(chunk)), strict=True):
                    [outcome] = item.values()
                    failed.pop(number, None)
                    if "error" in outcome:
                        failed[number] = outcome
            waiting = {n: waiting[n] for n, outcome in failed.items() if outcome["status"] == 429}
        return {number: _cause(outcome) for number, outcome in failed.items()}

    def outage(self, what: str) -> OutageError:
        return OutageError(f"the cluster of the connection {self.name!r} {what}")

    def _each(self, reply: Any, key: str, expected: int) -> list[Json]:
        items: list[Json] = reply.get(key, []) if isinstance(reply, dict) else []
        if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
            raise self.outage(f"sent {key} that are not in its API's form")
        if len(items) != expected:
            raise self.outage(f"sent {len(items)} {key} where {expected} were due")
        return items

    def _failure(self, status: int, reply: Any, index: str) -> CragwayError:
        cause = _cause(reply)
        if cause == "index_not_found_exception":
            return MissingIndexError(f"the connection {self.name!r} has no index {index}")
        if cause == "resource_already_exists_exception":
            return IndexExistsError(f"the index {index} was created just now")
        if status in (401, 403) and cause != "cluster_block_exception":
            return ConfigurationError(
                f"the cluster of the connection {self.name!r} answered {status}; "
                "check its credentials and their privileges"
            )
        return self.outage(f"answered {status}: {cause}")

    async def _connected(self) -> Client:
        if self._client:
            return self._client
        # Outside the lock, so that callers do not queue up for a dead cluster's timeouts.
        url, tls = await asyncio.to_thread(self._endpoint)
        headers = _authorization(self._connection, url)
        opensearch = await self._is_opensearch(url, headers, tls)
        async with self._connecting:
            if not self._client:
                # Either takes about a second to import.
                module = "opensearchpy" if opensearch else "elasticsearch"
                await asyncio.to_thread(import_module, module)
                self._client = (OpenSearchClient if opensearch else ElasticsearchClient)(
                    url, headers, tls
                )
            return self._client

    def _endpoint(self) -> tuple[httpx2.URL, ssl.SSLContext]:
        try:
            tls = ssl.create_default_context(cafile=self._connection.ca_certs)
            return httpx2.URL(self._connection.url), tls
        except (OSError, httpx2.InvalidURL) as error:
            setting = "ca_certs" if isinstance(error, OSError) else "url"
            raise ConfigurationError(
                f"the {setting} of the connection {self.name!r} cannot be read"
            ) from error

    async def _is_opensearch(
        self, url: httpx2.URL, headers: dict[str, str], tls: ssl.SSLContext
    ) -> bool:
        """Asked with neither vendor's client, as each is only meant for its own server."""
        try:
            async with (
                httpx2.AsyncClient(verify=tls, trust_env=False, timeout=None) as http,
                asyncio.timeout(self._connection.timeout),  # The client's own is for each read.
            ):
                reply = await http.get(url.copy_with(userinfo=b""), headers=headers)
        except (httpx2.HTTPError, TimeoutError) as error:
            detail = f": {error}" if isinstance(error, httpx2.ConnectError) else ""
            raise self.outage(f"did not answer ({type(error).__name__}{detail})") from error
        if reply.status_code != 200:
            raise self._failure(reply.status_code, None, "")
        try:
            version = reply.json()["version"]
            opensearch = version.get("distribution") == "opensearch"
            number = tuple(map(int, version["number"].split(".")[:2]))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise self.outage("answered as neither Elasticsearch nor OpenSearch") from None
        if number < ((2, 4) if opensearch else (8, 4)):  # Each filters kNN as needed from then on.
            raise ConfigurationError(
                f"the connection {self.name!r} runs version {version['number']}; "
                "Cragway needs Elasticsearch 8.4 or OpenSearch 2.4, or later"
            )
        return bool(opensearch)


def _cause(reply: Any) -> str:
    """An error's type. Its reason is left out, as it may quote a question or a passage."""
    error = reply.get("error") if isinstance(reply, dict) else None
    if not isinstance(error, dict):
        return "no cause given"
    return str((error.get("root_cause") or [error])[0].get("type"))
