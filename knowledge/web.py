"""Web search. Results are the providers' own snippets: no result page is ever fetched."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from pydantic import BaseModel, TypeAdapter

from cragway.config.errors import ConfigurationError, OutageError
from cragway.config.settings import WebSettings
from cragway.models.remote import Service

RESULTS = 10
QUERY_CHARS = 399  # Tavily's limit; the others have none as low.


@dataclass(frozen=True)
class WebResult:
    url: str
    title: str
    text: str


class WebSearch(Protocol):
    async def search(self, query: str, domains: Sequence[str]) -> list[WebResult]:
        """`domains` is a hint for providers that take one. A failure is an `OutageError`."""


class _Hit(BaseModel):
    url: str = ""
    title: str | None = None
    content: str | None = None


class _Hits(BaseModel):
    results: list[_Hit]
    unresponsive_engines: list[Any] = []

    def found(self) -> list[WebResult]:
        return [WebResult(hit.url, hit.title or "", hit.content or "") for hit in self.results]


class _BochaPage(BaseModel):
    url: str
    name: str | None = None
    snippet: str | None = None
    summary: str | None = None


class _BochaPages(BaseModel):
    value: list[_BochaPage] | None = None


class _BochaData(BaseModel):
    webPages: _BochaPages | None = None


class _BochaReply(BaseModel):
    code: int  # A string in errors, which pydantic converts.
    data: _BochaData | None = None


_HITS, _BOCHA = TypeAdapter(_Hits), TypeAdapter(_BochaReply)


@dataclass(frozen=True)
class Searxng:
    url: str
    service: Service

    async def search(self, query: str, domains: Sequence[str]) -> list[WebResult]:
        # A word that starts so picks an engine, a language, a time-out or a redirect.
        text = re.sub(r"(?<!\S)[!?:<]+", "", query)
        parameters = {"q": text, "format": "json"}
        reply = await self.service.call("GET", f"{self.url}/search", _HITS, params=parameters)
        if not reply.results and reply.unresponsive_engines:  # Reported with HTTP 200.
            raise OutageError("SearXNG's engines did not respond")
        return reply.found()


@dataclass(frozen=True)
class Tavily:
    url: str
    service: Service

    async def search(self, query: str, domains: Sequence[str]) -> list[WebResult]:
        body = {"query": query[:QUERY_CHARS], "max_results": RESULTS, "include_domains": [*domains]}
        return (await self.service.call("POST", f"{self.url}/search", _HITS, json=body)).found()


@dataclass(frozen=True)
class Bocha:
    url: str
    service: Service

    async def search(self, query: str, domains: Sequence[str]) -> list[WebResult]:
        body = {"query": query, "count": RESULTS, "summary": True, "freshness": "noLimit"}
        reply = await self.service.call("POST", f"{self.url}/v1/web-search", _BOCHA, json=body)
        if reply.code != 200:
            raise OutageError(f"Bocha answered with code {reply.code}")
        pages = reply.data and reply.data.webPages and reply.data.webPages.value
        return [WebResult(p.url, p.name or "", p.summary or p.snippet or "") for p in pages or []]


def web_search(settings: WebSettings, service: Service) -> WebSearch:
    if settings.provider == "searxng":
        if not settings.url:
            raise ConfigurationError("SearXNG needs CRAGWAY_WEB__URL")
        return Searxng(settings.url, service)
    if not settings.api_key:
        raise ConfigurationError(f"{settings.provider} needs CRAGWAY_WEB__API_KEY")
    if settings.provider == "tavily":
        return Tavily(settings.url or "https://api.tavily.com", service)
    return Bocha(settings.url or "https://api.bochaai.com", service)
