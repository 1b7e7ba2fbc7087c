"""What every request passes before its body is read: origin, key, rate and size."""

import ipaddress
import logging
import math
import re
import time
from dataclasses import dataclass
from itertools import islice
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cragway.config.centre import Snapshot
from cragway.config.errors import CragwayError, UnknownKnowledgeBaseError
from cragway.gateway.http.errors import RefusedError, reply_to
from cragway.gateway.keys import Key, Right, find_key, has_keys
from cragway.router.parts import Parts

log = logging.getLogger(__name__)

CONSOLE_PATH = "/console"  # Only static files are under it; their data comes from /v1.
OPEN_PATHS = ("/", CONSOLE_PATH, "/healthz", "/readyz", "/docs", "/openapi.json")
MAX_BODY_BYTES = 2_000_000
MAX_UPLOAD_BYTES = 32_000_000
UPLOAD_PATH = "/v1/kb/"
# Each wrong value costs the validator a kilobyte or more, and takes only two bytes to send.
MAX_BODY_VALUES = 50_000
MAX_UPLOAD_VALUES = 200_000

_FILE_PATH = re.compile(f"{UPLOAD_PATH}[^/]+/files/")
_JSON_VALUE = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[\[{]|[\w.+-]++', re.DOTALL)


def _is_open(path: str) -> bool:
    return path in OPEN_PATHS or path.startswith(f"{CONSOLE_PATH}/")


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def _is_local(address: str) -> bool:
    try:
        return is_loopback(urlsplit(address).hostname)
    except ValueError:
        return False


def discreet_snapshot(parts: Parts) -> Snapshot:
    """For a caller not yet known, as the cause of a failure may name a knowledge base."""
    try:
        return parts.centre.snapshot()
    except CragwayError as error:
        log.error("The configuration cannot be read: %s", error)
        raise type(error)("the configuration cannot be read; the server's log says why") from None


@dataclass(frozen=True)
class Caller:
    """Without a key, it is someone on this machine, who may do anything."""

    key: Key | None

    @property
    def name(self) -> str:
        return f"key {self.key.name} ({self.key.id})" if self.key else "keyless HTTP"

    @property
    def allowed(self) -> list[str] | None:
        return self.key.kbs if self.key else None

    def require(self, right: Right, kb: str | None = None) -> None:
        if self.key and not self.key.may(right):
            raise RefusedError(403, "forbidden", f"this key lacks the right to {right}")
        if kb is not None and self.allowed is not None and kb not in self.allowed:
            raise UnknownKnowledgeBaseError.named(kb)


class Guard:
    """Leaves the `Caller` in the request's state."""

    def __init__(self, app: ASGIApp, parts: Parts, exposed: bool) -> None:
        self._app = app
        self._parts = parts
        self._locked = exposed
        self._buckets: dict[str, tuple[float, float]] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or _is_open(scope["path"]):
            return await self._app(scope, receive, send)
        try:
            caller = self._admit(Headers(scope=scope))
            uploads = scope["path"].startswith(UPLOAD_PATH) and (
                not caller.key or caller.key.may("ingest")
            )
            limits = (
                (MAX_UPLOAD_BYTES, MAX_UPLOAD_VALUES)
                if uploads
                else (MAX_BODY_BYTES, MAX_BODY_VALUES)
            )
            receive = await _bounded(scope, receive, *limits)
        except CragwayError as error:
            return await reply_to(error, scope["path"])(scope, receive, send)
        scope.setdefault("state", {})["caller"] = caller
        return await self._app(scope, receive, send)

    def _admit(self, headers: Headers) -> Caller:
        # A web page can reach a local server, by its own name too if it controls the DNS.
        host, origin = headers.get("host"), headers.get("origin", "//localhost")
        local = _is_local(f"//{host}") and _is_local(origin)
        parts, trusted = self._parts, local and not self._locked
        entries = (parts.centre.snapshot() if trusted else discreet_snapshot(parts)).entries
        self._locked = self._locked or has_keys(entries)  # Deleting the keys does not unlock it.
        if not self._locked:
            if not local:
                raise RefusedError(
                    403, "forbidden", "without API keys, only a loopback Host and Origin are served"
                )
            return Caller(None)
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not token.strip():
            raise RefusedError(401, "no_key", "send an API key as `Authorization: Bearer KEY`")
        if not (key := find_key(token.strip(), entries)):
            raise RefusedError(401, "invalid_key", "the API key is unknown or revoked")
        self._spend(key)
        return Caller(key)

    def _spend(self, key: Key) -> None:
        """A token bucket that holds one minute's requests."""
        now, rate = time.monotonic(), key.per_minute / 60
        left, then = self._buckets.get(key.id, (key.per_minute, now))
        left = min(key.per_minute, left + (now - then) * rate)
        if left < 1:
            message = f"this key is limited to {key.per_minute} requests a minute"
            raise RefusedError(429, "rate_limited", message, math.ceil((1 - left) / rate))
        self._buckets[key.id] = left - 1, now


def _check_values(body: bytearray, limit: int) -> None:
    if next(islice(_JSON_VALUE.finditer(body), limit, None), None):
        message = f"the request body is over the limit of {limit:,} JSON keys and values"
        raise RefusedError(413, "too_large", message)


async def _bounded(scope: Scope, receive: Receive, limit: int, values: int) -> Receive:
    """Read the body here, so that a limit holds for chunked ones too, then hand it on."""
    refusal = RefusedError(
        413, "too_large", f"the request body is over the limit of {limit:,} bytes"
    )
    if int(Headers(scope=scope).get("content-length", 0)) > limit:
        raise refusal
    body, message = bytearray(), await receive()
    while message["type"] == "http.request":
        body += message.get("body", b"")
        if len(body) > limit:
            raise refusal
        if not message.get("more_body"):
            if not _FILE_PATH.match(scope["path"]):
                _check_values(body, values)
            message = {"type": "http.request", "body": bytes(body)}
            break
        message = await receive()
    unread = [message]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay
