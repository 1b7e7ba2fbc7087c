"""The HTTP application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import APIRouter, Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException
from starlette.routing import Route

from cragway.config.errors import MAX_PLACE_CHARS, CragwayError, InvalidInputError, describe
from cragway.gateway.console import routes as console
from cragway.gateway.http import decisions, dify, documents, mcp, native, openai, policies
from cragway.gateway.http.admission import Admission
from cragway.gateway.http.context import Gateway
from cragway.gateway.http.errors import ErrorReply, RefusedError, reply_to
from cragway.gateway.http.guard import Guard, discreet_snapshot
from cragway.gateway.http.observe import is_probe
from cragway.router import AsyncCragway

health = APIRouter(tags=["health"])


@health.get("/healthz")
async def alive() -> dict[str, str]:
    """The process is up."""
    return {"status": "ok"}


@health.get("/readyz")
async def ready(gateway: Gateway) -> dict[str, str]:
    """The models are loaded and the policies are known."""
    discreet_snapshot(gateway.parts)
    return {"status": "ready"}


def _why_invalid(error: RequestValidationError) -> str:
    problems = error.errors()
    if isinstance(error.body, bytes):  # FastAPI parses only what is labelled as JSON.
        return "send the body as JSON, with the header `Content-Type: application/json`"
    if problems[0]["type"] == "json_invalid":
        cause, place = problems[0]["ctx"]["error"], problems[0]["loc"][1] + 1
        return f"the body is not valid JSON at character {place}: {cause}"
    return describe(problem | {"loc": problem["loc"][1:] or ("body",)} for problem in problems)


async def _failed(request: Request, error: Exception) -> JSONResponse:
    headers = error.headers if isinstance(error, HTTPException) else None
    if isinstance(error, RequestValidationError):
        error = InvalidInputError(_why_invalid(error))
    elif isinstance(error, HTTPException):
        message = error.detail
        if error.status_code in (404, 405):  # Most often a client's base URL is wrong.
            asked = f"{request.method} {request.scope['path'][:MAX_PLACE_CHARS]}"
            message = f"there is no endpoint {asked}; /docs lists them"
        error = RefusedError(error.status_code, "bad_request", message)
    assert isinstance(error, CragwayError)
    reply = reply_to(error, request.scope["path"])
    reply.headers.update(headers or {})
    return reply


def create_app(gateway: AsyncCragway, *, exposed: bool = False) -> FastAPI:
    """An `exposed` server needs a key on every request, even if none is left."""
    tools = mcp.Endpoint(gateway)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with gateway, tools.manager.run():
            await gateway.parts.start()
            await gateway.parts.load()
            yield

    app = FastAPI(
        title="Cragway",
        version=version("cragway"),
        lifespan=lifespan,
        redoc_url=None,
        telemetry={"operation_spans": False, "exclude": is_probe},
        redirect_slashes=False,  # Behind a TLS proxy, a redirect would lead to plain HTTP.
        responses={"4XX": {"model": ErrorReply}, 503: {"model": ErrorReply}},
    )
    app.state.gateway = gateway
    app.add_middleware(Admission, settings=gateway.parts.settings)
    app.add_middleware(Guard, parts=gateway.parts, exposed=exposed)
    for kind in (CragwayError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _failed)
    app.include_router(health)
    app.include_router(console.pages)
    for module in (native, console, openai, dify, documents, policies, decisions):
        # The guard checks the key. This only tells the OpenAPI document about it.
        app.include_router(module.router, dependencies=[Depends(HTTPBearer(auto_error=False))])
    for path in mcp.PATHS:
        app.router.routes.append(Route(path, tools))
    return app
