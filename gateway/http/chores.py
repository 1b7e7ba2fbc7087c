"""Open WebUI's own prompts: titles, tags, follow-ups and the like.

They come to the model that the user chats with and quote the chat, so as questions they would
carry earlier answers to the stores and the web.
"""

import json
import re
import time

from cragway.models.chat import Budget, Chat, Usage
from cragway.router.parts import Parts
from cragway.router.phrases import say

MAX_PROMPT_CHARS = 16_000
TITLE_CHARS = 60

_CHORE = re.compile(
    r"^<chat_history>"
    r"|\A\s*### Task:.{0,300}?chat history"
    r"|\AYour task is to reflect the speaker's likely facial expression"
    r"|\AYou have been provided with a set of responses from various models",
    re.IGNORECASE | re.MULTILINE | re.DOTALL,
)
_NOTHING: dict[str, object] = {
    "tool_calls": [],
    "tags": [],
    "follow_ups": [],
    "queries": [],
    "text": "",
}


def find_chore(system: str, message: str) -> str | None:
    """The whole prompt, if this is a chore."""
    if system.startswith("Available Tools:") and message.startswith(("History:\n", "Query: ")):
        return f"{system}\n\n{message}"
    return message if _CHORE.search(message) else None


async def do_chore(parts: Parts, prompt: str) -> tuple[str, Usage]:
    budget, reply = Budget(time.monotonic() + parts.settings.deadline), None
    if parts.llm:
        half = MAX_PROMPT_CHARS // 2  # The instructions are at the two ends.
        shown = prompt if len(prompt) <= 2 * half else f"{prompt[:half]}\n…\n{prompt[-half:]}"
        reply = await Chat(parts.llm.judge, budget, "judge").text([("user", shown)])
    return reply or _without_llm(prompt), budget.usage


def _without_llm(prompt: str) -> str:
    """The JSON that the prompt asks for: the first question as a title, and otherwise nothing."""
    instructions, _, chat = prompt.partition("<chat_history>")
    if '"title"' in instructions and (first := re.search(r"^USER: (.+)", chat, re.MULTILINE)):
        return json.dumps({"title": first[1][:TITLE_CHARS].strip()}, ensure_ascii=False)
    for key, nothing in _NOTHING.items():
        if f'"{key}"' in instructions:
            return json.dumps({key: nothing})
    return say("needs_llm", chat)
