"""A simulated LLM that answers from the labels, and a simulated web search, on loopback.

They measure calls, tokens and waiting, never quality. The web never holds the answer.
"""

import json
import re
import time
from dataclasses import dataclass, field
from typing import Any

from harness import Handler, Json, Question, Suite, shuffled, squeeze
from tokenizers import Tokenizer

from cragway.crag import prompts
from cragway.knowledge.documents import Passage
from cragway.knowledge.text import is_chinese

MESSAGE_TOKENS = 4  # A chat template's marks around each message.
WEB_RESULTS = 3  # As the LangGraph tutorial asks for.
SNIPPET_CHARS = 300
SHORTEST_PROOF = 20  # A shorter sentence may well be in other documents too.

# The peers' prompts have the tutorials' content and about their length, in our own words.
GRADE = (
    "You grade whether a retrieved document is relevant to a user's question. Count it as relevant "
    "if it has keywords or meaning related to the question. Give a binary score, 'yes' or 'no', "
    "to say whether the document is relevant to the question."
)
REWRITE = (
    "You rewrite a question into a better version that is suited to web search. Look at the input, "
    "and try to work out the intent and meaning behind it."
)
GENERATE = (
    "You are an assistant that answers questions. Answer the question from the retrieved context "
    "below. If you do not know the answer, say that you do not know. Keep the answer concise, in "
    "three sentences at most."
)
NO_ANSWER = "no_answer"
TRY = (
    "Answer the query below from the documents. If the documents do not hold the answer, reply "
    f"with '{NO_ANSWER}'."
)
FROM_WEB = (
    "Answer the query below from the documents that were found on the web. Say in your answer that "
    "it comes from a web search."
)
PEER_KINDS = {
    GRADE: "grade",
    REWRITE: "peer rewrite",
    GENERATE: "generate",
    TRY: "try",
    FROM_WEB: "generate",
}
CRAGWAY_KINDS = {
    prompts.JUDGE: "judge",
    prompts.REWRITE: "rewrite",
    prompts.WEB_QUERY: "web query",
    prompts.CONDENSE: "condense",
    prompts.PLAN: "plan",
    prompts.ANSWER: "answer",
    prompts.DIRECT: "direct",
}


@dataclass(frozen=True)
class Call:
    kind: str
    prompt_tokens: int
    output_tokens: int


class Oracle:
    """What a model that never errs would say about one question."""

    def __init__(self, question: Question, suite: Suite) -> None:
        self._question = question
        self._relevant = [squeeze(p.text) for p in suite.passages if p.document in question.about]
        others = [p for p in suite.passages if p.document not in question.about]
        self.web: list[Passage] = shuffled(others, len(question.text))[:WEB_RESULTS]
        strips = [s for p in suite.passages if p.document in question.gold for s in p.strips]
        marks = question.spans or [
            squeeze(each["text"]) for each in question.labels.get("supporting_sentences", [])
        ]
        long = [strip for strip in strips if len(strip) >= SHORTEST_PROOF]
        proofs = [s for s in strips if any(mark in squeeze(s) for mark in marks)]
        proofs += [s for s in long if any(squeeze(s) in mark for mark in marks)]
        self._proofs = (proofs or long) if question.answerable else []
        # A short reference answer is given in its sentence, as a model would give it.
        texts = self._proofs if question.spans else question.labels["answers"]
        # Its own "[3]" would read as a citation.
        self.answer = re.sub(r"\[(\d+)\]", r"(\1)", texts[0].strip()) if self._proofs else ""

    def answers(self, text: str) -> bool:
        return any(squeeze(proof) in squeeze(text) for proof in self._proofs)

    def reply(self, kind: str, system: str, user: str) -> str:
        question = self._question.text
        # As long as a real rewrite, and with no word of the answer.
        query = question.rstrip("?？") + (
            "的具体说明" if is_chinese(question) else " exact details"
        )
        match kind:
            case "grade":  # As lenient as the prompt: the right subject is enough.
                relevant = any(text in squeeze(user) for text in self._relevant)
                return _json(binary_score="yes" if relevant else "no")
            case "peer rewrite":
                return query
            case "generate" | "try":
                unknown = NO_ANSWER if kind == "try" else "I don't know."
                return f"{self.answer} [1]" if self.answers(user) else unknown
            case "judge":
                return self._ruling(system, self._answering(user, "passages"), query)
            case "answer":
                found = self._answering(user, "evidence")
                return f"{self.answer} [{found[0]}]" if found else prompts.UNKNOWN
            case "rewrite" | "web query":
                return _json(query=query)
            case "condense":
                return _json(query=question)
            case "plan":  # Only single-step questions are asked.
                return _json(steps=[question])
        return prompts.UNKNOWN  # The direct path: every question needs the documents.

    def _answering(self, user: str, key: str) -> list[int]:
        return [int(n) for n, text in json.loads(user)[key].items() if self.answers(text)]

    def _ruling(self, system: str, found: list[int], query: str) -> str:
        ruling = {
            "reason": f"Passage {found[0]} states the fact that the question asks for."
            if found
            else "The passages are on the subject, but none gives the fact asked for.",
            "grade": "yes" if found else "no",
            "passages": found,
            "query": "" if found else query,
        }
        return _json(**{key: value for key, value in ruling.items() if f'"{key}"' in system})


def _json(**fields: Any) -> str:
    return json.dumps(fields, ensure_ascii=False)


@dataclass
class Simulation:
    """It serves one question at a time: the one whose `oracle` is set."""

    tokenizer: Tokenizer
    call_seconds: float
    token_seconds: float
    oracle: Oracle = field(init=False)
    calls: list[Call] = field(default_factory=list)
    searches: int = 0

    def __post_init__(self) -> None:
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()

    def tokens(self, text: str) -> int:
        return len(self.tokenizer.encode(text, add_special_tokens=False))

    def complete(self, request: Json) -> Json:
        """A reply's schema is not counted, though some providers bill it. Only peers send one."""
        started = time.perf_counter()
        texts = [message["content"] for message in request["messages"]]
        kinds = PEER_KINDS | CRAGWAY_KINDS
        kind = kinds[max((known for known in kinds if texts[0].startswith(known)), key=len)]
        text = self.oracle.reply(kind, texts[0], texts[-1])
        call = Call(kind, sum(self.tokens(t) + MESSAGE_TOKENS for t in texts), self.tokens(text))
        self.calls.append(call)
        due = started + self.call_seconds + self.token_seconds * call.output_tokens
        time.sleep(max(0, due - time.perf_counter()))
        message = {"role": "assistant", "content": text}
        return {
            "id": "simulated",
            "object": "chat.completion",
            "created": 0,
            "model": request["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
            "usage": {
                "prompt_tokens": call.prompt_tokens,
                "completion_tokens": call.output_tokens,
                "total_tokens": call.prompt_tokens + call.output_tokens,
            },
        }

    def search(self) -> Json:
        """In SearXNG's form, and at once."""
        self.searches += 1
        results = [
            {"url": f"https://example.com/{n}", "title": p.title, "content": p.text[:SNIPPET_CHARS]}
            for n, p in enumerate(self.oracle.web)
        ]
        return {"results": results}

    def handler(self) -> type[Handler]:
        simulation = self

        class Services(Handler):
            def do_POST(self) -> None:
                self.reply(json.dumps(simulation.complete(json.loads(self.body()))).encode())

            def do_GET(self) -> None:
                self.reply(json.dumps(simulation.search()).encode())

        return Services
