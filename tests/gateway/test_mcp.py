from contextlib import asynccontextmanager

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from support import ANSWERABLE, UNANSWERABLE
from support.clients import bearer, new_key

LIST = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
ACCEPT = {"Accept": "application/json, text/event-stream"}

both_protocols = pytest.mark.parametrize("mode", ["auto", "legacy"])


@asynccontextmanager
async def connected(url, mode="auto", headers=None):
    async with (
        httpx2.AsyncClient(headers=headers, timeout=60) as http,
        Client(streamable_http_client(f"{url}/mcp", http_client=http), mode=mode) as client,
    ):
        yield client


@both_protocols
async def test_the_official_client_lists_and_calls_the_tools(url, mode):
    progress = []

    async def note(done, total, message):
        progress.append(message)

    async with connected(url, mode) as client:
        tools = (await client.list_tools()).tools
        names = await client.call_tool("list_knowledge_bases")
        answer = await client.call_tool("ask", {"question": ANSWERABLE}, progress_callback=note)
        found = await client.call_tool("retrieve", {"question": ANSWERABLE, "kb": "handbook"})
    assert [tool.name for tool in tools] == ["ask", "retrieve", "list_knowledge_bases"]
    assert all(tool.description and tool.annotations.read_only_hint for tool in tools)
    assert names.structured_content == {"result": ["handbook", "shouce"]}
    assert answer.content[0].text.startswith(answer.structured_content["answer"] + "\n\nSources:")
    assert progress[-1].endswith(": refine")
    assert "four days" in found.content[0].text
    assert found.structured_content["evidence"][0]["document"] == "time-off.md"


async def test_abstaining_is_no_error_and_bad_input_is(url):
    async with connected(url) as client:
        missing = await client.call_tool("retrieve", {"question": UNANSWERABLE, "kb": "handbook"})
        empty = await client.call_tool("ask", {"question": " "})
    assert not missing.is_error
    assert missing.content[0].text.startswith("No answer was found")
    assert empty.is_error
    assert "it is empty" in empty.content[0].text


@both_protocols
async def test_each_key_has_its_own_reach_behind_any_host(home, url, mode):
    proxied = {"Host": "cragway.example.com"}
    async with (
        connected(url, mode, proxied | bearer(new_key(home, ["shouce"]))) as narrow,
        connected(url, mode, proxied | bearer(new_key(home))) as wide,
    ):
        listed = [await client.call_tool("list_knowledge_bases") for client in (wide, narrow)]
        for tool in ("ask", "retrieve"):
            named = await narrow.call_tool(tool, {"question": ANSWERABLE, "kb": "handbook"})
            chosen = await narrow.call_tool(tool, {"question": ANSWERABLE})
            assert named.is_error
            assert "there is no knowledge base 'handbook'" in named.content[0].text
            assert chosen.structured_content["policy"].keys() == {"shouce"}
    assert [each.structured_content["result"] for each in listed] == [
        ["handbook", "shouce"],
        ["shouce"],
    ]


def test_it_is_behind_the_guard(home, url):
    def status(headers):
        return httpx2.post(f"{url}/mcp", json=LIST, headers=ACCEPT | headers).status_code

    assert status({"Host": "cragway.example.com"}) == 403
    assert status({"Origin": "https://example.com"}) == 403
    assert status(bearer(new_key(home, rights=["ingest"]))) == 403
    assert status({}) == 401
    assert status(bearer(new_key(home))) == 200


def test_neither_spelling_of_the_path_redirects(url):
    for path in ("/mcp", "/mcp/"):
        reply = httpx2.post(url + path, json=LIST, headers=ACCEPT)
        assert reply.status_code == 200
        assert "mcp-session-id" not in reply.headers
