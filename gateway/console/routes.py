"""The console's files, and the one endpoint that only it needs."""

from pathlib import Path

from fastapi import APIRouter, HTTPException
from fastapi.responses import FileResponse, RedirectResponse
from pydantic import BaseModel, Field

from cragway.gateway.http.context import Asker, Gateway
from cragway.gateway.http.guard import CONSOLE_PATH
from cragway.router import Query, Result
from cragway.router.contract import Strip

# Not guessed: some systems call a script plain text, and a browser then refuses the module.
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_FILES = {path.name: path for path in Path(__file__).parent.iterdir() if path.suffix in _TYPES}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",  # Or an upgrade could mix old modules with new ones.
}

pages = APIRouter(include_in_schema=False)
router = APIRouter(prefix="/v1", tags=["questions"])


class Explained(BaseModel):
    result: Result
    strips: list[tuple[Strip, ...]] = Field(description="Of each piece of evidence, in order.")


@router.post("/explain")
async def explain(query: Query, gateway: Gateway, caller: Asker) -> Explained:
    """As /v1/ask, with each passage's kept and dropped strips."""
    result = await gateway.ask(query, allowed=caller.allowed)
    return Explained(result=result, strips=[item.strips for item in result.evidence])


# Addresses are relative here and in the pages, so that a proxy may add TLS or a prefix.
@pages.get("/")
async def root() -> RedirectResponse:
    return RedirectResponse(f".{CONSOLE_PATH}")


@pages.get(f"{CONSOLE_PATH}/")
async def with_slash() -> RedirectResponse:
    return RedirectResponse(f"..{CONSOLE_PATH}")


@pages.get(CONSOLE_PATH)
async def index() -> FileResponse:
    return await file("index.html")


@pages.get(CONSOLE_PATH + "/{name}")
async def file(name: str) -> FileResponse:
    if not (path := _FILES.get(name)):
        raise HTTPException(404)
    return FileResponse(path, media_type=_TYPES[path.suffix], headers=_HEADERS)
