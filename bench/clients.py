"""A client for each protocol that the server speaks. Each takes the body of a `/v1/ask` request."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from anyio.from_thread import start_blocking_portal
from harness import Json, Server
from mcp import Client
from openai import OpenAI

Ask = Callable[[Json], object]


@contextmanager
def clients(server: Server) -> Iterator[dict[str, Ask]]:
    """Any failure is raised. Dify and MCP have no place for a history."""
    with (
        OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0) as openai,
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(Client(f"{server.url}/mcp")) as mcp,
    ):

        def messages(body: Json) -> list[Any]:
            return [*body.get("history", []), {"role": "user", "content": body["question"]}]

        def chat(body: Json) -> object:
            return openai.chat.completions.create(model=body["kb"], messages=messages(body))

        def stream(body: Json) -> object:
            create = openai.chat.completions.create
            return list(create(model=body["kb"], messages=messages(body), stream=True))

        def dify(body: Json) -> object:
            setting = {"top_k": 3, "score_threshold": 0}
            asked = {"knowledge_id": body["kb"], "query": body["question"]}
            return server.post("/retrieval", asked | {"retrieval_setting": setting})

        def tool(body: Json) -> None:
            asked = {"question": body["question"], "kb": body["kb"]}
            if (reply := portal.call(mcp.call_tool, "ask", asked)).is_error:
                raise RuntimeError(reply.content)

        yield {
            "Native HTTP": lambda body: server.post("/v1/ask", body),
            "OpenAI SDK": chat,
            "OpenAI SDK, streamed": stream,
            "Dify": dify,
            "MCP": tool,
        }
