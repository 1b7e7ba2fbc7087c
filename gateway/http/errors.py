"""Errors as HTTP replies: `{"error": {"code", "message"}}`, which OpenAI clients also read."""

from fastapi.responses import JSONResponse
from pydantic import BaseModel

from cragway.config.errors import (
    ConfigurationError,
    CragwayError,
    InvalidInputError,
    OutageError,
    UnknownKnowledgeBaseError,
)


class RefusedError(CragwayError):
    """The server will not take this request."""

    def __init__(self, status: int, code: str, message: str, retry_after: int = 0) -> None:
        super().__init__(message)
        self.status, self.code, self.retry_after = status, code, retry_after


class Problem(BaseModel):
    code: str
    message: str


class ErrorReply(BaseModel):
    error: Problem


DIFY_PATH = "/retrieval"
_STATUSES = {
    UnknownKnowledgeBaseError: 404,
    InvalidInputError: 422,
    ConfigurationError: 409,
    OutageError: 503,
    CragwayError: 500,
}
_DIFY_CODES = {
    "no_key": 1001,
    "invalid_key": 1002,
    "forbidden": 1002,
    "unknown_knowledge_base": 2001,
}


def body_of(error: CragwayError) -> ErrorReply:
    return ErrorReply(
        error=Problem(code=error.code, message=str(error).encode(errors="replace").decode())
    )


def reply_to(error: CragwayError, path: str, content: object = None) -> JSONResponse:
    """`content` replaces the usual body."""
    if isinstance(error, RefusedError):
        status, wait = error.status, error.retry_after
    else:
        status = next(code for kind, code in _STATUSES.items() if isinstance(error, kind))
        wait = int(status == 503)
    if path == DIFY_PATH and error.code == "invalid_key":
        status = 403  # After a 401, older versions of Dify register a wrong key as good.
    headers = {"Retry-After": str(wait)} if wait else {}
    if status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    body = body_of(error)
    if path == DIFY_PATH:
        dify = {"error_code": _DIFY_CODES.get(error.code, status), "error_msg": body.error.message}
        return JSONResponse(dify, status, headers)
    return JSONResponse(content or body.model_dump(), status, headers)
