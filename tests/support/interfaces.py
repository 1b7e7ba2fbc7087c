"""One question, as each HTTP interface takes it."""

import json
import socket
from urllib.parse import urlsplit

from support import ANSWERABLE

_NATIVE = {"question": ANSWERABLE, "kb": "handbook"}
_CHAT = {"model": "handbook", "messages": [{"role": "user", "content": ANSWERABLE}]}
_CALL = {"jsonrpc": "2.0", "id": 7, "method": "tools/call"}
_TOOL = {"name": "ask", "arguments": _NATIVE}
_ACCEPT = {"Accept": "application/json, text/event-stream"}
_VERSION = "2026-07-28"
_META = {
    "io.modelcontextprotocol/protocolVersion": _VERSION,
    "io.modelcontextprotocol/clientCapabilities": {},
}
_MODERN = {"MCP-Protocol-Version": _VERSION, "Mcp-Method": "tools/call", "Mcp-Name": "ask"}

WRITING = {
    "native": ("/v1/ask", _NATIVE, {}),
    "native stream": ("/v1/ask", _NATIVE | {"stream": True}, {}),
    "console": ("/v1/explain", _NATIVE, {}),
    "openai": ("/v1/chat/completions", _CHAT, {}),
    "openai stream": ("/v1/chat/completions", _CHAT | {"stream": True}, {}),
    "mcp": ("/mcp", _CALL | {"params": _TOOL | {"_meta": _META}}, _ACCEPT | _MODERN),
    "mcp legacy": ("/mcp", _CALL | {"params": _TOOL}, _ACCEPT),
}
INTERFACES = WRITING | {
    "retrieve": ("/v1/retrieve", _NATIVE, {}),
    "dify": ("/retrieval", {"knowledge_id": "handbook", "query": ANSWERABLE}, {}),
}


def ask(client, interface):
    path, body, headers = INTERFACES[interface]
    return client.post(path, json=body, headers=headers)


def asking(url, interface):
    """A socket that has sent the question."""
    path, body, headers = INTERFACES[interface]
    address, data = urlsplit(str(url)), json.dumps(body)
    own = {"Host": address.netloc, "Content-Type": "application/json", "Content-Length": len(data)}
    head = "".join(f"{name}: {value}\r\n" for name, value in (own | headers).items())
    connection = socket.create_connection((address.hostname, address.port))
    connection.sendall(f"POST {path} HTTP/1.1\r\n{head}\r\n{data}".encode())
    return connection
