"""Loopback servers that play the services which cannot run here, or cannot be made to misbehave."""

import json
import time
from collections.abc import Generator
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread

from cragway.crag import prompts


@dataclass
class Received:
    path: str
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


@dataclass
class Reply:
    """A body is JSON, or bytes, or an iterator of bytes."""

    body: object = b""
    status: int = 200
    headers: tuple = (("Content-Type", "application/json"),)


HANG = Reply()
DIE = Reply()  # The connection closes with nothing sent.


def endless(chunk, pause=0.0, kind="application/json"):
    """A reply that goes on until the client leaves. `reply.left` is set then."""

    def chunks():
        try:
            while True:
                yield chunk
                time.sleep(pause)
        finally:
            left.set()

    left, reply = Event(), Reply(chunks(), headers=(("Content-Type", kind),))
    reply.left = left
    return reply


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


class ScriptedServer:
    """Records each request, and sends `reply`, or what `reply(request)` returns."""

    def __init__(self):
        self.requests = []
        self.reply = Reply({})
        self._closing = Event()
        outer = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers.get("content-length", 0)))
                request = Received(self.path, {k.lower(): v for k, v in self.headers.items()}, body)
                outer.requests.append(request)
                reply = outer.reply(request) if callable(outer.reply) else outer.reply
                if reply is HANG:
                    outer._closing.wait()
                    return
                if reply is DIE:
                    return
                with suppress(ConnectionError):
                    self.send_response(reply.status)
                    for header in reply.headers:
                        self.send_header(*header)
                    self.end_headers()
                    body = reply.body
                    body = json.dumps(body).encode() if isinstance(body, dict | list) else body
                    for chunk in [body] if isinstance(body, bytes) else body:
                        self.wfile.write(chunk)
                        if outer._closing.is_set():
                            break
                if isinstance(reply.body, Generator):
                    reply.body.close()

            do_GET = do_POST

            def log_message(self, *arguments):
                pass

        self._server = _Server(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        Thread(target=self._server.serve_forever, args=(0.01,)).start()
        return self

    def __exit__(self, *error):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()


@dataclass
class CutOff:
    """A stream that ends cleanly, but with no finish reason."""

    text: str


class ScriptedLlm(ScriptedServer):
    """An OpenAI-compatible server. `script` maps a prompt's name to a text, a JSON object, a
    `CutOff`, a `Reply`, or a function of the prompt's data that gives one. Others get a 500."""

    TASKS = ("JUDGE", "CONDENSE", "REWRITE", "WEB_QUERY", "PLAN", "ANSWER", "DIRECT")
    PROMPT_TOKENS, COMPLETION_TOKENS = 100, 10

    def __init__(self):
        super().__init__()
        self.script = {}
        self.calls = []
        self.reply = self._complete
        self.settings = {"base_url": f"{self.url}/v1", "model": "large", "judge_model": "small"}

    def _complete(self, request):
        messages = request.json["messages"]
        task = next(t for t in self.TASKS if getattr(prompts, t) == messages[0]["content"])
        self.calls.append(task)
        said = self.script.get(task, Reply(status=500))
        if callable(said):
            said = said(messages if task == "DIRECT" else json.loads(messages[1]["content"]))
        if isinstance(said, Reply):
            return said
        whole = not isinstance(said, CutOff)
        text = json.dumps(said) if isinstance(said, dict) else said if whole else said.text
        head = {"id": "1", "created": 1, "model": request.json["model"]}
        usage = {"prompt_tokens": self.PROMPT_TOKENS, "completion_tokens": self.COMPLETION_TOKENS}
        usage["total_tokens"] = sum(usage.values())
        if not request.json.get("stream"):
            message = {"role": "assistant", "content": text}
            choice = {
                "index": 0,
                "message": message,
                "finish_reason": "stop" if whole else "length",
            }
            return Reply(head | {"object": "chat.completion", "choices": [choice], "usage": usage})
        deltas = ({"role": "assistant", "content": text[i : i + 3]} for i in range(0, len(text), 3))
        chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
        if whole:
            chunks += [{"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}]
            chunks += [{"choices": [], "usage": usage}]
        events = [json.dumps(head | {"object": "chat.completion.chunk"} | c) for c in chunks]
        stream = (f"data: {event}\n\n".encode() for event in [*events, *["[DONE]"] * whole])
        return Reply(stream, headers=(("Content-Type", "text/event-stream"),))
