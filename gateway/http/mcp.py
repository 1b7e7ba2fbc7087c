"""The Model Context Protocol, over streamable HTTP."""

from collections.abc import Iterator
from contextlib import aclosing, contextmanager
from importlib.metadata import version
from typing import Annotated, Any, Literal

from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError
from mcp.server.transport_security import TransportSecuritySettings
from mcp.types import INTERNAL_ERROR, CallToolResult, TextContent, ToolAnnotations
from pydantic import BaseModel, Field, ValidationError
from pydantic_core import to_jsonable_python
from sse_starlette.sse import AppStatus
from starlette.types import Receive, Scope, Send

from cragway.config.errors import CragwayError
from cragway.crag.stage import Step
from cragway.gateway.http.guard import Caller
from cragway.router import AsyncCragway, Result
from cragway.router.access import Allowed
from cragway.router.display import SEARCH_DESCRIPTION, briefing, footer

PATHS = ("/mcp", "/mcp/")

Question = Annotated[str, Field(description="A complete question that stands alone.")]
Named = Annotated[
    str | None, Field(description="A knowledge base's name. Without it, the gateway chooses.")
]
Call = Context[Any, Any]


class _ToolCall(BaseModel):
    id: int | str
    method: Literal["tools/call"]


def call_id(body: bytes) -> int | str | None:
    """None unless the request calls a tool."""
    try:
        return _ToolCall.model_validate_json(body).id
    except ValidationError:
        return None


def failure(id_: int | str, error: CragwayError) -> dict[str, Any]:
    problem = {"code": INTERNAL_ERROR, "message": str(error), "data": {"code": error.code}}
    return {"jsonrpc": "2.0", "id": id_, "error": problem}


def _allowed(call: Call) -> Allowed:
    request: Any = call.request_context.request
    caller: Caller = request.state.caller
    return caller.allowed


@contextmanager
def _explained() -> Iterator[None]:
    """The SDK shows a client no message but a `ToolError`'s."""
    try:
        yield
    except CragwayError as error:
        raise ToolError(str(error)) from None


def _reply(text: str, result: Result) -> CallToolResult:
    content = TextContent(type="text", text=text)
    return CallToolResult(content=[content], structured_content=to_jsonable_python(result))


def _server(gateway: AsyncCragway) -> MCPServer[Any]:
    # Logging is the host process's to set up, and a subscription would outlive a revoked key.
    server = MCPServer("cragway", version=version("cragway"), log_level=None, subscriptions=False)
    reads = ToolAnnotations(read_only_hint=True)

    @server.tool(annotations=reads)
    async def ask(
        call: Call, question: Question, kb: Named = None
    ) -> Annotated[CallToolResult, Result]:
        """Answer a question from the organisation's documents, with sources, or say not found."""
        steps = 0
        with _explained():
            events = gateway.stream(question, allowed=_allowed(call), kb=kb or None)
            async with aclosing(events):
                async for event in events:
                    if isinstance(event, Step):
                        steps += 1
                        await call.report_progress(steps, None, f"{event.verdict}: {event.action}")
        assert isinstance(event, Result)
        return _reply(event.answer + footer(event, question), event)

    @server.tool(description=SEARCH_DESCRIPTION, annotations=reads)
    async def retrieve(
        call: Call, question: Question, kb: Named = None
    ) -> Annotated[CallToolResult, Result]:
        with _explained():
            result = await gateway.retrieve(question, allowed=_allowed(call), kb=kb or None)
        return _reply(briefing(result), result)

    @server.tool(annotations=reads)
    async def list_knowledge_bases(call: Call) -> list[str]:
        """The names of the knowledge bases that `ask` and `retrieve` can search."""
        with _explained():
            return list(await gateway.knowledge_bases(_allowed(call)))

    return server


class Endpoint:
    """It keeps no sessions, so each call shows its own key, and any replica can take it."""

    def __init__(self, gateway: AsyncCragway) -> None:
        server = _server(gateway)
        # The guard has checked Host and Origin. The SDK's check would refuse all but loopback.
        unchecked = TransportSecuritySettings(enable_dns_rebinding_protection=False)
        server.streamable_http_app(stateless_http=True, transport_security=unchecked)
        self.manager = server.session_manager
        # Or SIGTERM would cut off the calls in hand. Each stream ends with its call.
        AppStatus.disable_automatic_graceful_drain()  # type: ignore[no-untyped-call]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        caller: Caller = scope["state"]["caller"]
        caller.require("ask")
        await self.manager.handle_request(scope, receive, send)
