"""Each vendor's own client, behind one method. Only the one that is needed is imported."""

import logging
import ssl
from typing import Any, Protocol

import httpx2

from cragway.knowledge.vectors import Json

RETRIES = 1  # Enough for a kept-alive connection that the other side has closed.
SOCKETS = 32


class Client(Protocol):
    async def send(
        self, method: str, path: str, params: Json, body: str | None, kind: str, seconds: float
    ) -> tuple[int, Any]:
        """The status and the parsed body. Raises `ConnectionError` if there is no reply."""

    async def close(self) -> None: ...


class ElasticsearchClient:
    def __init__(self, url: httpx2.URL, headers: dict[str, str], tls: ssl.SSLContext) -> None:
        from elasticsearch import AsyncElasticsearch

        secure: Json = {"ssl_context": tls} if url.scheme == "https" else {}
        self._client = AsyncElasticsearch(
            [_address(url) | {"scheme": url.scheme, "path_prefix": url.path.rstrip("/")}],
            headers=headers,
            max_retries=RETRIES,
            connections_per_node=SOCKETS,
            **secure,
        )

    async def send(
        self, method: str, path: str, params: Json, body: str | None, kind: str, seconds: float
    ) -> tuple[int, Any]:
        from elasticsearch import ApiError, TransportError

        headers = {"accept": "application/json"} | ({"content-type": kind} if body else {})
        try:
            reply = await self._client.options(request_timeout=seconds).perform_request(
                method, path, params=params, headers=headers, body=body
            )
        except ApiError as error:
            return error.status_code if error.status_code >= 300 else 502, error.body
        except TransportError as error:
            raise ConnectionError(type(error).__name__) from error
        return 200, reply.body

    async def close(self) -> None:
        await self._client.close()


class OpenSearchClient:
    def __init__(self, url: httpx2.URL, headers: dict[str, str], tls: ssl.SSLContext) -> None:
        from opensearchpy import AsyncOpenSearch

        # It logs a traceback for each failure, and those are reported as errors anyway.
        logging.getLogger("opensearch").setLevel(logging.ERROR)
        self._client = AsyncOpenSearch(
            [_address(url) | {"use_ssl": url.scheme == "https", "url_prefix": url.path.strip("/")}],
            headers=headers,
            max_retries=RETRIES,
            maxsize=SOCKETS,
            ssl_context=tls,
        )

    async def send(
        self, method: str, path: str, params: Json, body: str | None, kind: str, seconds: float
    ) -> tuple[int, Any]:
        from opensearchpy import OpenSearchException, TransportError

        try:
            return 200, await self._client.transport.perform_request(
                method,
                path,
                params=params | {"request_timeout": seconds},
                headers={"content-type": kind},
                body=body.encode() if body else None,
            )
        except OpenSearchException as error:
            if isinstance(error, TransportError) and isinstance(error.status_code, int):
                return error.status_code, error.info
            raise ConnectionError(type(error).__name__) from error

    async def close(self) -> None:
        await self._client.close()


def _address(url: httpx2.URL) -> Json:
    return {"host": url.host, "port": url.port or (443 if url.scheme == "https" else 80)}
